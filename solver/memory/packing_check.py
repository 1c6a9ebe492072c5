"""Judge a packing from the problem's definition alone. Nothing here is shared with the search."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence

from ttsolve.ir.problems.packing import Buffer, Packing, PackingProblem
from ttsolve.solver.status import CheckFailed


def check_packing(problem: PackingProblem, packing: Packing, total: int) -> None:
    """Raise `CheckFailed` unless the packing is valid and needs exactly `total`."""
    for fault in packing_faults(problem, packing):
        raise CheckFailed(f"invalid packing: {fault}")
    if _needed(problem, packing) != total:
        raise CheckFailed(f"the packing needs {_needed(problem, packing)}, not {total}")


def packing_faults(problem: PackingProblem, packing: Packing) -> Iterator[str]:
    """Each rule that the packing breaks."""
    buffers = problem.buffers
    if len(packing.offsets) != len(buffers) or len(packing.halves) not in (0, len(buffers)):
        yield f"it does not give one place to each of the {len(buffers)} buffers"
        return
    if not set(packing.halves) <= {0, 1}:
        yield "a half is neither 0 nor 1"
    for buffer, offset in zip(buffers, packing.offsets, strict=True):
        if offset < 0 or offset % buffer.alignment:
            yield f"{buffer.name} lies at {offset}, but has alignment {buffer.alignment}"
        if buffer.pinned not in (None, offset):
            yield f"{buffer.name} lies at {offset}, but is pinned to {buffer.pinned}"
    for group in problem.same_half:
        if len({packing.half_of(index) for index in group}) > 1:
            yield f"{', '.join(buffers[index].name for index in group)} are not in one half"
    for a, b in clashes(problem, packing):
        yield f"{buffers[a].name} and {buffers[b].name} overlap"
    if problem.capacity is not None and _needed(problem, packing) > problem.capacity:
        yield f"it needs {_needed(problem, packing)}, over the capacity of {problem.capacity}"


def clashes(problem: PackingProblem, packing: Packing) -> Iterator[tuple[int, int]]:
    """The pairs of buffers that use the same memory at the same time."""
    buffers, offsets = problem.buffers, packing.offsets
    declared = {(min(pair), max(pair)) for pair in problem.conflicts}

    def share_memory(a: int, b: int) -> bool:
        if buffers[a].half and buffers[b].half and packing.half_of(a) != packing.half_of(b):
            return False
        top = min(offsets[a] + buffers[a].size, offsets[b] + buffers[b].size)
        return max(offsets[a], offsets[b]) < top

    yield from (pair for pair in sorted(declared) if share_memory(*pair))
    for a, b in _neighbours(buffers, offsets):
        if (a, b) in declared or not share_memory(a, b):
            continue
        if _collide(buffers[a], offsets[a], buffers[b], offsets[b]):
            yield a, b


def _neighbours(buffers: Sequence[Buffer], offsets: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The pairs whose lives meet and whose addresses do too."""
    reach = max((buffer.size for buffer in buffers), default=0)
    present = [(index, b.live) for index, b in enumerate(buffers) if b.live and b.size]
    events = [(live.start, True, index) for index, live in present]
    events += [(live.stop, False, index) for index, live in present]
    by_offset: list[tuple[int, int]] = []
    for _, begins, b in sorted(events):
        if not begins:
            del by_offset[bisect_left(by_offset, (offsets[b], b))]
            continue
        first = bisect_left(by_offset, (offsets[b] - reach,))
        last = bisect_left(by_offset, (offsets[b] + buffers[b].size,))
        for offset, a in by_offset[first:last]:
            if offset + buffers[a].size > offsets[b]:
                yield min(a, b), max(a, b)
        insort(by_offset, (offsets[b], b))


def _collide(a: Buffer, a_offset: int, b: Buffer, b_offset: int) -> bool:
    spans = [a.live, b.live, *(gap.live for gap in a.gaps + b.gaps)]
    for moment in {end for span in spans for end in (span.start, span.stop)}:
        x, y = _in_use(a, moment), _in_use(b, moment)
        if max(a_offset + x.start, b_offset + y.start) < min(a_offset + x.stop, b_offset + y.stop):
            return True
    return False


def _in_use(buffer: Buffer, moment: int) -> range:
    if moment not in buffer.live:
        return range(0)
    return next((gap.window for gap in buffer.gaps if moment in gap.live), range(buffer.size))


def _needed(problem: PackingProblem, packing: Packing) -> int:
    top = 0
    for buffer, offset in zip(problem.buffers, packing.offsets, strict=True):
        top = max(top, offset + buffer.size)
    for step in sorted(problem.steps):
        if 0 < top <= step:
            return step
    return top
