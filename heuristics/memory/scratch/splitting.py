"""Up to 3.6, AMD's backend rescues a kernel that is over the limit by splitting conversions.

A conversion that reaches past the limit goes through an intermediate layout, if the two steps then
need little enough. They run one after the other, so they count as one buffer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

from ttsolve.heuristics.memory.scratch import conversion_bytes
from ttsolve.heuristics.memory.versions import MemoryRules
from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.core import Op
from ttsolve.ir.layouts import layout_of, parameters
from ttsolve.ir.layouts.linear import Shape, log2
from ttsolve.ir.target import Target
from ttsolve.ir.types import TensorType, Type


def split_bytes(op: Op, room: int, target: Target, rules: MemoryRules) -> int | None:
    """The scratch of the best split of a conversion; `None` if none fits in `room` bytes."""
    source, result = op.operands[0].type, op.result.type
    steps = [TensorType(source.shape, source.scalar, one) for one in _intermediates(source, result)]

    def least(is_padded: bool) -> int:
        return min(
            max(
                conversion_bytes(source, between, target, rules, is_padded),
                conversion_bytes(between, result, target, rules, is_padded),
            )
            for between in steps
        )

    if rules.swizzles and (swizzled := least(is_padded=False)) < room:
        return swizzled
    return padded if (padded := least(is_padded=True)) <= room else None


def _intermediates(source: Type, result: Type) -> Iterator[DialectAttr]:
    """Both layouts, and one of single elements, with the warps arranged in every way."""
    layout, rank = layout_of(source), len(source.shape)
    lanes = (
        (layout.size("lane"),) if rank == 1 else (*[1] * (rank - 2), 8, layout.size("lane") // 8)
    )
    params = {"sizePerThread": (1,) * rank, "threadsPerWarp": lanes}
    plain = _attribute("ttg.blocked", {**params, "order": layout.order("register")})
    counts = [1 << bit for bit in range(log2(layout.size("warp")) + 1)]
    for warps in product(counts, repeat=rank):
        if math.prod(warps) == counts[-1]:
            encodings = (source.encoding, result.encoding, plain)
            yield from filter(None, (one and _with_warps(one, warps) for one in encodings))


def _with_warps(encoding: DialectAttr, warps: Shape) -> DialectAttr | None:
    if encoding.kind == "ttg.linear":
        return None
    if "parent" not in encoding.params:
        return _attribute(encoding.kind, {**encoding.params, "warpsPerCTA": warps})
    if encoding.kind == "ttg.slice":
        dim = parameters.number(encoding, "dim")
        warps = (*warps[:dim], 1, *warps[dim:])
    parent = _with_warps(parameters.parent(encoding), warps)
    return parent and _attribute(encoding.kind, {**encoding.params, "parent": parent})


def _attribute(kind: str, params: dict[str, object]) -> DialectAttr:
    return DialectAttr(kind, params, f"#{kind}<{params}>")
