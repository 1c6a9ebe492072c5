"""The register layouts in which a tile of tensor memory can be loaded and stored.

Up to 3.5, Triton accepts a short list of layouts. From 3.6 on it accepts any whose lanes match one
of the shapes of `tcgen05.ld` and `tcgen05.st`.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ttsolve.heuristics.memory.versions import MEMORY_RULES
from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.layouts import Layout, layout_of, linear_layout, shape_per_cta
from ttsolve.ir.layouts.linear import Shape, Span, Tiling, log2
from ttsolve.ir.layouts.registers import LEVELS
from ttsolve.ir.layouts.tmem import SCALES, block_shape
from ttsolve.ir.target import TMEM_CELL_BITS
from ttsolve.ir.types import MemDescType, Type

_GROUP = 4  # warps

Cell = tuple[int, int]
# The (row, column) to which each instruction sends its lane bits, and its first register bits.
_QUAD = [(1, 0), (2, 0), (4, 0)]
_INSTRUCTIONS: dict[str, tuple[list[Cell], list[Cell]]] = {
    "32x32b and 16x32bx2": ([*_QUAD, (8, 0)], []),
    "16x64b": ([(8, 0), (0, 1), *_QUAD], []),
    "16x128b": ([(0, 1), (0, 2), *_QUAD], [(8, 0)]),
    "16x256b": ([(0, 2), (0, 4), *_QUAD], [(0, 1), (8, 0)]),
}


def suits(tensor: Type, memdesc: MemDescType, num_warps: int, rules: str) -> bool:
    """Whether Triton can move a tensor in this layout to or from the tile."""
    layout = layout_of(tensor)
    if not _has_list(memdesc, rules):
        return _matches_an_instruction(layout, memdesc)
    return any(
        all(_vectors(layout, level) == _vectors(listed, level) for level in LEVELS[:3])
        for listed in _listed(memdesc, num_warps, rules)
    )


def suitable_layout(memdesc: MemDescType, num_warps: int, rules: str) -> str | None:
    """The layout that Triton would choose, as MLIR; `None` if these warps can use none."""
    if not _has_suitable_warps(memdesc, num_warps, rules):
        return None
    if not _has_list(memdesc, rules):
        layout = _row_for_each_lane(memdesc, num_warps)
    elif _encoding(memdesc).kind == SCALES:
        layout = _listed_scales(shape_per_cta(memdesc), num_warps)
    else:
        return _listed_blocked(memdesc, num_warps).text
    return _spelt(layout)


def usual_layouts(memdesc: MemDescType, num_warps: int, rules: str) -> Iterator[str]:
    """Triton's choice, then the others that its passes use. Not each suits every tile."""
    if first := suitable_layout(memdesc, num_warps, rules):
        yield first
        if num_warps in (4, 8):
            yield from map(_spelt, islice(_listed(memdesc, num_warps, rules), 1, None))


def _spelt(layout: Layout) -> str:
    bases = (f"{level} = {[list(at) for at in _vectors(layout, level)]}" for level in LEVELS)
    return f"#ttg.linear<{{{', '.join(bases)}}}>"


def _has_list(memdesc: MemDescType, rules: str) -> bool:
    """The encoding's spelling changed along with the rule, and is surer than a guessed version."""
    encoding = _encoding(memdesc)
    if encoding.kind == SCALES:
        return MEMORY_RULES[rules].lists_tmem_layouts
    return "unpacked" in encoding.params


def _has_suitable_warps(memdesc: MemDescType, num_warps: int, rules: str) -> bool:
    return num_warps in (4, 8) if _has_list(memdesc, rules) else num_warps >= _GROUP


def _encoding(memdesc: MemDescType) -> DialectAttr:
    assert memdesc.encoding
    return memdesc.encoding


def _vectors(layout: Layout, level: str) -> list[Shape]:
    return [layout.coordinates(basis) for basis in layout[level]]


def _matches_an_instruction(tensor: Layout, memdesc: MemDescType) -> bool:
    memory = linear_layout(memdesc.alloc_shape[-2:], memdesc.encoding)
    if _vectors(tensor, "warp")[:2] != _vectors(memory, "row")[5:]:
        return False
    if memory.shape == tensor.shape and memory["block"] != tensor["block"]:
        return False
    places = Span(memory["row"] + memory["column"] + memory["block"])

    def cells(level: str) -> list[Cell]:
        elements = (row + memory.shape[0] * column for row, column in _vectors(tensor, level))
        found = (places.combination(element) for element in elements)
        return [(place % memory.size("row"), place // memory.size("row")) for place in found]

    registers = [cell for cell in cells("register") if any(cell)]
    # A register holds one cell: several narrow elements, or two that lie unpacked in two cells.
    per_register = max(TMEM_CELL_BITS // memdesc.bits, 1)
    if memdesc.bits == 16 and registers[:1] == [(0, 2)] and not memory["column"][0]:
        per_register, registers = 4, registers[1:]
    for bit in range(log2(per_register)):
        if registers[:1] == [(0, 1 << bit)]:
            del registers[0]
    if any(column % per_register for _, column in registers + cells("lane") + cells("warp")):
        return False
    lanes, registers = (
        [(row, column // per_register) for row, column in level]
        for level in (cells("lane"), registers)
    )
    return any(
        lanes[: len(lane_cells)] == lane_cells and set(register_cells) <= set(registers)
        for lane_cells, register_cells in _INSTRUCTIONS.values()
    )


def _row_for_each_lane(memdesc: MemDescType, num_warps: int) -> Layout:
    """Further warp groups, then the idle lanes of a 64-row tile, split the columns."""
    memory = layout_of(memdesc)
    lanes, warps = list(memory["row"][:5]), list(memory["row"][5:])
    columns = list(memory["column"])
    in_cell = log2(max(TMEM_CELL_BITS // memdesc.bits, 1))
    is_unpacked = memdesc.bits == 16 and not columns[0] and len(columns) > 1
    first, rest = columns[: in_cell + is_unpacked], columns[in_cell + is_unpacked :]
    groups = log2(num_warps // _GROUP)
    split = max(len(rest) - groups, 0)
    warps += [*rest[split:], *[0] * groups][:groups]
    rest = rest[:split]
    if rest and not lanes[4]:
        lanes[4] = rest.pop()
    registers = tuple(filter(None, first + rest))
    bases = (registers, tuple(lanes), tuple(warps), memory["block"])
    return Layout(memory.shape, dict(zip(LEVELS, bases, strict=True)))


def _listed(memdesc: MemDescType, num_warps: int, rules: str) -> Iterator[Layout]:
    if not _has_suitable_warps(memdesc, num_warps, rules):
        return
    shape, encoding = shape_per_cta(memdesc), _encoding(memdesc)
    if encoding.kind == SCALES:
        yield _listed_scales(shape, num_warps)
        return
    block = block_shape(encoding)
    yield linear_layout(shape, _listed_blocked(memdesc, num_warps))
    if block[0] == 128 and num_warps == 8:
        yield _listed_split_rows(shape, block[1])
    is_too_narrow = num_warps == 8 and block[0] == 64 and block[1] <= 16 and memdesc.bits < 32
    if MEMORY_RULES[rules].has_16x256b and not is_too_narrow:
        yield _listed_16x256b(shape, block, memdesc.bits, num_warps)


def _listed_blocked(memdesc: MemDescType, num_warps: int) -> DialectAttr:
    """A thread holds part of one row. A second warp group takes other rows if there are any."""
    (m, n), encoding = shape_per_cta(memdesc), _encoding(memdesc)
    block_m, block_n = block_shape(encoding)
    groups = num_warps // _GROUP
    row_groups = groups if m > block_m else 1
    lanes = (16, 2) if block_m == 64 else (32, 1)
    takes_other_block = block_m == 64 and n > block_n
    sharing_a_row = lanes[1] * (1 if takes_other_block else groups // row_groups)
    params = {
        "sizePerThread": (1, max(block_n // sharing_a_row, 1)),
        "threadsPerWarp": lanes,
        "warpsPerCTA": (_GROUP * row_groups, groups // row_groups),
        "order": (0, 1),
    }
    text = ", ".join(f"{key} = {list(value)}" for key, value in params.items())
    return DialectAttr("ttg.blocked", params, f"#ttg.blocked<{{{text}}}>")


def _listed_scales(shape: Shape, num_warps: int) -> Layout:
    tiling = Tiling(shape, (), LEVELS)
    tiling.spread("register", 1, 4)
    tiling.spread("lane", 0, 32)
    tiling.copy("warp", _GROUP)
    layout = tiling.finish("register", (0, 1))
    registers = layout["register"]
    kept = len(registers) - log2(num_warps // _GROUP)
    return layout.replacing(register=registers[:kept], warp=layout["warp"] + registers[kept:])


def _listed_split_rows(shape: Shape, block_n: int) -> Layout:
    """Eight warps of 16 rows each, so that a reduction along a row stays in one warp."""
    tiling = Tiling(shape, (), LEVELS)
    tiling.spread("lane", 0, 16)
    tiling.spread("warp", 0, 8)
    tiling.spread("register", 1, max(block_n // 2, 1))
    tiling.spread("lane", 1, 2)
    warps = tiling.bases["warp"]
    warps.append(warps.pop(0))
    return tiling.finish("register", (1, 0))


def _listed_16x256b(shape: Shape, block: Shape, bits: int, num_warps: int) -> Layout:
    row_groups = num_warps // _GROUP if shape[0] > 128 else 1
    column_groups = num_warps // _GROUP // row_groups
    width = shape[1] // column_groups
    tiling = Tiling(shape, (), LEVELS)

    def registers_up_to(dim: int, size: int) -> None:
        tiling.spread("register", dim, max(size // tiling.extent[dim], 1))

    tiling.spread("register", 1, 64 // bits)
    tiling.spread("lane", 1, 4)
    tiling.spread("lane", 0, 8)
    registers_up_to(0, 16)
    registers_up_to(1, min(block[1], width))
    registers_up_to(0, block[0] // _GROUP)
    tiling.spread("warp", 0, _GROUP)
    registers_up_to(0, min(shape[0], 128))
    tiling.spread("warp", 0, row_groups)
    registers_up_to(0, shape[0])
    registers_up_to(1, width)
    tiling.spread("warp", 1, column_groups)
    return tiling.finish("register", ())
