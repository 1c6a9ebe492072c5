"""Triton's two allocators, on plain data. They are the same in every rule set."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from heapq import heappop, heappush
from itertools import accumulate, count
from operator import or_
from typing import Literal

from ttsolve.heuristics.memory.buffer_sizes import TMEM_ROWS, round_tmem_columns
from ttsolve.heuristics.memory.versions import TMEM_STEPS

Kind = Literal["explicit", "scratch", "call"]
_KINDS = ("explicit", "scratch", "call")


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What an allocator knows about a buffer. Sizes are bytes, or columns of tensor memory."""

    size: int
    alignment: int
    live: range
    """Program points, half-open."""
    kind: Kind = "explicit"
    always: bool = False
    """It belongs to the function, and outlives everything else."""
    strand: tuple[int, int] | None = None
    """The `ttg.warp_specialize` around its op, and the region there, each as any number."""
    rows: int = TMEM_ROWS
    half_group: int | None = None
    """Buffers of 64 rows that have the same number here must lie in the same half."""

    def is_concurrent_with(self, other: Demand) -> bool:
        mine, theirs = self.strand, other.strand
        return bool(mine and theirs and mine[0] == theirs[0] and mine[1] != theirs[1])


@dataclass(frozen=True)
class Allocation:
    offsets: tuple[int, ...]
    total: int
    halves: tuple[int, ...] = ()
    """For tensor memory: 1 for a buffer in the second half of the rows."""


def allocate_shared(demands: Sequence[Demand]) -> Allocation:
    """Largest first: a skyline gives rough offsets, then clashing buffers are lifted until none is.

    `demands` are in program order, which breaks ties.
    """
    ranked = sorted(
        range(len(demands)), key=lambda at: (-demands[at].size, _KINDS.index(demands[at].kind))
    )
    buffers = [demands[at] for at in ranked]
    horizon = max((buffer.live.stop for buffer in buffers), default=0) + 1
    lives = [range(horizon) if buffer.always else buffer.live for buffer in buffers]
    alive = _Overlaps(lives)
    offsets = _skyline(buffers, lives, alive, horizon)
    rivals = [alive.during(life) & ~(1 << at) for at, life in enumerate(lives)]
    for one, other in concurrent_pairs(buffers):
        rivals[one] |= 1 << other
        rivals[other] |= 1 << one
    while _lift_clashes(buffers, rivals, offsets):
        pass
    placed = dict(zip(ranked, offsets, strict=True))
    return Allocation(tuple(placed[at] for at in range(len(demands))), _height(buffers, offsets))


def concurrent_pairs(demands: Sequence[Demand]) -> list[tuple[int, int]]:
    inside = [at for at, demand in enumerate(demands) if demand.strand]
    return [
        (one, other)
        for position, other in enumerate(inside)
        for one in inside[:position]
        if demands[one].is_concurrent_with(demands[other])
    ]


class _Overlaps:
    """Finds the ranges that overlap a given one, as a bit mask of their positions."""

    def __init__(self, ranges: Sequence[range]) -> None:
        starts = sorted((one.start, 1 << at) for at, one in enumerate(ranges))
        stops = sorted((one.stop, 1 << at) for at, one in enumerate(ranges))
        self._starts, self._stops = ([edge for edge, _ in edges] for edges in (starts, stops))
        self._started, self._stopped = (
            list(accumulate((bit for _, bit in edges), or_, initial=0)) for edges in (starts, stops)
        )

    def during(self, span: range) -> int:
        started = self._started[bisect_left(self._starts, span.stop)]
        return started & ~self._stopped[bisect_right(self._stops, span.start)]


def _members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _height(buffers: Sequence[Demand], offsets: Sequence[int]) -> int:
    return max((at + buffer.size for at, buffer in zip(offsets, buffers, strict=True)), default=0)


def _skyline(
    buffers: Sequence[Demand], lives: Sequence[range], alive: _Overlaps, horizon: int
) -> list[int]:
    """The lowest ledge takes the largest waiting buffer that no other ledge lies under."""
    offsets = [0] * len(buffers)
    waiting = (1 << len(buffers)) - 1
    age = count()
    ledges = [(0, next(age), range(horizon), waiting)]
    while waiting and ledges:
        height, _, span, above = heappop(ledges)
        elsewhere = reduce(or_, (ledge[3] for ledge in ledges), 0)
        at = next(_members(waiting & above & ~elsewhere), None)
        if at is None:
            continue
        waiting ^= 1 << at
        life, offsets[at] = lives[at], _aligned(height, buffers[at].alignment)
        top = range(max(span.start, life.start), min(span.stop, life.stop))
        # What is left of the ledge runs on under the buffer, which is why clashes remain.
        parts = [(offsets[at] + buffers[at].size, top)]
        parts += [(height, range(span.start, life.stop))] * (span.start < life.start)
        parts += [(height, range(life.start, span.stop))] * (life.stop < span.stop)
        for level, part in parts:
            heappush(ledges, (level, next(age), part, alive.during(part)))
    return offsets


def _lift_clashes(buffers: Sequence[Demand], rivals: Sequence[int], offsets: list[int]) -> bool:
    """Each buffer stays, unless it clashes with a larger one that stayed: then it goes on top."""
    extents = [range(at, at + buffer.size) for at, buffer in zip(offsets, buffers, strict=True)]
    placed = _Overlaps(extents)
    stayed = 0
    for at, extent in enumerate(extents):
        clashes = rivals[at] & placed.during(extent)
        if clashes & stayed:
            top = max(offsets[other] + buffers[other].size for other in _members(clashes))
            offsets[at] = _aligned(top, buffers[at].alignment)
        else:
            stayed |= 1 << at
    return stayed.bit_count() < len(buffers)


def allocate_tmem(demands: Sequence[Demand], steps: tuple[int, ...] = TMEM_STEPS) -> Allocation:
    """In program order, each buffer takes the first free columns, in the first half if it can."""
    offsets: list[int] = []
    halves: list[int] = []
    held: set[int] = set()
    half_of_group: dict[int, int] = {}
    for at, demand in enumerate(demands):
        held = {other for other in held if demands[other].live.stop > demand.live.start}
        in_the_way = held | {one for one in range(at) if demand.is_concurrent_with(demands[one])}
        is_half = demand.rows < TMEM_ROWS
        choices = (0, 1) if is_half else (0,)
        if is_half and demand.half_group in half_of_group:
            choices = (half_of_group[demand.half_group],)
        places = []
        for half in choices:
            taken = [
                range(offsets[other], offsets[other] + demands[other].size)
                for other in in_the_way
                if not is_half or demands[other].rows == TMEM_ROWS or halves[other] == half
            ]
            places.append((_first_gap(taken, demand), half))
        # A callee is allocated by itself, as if its caller held nothing.
        offset, half = (0, 0) if demand.kind == "call" else min(places)
        offsets.append(offset)
        halves.append(half)
        held.add(at)
        if demand.half_group is not None:
            half_of_group[demand.half_group] = half
    total = round_tmem_columns(_height(demands, offsets), steps)
    return Allocation(tuple(offsets), total, tuple(halves))


def _first_gap(taken: list[range], demand: Demand) -> int:
    offset = 0
    for extent in sorted(taken, key=lambda extent: extent.start):
        if offset + demand.size <= extent.start:
            break
        offset = max(offset, _aligned(extent.stop, demand.alignment))
    return offset
