"""The size and alignment of the buffers that `ttg.local_alloc` and `ttng.tmem_alloc` make."""

from __future__ import annotations

import math
from typing import NamedTuple

from ttsolve.heuristics.memory.versions import MEMORY_RULES, TMEM_STEPS
from ttsolve.ir.core import Op
from ttsolve.ir.layouts import LayoutError, parameters, shape_per_cta
from ttsolve.ir.layouts.tmem import SCALES, block_shape
from ttsolve.ir.target import TMEM_CELL_BITS
from ttsolve.ir.types import Type

TMEM_ROWS = 128
TMEM_COLUMN_ALIGNMENT = 4


def buffer_bytes(memdesc: Type) -> int:
    """The shared memory that one CTA needs for a buffer of this type, all its slots included."""
    elements = math.prod(shape_per_cta(memdesc))
    encoding = memdesc.encoding
    if encoding and encoding.get("fp4Padded"):
        elements *= 2
    if encoding and encoding.kind == "ttg.padded_shared":
        pads = parameters.vectors(encoding, "pads", 2)
        if not all(interval for interval, _ in pads):
            raise parameters.malformed(encoding, "interval", "positive")
        # Nothing is padded after the last element.
        elements += sum((elements - 1) // interval * padding for interval, padding in pads)
    return elements * memdesc.bits // 8


def buffer_alignment(op: Op, rules: str = "3.9") -> int:
    """The alignment in bytes of a `ttg.local_alloc`."""
    asked = op.attrs.get("alignment")
    if asked is None:
        return default_alignment(op.result.type, rules)
    if not parameters.is_power_of_two(asked):
        raise op.error("'alignment' must be a power of two")
    return int(asked)


def default_alignment(memdesc: Type, rules: str = "3.9") -> int:
    encoding = memdesc.encoding
    if encoding and encoding.kind == "ttg.nvmma_shared":
        # The swizzle pattern repeats every eight rows.
        repeat = 8 * max(parameters.number(encoding, "swizzlingByteWidth"), 16)
        return repeat if MEMORY_RULES[rules].aligns_to_swizzle else 1024
    return parameters.power(encoding, "alignment", 16) if encoding else 16


class TmemSize(NamedTuple):
    columns: int
    rows: int
    """128, or 64 for a buffer that leaves the other half of its columns free."""


def tmem_size(memdesc: Type, rules: str) -> TmemSize:
    """The tensor memory that one CTA needs for a buffer of this type, all its slots included."""
    encoding = memdesc.encoding
    if encoding is None or len(memdesc.shape) < 2:
        raise LayoutError("a buffer in tensor memory needs a layout and two dimensions")
    *slots, m, n = shape_per_cta(memdesc)
    copies = math.prod(slots)
    if encoding.kind == SCALES:
        if not MEMORY_RULES[rules].pairs_scale_blocks:
            return TmemSize(copies * scale_columns(m, n), TMEM_ROWS)
        return TmemSize(copies * scale_columns(max(m, 64), n), TMEM_ROWS if m > 16 else 64)
    block_m, block_n = block_shape(encoding)
    if encoding.get("unpacked"):
        bits = TMEM_CELL_BITS
    else:
        bits = memdesc.bits * parameters.power(encoding, "colStride", 1)
        bits *= 2 if encoding.get("fp4Padded") else 1
    is_half = block_m == 64 and m <= block_m and n <= block_n and not encoding.get("twoCTAs")
    rows = 64 if is_half else TMEM_ROWS
    return TmemSize(_ceil(copies * m * n * bits, rows * TMEM_CELL_BITS), rows)


def scale_columns(rows: int, scales_per_row: int) -> int:
    """A column holds four scales for each of 32 rows, repeated for each warp."""
    return _ceil(rows, 32) * _ceil(scales_per_row, 4)


def round_tmem_columns(columns: int, steps: tuple[int, ...] = TMEM_STEPS) -> int:
    """What the hardware hands out. A kernel that needs more than it has keeps its own figure."""
    return next((step for step in steps if 0 < columns <= step), columns)


def _ceil(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
