"""Lower bounds on a packing, from sets of buffers that must all lie apart.

Their sizes alone give a weak bound where alignment forces padding: ten 8-byte barriers aligned to
16 need 152 bytes, not 80. So the heaviest sets are stacked exactly.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

from ttsolve.ir.problems.packing import Buffer, PackingProblem

MAX_CLIQUES = 64
MAX_STACK_STATES = 4096


def lower_bound(problem: PackingProblem, enough: int | None = None) -> int:
    """No packing has a smaller total. Work stops once the bound has reached `enough`."""
    buffers = problem.buffers
    tallest = max(((buffer.pinned or 0) + buffer.size for buffer in buffers), default=0)
    bound = problem.rounded(max(tallest, peak_load(buffers)))
    if enough is not None and bound >= enough:
        return bound
    leaders = problem.half_groups()
    for clique in heavy_cliques(problem):
        if sum(_padded(buffers[index]) for index in clique) <= bound:
            continue
        whole = [buffers[index] for index in clique if not buffers[index].half]
        groups = defaultdict(list)
        for index in clique:
            if buffers[index].half:
                groups[leaders[index]].append(buffers[index])
        heights = [stack_height(whole + group) for group in [[], *groups.values()]]
        load = peak_load(buffers[index] for index in clique)
        bound = problem.rounded(max(bound, load, *heights))
        if enough is not None and bound >= enough:
            break
    return bound


def peak_load(buffers: Iterable[Buffer]) -> int:
    """The most memory in use at one time."""
    changes: Counter[int] = Counter()
    for buffer in buffers:
        for start, stop, low, high in buffer.pieces:
            in_halves = (high - low) * (1 if buffer.half else 2)
            changes[start] += in_halves
            changes[stop] -= in_halves
    peak = load = 0
    for moment in sorted(changes):
        load += changes[moment]
        peak = max(peak, load)
    return -(-peak // 2)


def heavy_cliques(problem: PackingProblem) -> list[list[int]]:
    """The heaviest sets of buffers of which every two must lie apart, or in different halves."""
    buffers = problem.buffers
    spans = [
        (piece.start, piece.stop, index)
        for index, buffer in enumerate(buffers)
        for piece in buffer.pieces
        if piece.high - piece.low == buffer.size
    ]
    peaks = sorted(_local_peaks(spans, buffers), reverse=True)
    if not problem.conflicts:
        peaks = peaks[:MAX_CLIQUES]
    cliques = [[i for start, stop, i in spans if start <= moment < stop] for _, moment in peaks]
    if problem.conflicts:
        cliques = _with_conflicts(problem, cliques)
    return heapq.nlargest(
        MAX_CLIQUES, cliques, key=lambda clique: sum(_padded(buffers[i]) for i in clique)
    )


def _local_peaks(
    spans: list[tuple[int, int, int]], buffers: tuple[Buffer, ...]
) -> Iterator[tuple[int, int]]:
    """The weight and moment of each set of live buffers that no other set contains."""
    events = [(start, True, index) for start, _, index in spans]
    events += [(stop, False, index) for _, stop, index in spans]
    weight, rose_at = 0, None
    for moment, starts, index in sorted(events):
        if not starts and rose_at is not None:
            yield weight, rose_at
        rose_at = moment if starts else None
        weight += _padded(buffers[index]) * (1 if starts else -1)


def _with_conflicts(problem: PackingProblem, cliques: list[list[int]]) -> list[list[int]]:
    """Grow each set by the buffers that conflict with all of it, the largest first."""
    buffers = problem.buffers
    apart = [0] * len(buffers)
    for clique in cliques:
        members = sum(1 << index for index in clique)
        for index in clique:
            apart[index] |= members & ~(1 << index)
    for a, b in problem.conflicts:
        apart[a] |= 1 << b
        apart[b] |= 1 << a
    by_size = sorted(
        (index for index, buffer in enumerate(buffers) if buffer.size),
        key=lambda index: -buffers[index].size,
    )
    grown = {}
    for clique in cliques:
        members = sum(1 << index for index in clique)
        for index in by_size:
            if apart[index] & members == members:
                members |= 1 << index
        grown[members] = [index for index in by_size if members >> index & 1]
    return list(grown.values())


def stack_height(buffers: Iterable[Buffer]) -> int:
    """The least height of the buffers one above another; a lower bound if they are very varied."""
    kinds = Counter((buffer.size, buffer.alignment) for buffer in buffers if buffer.size)
    base = 0
    while kinds:
        # Taking a multiple of every alignment out of a buffer moves those above it by just that.
        period = math.lcm(*(alignment for _, alignment in kinds))
        if all(size < period for size, _ in kinds):
            break
        remainders: Counter[tuple[int, int]] = Counter()
        for (size, alignment), count in kinds.items():
            base += size // period * period * count
            if size % period:
                remainders[size % period, alignment] += count
        kinds = remainders
    if math.prod(count + 1 for count in kinds.values()) > MAX_STACK_STATES:
        return base + _padding_bound(kinds)
    return base + _best_order(kinds)


def _best_order(kinds: Counter[tuple[int, int]]) -> int:
    """A lower stack is never a worse one to build on, so keep the lowest for each selection."""
    strides = [1]
    for count in reversed(kinds.values()):
        strides.insert(0, strides[0] * (count + 1))
    heights: list[int] = []
    for taken in product(*(range(count + 1) for count in kinds.values())):
        tops = (
            -(-heights[-stride] // alignment) * alignment + size
            for (size, alignment), count, stride in zip(kinds, taken, strides[1:], strict=True)
            if count
        )
        heights.append(min(tops, default=0))
    return heights[-1]


def _padding_bound(kinds: Counter[tuple[int, int]]) -> int:
    """Buffers aligned to a unit take whole units, all but the one on top."""
    bound = sum(size * count for (size, _), count in kinds.items())
    for unit in {alignment for _, alignment in kinds}:
        aligned = [(size, count) for (size, step), count in kinds.items() if step % unit == 0]
        whole = sum((size + -size % unit) * count for size, count in aligned)
        bound = max(bound, whole - max(-size % unit for size, _ in aligned))
    return bound


def _padded(buffer: Buffer) -> int:
    return buffer.size + buffer.alignment - 1
