import itertools
import math

import pytest
from memory_ir import tile, type_of
from memory_random import Generator, tensor

from ttsolve.heuristics.memory.buffer_sizes import (
    buffer_bytes,
    default_alignment,
    round_tmem_columns,
    tmem_size,
)
from ttsolve.heuristics.memory.scratch.padded import conversion_tile
from ttsolve.heuristics.memory.tmem_layouts import suitable_layout, suits
from ttsolve.ir import layouts
from ttsolve.ir.layouts import LayoutError, UnknownLayout

MMA = "#ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], instrShape = [16, 8]}>"


def positions(layout):
    indices = itertools.product(*(range(layout.size(level)) for level in layout.bases))
    return (dict(zip(layout.bases, index, strict=True)) for index in indices)


def test_a_blocked_layout_tiles_as_its_parameters_say():
    layout = layouts.layout_of(type_of("tensor<32x64xf32, #rows>"))
    for at in positions(layout):
        row = at["lane"] // 8 + 4 * at["warp"] + 16 * (at["register"] // 8)
        column = at["register"] % 4 + 4 * (at["lane"] % 8) + 32 * (at["register"] // 4 % 2)
        assert layout.element(**at) == (row, column)


def test_mma_fragments_are_those_of_the_ptx_manual():
    accumulator = layouts.layout_of(type_of(f"tensor<32x16xf32, {MMA}>"))
    right = layouts.layout_of(
        type_of(f"tensor<16x16xf16, #ttg.dot_op<{{opIdx = 1, parent = {MMA}, kWidth = 2}}>>")
    )
    for lane, register in itertools.product(range(32), range(4)):
        group, pair = lane // 4, lane % 4 * 2 + register % 2
        assert accumulator.element(lane=lane, register=register) == (
            group + register // 2 * 8,
            pair,
        )
        assert right.element(lane=lane, register=register) == (pair + register // 2 * 8, group)
    assert right.element(warp=1) == (0, 8)
    assert right.element(warp=2) == (0, 0)


@pytest.mark.parametrize("seed", range(40))
def test_every_element_is_held_somewhere(seed):
    generator = Generator(seed, "3.9" if seed % 2 else "3.4")
    generator.warps = 2
    split = generator.factors(generator.ctas, 2)
    shape = [size * ctas for size, ctas in zip(generator.factors(64, 2), split, strict=True)]
    layout = layouts.layout_of(type_of(tensor(shape, "f16", generator.layout(shape, split))))
    layout = layout.without_register_copies()
    assert len({layout.element(**at) for at in positions(layout)}) == math.prod(shape)


def test_a_swizzle_permutes_groups_of_16_bytes_within_a_row():
    layout = layouts.linear_layout((16, 64), type_of("tensor<16x64xf16, #nvmma>").encoding)
    for row, column in itertools.product(range(16), range(64)):
        assert layout.element(offset=64 * row + column) == (row, column ^ row % 8 * 8)


def test_order_and_contiguity_shrink_with_the_tensor():
    wide, narrow = type_of("tensor<64x64xf16, #columns>"), type_of("tensor<2x64xf16, #columns>")
    assert (layouts.order(wide), layouts.contiguous_per_thread(wide)) == ((0, 1), (4, 1))
    assert layouts.contiguous_per_thread(narrow) == (2, 1)
    assert layouts.layout_of(wide).size("register") == 64 * 64 // 128


@pytest.mark.parametrize(
    ("registers", "vec", "expected"),
    [("#rows", 8, 8), ("#rows", 2, 4), ("#rows", 1, 2), ("#columns", 8, 2)],
)
def test_a_copy_is_as_wide_as_both_layouts_allow(registers, vec, expected):
    memory = f"#ttg.swizzled_shared<{{vec = {vec}, perPhase = 1, maxPhase = 8, order = [1, 0]}}>"
    encoding = type_of(f"tensor<64x64xf16, {memory}>").encoding
    assert (
        layouts.copy_vector_bytes(type_of(f"tensor<64x64xf16, {registers}>"), encoding) == expected
    )


@pytest.mark.parametrize(
    "cluster",
    [
        "CGALayout = [[0, 1], [0, 0]]",
        "CTAsPerCGA = [2, 2], CTASplitNum = [1, 2], CTAOrder = [1, 0]",
    ],
)
def test_a_cluster_splits_a_ring_within_each_slot(cluster):
    encoding = (
        f"#ttg.swizzled_shared<{{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0], {cluster}}}>"
    )
    ring = type_of(f"!ttg.memdesc<3x32x64xf16, {encoding}, #ttg.shared_memory>")
    assert layouts.shape_per_cta(ring) == (3, 32, 32)
    assert buffer_bytes(ring) == 3 * 32 * 32 * 2


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (
            "#ttg.blocked<{sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]}>",
            "'order'",
        ),
        (
            "#ttg.blocked<{sizePerThread = [1, 3], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>",
            "powers of two",
        ),
        ("#ttg.slice<{dim = 7, parent = #rows}>", "'dim'"),
        ("#ttg.slice<{dim = 0, parent = 3}>", "'parent'"),
        (
            "#ttg.linear<{register = [[0, 2]], lane = [[2, 0]], warp = [], block = []}>",
            "do not cover",
        ),
    ],
)
def test_a_malformed_layout_is_named(layout, message):
    with pytest.raises(LayoutError, match=message):
        layouts.layout_of(type_of(f"tensor<16x16xf16, {layout}>"))


def test_another_vendors_layout_is_unknown():
    with pytest.raises(UnknownLayout):
        layouts.layout_of(type_of("tensor<16x16xf16, #ttig.dpas<{repeatCount = 8}>>"))


def test_padding_and_fp4_enlarge_a_buffer():
    padded = "#ttg.padded_shared<[32:+4] {order = [1, 0], shape = [4, 32]}>"
    fp4 = "#ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 8, fp4Padded = true}>"
    assert (
        buffer_bytes(type_of(f"!ttg.memdesc<4x32xf16, {padded}, #ttg.shared_memory>"))
        == (128 + 3 * 4) * 2
    )
    assert buffer_bytes(type_of(f"!ttg.memdesc<8x64xi8, {fp4}, #ttg.shared_memory>")) == 1024


def test_alignment_follows_the_swizzle_from_3_4_on():
    encoding = (
        "#ttg.nvmma_shared<{swizzlingByteWidth = 32, transposed = false, elementBitWidth = 16}>"
    )
    memdesc = type_of(f"!ttg.memdesc<8x16xf16, {encoding}, #ttg.shared_memory>")
    assert [default_alignment(memdesc, rules) for rules in ("2025-05", "3.4")] == [1024, 256]


def test_a_padded_tile_is_one_pass_of_both_layouts_plus_a_vector():
    found = conversion_tile(
        type_of("tensor<128x128xf32, #columns>"), type_of("tensor<128x128xf32, #rows>")
    )
    assert found == [32, 32 + 4]


@pytest.mark.parametrize(
    ("spelt", "rules", "expected"),
    [
        (tile(128, 64), "3.9", (64, 128)),
        (tile(256, 64), "3.9", (128, 128)),
        (tile(64, 64), "3.9", (64, 64)),
        (tile(64, 64).replace("64x64", "128x64"), "3.9", (64, 128)),
        (tile(128, 64).replace("<128x", "<2x128x"), "3.9", (128, 128)),
        (tile(128, 64, "f16"), "3.6", (32, 128)),
        (tile(128, 64, "f16", "colStride = 2"), "3.6", (64, 128)),
        (tile(128, 64, "f16", "unpacked = true"), "3.4", (64, 128)),
        (
            "!ttg.memdesc<32x8xi8, #ttng.tensor_memory_scales_encoding<>, #ttng.tensor_memory>",
            "3.4",
            (2, 128),
        ),
        (
            "!ttg.memdesc<32x8xi8, #ttng.tensor_memory_scales_encoding<>, #ttng.tensor_memory>",
            "3.6",
            (4, 128),
        ),
    ],
)
def test_columns_and_rows_of_tensor_memory(spelt, rules, expected):
    assert tmem_size(type_of(spelt), rules) == expected


def test_columns_are_handed_out_in_powers_of_two():
    assert [round_tmem_columns(n) for n in (0, 1, 33, 512, 516)] == [0, 32, 64, 512, 516]


@pytest.mark.parametrize(
    ("rules", "packing"), [("2025-05", "unpacked = true"), ("3.9", "colStride = 1")]
)
@pytest.mark.parametrize(("m", "warps"), list(itertools.product((64, 128, 256), (4, 8))))
def test_the_suggested_layout_suits_a_tile_and_a_coalesced_one_does_not(rules, packing, m, warps):
    memdesc = type_of(tile(m, 64, packing=packing))
    suggested = type_of(f"tensor<{m}x64xf32, {suitable_layout(memdesc, warps, rules)}>")
    assert suits(suggested, memdesc, warps, rules)
    assert layouts.layout_of(suggested).size("register") == m * 64 // (32 * warps)
    assert not suits(type_of(f"tensor<{m}x64xf32, #rows>"), memdesc, warps, rules)
    assert suitable_layout(memdesc, 2, rules) is None
