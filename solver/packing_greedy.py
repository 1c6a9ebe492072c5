"""First packings: each buffer in turn takes the lowest place that is free."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ttsolve.ir.packing import Buffer, Packing, PackingProblem, Piece

_ORDERS: tuple[Callable[[Buffer], tuple[int, ...]], ...] = (
    lambda b: (b.size % b.alignment > 0, -b.alignment, -_span(b), -b.size),
    lambda b: (-b.size, -_span(b)),
    lambda b: (-_span(b), -b.size),
    lambda b: (-b.alignment, -b.size % b.alignment, -b.size),
    lambda b: (-b.size * _span(b),),
    lambda b: (b.live.start, -b.size),
)


class FirstFit:
    def __init__(self, problem: PackingProblem) -> None:
        self._buffers = problem.buffers
        self._pieces = [buffer.pieces for buffer in problem.buffers]
        self._leaders = problem.half_groups()
        self._conflicts: defaultdict[int, list[int]] = defaultdict(list)
        for a, b in problem.conflicts:
            self._conflicts[a].append(b)
            self._conflicts[b].append(a)

    def orders(self) -> Iterator[list[int]]:
        """Orders that tend to pack well."""
        buffers = self._buffers
        for key in _ORDERS:
            yield sorted(range(len(buffers)), key=[key(buffer) for buffer in buffers].__getitem__)

    def place(self, order: Sequence[int], follow_hints: bool = False) -> Packing | None:
        """`None` if a pinned buffer finds its place taken."""
        buffers = self._buffers
        wishes = [b.hint if b.pinned is None and follow_hints else b.pinned for b in buffers]
        offsets: dict[int, int] = {}
        halves: dict[int, int] = {}
        placed: list[tuple[int, int, int, int, int]] = []
        for index in sorted(order, key=lambda i: (buffers[i].pinned is None, wishes[i] is None)):
            buffer, leader = buffers[index], self._leaders[index]
            blocked = self._blocked(index, offsets, placed)
            places = []
            for half in [halves[leader]] if leader in halves else range(1 + buffer.half):
                in_the_way = blocked
                if buffer.half:
                    in_the_way = [
                        (low, high, other)
                        for low, high, other in blocked
                        if not buffers[other].half or halves[self._leaders[other]] == half
                    ]
                wish = wishes[index]
                if wish is not None and _lowest(in_the_way, buffer.alignment, wish) == wish:
                    places.append((False, wish, half))
                elif buffer.pinned is None:
                    places.append((True, _lowest(in_the_way, buffer.alignment, 0), half))
            if not places:
                return None
            _, offset, halves[leader] = min(places)
            offsets[index] = offset
            for start, stop, low, high in self._pieces[index]:
                placed.append((start, stop, offset + low, offset + high, index))
        return Packing(
            tuple(offsets[index] for index in range(len(buffers))),
            tuple(halves[leader] for leader in self._leaders),
        )

    def _blocked(
        self, index: int, offsets: dict[int, int], placed: list[tuple[int, int, int, int, int]]
    ) -> list[tuple[int, int, int]]:
        """The open ranges of offsets that the buffer cannot have, each with the buffer to blame."""
        size = self._buffers[index].size
        pieces: list[Piece] = self._pieces[index]
        blocked = [
            (bottom - high, top - low, other)
            for start, stop, low, high in pieces
            for since, until, bottom, top, other in placed
            if since < stop and start < until
        ]
        for other in self._conflicts.get(index, ()):
            if other in offsets and size and self._buffers[other].size:
                at = offsets[other]
                blocked.append((at - size, at + self._buffers[other].size, other))
        blocked.sort()
        return blocked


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
