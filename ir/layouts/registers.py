"""How each register encoding spreads a tensor over registers, lanes, warps and CTAs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.layouts import amd
from ttsolve.ir.layouts import parameters as read
from ttsolve.ir.layouts.linear import (
    Layout,
    LayoutError,
    Shape,
    Span,
    Tiling,
    UnknownLayout,
    log2,
    pack,
)

LEVELS = ("register", "lane", "warp", "block")


def register_layout(shape: Shape, encoding: DialectAttr) -> Layout:
    if encoding.kind not in _BUILDERS:
        raise UnknownLayout(f"#{encoding.kind} is not a register layout that ttsolve knows")
    return _BUILDERS[encoding.kind](shape, encoding)


def _blocked(shape: Shape, encoding: DialectAttr, whole: int | None = None) -> Layout:
    """With `whole`, each thread holds all of that dimension, as an FMA dot's operand needs."""
    order = read.permutation(encoding, "order", len(shape))
    tiling = read.tiling(shape, encoding, LEVELS)
    for level, key in zip(LEVELS, ("sizePerThread", "threadsPerWarp", "warpsPerCTA"), strict=False):
        counts = read.counts(encoding, key, len(shape))
        for dim in order:
            tiling.spread(
                level, dim, shape[dim] if (level, dim) == ("register", whole) else counts[dim]
            )
    return tiling.finish("register", order)


def _slice(shape: Shape, encoding: DialectAttr) -> Layout:
    dim = read.number(encoding, "dim")
    if dim > len(shape):
        raise read.malformed(encoding, "dim", f"at most {len(shape)}")
    whole = register_layout((*shape[:dim], 1, *shape[dim:]), read.parent(encoding))
    return Layout(shape, whole.without_register_copies().bases)


def _fragments(
    tiling: Tiling, mma: DialectAttr, tile: Shape, width: int, along: int, shared: int | None
) -> Layout:
    """Tensor-core fragments.

    Four lanes hold `width` neighbours each `along` one matrix dimension, and eight such groups
    stack across it; registers repeat that to `tile` (across, along). Warps that differ only in
    the dimension `shared` hold the same data.
    """
    rank = len(tiling.shape)
    across = 2 * rank - 3 - along
    batch = tuple(reversed(range(rank - 2)))
    tiling.spread("register", along, width)
    tiling.spread("lane", along, 4)
    tiling.spread("lane", across, 8)
    tiling.spread("register", across, max(tile[0] // 8, 1))
    tiling.spread("register", along, max(tile[1] // (4 * width), 1))
    warps = read.counts(mma, "warpsPerCTA", rank)
    rows_first = read.number(mma, "versionMajor") == 3
    for dim in ((rank - 2, rank - 1) if rows_first else (rank - 1, rank - 2)) + batch:
        if dim == shared:
            tiling.copy("warp", warps[dim])
        else:
            tiling.spread("warp", dim, warps[dim])
    return tiling.finish("register", (along, across, *batch))


def _instruction_shape(mma: DialectAttr, rank: int) -> Shape:
    version = read.number(mma, "versionMajor")
    if version not in (2, 3):
        raise UnknownLayout(f"version {version} of #{mma.kind} is not one that ttsolve knows")
    # Version 2 has only one shape, which older IR leaves out.
    implied = version == 2 and "instrShape" not in mma.params
    sizes = (16, 8) if implied else read.counts(mma, "instrShape")
    if rank < 2 or len(sizes) < 2:
        raise LayoutError(f"#{mma.kind} needs two dimensions or more")
    return sizes[:2] if version == 3 else sizes[-2:]


def _mma(shape: Shape, encoding: DialectAttr) -> Layout:
    tile = _instruction_shape(encoding, len(shape))
    tiling = read.tiling(shape, encoding, LEVELS)
    return _fragments(tiling, encoding, tile, 2, len(shape) - 1, None)


def _amd_mma(shape: Shape, encoding: DialectAttr) -> Layout:
    return amd.accumulator(read.tiling(shape, encoding, LEVELS), encoding)


def _dot_operand(shape: Shape, encoding: DialectAttr) -> Layout:
    parent, is_a = read.parent(encoding), read.number(encoding, "opIdx") == 0
    rank = len(shape)
    k = rank - 1 if is_a else rank - 2
    if rank < 2:
        raise LayoutError(f"#{encoding.kind} needs two dimensions or more")
    # CTAs never split an operand along K.
    steps = [(*step[:k], 0, *step[k + 1 :]) for step in read.cta_steps(parent, rank)]
    tiling = Tiling(shape, steps, LEVELS)
    if parent.kind == "ttg.blocked":
        params = {key: value for key, value in parent.params.items() if "CTAsPer" not in key}
        unsplit = DialectAttr(parent.kind, {**params, "CGALayout": tuple(steps)}, parent.text)
        return _blocked(shape, unsplit, whole=k)
    if parent.kind in (amd.MFMA, amd.WMMA):
        return amd.operand(tiling, parent, k, read.power(encoding, "kWidth"))
    if parent.kind != "ttg.nvidia_mma":
        raise UnknownLayout(f"#{parent.kind} is not a register layout that ttsolve knows")
    rows = _instruction_shape(parent, rank)[0]
    width = read.power(encoding, "kWidth")
    tile = (rows if is_a else 8, width * (4 if rows == 8 else 8))
    return _fragments(tiling, parent, tile, width, k, k)


def spelt_layout(shape: Shape, encoding: DialectAttr, levels: Sequence[str] = LEVELS) -> Layout:
    """A layout given by its bases, repeated or cut down to `shape` at its first level."""
    first = levels[0]
    spelt = {level: list(read.vectors(encoding, level, len(shape))) for level in levels}
    every = [vector for level in levels for vector in spelt[level]]
    own_shape = tuple(
        1 << max((vector[dim] for vector in every), default=0).bit_length()
        for dim in range(len(shape))
    )
    own = Layout(own_shape, {first: tuple(pack(vector, own_shape) for vector in spelt[first])})
    spelt[first] = [vector for vector in spelt[first] if pack(vector, shape) or not any(vector)]
    bases = {level: [pack(vector, shape) for vector in spelt[level]] for level in levels}
    layout = Layout(shape, {})
    for dim in own.order(first):
        bits = range(log2(own_shape[dim]), log2(shape[dim]))
        bases[first] += [layout.stride(dim) << bit for bit in bits]
    if Span(basis for level in levels for basis in bases[level]).rank < sum(map(log2, shape)):
        raise LayoutError(f"the bases of #{encoding.kind} do not cover its tensor")
    return layout.replacing(**bases)


_BUILDERS: dict[str, Callable[[Shape, DialectAttr], Layout]] = {
    "ttg.blocked": _blocked,
    "ttg.slice": _slice,
    "ttg.nvidia_mma": _mma,
    amd.MFMA: _amd_mma,
    amd.WMMA: _amd_mma,
    "ttg.dot_op": _dot_operand,
    "ttg.linear": spelt_layout,
    "ttg.generic_linear": spelt_layout,
}
