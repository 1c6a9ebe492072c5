"""Check Triton's own offsets against true liveness: every alias, and no closing up of holes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ttsolve.heuristics.memory.buffers import FunctionBuffers, OpBuffer, packing_problem
from ttsolve.ir.core import Op, Value
from ttsolve.ir.layouts import shape_per_cta
from ttsolve.ir.problems.packing import Packing
from ttsolve.solver.memory.packing_check import clashes


@dataclass(frozen=True)
class Overlap:
    """Buffer `victim` is still needed while `intruder` holds some of its memory."""

    victim: int
    intruder: int
    through: Op | None
    """The op that made the alias which keeps the victim alive, if Triton did not follow it."""
    concurrent: bool = False
    """They belong to regions of a `ttg.warp_specialize`, which run at the same time."""


def with_true_lives(function: FunctionBuffers, buffers: Sequence[OpBuffer]) -> list[OpBuffer]:
    return [replace(buffer, live=function.true_life(buffer)) for buffer in buffers]


def overlaps(
    function: FunctionBuffers, buffers: Sequence[OpBuffer], packing: Packing, *, tmem: bool
) -> Iterator[Overlap]:
    suspects = clashes(packing_problem(with_true_lives(function, buffers), tmem=tmem), packing)
    for pair in sorted(suspects):
        older, newer = sorted(pair, key=lambda at: buffers[at].live.start)
        if buffers[older].is_concurrent_with(buffers[newer]):
            yield Overlap(older, newer, None, concurrent=True)
            continue
        theirs = list(_uses(function, buffers[newer], packing.offsets[newer]))
        for value, points, extent in _uses(function, buffers[older], packing.offsets[older]):
            if any(_meet(points, when) and _meet(extent, where) for _, when, where in theirs):
                is_missed = value is not None and value not in buffers[older].values
                through = (value.op or value.home.region.op) if value and is_missed else None
                yield Overlap(older, newer, through)
                break


def _meet(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def _uses(
    function: FunctionBuffers, buffer: OpBuffer, offset: int
) -> Iterator[tuple[Value | None, range, range]]:
    """When each alias is live, and which addresses it can reach."""
    if not buffer.values:
        yield None, buffer.live, range(offset, offset + buffer.size)
        return
    for value in function.aliases.of(buffer.op.result):
        window = _window(value, buffer)
        for points in function.liveness.live_ranges(value):
            yield value, points, range(offset + window.start, offset + window.stop)


def _window(value: Value, buffer: OpBuffer) -> range:
    """The columns of a chain of subslices, where a tile's columns lie in order; else all."""
    whole, width, start = buffer.op.result, value.type.shape[-1], 0
    while value.op and value.op.name == "ttng.tmem_subslice" and value.op.attrs.get("dim", 1) == 1:
        start += int(value.op.attrs.get("N") or value.op.attrs.get("offset") or 0)
        value = value.op.operands[0]
    shape = whole.type.shape
    if value is not whole or shape != (128, shape[-1]) or shape_per_cta(whole.type) != shape:
        return range(buffer.size)
    return range(start * buffer.size // shape[1], -(-(start + width) * buffer.size // shape[1]))
