"""Which element lies at each row and column of tensor memory.

Columns are counted in elements here, not in 32-bit cells. Each warp of a group of four reaches its
own 32 rows, so bits 5 and 6 of the row pick the warp.
"""

from __future__ import annotations

from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.layouts import parameters as read
from ttsolve.ir.layouts.linear import Layout, LayoutError, Shape, Tiling

SCALES = "ttng.tensor_memory_scales_encoding"
LEVELS = ("row", "column", "block")


def block_shape(encoding: DialectAttr) -> tuple[int, int]:
    """The part of a tile that one MMA instruction writes."""
    if encoding.get("blockM") not in (64, 128):
        raise read.malformed(encoding, "blockM", "64 or 128")
    return encoding["blockM"], read.power(encoding, "blockN")


def _tiling(shape: Shape, encoding: DialectAttr) -> Tiling:
    if len(shape) != 2:
        raise LayoutError(f"#{encoding.kind} lays out two dimensions")
    return read.tiling(shape, encoding, LEVELS)


def _matrix(shape: Shape, encoding: DialectAttr) -> Layout:
    tiling = _tiling(shape, encoding)
    m, n = tiling.per_cta
    block_m, block_n = block_shape(encoding)
    tiling.copy("column", read.power(encoding, "colStride", 1) << bool(encoding.get("fp4Padded")))
    tiling.spread("row", 0, block_m)
    tiling.spread("column", 1, min(block_n, n))
    rows, columns = tiling.bases["row"], tiling.bases["column"]
    if block_m == 64 and encoding.get("twoCTAs") and columns:
        rows.append(columns.pop())
    elif block_m == 64:
        # Each warp holds 16 rows of a block. A second block, if there is one, takes its other 16.
        tiling.spread("row", 0 if m > block_m else 1, 2)
        rows.insert(4, rows.pop())
    return tiling.finish("column", (0, 1))


def _scales(shape: Shape, encoding: DialectAttr) -> Layout:
    """Blocks of 32 rows by 4 scales, of which each warp has a copy."""
    tiling = _tiling(shape, encoding)
    tiling.spread("row", 0, 32)
    tiling.copy("row", 4)
    tiling.spread("column", 1, 4)
    tiling.spread("column", 0, 2)
    return tiling.finish("column", (1, 0) if encoding.get("blockRepOrder") == "kThenMn" else (0, 1))


BUILDERS = {"ttng.tensor_memory_encoding": _matrix, SCALES: _scales}
