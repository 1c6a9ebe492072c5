"""Where each allocation, deallocation and layout conversion of a function could stand.

Allocations only sink and deallocations only rise, since nothing else shortens a life. No op leaves
its block, so nothing enters a loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ttsolve.heuristics.memory.allocators import allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffers import FunctionBuffers, OpBuffer, packing_problem
from ttsolve.heuristics.memory.in_flight import with_held_lives
from ttsolve.heuristics.registers import registers_of
from ttsolve.ir import effects, ops
from ttsolve.ir.core import Block, Op, Value
from ttsolve.ir.problems.packing import Packing
from ttsolve.ir.problems.reorder import Mover, Positions, ReorderProblem
from ttsolve.ir.rewrite.moves import CONVERSION, DEALLOC, MOVABLE

# A move costs as much as carrying one more register across this many ops.
_COST_OF_A_MOVE = 64


def allocated(
    function: FunctionBuffers, buffers: Sequence[OpBuffer], tmem: bool, wanted: Sequence[int]
) -> Packing:
    """Triton's places for buffers that are in program order, listed in the `wanted` order."""
    places = allocate_tmem(buffers, function.tmem_steps) if tmem else allocate_shared(buffers)
    halves = tuple(places.halves[at] for at in wanted) if tmem else ()
    return Packing(tuple(places.offsets[at] for at in wanted), halves)


@dataclass(frozen=True)
class MoveRange:
    """An op may go before the op at any position of its block from `first` to `last`."""

    op: Op
    buffer: int
    sets: Literal["start", "stop", "both"]
    first: int
    last: int


class _BlockOrder:
    """A block's ops by position."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.position = {op: at for at, op in enumerate(block.ops)}
        self.end = len(block.ops) - 1
        inner = [(at, op) for outer, at in self.position.items() for op in outer.walk()]
        self.walls = [at for at, op in inner if effects.blocks_moves(op)]
        self.waits = [at for at, op in inner if op.name in effects.WAITS]
        self.register_waits = [at for at, op in inner if op.name in effects.REGISTER_WAITS]
        self.fences = [(at, op.block is block) for at, op in inner if op.name == effects.FENCE]

    def of(self, op: Op) -> int:
        """The position of the op or of the one around it; the end for an op of a later block."""
        outer = self.block.enclosing(op)
        return self.position[outer] if outer else self.end

    def floor(self, op: Op, obstacles: Sequence[int]) -> int:
        here = self.position[op]
        return max((at + 1 for at in (*obstacles, *self.walls) if at < here), default=0)

    def ceiling(self, op: Op, obstacles: Sequence[int]) -> int:
        here = self.position[op]
        return min((at for at in (*obstacles, *self.walls) if at > here), default=self.end)


class Movable:
    """The reordering problem of a function's shared memory, or of its tensor memory.

    Time is finer than the liveness's points: before each point, every mover has a tick of its own.
    With `keep_registers`, no option adds to the registers in use.
    """

    def __init__(self, function: FunctionBuffers, tmem: bool, keep_registers: bool = False) -> None:
        self.function = function
        self.tmem = tmem
        self._keep_registers = keep_registers
        self._orders: dict[Block, _BlockOrder] = {}
        self.buffers = function.tmem if tmem else function.shared
        self._held = with_held_lives(function, self.buffers)
        self.ranges = self._ranges() if function.function.op.num_ctas == 1 else []
        self._ticks = len(self.ranges) + 1
        self._targets = [self._targets_of(one) for one in self.ranges]
        self.problem = self._problem()

    def moves(self, choice: Positions) -> Iterator[tuple[Op, Op, int]]:
        """Each op that moves, the op that it goes before, and the registers that this adds."""
        for one, targets, option in zip(self.ranges, self._targets, choice, strict=True):
            if option:
                at = targets[option - 1]
                yield one.op, self._order(one.op).block.ops[at], self._registers(one.op, at)

    def latest_allocations(self) -> Iterator[tuple[Op, Op, int]]:
        """The same, if every allocation sinks as far as it may and nothing else moves."""
        pairs = zip(self.ranges, self._targets, strict=True)
        return self.moves(tuple(len(targets) * (one.sets == "start") for one, targets in pairs))

    def allocate(self, choice: Positions) -> Packing:
        """What Triton's allocator would do after the moves, in the order of `buffers`."""
        lives = self.problem.moved_lives([self._scaled(one) for one in self.buffers], choice)
        when = [self._first_point[one.op] * self._ticks + self._ticks - 1 for one in self.buffers]
        for mover, option in zip(self.problem.movers, choice, strict=True):
            if mover.sets != "stop":
                when[mover.buffer] = mover.times[option]
        order = sorted(range(len(lives)), key=when.__getitem__)
        demands = [replace(self.buffers[at], live=lives[at]) for at in order]
        back = sorted(range(len(order)), key=order.__getitem__)
        return allocated(self.function, demands, self.tmem, back)

    def _order(self, op: Op) -> _BlockOrder:
        assert op.block
        if op.block not in self._orders:
            self._orders[op.block] = _BlockOrder(op.block)
        return self._orders[op.block]

    def _ranges(self) -> list[MoveRange]:
        point = self.function.liveness.point
        found: dict[Op, MoveRange] = {}
        conversions = {}
        for index, buffer in enumerate(self._held):
            if buffer.op.name == CONVERSION and buffer.op.operands:
                conversions[buffer.op] = index
            elif buffer.values:
                found |= {one.op: one for one in self._ends_of_life(buffer, index)}
        # A conversion can follow a user that moves, and can rise with an operand that does.
        floors: dict[Op, int] = {}
        for op in conversions:
            order, source = self._order(op), op.operands[0].op
            floors[op] = order.floor(op, order.register_waits)
            if source and source.block is op.block:
                floors[op] = max(floors[op], floors.get(source, order.position[source] + 1))
        for op, index in reversed(conversions.items()):
            order = self._order(op)
            needed = [
                found[user].last if user in found and user.block is op.block else order.of(user)
                for user in op.users
            ]
            found[op] = MoveRange(op, index, "both", floors[op], order.ceiling(op, needed))
        return sorted(found.values(), key=lambda one: point[one.op])

    def _ends_of_life(self, buffer: OpBuffer, index: int) -> Iterator[MoveRange]:
        op, point = buffer.op, self.function.liveness.point
        order = self._order(op)
        users = [user for value in self.function.aliases.of(op.result) for user in value.users]
        in_flight = [order.of(user) for user in users if effects.may_be_asynchronous(user)]
        accesses = [
            order.of(user)
            for user in users
            if not (user.name in ops.MEMDESC_VIEWS and user.block is op.block)
        ]
        if buffer.live.start == point[op] and accesses:
            here, fences = order.position[op], []
            if in_flight and op.operands and not self.tmem:
                fences = [fence for fence in order.fences if here < fence[0] < min(in_flight)]
            # The last fence that surely runs will do; without one, all that might run must.
            needed = [at for at, sure in fences if sure][-1:] or [at for at, _ in fences]
            yield MoveRange(op, index, "start", here, order.ceiling(op, accesses + needed))
        frees = [user for user in users if user.name == DEALLOC]
        if len(frees) == 1 and frees[0].block is op.block:
            free, here = frees[0], order.position[frees[0]]
            is_last = buffer.live.stop == point[free] + 1 == self.buffers[index].live.stop
            if is_last and free.operands == op.results and min(accesses) < here:
                obstacles = [*map(order.of, users), *(order.waits if in_flight else ())]
                yield MoveRange(free, index, "stop", order.floor(free, obstacles), here)

    @cached_property
    def _first_point(self) -> dict[Op, int]:
        """Some ops have their point after those of the ops inside them."""
        first: dict[Op, int] = {}
        for point, op in enumerate(self.function.liveness.ops):
            holder: Op | None = op
            while holder and holder not in first:
                first[holder] = point
                holder = holder.parent
        return first

    @cached_property
    def _events(self) -> dict[Block, set[int]]:
        """The positions at which the set of live buffers can change: others are no better."""
        events: dict[Block, set[int]] = defaultdict(set)
        points = self.function.liveness.ops
        for buffer in self._held:
            for end in (points[buffer.live.start], points[buffer.live.stop - 1]):
                for op in (end, *end.ancestors()):
                    if op.block and op.block in self._orders:
                        at = self._orders[op.block].position[op]
                        events[op.block] |= {at, at + 1}
        for one in self.ranges:
            events[self._order(one.op).block] |= {one.first, one.last}
        return events

    def _targets_of(self, one: MoveRange) -> list[int]:
        order = self._order(one.op)
        here = order.position[one.op]
        # Where it stands, an op still changes its order among the others that arrive there.
        return [
            at
            for at in sorted(self._events[order.block])
            if one.first <= at <= one.last
            and (at != here or one.sets != "start")
            and not (self._keep_registers and self._registers(one.op, at))
        ]

    def _registers(self, op: Op, target: int) -> int:
        """The registers a thread holds in addition, at worst, if only this op moves."""
        if op.name == DEALLOC or not op.operands:
            return 0
        order, source = self._order(op), op.operands[0]
        here = order.position[op]
        if target in (here, here + 1):
            return 0
        held = 0 if self._outlives(source, op, max(here + 1, target)) else registers_of(source)
        change = held - registers_of(op.result)
        return max(0, change if target > here else -change)

    def _outlives(self, value: Value, op: Op, position: int) -> bool:
        order = self._order(op)
        others = (order.of(user) for user in value.users if user is not op)
        return value.home is not op.block or any(at >= position for at in others)

    def _scaled(self, buffer: OpBuffer) -> range:
        start = 0 if buffer.always else (buffer.live.start + 1) * self._ticks - 1
        return range(start, buffer.live.stop * self._ticks)

    def _problem(self) -> ReorderProblem:
        point, ticks = self.function.liveness.point, self._ticks
        arrival = sorted(self.ranges, key=lambda one: MOVABLE.index(one.op.name))
        tick = {one.op: at for at, one in enumerate(arrival)}
        movers = []
        for one, targets in zip(self.ranges, self._targets, strict=True):
            block = self._order(one.op).block
            times, costs = [(point[one.op] + 1) * ticks - 1], [0]
            for at in targets:
                there = self._first_point[block.ops[at]]
                times.append(there * ticks + tick[one.op])
                carried = (1 + self._registers(one.op, at)) * abs(there - point[one.op])
                costs.append(_COST_OF_A_MOVE + carried)
            movers.append(Mover(one.buffer, one.sets, tuple(times), tuple(costs)))
        index = {one.op: at for at, one in enumerate(self.ranges)}
        precedences = [
            (index[op], index[user])
            for op in index
            for user in op.users
            if op.name == CONVERSION and user in index and user.block is op.block
        ]
        held = [replace(buffer, live=self._scaled(buffer)) for buffer in self._held]
        packing = packing_problem(held, tmem=self.tmem, steps=self.function.tmem_steps)
        return ReorderProblem(packing, tuple(movers), tuple(precedences))
