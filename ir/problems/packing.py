"""Interval packing as plain data: give each buffer an offset so that no two collide.

Sizes and offsets are in one unit: bytes for shared memory, columns for tensor memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ttsolve.ir.errors import InputError

MAX_BUFFERS = 100_000
MAX_SIZE = 2**46
"""The most that all sizes may add up to; it keeps the solver's sums within 64 bits."""


@dataclass(frozen=True)
class Gap:
    """A part of a buffer's life in which only `window` of it is in use, by default nothing."""

    live: range
    window: range = range(0)


class Piece(NamedTuple):
    """Units `low` to `high` of a buffer are in use from `start` to `stop`. Both are half-open."""

    start: int
    stop: int
    low: int
    high: int


@dataclass(frozen=True)
class Buffer:
    name: str
    live: range
    """Program points, half-open."""
    size: int
    alignment: int = 1
    half: bool = False
    """It takes only one half of the rows, so two such buffers can share columns."""
    gaps: tuple[Gap, ...] = ()
    pinned: int | None = None
    """The offset that it must have."""
    hint: int | None = None
    """An offset to try first."""

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise InputError(f"buffer {self.name!r}: {fault}")

    def _fault(self) -> str | None:
        numbers = (self.size, self.alignment, self.pinned or 0, self.hint or 0)
        if not isinstance(self.name, str) or not all(isinstance(n, int) for n in numbers):
            return "its name must be text, and its size, alignment, offset and hint integers"
        if not isinstance(self.live, range) or self.live.step != 1:
            return "its life must be a range(start, stop)"
        if self.live.stop < self.live.start:
            return f"its life ends at {self.live.stop}, before it starts at {self.live.start}"
        for what, value in (("size", self.size), ("offset", self.pinned), ("hint", self.hint)):
            if value is not None and value < 0:
                return f"its {what} is negative ({value})"
            if value is not None and value > MAX_SIZE:
                return f"its {what} is over the limit of {MAX_SIZE}"
        if self.alignment < 1:
            return f"its alignment is {self.alignment}; it must be 1 or more"
        if self.pinned is not None and self.pinned % self.alignment:
            return f"its offset {self.pinned} is not a multiple of its alignment {self.alignment}"
        reached = self.live.start
        for gap in sorted(self.gaps, key=lambda gap: (gap.live.start, gap.live.stop)):
            start, stop = gap.live.start, gap.live.stop
            if not reached <= start <= stop <= self.live.stop:
                return f"its gap {start}-{stop} lies outside its life or overlaps another"
            if not 0 <= gap.window.start <= gap.window.stop <= self.size:
                return f"the window of its gap {start}-{stop} lies outside its size {self.size}"
            reached = stop
        return None

    @property
    def pieces(self) -> list[Piece]:
        """The rectangles that the buffer fills, in order of time."""
        pieces, reached = [], self.live.start
        for gap in sorted(self.gaps, key=lambda gap: (gap.live.start, gap.live.stop)):
            pieces.append(Piece(reached, gap.live.start, 0, self.size))
            pieces.append(Piece(gap.live.start, gap.live.stop, gap.window.start, gap.window.stop))
            reached = gap.live.stop
        pieces.append(Piece(reached, self.live.stop, 0, self.size))
        return [piece for piece in pieces if piece.start < piece.stop and piece.low < piece.high]


@dataclass(frozen=True)
class Packing:
    """A place for each buffer of a problem, in the problem's order."""

    offsets: tuple[int, ...]
    halves: tuple[int, ...] = ()
    """0 or 1 for each buffer; it matters only where `Buffer.half` is set. Empty means all 0."""

    def half_of(self, index: int) -> int:
        return self.halves[index] if self.halves else 0


@dataclass(frozen=True)
class PackingProblem:
    """Buffers are referred to by their index."""

    buffers: tuple[Buffer, ...]
    conflicts: tuple[tuple[int, int], ...] = ()
    """Pairs that must lie apart whatever their intervals, as those of concurrent regions must."""
    same_half: tuple[tuple[int, ...], ...] = ()
    """Groups of `half` buffers that must take the same half."""
    steps: tuple[int, ...] = ()
    """A total is rounded up to the next of these. Zero, and one above them all, stay."""
    capacity: int | None = None
    """The largest total allowed."""

    def __post_init__(self) -> None:
        count = len(self.buffers)
        if count > MAX_BUFFERS:
            raise InputError(f"more buffers than the limit of {MAX_BUFFERS}")
        if not all(isinstance(total, int) for total in (self.capacity or 0, *self.steps)):
            raise InputError("the capacity and the steps must be integers")
        for group in (*self.conflicts, *self.same_half):
            if not all(isinstance(index, int) and 0 <= index < count for index in group):
                raise InputError(f"{list(group)} names a buffer that is not among the {count}")
        if any(len(pair) != 2 or pair[0] == pair[1] for pair in self.conflicts):
            raise InputError("a conflict must name two different buffers")
        if not all(self.buffers[index].half for group in self.same_half for index in group):
            raise InputError("only buffers that take half the rows can share a half")
        if self.capacity is not None and self.capacity < 0:
            raise InputError(f"the capacity is negative ({self.capacity})")
        if max([self.ceiling, *self.steps]) > MAX_SIZE:
            raise InputError(f"the sizes add up to more than the limit of {MAX_SIZE}")

    @property
    def ceiling(self) -> int:
        """If there is a packing at all, one ends below this: stack the rest on the pinned."""
        base = max((buffer.pinned or 0 for buffer in self.buffers), default=0)
        return base + sum(buffer.size + buffer.alignment - 1 for buffer in self.buffers)

    def rounded(self, height: int) -> int:
        return min((step for step in self.steps if step >= height > 0), default=height)

    def total(self, packing: Packing) -> int:
        """The memory that a packing needs."""
        ends = (at + buffer.size for at, buffer in zip(packing.offsets, self.buffers, strict=True))
        return self.rounded(max(ends, default=0))

    def half_groups(self) -> list[int]:
        """For each buffer, the first of those that it must share a half with, at any remove."""
        leader = list(range(len(self.buffers)))

        def first(index: int) -> int:
            while leader[index] != index:
                leader[index] = leader[leader[index]]
                index = leader[index]
            return index

        for group in self.same_half:
            for a, b in pairwise(group):
                earlier, later = sorted((first(a), first(b)))
                leader[later] = earlier
        return [first(index) for index in range(len(leader))]
