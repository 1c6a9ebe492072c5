"""First packings: each buffer in turn takes the lowest place that is free."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from ttsolve.ir.problems.packing import Buffer, Packing, PackingProblem
from ttsolve.solver.budget import Budget

_ORDERS: tuple[Callable[[Buffer], tuple[int, ...]], ...] = (
    lambda b: (b.size % b.alignment > 0, -b.alignment, -_span(b), -b.size),
    lambda b: (-b.size, -_span(b)),
    lambda b: (-_span(b), -b.size),
    lambda b: (-b.alignment, -b.size % b.alignment, -b.size),
    lambda b: (-b.size * _span(b),),
    lambda b: (b.live.start, -b.size),
)
_WORK_PER_PAIR = 1e-7
# So many buffers are placed with care even when time has run out; the rest then go on top.
_ALWAYS_PLACED = 1000


class FirstFit:
    def __init__(self, problem: PackingProblem, budget: Budget) -> None:
        self._budget = budget
        self.buffers = problem.buffers
        self.pieces = [buffer.pieces for buffer in problem.buffers]
        self.leaders = problem.half_groups()
        self.conflicts: defaultdict[int, list[int]] = defaultdict(list)
        for a, b in problem.conflicts:
            if self.buffers[a].size and self.buffers[b].size:
                self.conflicts[a].append(b)
                self.conflicts[b].append(a)

    def orders(self) -> Iterator[list[int]]:
        """Orders that tend to pack well."""
        for key in _ORDERS:
            keys = [key(buffer) for buffer in self.buffers]
            yield sorted(range(len(keys)), key=keys.__getitem__)

    def place(self, order: Sequence[int], follow_hints: bool = False) -> Packing | None:
        """`None` if a pinned buffer finds its place taken."""
        buffers = self.buffers
        wishes = [b.hint if b.pinned is None and follow_hints else b.pinned for b in buffers]
        memory = _Memory(self)
        order = sorted(order, key=lambda i: (buffers[i].pinned is None, wishes[i] is None))
        for done, index in enumerate(order):
            self._budget.charge(done * _WORK_PER_PAIR)
            pinned = buffers[index].pinned is not None
            if done >= _ALWAYS_PLACED and not pinned and not self._budget.left:
                memory.put_on_top(index)
            elif not memory.put_lowest(index, wishes[index], pinned):
                return None
        return Packing(
            tuple(memory.offsets[index] for index in range(len(buffers))),
            tuple(memory.halves[leader] for leader in self.leaders),
        )


class _Memory:
    """The buffers placed so far."""

    def __init__(self, facts: FirstFit) -> None:
        self._facts = facts
        self.offsets: dict[int, int] = {}
        self.halves: dict[int, int] = {}
        """By the leader of each group."""
        self._filled: list[tuple[int, int, int, int, int]] = []
        """Bottom, top, start, stop and buffer of each piece, from the bottom up."""

    def put_lowest(self, index: int, wish: int | None, insist: bool) -> bool:
        buffer, leader = self._facts.buffers[index], self._facts.leaders[index]
        places = []
        for half in [self.halves[leader]] if leader in self.halves else range(1 + buffer.half):
            blocked = self._blocked(index, half)
            if wish is not None and _lowest(blocked, buffer.alignment, wish) == wish:
                places.append((False, wish, half))
            elif not insist:
                places.append((True, _lowest(blocked, buffer.alignment, 0), half))
        if not places:
            return False
        _, offset, self.halves[leader] = min(places)
        self.offsets[index] = offset
        for start, stop, low, high in self._facts.pieces[index]:
            insort(self._filled, (offset + low, offset + high, start, stop, index))
        return True

    def put_on_top(self, index: int) -> None:
        """Quick, but it leaves holes, and `put_lowest` cannot follow it."""
        buffers, conflicts = self._facts.buffers, self._facts.conflicts.get(index, ())
        buffer = buffers[index]
        tops = (self.offsets[one] + buffers[one].size for one in conflicts if one in self.offsets)
        floor = max([self._skyline.highest(buffer.live), *tops])
        self.halves.setdefault(self._facts.leaders[index], 0)
        self.offsets[index] = offset = floor + -floor % buffer.alignment
        self._skyline.cover(buffer.live, offset + buffer.size)

    @cached_property
    def _skyline(self) -> _Skyline:
        skyline = _Skyline()
        for _, top, start, stop, _ in sorted(self._filled, key=lambda piece: piece[1]):
            skyline.cover(range(start, stop), top)
        return skyline

    def _blocked(self, index: int, half: int) -> list[tuple[int, int, int]]:
        """The open ranges of offsets that the buffer cannot have, each with the buffer to blame."""
        buffers, leaders = self._facts.buffers, self._facts.leaders
        blocked = [
            (bottom - high, top - low, other)
            for start, stop, low, high in self._facts.pieces[index]
            for bottom, top, since, until, other in self._filled
            if since < stop and start < until
        ]
        for other in self._facts.conflicts.get(index, ()):
            if (at := self.offsets.get(other)) is not None:
                blocked.append((at - buffers[index].size, at + buffers[other].size, other))
        if buffers[index].half:
            blocked = [
                (low, high, other)
                for low, high, other in blocked
                if not buffers[other].half or self.halves[leaders[other]] == half
            ]
        return sorted(blocked)


class _Skyline:
    """A height for each stretch of time."""

    def __init__(self) -> None:
        self._starts: list[float] = [-math.inf]
        self._heights = [0]

    def highest(self, during: range) -> int:
        first = bisect_right(self._starts, during.start) - 1
        return max(self._heights[first : bisect_left(self._starts, during.stop)], default=0)

    def cover(self, during: range, height: int) -> None:
        if during:
            first = bisect_left(self._starts, during.start)
            last = bisect_right(self._starts, during.stop)
            self._heights[first:last] = [height, self._heights[last - 1]]
            self._starts[first:last] = [during.start, during.stop]


def _lowest(blocked: list[tuple[int, int, int]], alignment: int, offset: int) -> int:
    offset += -offset % alignment
    for low, high, _ in blocked:
        if low >= offset:
            break
        if high > offset:
            offset = high + -high % alignment
    return offset


def _span(buffer: Buffer) -> int:
    return buffer.live.stop - buffer.live.start
