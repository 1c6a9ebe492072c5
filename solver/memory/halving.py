"""From IR alone: the dimensions whose halving would make a kernel fit, by the copied allocators."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from ttsolve.heuristics.memory.allocators import allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffer_sizes import TMEM_ROWS
from ttsolve.heuristics.memory.buffers import FunctionBuffers, OpBuffer
from ttsolve.ir.analysis.dimensions import Dimension, Dimensions
from ttsolve.ir.layouts.linear import log2
from ttsolve.ir.locations import Source
from ttsolve.ir.target import OnChipMemory
from ttsolve.solver.memory.advice import Advice, Resize
from ttsolve.solver.memory.shrinking import Steps, least_changes

SMALLEST_IN_A_DOT = 16
_MOST_DIMENSIONS = 8


def halvings(function: FunctionBuffers, limit: OnChipMemory) -> list[Advice]:
    """Tiles first; what may be a size of the problem only if they are not enough."""
    dimensions = Dimensions(function.function)
    spans = {one: _dimensions_of(one, dimensions) for one in (*function.shared, *function.tmem)}
    largest_first = sorted(spans, key=lambda buffer: -buffer.size)
    every = list(
        dict.fromkeys(it for one in largest_first for it in spans[one] if it.index or it.role)
    )
    for knobs in ([one for one in every if one.is_tile], every):
        if found := _halvings(function, spans, knobs[:_MOST_DIMENSIONS], limit):
            return found
    return []


def _halvings(
    function: FunctionBuffers,
    spans: Mapping[OpBuffer, list[Dimension]],
    knobs: list[Dimension],
    limit: OnChipMemory,
) -> list[Advice]:
    def memory_of(steps: Steps) -> OnChipMemory:
        taken = dict(zip(knobs, steps, strict=True))
        shared = [_shrunk(one, [taken.get(it, 0) for it in spans[one]]) for one in function.shared]
        tmem = [_shrunk(one, _columns_halved(spans[one], taken)) for one in function.tmem]
        columns = allocate_tmem(tmem, function.tmem_steps).total
        return OnChipMemory(allocate_shared(shared).total, columns)

    ranges = [max(log2(one.size // (SMALLEST_IN_A_DOT if one.role else 1)), 0) for one in knobs]
    advice = []
    for steps in sorted(least_changes(ranges, memory_of, limit), key=sum):
        changes = (
            Resize(_name(one), one.size, one.size >> taken, one.is_tile, one.index)
            for one, taken in zip(knobs, steps, strict=True)
            if taken
        )
        advice.append(Advice(tuple(changes), memory_of(steps), confirmed=False))
    return advice


def _dimensions_of(buffer: OpBuffer, dimensions: Dimensions) -> list[Dimension]:
    values = buffer.values or [value for value in buffer.op.operands if value.type.shape]
    return dimensions.of(values[0]) if values and buffer.kind != "call" else []


def _columns_halved(spanned: list[Dimension], taken: Mapping[Dimension, int]) -> list[int]:
    """A tile of fewer than 128 rows takes as many columns as one of 128."""
    steps = [taken.get(one, 0) for one in spanned]
    if len(spanned) > 1:
        steps[-2] = min(steps[-2], max(log2(spanned[-2].size // TMEM_ROWS), 0))
    return steps


def _shrunk(buffer: OpBuffer, steps: list[int]) -> OpBuffer:
    return replace(buffer, size=max(buffer.size >> sum(steps), 1))


def _name(dimension: Dimension) -> str:
    def place(source: Source) -> str:
        return f"{PurePath(source.file).name}:{source.line}"

    index, role = dimension.index, dimension.role
    names = [f"{role[0]} of the dot at {place(role[1])}"] if role else []
    if index:
        names.append(f"{f'`{index.name}`' if index.name else 'the range'} at {place(index)}")
    return names[0] + "".join(f" ({name})" for name in names[1:])
