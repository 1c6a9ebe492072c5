"""A loop's dependence graph with its cheap ops grouped: the things that a schedule orders.

Dots, loads and ops with side effects are tasks of their own. Other ops form one task if the same
of those come before and after them, since no order could then gain by parting them. Views, and
what follows from the loop's counter alone, belong to no task: each user computes them again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.analysis.schedule import Ring, Role, Schedule, Wait
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import MemDescType

WGMMA = "ttng.warp_group_dot"
_VIEWS = ops.MEMDESC_VIEWS | {"tt.splat", "tt.broadcast", "tt.expand_dims"}
_PREPARING = frozenset(
    "arith.truncf arith.trunci tt.fp_to_fp ttg.convert_layout ttg.local_alloc".split()
) | {"ttng.tmem_alloc"}
# Their operands and tokens order them.
_ORDERED_BY_VALUES = ops.DOTS | ops.ALLOCS | ops.TERMINATORS | {"ttng.tmem_load", "ttng.tmem_store"}
_INERT = frozenset({"scf.if", "llvm.intr.assume", effects.FENCE})


class TaskKind(Enum):
    COMPUTE = "compute"
    LOAD = "load"
    """Into registers."""
    FETCH = "fetch"
    """Into a slot of a ring."""
    DOT = "dot"
    """The issue of an asynchronous MMA."""
    WAIT = "wait"
    """The wait for one."""


@dataclass(frozen=True, eq=False)
class Task:
    kind: TaskKind
    ops: tuple[Op, ...]


class Dependence(NamedTuple):
    source: Task
    target: Task
    distance: int = 0
    value: Value | None = None

    @property
    def is_ignored_by_triton(self) -> bool:
        """It moves a load across stores that may overlap it."""
        return self.value is None and TaskKind.FETCH in (self.source.kind, self.target.kind)


class Tasks:
    """`slots` gives, for each load that has a ring, the allocation that stands for its slot."""

    def __init__(self, body: LoopBody, slots: Mapping[Op, Op]) -> None:
        self.body, self.slots = body, slots
        hazards = Hazards(body)
        self._ordered = [op for op in body.ops if self._keeps_its_order(op, hazards)]
        self.recomputed: set[Op] = set()
        for op in body.ops:
            if self._is_recomputed(op):
                self.recomputed.add(op)
        self.live = self._live_ops()
        self.all = list(self._grouped())
        """In an order that does not depend on where Triton's passes left the cheap ops."""
        self.of = {op: task for task in self.all for op in task.ops if task.kind != TaskKind.WAIT}
        self.wait_of = {task.ops[0]: task for task in self.all if task.kind is TaskKind.WAIT}
        self.dependences = list(dict.fromkeys(self._dependences()))

    def end_of(self, task: Task) -> Task:
        """The task after which this one no longer uses its operands."""
        return self.wait_of[task.ops[0]] if task.kind is TaskKind.DOT else task

    def readers(self, fetch: Task) -> list[Task]:
        return list(dict.fromkeys(d.target for d in self.dependences if d.source is fetch))

    def origins(self, value: Value) -> Iterator[tuple[Value, int]]:
        """The results of tasks behind a value, each with how many iterations earlier it is."""
        pending, seen = [(value, 0)], set()
        while pending:
            value, distance = pending.pop()
            if (value, distance) in seen or distance >= len(self.body.block.args):
                continue
            seen.add((value, distance))
            if earlier := self.body.yielded(value):
                pending.append((earlier, distance + 1))
            elif value.op in self.recomputed and value.op:
                pending += [(operand, distance) for operand in value.op.operands]
            elif value.op in self.body.position:
                yield value, distance

    def recomputed_for(self, task: Task) -> set[Op]:
        found: set[Op] = set()
        pending = [value for op in task.ops for value in self._inputs(op)]
        while pending:
            if (op := pending.pop().op) and op in self.recomputed and op not in found:
                found.add(op)
                pending += op.operands
        return found

    def in_program_order(self) -> list[Task]:
        """With each wait right after its dot."""
        graph: nx.DiGraph[Task] = nx.DiGraph()
        graph.add_nodes_from(self.all)
        graph.add_edges_from((d.source, d.target) for d in self.dependences if not d.distance)
        position = self.body.position
        return list(nx.lexicographical_topological_sort(graph, lambda t: position[t.ops[-1]]))

    def schedule(
        self, order: Sequence[tuple[Task, int]], slots: Mapping[Op, int], has_producer: bool
    ) -> Schedule:
        """`order` is the body: each task with its stage. A producer's fetches are not in it."""
        body, last = self.body, max(stage for _, stage in order)
        stage, cluster = dict.fromkeys(body.ops, last), dict.fromkeys(body.ops, len(order))
        waits, following = {}, body.block.terminator
        for place, (task, at) in reversed(list(enumerate(order))):
            if task.kind is TaskKind.WAIT:
                waits[task.ops[0]] = Wait(at, following)
                continue
            following = task.ops[0]
            stage.update(dict.fromkeys(task.ops, at))
            cluster.update(dict.fromkeys(task.ops, place))
        fetching = [op for pair in self.slots.items() for op in pair] if has_producer else []
        stage.update(dict.fromkeys(fetching, 0))
        roles = {op: Role.PRODUCER if op in fetching else Role.CONSUMER for op in body.ops}
        for op in reversed(body.ops):
            if op not in self.of and (users := body.users(op)):
                first = min(users, key=lambda user: (stage[user], cluster[user]))
                stage[op], cluster[op], roles[op] = stage[first], cluster[first], roles[first]
        rings = {}
        for load, count in slots.items():
            readers = (task.ops[0] for task in self.readers(self.of[load]))
            first = min(readers, key=lambda op: (stage[op], cluster[op]))
            rings[load] = Ring(count, Wait(stage[first], first))
        return Schedule(
            body,
            stage,
            cluster,
            max(stage[op] for op in self.of) + 1,
            roles=roles if has_producer else {},
            rings=rings,
            waits=waits,
        )

    def _keeps_its_order(self, op: Op, hazards: Hazards) -> bool:
        for inner in op.walk():
            if inner.name in ops.LOADS:
                if hazards.may_read_own_writes(inner):
                    return True
            elif inner.name == "ttg.local_load":
                if _is_written_later(inner.operands[0]):
                    return True
            elif not (effects.of(inner).pure or inner.name in _ORDERED_BY_VALUES | _INERT):
                return True
        return False

    def _is_recomputed(self, op: Op) -> bool:
        if op.regions or op.name in ops.DOTS or not effects.of(op).pure:
            return False
        body = self.body
        return op.name in _VIEWS or all(
            value is body.block.args[0]
            or body.is_outside(value)
            or (value.op in self.recomputed and not any(self.origins(value)))
            for value in op.operands
        )

    def _inputs(self, op: Op) -> list[Value]:
        """A fetch computes its own addresses."""
        return [] if op in self.slots else self.body.operands[op]

    def _live_ops(self) -> list[Op]:
        body = self.body
        needed = [body.block.args[1 + result.index] for result in body.loop.results if result.users]
        live = {*self._ordered, *body.named(ops.MMAV5 | {"ttng.tmem_store"})}
        needed += [value for op in live for value in self._inputs(op)]
        while needed:
            for origin, _ in self.origins(needed.pop()):
                if origin.op and origin.op not in live:
                    live.add(origin.op)
                    needed += self._inputs(origin.op)
        return [op for op in body.ops if op in live]

    def _grouped(self) -> Iterator[Task]:
        slot_allocs = set(self.slots.values())
        own = ops.DOTS | ops.LOADS
        anchors = [op for op in self.live if op.name in own or op in self._ordered]
        groups: dict[object, list[Op]] = defaultdict(list)
        prepared = self._operand_chains()
        for op, signature in self._signatures(anchors).items():
            if op not in anchors and op not in slot_allocs:
                groups[prepared.get(op, signature)].append(op)
        for op, following in zip(anchors, [*anchors[1:], None], strict=False):
            if op in self.slots:
                yield Task(TaskKind.FETCH, (op, self.slots[op]))
            elif op.name in ops.MMAV5 or (op.name == WGMMA and not _adds_partial_sums(op)):
                yield from (Task(TaskKind.DOT, (op,)), Task(TaskKind.WAIT, (op,)))
            elif op.name in ops.LOADS:
                yield Task(TaskKind.LOAD, (op,))
            elif following and following.name == effects.of(op).completed_by:
                yield Task(TaskKind.COMPUTE, (op, following))  # its buffer is free only then
            elif op.name != "ttng.async_tma_store_wait":
                yield Task(TaskKind.COMPUTE, (op,))
        for signature in sorted(groups, key=repr):
            yield Task(TaskKind.COMPUTE, tuple(groups[signature]))

    def _signatures(self, anchors: list[Op]) -> dict[Op, object]:
        """The anchors before an op, those before it in the last iteration, and those after it.

        Along any path the first two only grow and the last only shrinks, so groups form no cycle.
        """
        number = {op: at for at, op in enumerate(anchors)}
        sources = {
            op: [(v.op, back) for x in self._inputs(op) for v, back in self.origins(x) if v.op]
            for op in self.live
        }
        before: dict[Op, set[int]] = {op: {number[op]} if op in number else set() for op in sources}
        after = {op: set(own) for op, own in before.items()}
        earlier: dict[Op, set[int]] = {op: set() for op in sources}
        for op in self.live:
            before[op].update(*(before[source] for source, back in sources[op] if not back))
        for op in self.live:
            earlier[op].update(*((before if back else earlier)[x] for x, back in sources[op]))
        for op in reversed(self.live):
            for source in (source for source, back in sources[op] if not back):
                after[source] |= after[op]
        return {
            op: tuple(tuple(sorted(x)) for x in (before[op], earlier[op] - before[op], after[op]))
            for op in self.live
        }

    def _operand_chains(self) -> dict[Op, object]:
        """The casts and stores that make a dot's operand. They overwrite its last one."""
        chains: dict[Op, object] = {}
        for number, dot in enumerate(self.body.named(ops.DOTS)):
            for side, value in enumerate(dot.operands[:2]):
                while (op := value.op) and op in self.body.position and len(op.users) == 1:
                    if op.name not in _PREPARING | ops.MEMDESC_VIEWS or not op.operands:
                        break
                    chains[op], value = (number, side), op.operands[0]
        return chains

    def _dependences(self) -> Iterator[Dependence]:
        for op in self.live:
            target = self.of[op]
            for position, operand in enumerate(self._inputs(op)):
                for value, distance in self.origins(operand):
                    assert value.op
                    source = self.of[value.op]
                    if not (position == 2 and self._is_chained(source, target)):
                        source = self.end_of(source)
                    if distance or source is not target:
                        yield Dependence(source, target, distance, value)
        yield from (Dependence(self.of[dot], wait) for dot, wait in self.wait_of.items())
        chain = list(dict.fromkeys(self.of[op] for op in self._ordered))
        yield from (Dependence(*pair) for pair in pairwise(chain))
        if chain[1:]:
            yield Dependence(chain[-1], chain[0], 1)

    def _is_chained(self, source: Task, target: Task) -> bool:
        """A wgmma needs no wait if its result is only the accumulator of another."""
        kinds = {task.ops[0].name for task in (source, target) if task.kind is TaskKind.DOT}
        both = source.kind is target.kind and kinds == {WGMMA}
        return both and len(source.ops[0].users) == 1 and self._only_accumulates(source.ops[0])

    def _only_accumulates(self, dot: Op) -> bool:
        (user,) = dot.users
        if user is not self.body.block.terminator:
            return user.operands[2:3] == [dot.result]
        argument = self.body.block.args[1 + user.operands.index(dot.result)]
        return [later.operands[2:3] for later in argument.users] == [[argument]]

    def may_outlast_its_stage(self, dot: Op) -> bool:
        """ptxas keeps a wgmma running into the next pass only if that merely accumulates on it."""
        if dot.name in ops.MMAV5:
            return True
        makers = [value.op for operand in dot.operands[:2] for value, _ in self.origins(operand)]
        return (
            str(dot.result.type.scalar) == "f32"
            and isinstance(dot.operands[0].type, MemDescType)
            and all(maker in self.slots.values() for maker in makers)
            and not any(d.source is self.wait_of[dot] for d in self.dependences)
        )


def why_not_scheduled(loop: Op) -> str | None:
    """Why the ops of a loop cannot be put in another order."""
    inside = [op for op in loop.walk() if op is not loop]
    if any(op.name in ("scf.for", "scf.while") for op in inside):
        return "it holds another loop"
    if any(isinstance(value.type, MemDescType) for value in loop.results):
        return "it carries a buffer"
    for op in inside:
        row = effects.of(op)
        if row.opaque or row.synchronises in (effects.Sync.BLOCK, effects.Sync.CLUSTER):
            return f"it holds a {op.name}, which may rely on the order of the ops around it"
    return None


def behind_views(value: Value) -> Value:
    while value.op and value.op.name in ops.MEMDESC_VIEWS:
        value = value.op.operands[0]
    return value


def _is_written_later(buffer: Value) -> bool:
    """Whether a buffer has other contents than those that it was allocated with."""
    maker = behind_views(buffer).op
    return not (maker and maker.name == "ttg.local_alloc" and maker.operands)


def _adds_partial_sums(dot: Op) -> bool:
    """An 8-bit float dot may be asked to add up parts in full precision, which needs waits."""
    left = dot.operands[0].type
    is_f8 = str(left.scalar).startswith("f8") and str(dot.result.type.scalar) == "f32"
    return is_f8 and dot.attrs.get("maxNumImpreciseAcc", 0) <= left.shape[-1]
