"""Judge a packing from the problem's definition alone. Nothing here is shared with the search."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.ir.packing import Buffer, Packing, PackingProblem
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
    # Only buffers whose addresses meet can clash, so go up through the addresses.
    reaching: list[int] = []
    for b in sorted((i for i in range(len(buffers)) if buffers[i].size), key=offsets.__getitem__):
        reaching = [a for a in reaching if offsets[a] + buffers[a].size > offsets[b]]
        start, stop = buffers[b].live.start, buffers[b].live.stop
        for a in reaching:
            pair = (a, b) if a < b else (b, a)
            other = buffers[a]
            meet = other.live.start < stop and start < other.live.stop
            if not meet and pair not in declared:
                continue
            if other.half and buffers[b].half and packing.half_of(a) != packing.half_of(b):
                continue
            if pair in declared or _collide(other, offsets[a], buffers[b], offsets[b]):
                yield pair
        reaching.append(b)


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
