"""A plan: the schedules chosen for some kernels, as a file to review, commit and replay."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ttsolve.inputs.metadata import read_json
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole
from ttsolve.ir.rewrite.loop_plan import LoopPlan

FORMAT = 1
_MOST_STAGES = 64
_PER_OP = {"latency": "latencies", "self_latency": "self_latencies", "slots": "slots"}


@dataclass(frozen=True)
class Key:
    name: str
    content: str
    triton: str
    target: str


@dataclass(frozen=True)
class KernelPlan:
    """Without loops and moves, the kernel is left as Triton makes it."""

    key: Key
    loops: tuple[LoopPlan, ...] = ()
    moves: tuple[tuple[int, int], ...] = ()
    labels: Mapping[tuple[int, int], str] = field(default_factory=dict, compare=False)
    """For the reviewer: what stands at a position of a loop."""
    why: str = field(default="", compare=False)
    edited: bool = field(default=False, compare=False)
    """Whether someone changed the file's entry after ttsolve had tried it."""

    @property
    def changes(self) -> bool:
        return bool(self.loops or self.moves)

    @property
    def digest(self) -> str:
        decisions = [vars(self.key), [_loop_json(loop, {}) for loop in self.loops], self.moves]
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


def save_plans(path: str | Path, plans: Iterable[KernelPlan]) -> None:
    ordered = sorted(plans, key=lambda plan: tuple(vars(plan.key).values()))
    kernels = [
        {
            **vars(plan.key),
            "why": plan.why,
            "loops": [_loop_json(loop, plan.labels) for loop in plan.loops],
            "moves": [{"op": op, "before": before} for op, before in plan.moves],
            "tried": "" if plan.edited else plan.digest,
        }
        for plan in ordered
    ]
    write_whole(path, json.dumps({"format": FORMAT, "kernels": kernels}, indent=2) + "\n")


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


def load_plans(path: str | Path) -> list[KernelPlan]:
    document = read_json(path)
    try:
        if not isinstance(document, dict) or "format" not in document:
            raise InputError("not a plan: 'format' is missing")
        if document["format"] != FORMAT:
            raise InputError(f"a plan of format {document['format']}; this ttsolve reads {FORMAT}")
        return [_kernel(record) for record in _get(document, "kernels", list)]
    except InputError as error:
        raise error.at(str(path)) from None


def _kernel(record: object) -> KernelPlan:
    key = Key(*(_get(record, name, str) for name in ("name", "content", "triton", "target")))
    labels: dict[tuple[int, int], str] = {}
    try:
        loops = tuple(_loop(loop, labels) for loop in _get(record, "loops", list))
        if len({loop.loop for loop in loops}) < len(loops):
            raise InputError("a loop is listed twice")
        moves = tuple(
            (_count(move, "op"), _count(move, "before")) for move in _get(record, "moves", list, [])
        )
        plan = KernelPlan(key, loops, moves, labels, _get(record, "why", str, ""))
        return replace(plan, edited=_get(record, "tried", str, "") != plan.digest)
    except InputError as error:
        raise InputError(f"{key.name}: {error.cause}") from None


def _loop(record: Any, labels: dict[tuple[int, int], str]) -> LoopPlan:
    number = _count(record, "loop")
    columns: dict[str, dict[int, int]] = {name: {} for name in _PER_OP.values()}
    for op in _get(record, "ops", list):
        position = _count(op, "position")
        labels[number, position] = _get(op, "what", str, "")
        for key in op.keys() - {"position", "what"}:
            if key not in _PER_OP:
                raise InputError(f"unknown key '{key}'")
            columns[_PER_OP[key]][position] = _count(op, key, _MOST_STAGES)
    depth = None if record.get("num_stages") is None else _count(record, "num_stages", _MOST_STAGES)
    return LoopPlan(number, stages=_count(record, "stages"), num_stages=depth, **columns)


def _get(record: object, key: str, kind: type, default: object = None) -> Any:
    value = record.get(key, default) if isinstance(record, dict) else None
    if type(value) is not kind:
        raise InputError(f"'{key}' is missing, or is not of type {kind.__name__}")
    return value


def _count(record: object, key: str, most: int = 2**31) -> int:
    value: int = _get(record, key, int)
    if not 0 <= value <= most:
        raise InputError(f"'{key}' is {value}, which is not between 0 and {most}")
    return value
