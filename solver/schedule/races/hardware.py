"""The rules of the PTX ISA on the size and alignment of what copies, MMAs and mbarriers use."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ttsolve.heuristics.memory.buffer_sizes import buffer_alignment, buffer_bytes
from ttsolve.ir import ops
from ttsolve.ir.analysis.reach import closure
from ttsolve.ir.core import Op, Value
from ttsolve.ir.layouts import LayoutError, copy_vector_bytes
from ttsolve.ir.target import WARP_GROUP
from ttsolve.solver.schedule.races import actions
from ttsolve.solver.schedule.races.actions import Action
from ttsolve.solver.schedule.races.findings import Hazard, RaceFinding, named
from ttsolve.solver.schedule.races.outline import Outline
from ttsolve.solver.schedule.races.views import takes_slot

TMA_ALIGNMENT = 128
MMA_ALIGNMENT = 16
MBARRIER_ALIGNMENT = 8
TMA_ROW_BYTES = 16
NARROWEST_COPY, WIDEST_COPY = 4, 16
MBARRIER_LIMIT = (1 << 20) - 1
"""On the count of arrivals, and on the bytes that are expected."""
_SWIZZLED_ROWS = 8
_NUMBERS = {Action.INIT: "count", Action.ARRIVE: "count", Action.EXPECT: "size"}


def broken_rules(outline: Outline) -> Iterator[RaceFinding]:
    for op, action in outline.actions.items():
        for value in filter(actions.is_buffer, op.operands):
            if not actions.in_tmem(value) and (needed := _alignment(op, action, value)):
                yield from _misaligned(outline, op, value, needed)
        for detail in _limits(op, action):
            allocs = [alloc for value in op.operands for alloc in outline.flow.allocs(value)]
            yield RaceFinding(Hazard.LIMIT, op, next(iter(allocs), None), f"{named(op)} {detail}")


def _alignment(op: Op, action: Action, value: Value) -> int:
    encoding = value.type.encoding
    repeat = _SWIZZLED_ROWS * (encoding.get("swizzlingByteWidth", 0) if encoding else 0)
    if actions.is_mbarrier(value):
        return MBARRIER_ALIGNMENT
    if action in (Action.TMA_LOAD, Action.TMA_STORE):
        return max(TMA_ALIGNMENT, repeat)
    if action in (Action.WGMMA, Action.MMA):
        return max(MMA_ALIGNMENT, repeat)
    return min(_copy_bytes(op) or 0, WIDEST_COPY) if action is Action.COPY else 0


def _misaligned(outline: Outline, op: Op, value: Value, needed: int) -> Iterator[RaceFinding]:
    def parents(view: Value) -> list[Value]:
        is_view = view.op and view.op.name in ops.MEMDESC_VIEWS
        return view.op.operands[:1] if view.op and is_view else outline.flow.copied_from[view]

    for alloc in outline.flow.allocs(value):
        # Triton's own choice follows the encoding; only a smaller one that was asked for can fail.
        if "alignment" in alloc.attrs and (given := buffer_alignment(alloc)) % needed:
            detail = f"{named(op)} needs a multiple of {needed} bytes, and is given one of {given}"
            yield RaceFinding(Hazard.MISALIGNED, op, alloc, detail)
        for step in (view.op for view in closure([value], parents)):
            if step and takes_slot(step) and step.operands[0].type.shape[0] > 1:
                size, slot = buffer_bytes(step.result.type), ops.constant_int(step.operands[1])
                if math.gcd(size * (1 if slot is None else slot), needed) < needed:
                    detail = f"slots are {size} bytes, and {named(op)} needs a multiple of {needed}"
                    yield RaceFinding(Hazard.MISALIGNED, op, alloc, detail)


def _limits(op: Op, action: Action) -> Iterator[str]:
    if action in _NUMBERS:
        number, least = op.attrs[_NUMBERS[action]], int(action is not Action.EXPECT)
        if not least <= number <= MBARRIER_LIMIT:
            yield f"has a {_NUMBERS[action]} of {number}, outside {least} to {MBARRIER_LIMIT}"
    elif action is Action.COPY and (width := _copy_bytes(op)) and width < NARROWEST_COPY:
        yield f"moves {width} bytes at a time, and cp.async 4, 8 or 16"
    elif action is Action.WGMMA and op.num_warps % WARP_GROUP:
        yield f"is run by {op.num_warps} warps, which are not whole warp groups"
    elif action in (Action.TMA_LOAD, Action.TMA_STORE):
        tile = actions.tile_of(op).type
        inner = 0 if tile.encoding and tile.encoding.get("transposed") else -1
        if (row := tile.shape[inner] * tile.bits // 8) % TMA_ROW_BYTES:
            yield f"has rows of {row} bytes, not a multiple of {TMA_ROW_BYTES}"


def _copy_bytes(op: Op) -> int | None:
    """The most that the layouts let a thread copy at once."""
    tile, pointers = actions.tile_of(op).type, op.operands[0].type
    try:
        loaded = pointers.with_scalar(tile.scalar)
        return copy_vector_bytes(loaded, tile.encoding) if tile.encoding else None
    except LayoutError:
        return None
