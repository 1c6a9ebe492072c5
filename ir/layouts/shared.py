"""Which element each shared-memory encoding puts at each offset. Padding is not counted."""

from __future__ import annotations

from collections.abc import Callable

from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.layouts import parameters as read
from ttsolve.ir.layouts.linear import Layout, Shape, log2
from ttsolve.ir.layouts.registers import spelt_layout

LEVELS = ("offset", "block")
_ROTATING = "ttg.amd_rotating_shared"
_TMA_BOX = 256  # elements along one dimension of one TMA transfer


def _swizzled(shape: Shape, encoding: DialectAttr) -> Layout:
    order = (0,) if len(shape) == 1 else read.permutation(encoding, "order", len(shape))
    tiling = read.tiling(shape, encoding, LEVELS)
    layout = tiling.finish("offset", order)
    if len(shape) == 1:
        return layout
    vec, per_phase, phases = (read.power(encoding, key) for key in ("vec", "perPhase", "maxPhase"))
    columns, rows = (tiling.per_cta[dim] for dim in order[:2])
    offsets = list(layout["offset"])
    for bit in range(log2(rows)):
        turns, phase = divmod((1 << bit) // per_phase, phases)
        if encoding.kind == _ROTATING:  # the pattern changes each time that it repeats
            phase ^= turns % phases
        shift = vec * phase % columns
        offsets[log2(columns) + bit] ^= tiling.basis(order[0], shift)
    return layout.replacing(offset=offsets)


def _nvmma(shape: Shape, encoding: DialectAttr) -> Layout:
    """TMA boxes, each as wide as the swizzle, with the 16-byte groups of 8 rows permuted."""
    rank = len(shape)
    swizzle = read.number(encoding, "swizzlingByteWidth")
    bits = read.power(encoding, "elementBitWidth")
    padded = bool(encoding.get("fp4Padded")) and swizzle > 0
    inner = 0 if encoding.get("transposed") else rank - 1
    tiling = read.tiling(shape, encoding, LEVELS)
    box = [min(size, _TMA_BOX) for size in tiling.per_cta]
    if swizzle:
        box[inner] = min(max(8 * swizzle // bits >> padded, 1), box[inner])
    tiling.spread("offset", inner, box[inner])
    offsets = tiling.bases["offset"]
    if padded:
        offsets.insert(3, 0)  # eight bytes of padding follow each eight of data
    first_row = len(offsets)
    for dim in reversed(range(rank)):
        tiling.spread("offset", dim, 1 if dim == inner else box[dim])
    for bit in range(min(3, len(offsets) - first_row) if swizzle else 0):
        group = (1 << bit) // max(128 // swizzle, 1) % max(swizzle // 16, 1)
        offsets[first_row + bit] ^= tiling.basis(inner, group * 128 // bits >> padded)
    return tiling.finish("offset", range(rank))


def _spelt(shape: Shape, encoding: DialectAttr) -> Layout:
    if "order" in encoding.params:
        order = read.permutation(encoding, "order", len(shape))
        return read.tiling(shape, encoding, LEVELS).finish("offset", order)
    return spelt_layout(shape, encoding, LEVELS)


BUILDERS: dict[str, Callable[[Shape, DialectAttr], Layout]] = {
    "ttg.swizzled_shared": _swizzled,
    _ROTATING: _swizzled,
    "ttg.nvmma_shared": _nvmma,
    "ttg.shared_linear": _spelt,
    "ttg.padded_shared": _spelt,
}
