"""The fragments of AMD's matrix cores: MFMA on CDNA's 64 lanes, WMMA on RDNA's 32."""

from __future__ import annotations

from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.layouts import parameters as read
from ttsolve.ir.layouts.linear import Layout, LayoutError, Shape, Tiling, pack

MFMA, WMMA = "ttg.amd_mfma", "ttg.amd_wmma"
_MFMA_LANES = 64
_WMMA_SIDE = 16


def accumulator(tiling: Tiling, mma: DialectAttr) -> Layout:
    """Lanes run across the matrix, and each holds a few neighbours down it; or the transpose."""
    m, n = _matrix_dims(tiling, mma)
    is_transposed = mma.get("isTransposed") or mma.get("isTranspose")
    down, across = (n, m) if is_transposed else (m, n)
    size = dict(zip((m, n), _instruction(mma), strict=False))
    if mma.kind == WMMA:
        is_interleaved = read.number(mma, "version") == 1
        tiling.spread("register", down, 1 if is_interleaved else 8)
        tiling.spread("lane", across, _WMMA_SIDE)
        tiling.spread("lane", down, 2)
        tiling.spread("register", down, max(size.values()) // tiling.extent[down])
        _wmma_warps(tiling, mma, None)
        return tiling.finish("register", reversed(range(n + 1)))
    tiling.spread("register", down, 1 if mma.get("elementBitWidth") == 64 else 4)
    tiling.spread("lane", across, size[across])
    tiling.spread("lane", down, _MFMA_LANES // size[across])
    tiling.spread("register", down, max(size[down] // tiling.extent[down], 1))
    tiles, warps = _tiles_and_warps(tiling, mma)
    for dim in reversed(range(n + 1)):
        tiling.spread("register", dim, tiles[dim])
        tiling.spread("warp", dim, warps[dim])
        tiling.finish("register", [n])
    return tiling.finish("register", reversed(range(n)))


def operand(tiling: Tiling, mma: DialectAttr, k: int, width: int) -> Layout:
    """Each lane holds `width` neighbours along dimension `k`. Warps along it hold the same."""
    m, n = _matrix_dims(tiling, mma)
    other, instruction = m + n - k, _instruction(mma)
    side = instruction[other - m]
    tiling.spread("register", k, width)
    if mma.kind == WMMA:
        tiling.spread("lane", other, _WMMA_SIDE)
        if read.number(mma, "version") == 1:
            tiling.copy("lane", 2)
        else:
            tiling.spread("lane", k, 2)
        tiling.spread("register", k, max(instruction[2] // tiling.extent[k], 1))
        tiling.spread("register", other, max(side // _WMMA_SIDE, 1))
        _wmma_warps(tiling, mma, k)
    else:
        tiling.spread("lane", other, side)
        tiling.spread("lane", k, _MFMA_LANES // side)
        tiling.spread("register", k, 16 if side == 16 * instruction[k - m] else 1)
        tiling.finish("register", [k])
        _warps(tiling, mma, k)
    return tiling.finish("register", (k, other, *range(m)))


def _matrix_dims(tiling: Tiling, mma: DialectAttr) -> tuple[int, int]:
    rank = len(tiling.shape)
    if rank < 2:
        raise LayoutError(f"#{mma.kind} needs two dimensions or more")
    return rank - 2, rank - 1


def _instruction(mma: DialectAttr) -> Shape:
    if mma.kind == WMMA:
        return read.counts(mma, "instrShape", 3) if "instrShape" in mma.params else (16, 16, 16)
    sizes = read.counts(mma, "instrShape")
    if len(sizes) < 2 or max(sizes[:2]) > _MFMA_LANES:
        raise read.malformed(mma, "instrShape", f"two sizes of at most {_MFMA_LANES}, and a depth")
    return sizes


def _tiles_and_warps(tiling: Tiling, mma: DialectAttr) -> tuple[Shape, Shape]:
    rank = len(tiling.shape)
    tiles = read.counts(mma, "tilesPerWarp") if "tilesPerWarp" in mma.params else ()
    return ((1,) * rank + tiles)[-rank:], read.counts(mma, "warpsPerCTA", rank)


def _warps(tiling: Tiling, mma: DialectAttr, k: int | None) -> None:
    tiles, warps = _tiles_and_warps(tiling, mma)
    for dim in reversed(range(len(warps))):
        if dim == k:
            tiling.copy("warp", warps[dim])
        else:
            tiling.spread("register", dim, tiles[dim])
            tiling.spread("warp", dim, warps[dim])


def _wmma_warps(tiling: Tiling, mma: DialectAttr, k: int | None) -> None:
    """From 3.7 on, the warps and a warp's tiles are spelt as bases, in whole tiles."""
    if "ctaLayout" not in mma.params:
        return _warps(tiling, mma, k)
    if not isinstance(mma["ctaLayout"], dict):
        raise read.malformed(mma, "ctaLayout", "a dictionary of bases")
    spelt, tile = DialectAttr(mma.kind, mma["ctaLayout"], mma.text), list(tiling.extent)
    for level in ("register", "warp"):
        for vector in read.vectors(spelt, level, len(tile)):
            steps = [0 if dim == k else step * tile[dim] for dim, step in enumerate(vector)]
            if level == "warp" or any(steps):
                within = [step % size for step, size in zip(steps, tiling.per_cta, strict=True)]
                tiling.bases[level].append(pack(within, tiling.shape))
            for dim, step in enumerate(steps):
                tiling.extent[dim] = max(tiling.extent[dim], 1 << step.bit_length())
