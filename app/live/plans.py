"""A plan: the schedules chosen for some kernels, as a file to review, commit and replay."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Annotated, Any

from ttsolve.compiler.trial import LaunchOptions
from ttsolve.ir.documents import Decoder, FileFormat, Must, within
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import errors_in, read_json, write_whole
from ttsolve.ir.rewrite.loop_plan import LoopPlan
from ttsolve.ir.rewrite.moves import Move
from ttsolve.ir.rewrite.op_plan import BodyPlan, OpPlan
from ttsolve.live.launches import LaunchSize
from ttsolve.solver.axis.widening import ArgumentFact

# Version 2 only adds: `schedule_of_ops`, `options`, `facts`, and several entries for one kernel.
_FORMAT = FileFormat("plan", migrations=(dict,))
_COUNT, _DEPTH = within(int, 0, 2**31), within(int, 0, 64)
_REGISTERS = within(int, 24, 256)
_SIZE = within(int, 1, 2**63)
_WARPS = Must("1, 2, 4, 8, 16 or 32", lambda count: count in (1, 2, 4, 8, 16, 32))
_FACTOR = Must("a power of two", lambda factor: 1 < factor <= 2**30 and factor.bit_count() == 1)
_ONE = Must("1", lambda number: number == 1)
_ABSENT = -1
_PER_OP = {"latency": "latencies", "self_latency": "self_latencies", "slots": "slots"}


@dataclass(frozen=True)
class Key:
    name: str
    content: str
    triton: str
    target: str


Scope = tuple[Key, LaunchSize | None, tuple[ArgumentFact, ...]]


@dataclass(frozen=True)
class KernelPlan:
    """With nothing but a key, the kernel is left as Triton makes it."""

    key: Key
    loops: tuple[LoopPlan, ...] = ()
    moves: tuple[Move, ...] = ()
    labels: Mapping[tuple[int, int], str] = field(default_factory=dict, compare=False)
    """For the reviewer: what stands at a position of a loop."""
    why: str = field(default="", compare=False)
    edited: bool = field(default=False, compare=False)
    """Whether someone changed the file's entry after ttsolve had tried it."""
    ops: OpPlan | None = None
    options: LaunchOptions | None = None
    """In place of the program's. Loops, moves and ops are those of the kernel under these."""
    facts: tuple[ArgumentFact, ...] = ()
    """Compiled in, so the build is only for launches of which they are true."""
    launch: LaunchSize | None = field(default=None, compare=False)
    """The one that it was chosen at."""

    @property
    def scope(self) -> Scope:
        """A plan has one entry for each."""
        return self.key, self.launch, self.facts

    @property
    def work(self) -> int:
        return self.launch.work if self.launch else 0

    @property
    def is_varied(self) -> bool:
        """Whether the kernel is another even before its loops are scheduled."""
        return bool(self.options or self.facts)

    @property
    def changes(self) -> bool:
        return bool(self.loops or self.moves or self.ops or self.is_varied)

    @property
    def digest(self) -> str:
        loops = [_loop_json(loop, {}) for loop in self.loops]
        decisions: list[object] = [vars(self.key), loops, self.moves]
        decisions += [_ops_json(self.ops, named=False)] if self.ops else []
        decisions += [self.options, self.facts] if self.is_varied else []
        return hashlib.sha256(json.dumps(decisions).encode()).hexdigest()[:16]


def stale_because(key: Key, plans: Iterable[KernelPlan]) -> str | None:
    """Why the plans for kernels of this name do not fit this one; `None` if there are none."""
    named = [plan.key for plan in plans if plan.key.name == key.name]
    if not named:
        return None
    if all(other.triton != key.triton for other in named):
        return f"it was made with Triton {named[0].triton}, and this is {key.triton}"
    if all(other.target != key.target for other in named):
        return f"it was made for {named[0].target}, and this is {key.target}"
    return "the kernel's code, constants, argument types or options have changed"


def without_needless(plans: Iterable[KernelPlan]) -> Iterator[KernelPlan]:
    """What a launch decided replaces what was chosen before any; equal choices need one entry."""
    by_key = defaultdict(list)
    for plan in plans:
        by_key[plan.key].append(plan)
    for entries in by_key.values():
        entries = [each for each in entries if each.launch] or entries
        yield from entries if len({each.digest for each in entries}) > 1 else entries[:1]


def save_plans(path: str | Path, plans: Iterable[KernelPlan]) -> None:
    ordered = sorted(plans, key=_place_in_file)
    kernels = [
        {
            **vars(plan.key),
            "why": plan.why,
            **({"launch": vars(plan.launch)} if plan.launch else {}),
            **({"facts": list(map(_fact_json, plan.facts))} if plan.facts else {}),
            **({"options": plan.options._asdict()} if plan.options else {}),
            "loops": [_loop_json(loop, plan.labels) for loop in plan.loops],
            "moves": _moves_json(plan.moves),
            **({"schedule_of_ops": _ops_json(plan.ops, named=True)} if plan.ops else {}),
            "tried": "" if plan.edited else plan.digest,
        }
        for plan in ordered
    ]
    is_simple = len({x.key for x in ordered if not (x.ops or x.is_varied)}) == len(ordered)
    header = {"format": 1} if is_simple else _FORMAT.header
    write_whole(path, json.dumps(header | {"kernels": kernels}, indent=2) + "\n")


def _place_in_file(plan: KernelPlan) -> tuple[Any, ...]:
    return *vars(plan.key).values(), plan.work, plan.digest


def _fact_json(fact: ArgumentFact) -> dict[str, Any]:
    return {name: value for name, value in fact._asdict().items() if value is not None}


def _loop_json(loop: LoopPlan, labels: Mapping[tuple[int, int], str]) -> dict[str, Any]:
    columns: dict[str, Mapping[int, int]] = {
        key: getattr(loop, name) for key, name in _PER_OP.items()
    }
    ops = [
        {
            "position": position,
            "what": labels.get((loop.loop, position), ""),
            **{key: column[position] for key, column in columns.items() if position in column},
        }
        for position in sorted(set().union(*columns.values()))
    ]
    return {"loop": loop.loop, "stages": loop.stages, "num_stages": loop.num_stages, "ops": ops}


def _ops_json(plan: OpPlan, named: bool) -> dict[str, Any]:
    loops = [
        {
            "loop": each.loop,
            "rings": [{"load": load, "slots": slots} for load, slots in sorted(each.slots.items())],
            "body": [
                {"task": task, "stage": stage} | ({"what": what} if named else {})
                for (task, stage), what in zip(
                    each.order, chain(each.names, repeat("")), strict=False
                )
            ],
        }
        for each in plan.loops
    ]
    return {**vars(plan), "loops": loops, "moves": _moves_json(plan.moves)}


def _moves_json(moves: Iterable[Move]) -> list[dict[str, int]]:
    return [{"op": op, "before": before} for op, before in moves]


@dataclass(frozen=True)
class _OpEntry:
    position: Annotated[int, _COUNT]
    what: str = ""
    latency: Annotated[int, _DEPTH] = _ABSENT
    self_latency: Annotated[int, _DEPTH] = _ABSENT
    slots: Annotated[int, _DEPTH] = _ABSENT


@dataclass(frozen=True)
class _LoopEntry:
    loop: Annotated[int, _COUNT]
    stages: Annotated[int, _COUNT]
    ops: tuple[_OpEntry, ...]
    num_stages: Annotated[int, _DEPTH] | None = None


@dataclass(frozen=True)
class _MoveEntry:
    op: Annotated[int, _COUNT]
    before: Annotated[int, _COUNT]


@dataclass(frozen=True)
class _RingEntry:
    load: Annotated[int, _COUNT]
    slots: Annotated[int, _DEPTH]


@dataclass(frozen=True)
class _TaskEntry:
    task: Annotated[int, _COUNT]
    stage: Annotated[int, _DEPTH]
    what: str = ""


@dataclass(frozen=True)
class _BodyEntry:
    loop: Annotated[int, _COUNT]
    rings: tuple[_RingEntry, ...]
    body: tuple[_TaskEntry, ...]


@dataclass(frozen=True)
class _OpsEntry:
    loops: tuple[_BodyEntry, ...]
    registers: Annotated[int, _REGISTERS] | None = None
    producer_registers: Annotated[int, _REGISTERS] | None = None
    moves: tuple[_MoveEntry, ...] = ()


@dataclass(frozen=True)
class _OptionsEntry:
    num_warps: Annotated[int, _WARPS]
    num_stages: Annotated[int, _DEPTH]
    maxnreg: Annotated[int, within(int, 16, 256)] | None = None


@dataclass(frozen=True)
class _FactEntry:
    argument: str
    position: Annotated[int, _COUNT]
    equals: Annotated[int, _ONE] | None = None
    multiple_of: Annotated[int, _FACTOR] | None = None


@dataclass(frozen=True)
class _LaunchEntry:
    blocks: Annotated[int, _SIZE]
    trips: Annotated[int, _SIZE] | None = None


@dataclass(frozen=True)
class _KernelEntry:
    loops: tuple[_LoopEntry, ...]
    launch: _LaunchEntry | None = None
    facts: tuple[_FactEntry, ...] = ()
    options: _OptionsEntry | None = None
    schedule_of_ops: _OpsEntry | None = None
    moves: tuple[_MoveEntry, ...] = ()
    why: str = ""
    tried: str = ""


# Ops are what users edit, so there a misspelt key is refused.
_DECODER = Decoder(lenient=(Key, _KernelEntry, _LoopEntry, _MoveEntry))


def load_plans(path: str | Path) -> list[KernelPlan]:
    with errors_in(path):
        records = _FORMAT.body(read_json(path)).get("kernels")
        keys = _DECODER.read(tuple[Key, ...], records, "kernels")
        return list(map(_kernel, keys, records or ()))


def _kernel(key: Key, record: object) -> KernelPlan:
    try:
        entry: _KernelEntry = _DECODER.read(_KernelEntry, record)
    except InputError as error:
        raise InputError(f"{key.name}: {error.cause}") from None
    if len({loop.loop for loop in entry.loops}) < len(entry.loops):
        raise InputError(f"{key.name}: a loop is listed twice")
    labels = {(loop.loop, op.position): op.what for loop in entry.loops for op in loop.ops}
    moves = tuple((move.op, move.before) for move in entry.moves)
    plan = KernelPlan(key, tuple(map(_loop, entry.loops)), moves, labels, entry.why)
    if entry.schedule_of_ops:
        if plan.changes:
            raise InputError(f"{key.name}: schedule_of_ops cannot go with loops or moves")
        plan = replace(plan, ops=_ops(entry.schedule_of_ops))
    if any((fact.equals is None) == (fact.multiple_of is None) for fact in entry.facts):
        raise InputError(f"{key.name}: a fact has either 'equals' or 'multiple_of'")
    plan = replace(
        plan,
        options=LaunchOptions(**vars(entry.options)) if entry.options else None,
        facts=tuple(ArgumentFact(**vars(fact)) for fact in entry.facts),
        launch=LaunchSize(**vars(entry.launch)) if entry.launch else None,
    )
    return replace(plan, edited=entry.tried != plan.digest)


def _loop(entry: _LoopEntry) -> LoopPlan:
    columns = {
        name: {op.position: getattr(op, key) for op in entry.ops if getattr(op, key) != _ABSENT}
        for key, name in _PER_OP.items()
    }
    return LoopPlan(entry.loop, stages=entry.stages, num_stages=entry.num_stages, **columns)


def _ops(entry: _OpsEntry) -> OpPlan:
    loops = (
        BodyPlan(
            each.loop,
            {ring.load: ring.slots for ring in each.rings},
            tuple((place.task, place.stage) for place in each.body),
            tuple(place.what for place in each.body),
        )
        for each in entry.loops
    )
    moves = tuple((move.op, move.before) for move in entry.moves)
    return OpPlan(tuple(loops), entry.registers, entry.producer_registers, moves)
