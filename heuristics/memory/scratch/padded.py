"""Layout conversions up to Triton 3.4: one tile at a time, through a buffer with padded rows."""

from __future__ import annotations

import math

from ttsolve.ir.layouts import Layout, layout_of
from ttsolve.ir.types import TensorType, Type

_VECTOR_BITS = 128


def conversion_bytes(source: Type, target: Type) -> int:
    if not _needs_memory(source, target):
        return 0
    return math.prod(conversion_tile(source, target)) * source.scalar.bytes


def conversion_tile(source: Type, target: Type) -> list[int]:
    """One pass of both layouts, each row padded by the wider of the two vectors."""
    before, after = layout_of(source), layout_of(target)
    if before["block"] != after["block"]:
        shape = list(before.shape_per_cta)
    else:
        shape = list(map(max, _one_pass(before), _one_pass(after)))
    inner = after.order("register")[0]
    widest = min(shape[inner], _VECTOR_BITS // source.bits)
    if math.prod(shape) > shape[inner]:
        shape[inner] += min(max(_vectors(source, target)), widest)
    return shape


def _kind(type_: Type) -> str:
    return type_.encoding.kind if type_.encoding else ""


def _vectors(source: Type, target: Type) -> tuple[int, int]:
    """Accesses are vectors only along the last dimension, except from MMA to blocked."""
    before, after = layout_of(source), layout_of(target)
    inner_before, inner_after = before.order("register")[0], after.order("register")[0]
    last = len(source.shape) - 1
    from_mma = (_kind(source), _kind(target)) == ("ttg.nvidia_mma", "ttg.blocked")
    return (
        before.contiguous[last] if inner_before == inner_after == last else 1,
        after.contiguous[inner_after] if inner_after == last or from_mma else 1,
    )


def _one_pass(layout: Layout) -> tuple[int, ...]:
    """The tile that all threads cover before their registers begin to repeat it."""
    tile, registers = list(layout.shape_per_cta), list(layout["register"])
    peeled: list[int] = []
    while registers and (dim := layout.dim_of(registers[-1])) is not None:
        if dim not in peeled:
            peeled.append(dim)
        if dim != peeled[-1] or 2 * layout.coordinate(registers.pop(), dim) != tile[dim]:
            break
        tile[dim] //= 2
    return tuple(tile)


def _needs_memory(source: Type, target: Type) -> bool:
    before, after = layout_of(source), layout_of(target)
    if all(before[level] == after[level] for level in ("warp", "block")) and (
        before["lane"] == after["lane"] or _shuffles(source, target)
    ):
        return False
    return not _is_fp8_operand_of_wgmma(source, target)


def _shuffles(source: Type, target: Type) -> bool:
    """Shuffles serve if no lane holds a copy and at most one register bit becomes a lane bit."""
    before, after = layout_of(source), layout_of(target)
    has_fma_operand = any(
        type_.encoding and _kind(type_) == "ttg.dot_op" and not type_.encoding.get("kWidth")
        for type_ in (source, target)
    )
    vectors_are_cheaper = source.bits < 32 and min(_vectors(source, target)) > 4
    return (
        all(before["lane"] + after["lane"])
        and len(set(after["lane"]) - set(before["lane"])) <= 1
        and not has_fma_operand
        and not vectors_are_cheaper
    )


def _is_fp8_operand_of_wgmma(source: Type, target: Type) -> bool:
    """An accumulator becomes the next wgmma's 8-bit left operand by a special shuffle."""
    mma, operand = source.encoding, target.encoding
    if not (mma and operand and (mma.kind, operand.kind) == ("ttg.nvidia_mma", "ttg.dot_op")):
        return False
    return (
        (mma["versionMajor"], mma["warpsPerCTA"][1]) == (3, 1)
        and (operand["opIdx"], operand.get("kWidth"), source.bits) == (0, 4, 8)
        and not _needs_memory(TensorType(source.shape, source.scalar, operand["parent"]), source)
    )
