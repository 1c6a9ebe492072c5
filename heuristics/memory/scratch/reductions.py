"""Scratch of the ops that combine data along an axis: reduce, scan and gather."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ttsolve.heuristics.memory.scratch import swizzled
from ttsolve.heuristics.memory.versions import MemoryRules
from ttsolve.ir.layouts import Layout
from ttsolve.ir.layouts.linear import pack
from ttsolve.ir.target import Target


def by_partials(layout: Layout, axis: int, widths: Sequence[int]) -> int:
    """Each warp along the axis leaves one partial result for each row."""
    warps = layout.distinct("warp")[axis]
    rows = math.prod(layout.shape) // layout.shape[axis]
    return rows * warps * sum(widths) if warps > 1 else 0


def by_conversion(
    layout: Layout, axis: int, widths: Sequence[int], target: Target | None, rules: MemoryRules
) -> int:
    """Layout conversions move partial results from warps and CTAs to lanes, until one is left."""
    most = 0
    target = target if target and target.is_amd else None  # NVIDIA's use no matrix instructions
    layout = _reduced(_reduced(layout, axis, "register").without_register_copies(), axis, "lane")
    while layout.shape[axis] > 1 and layout["lane"]:
        gathered = _into_lanes(layout, axis)
        sizes = (
            swizzled.conversion_bytes(layout, gathered, width, target, rules) for width in widths
        )
        most = max(most, sum(sizes))
        layout = _reduced(gathered, axis, "lane")
    return most


def _reduced(layout: Layout, axis: int, level: str) -> Layout:
    """The layout once a level has combined its elements; the axis shrinks to what is left."""
    along = [
        (name, bit)
        for name, bases in layout.bases.items()
        for bit, basis in enumerate(bases)
        if name != level and layout.coordinate(basis, axis)
    ]
    shape = (*layout.shape[:axis], 1 << len(along), *layout.shape[axis + 1 :])

    def moved(name: str, bit: int) -> int:
        coordinates = list(layout.coordinates(layout[name][bit]))
        coordinates[axis] = 1 << along.index((name, bit)) if (name, bit) in along else 0
        return pack(coordinates, shape)

    return Layout(
        shape,
        {
            name: tuple(moved(name, bit) for bit in range(len(bases)))
            for name, bases in layout.bases.items()
        },
    )


def _into_lanes(layout: Layout, axis: int) -> Layout:
    """Swap the warp and CTA bits along the axis with lane bits, idle ones if they suffice."""
    bases = {level: list(layout[level]) for level in ("lane", "warp", "block")}
    warps, blocks = (
        [(level, bit) for bit, basis in enumerate(bases[level]) if layout.coordinate(basis, axis)]
        for level in ("warp", "block")
    )
    lanes = bases["lane"]
    moving = warps + blocks if len(warps + blocks) <= len(lanes) else warps or blocks
    idle = [bit for bit, basis in enumerate(lanes) if not basis]
    places = idle if len(idle) >= len(warps + blocks) else range(len(lanes))
    for lane, (level, bit) in zip(places, moving, strict=False):
        lanes[lane], bases[level][bit] = bases[level][bit], lanes[lane]
    return layout.replacing(**bases)


def scan_elements(layout: Layout, axis: int) -> int:
    """Each warp leaves one total for each row, each time that the tile repeats along the axis."""
    warps, lanes = layout.distinct("warp"), layout.distinct("lane")
    if warps[axis] == 1:
        return 0
    return math.prod(layout.shape) // (layout.contiguous[axis] * lanes[axis])


def gathers_in_warp(source: Layout, indices: Layout, axis: int) -> bool:
    """Whether each column along the axis lies in one warp, on the same lanes in both tensors."""

    def off_axis(layout: Layout, level: str) -> list[tuple[int, ...]]:
        return [(*at[:axis], *at[axis + 1 :]) for at in map(layout.coordinates, layout[level])]

    return all(
        side.distinct(level)[axis] == 1 for side in (source, indices) for level in ("warp", "block")
    ) and all(
        off_axis(source, level) == off_axis(indices, level) for level in ("lane", "warp", "block")
    )
