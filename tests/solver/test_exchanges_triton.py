"""Which kernels keep their warps, as the real front end compiles them."""

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl

from ttsolve.compiler.frontend import ttir_of
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.solver.warps import why_warps_stay

STAY, FREE = [], []


def among(kernels):
    def listed(function):
        kernels.append(pytest.param(triton.jit(function), id=function.__name__))

    return listed


@triton.jit(noinline=True)
def reversed_copy(source, target):
    at = tl.arange(0, 128)
    tl.store(target + at, tl.load(source + 127 - at))


@among(STAY)
def frames_that_overlap(x, y, rows, size):
    for frame in range(rows):
        tile = y + frame * 128 + tl.arange(0, 1024)
        for _ in range(0, size, 1024):
            tl.store(tile, tl.load(tile) + 1)
            tile += 1024


@among(STAY)
def a_pointer_that_is_wound_back(x, y, rows, size):
    tile = y + tl.arange(0, 128)
    for _ in range(rows):
        for _ in range(0, size, 128):
            tl.store(tile, tl.load(tile) + 1)
            tile += 128
        tile -= size - 1


@among(STAY)
def a_scatter_that_adds(x, y, rows, size):
    for row in range(rows):
        places = y + tl.load(x + row * 128 + tl.arange(0, 128))
        tl.store(places, tl.load(places) + 1)


@among(STAY)
def a_call_that_reads(x, y, rows, size):
    tl.store(y + tl.arange(0, 128), rows)
    reversed_copy(y, x)


@among(STAY)
def a_barrier_that_may_not_run(x, y, rows, size):
    at = tl.arange(0, 128)
    tl.store(y + at, at)
    if rows > 1:
        tl.debug_barrier()
    tl.store(x + at, tl.load(y + 127 - at))


@among(STAY)
def one_element_of_a_filled_row(x, y, rows, size):
    tl.store(y + tl.arange(0, 128), 0)
    tl.store(y + tl.load(x), 1)


@among(STAY)
def counts_that_were_just_cleared(x, y, rows, size):
    at = tl.arange(0, 128)
    tl.store(y + at, 0)
    tl.atomic_add(y + tl.load(x + at), 1, sem="relaxed")


@among(STAY)
def a_shift_beside_another_sum(x, y, rows, size):
    at = tl.arange(0, 128)
    following = tl.load(y + at + 1)
    tl.store(y + at, following * tl.sum(tl.load(x + tl.arange(0, 16))))


@among(STAY)
def a_length_that_all_threads_use(x, y, rows, size):
    length = tl.load(y)
    tl.store(y, length + 128)
    tl.store(x + length + tl.arange(0, 128), 1)


@among(STAY)
def a_transposition_in_place(x, y, rows, size):
    down, across = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tl.store(y + down * rows + across * size, tl.load(y + down * size + across * rows))


@among(STAY)
def the_row_before(x, y, rows, size):
    at = tl.arange(0, 128)
    for row in range(1, rows):
        tl.store(y + row * size + at, tl.load(y + (row - 1) * size + at) + 1)


@among(STAY)
def rows_that_are_reversed(x, y, rows, size):
    down, across = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    backwards = tl.load(y + down * size + (size - 1 - across), across < size)
    tl.store(y + down * size + across, backwards, across < size)


@among(STAY)
def the_second_half_of_each_row(x, y, rows, size):
    down, across = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tl.store(y + down * 2 * size + across, rows, across < 2 * size)
    tl.store(x + down * 32 + across, tl.load(y + down * 2 * size + size + across, across < size))


@among(STAY)
def a_flat_index_into_rows(x, y, rows, size):
    at = tl.arange(0, 128)
    for row in range(1, rows):
        tl.store(y + row * size + at, row)
    tl.store(x + at, tl.load(y + tl.load(x + at)))


@among(STAY)
def an_inner_loop_that_may_be_empty(x, y, rows, size):
    at = tl.arange(0, 128)
    for first in range(3, rows):
        tile = y + first * 4096
        tl.store(tile + at, first)
        for _ in range(first, 2):
            tile += 128
        tl.store(x + at, tl.load(tile + 127 - at))


@among(STAY)
def a_sum_of_the_tile_before(x, y, rows, size):
    at = tl.arange(0, 128)
    before = at
    for row in range(rows):
        now = tl.load(y + row * 256 + at + 1)
        tl.store(y + row * 256 + at, tl.sum(before))
        before = now


@among(STAY)
def an_addition_by_tma_to_a_cleared_tile(x, y, rows, size):
    tiles = tl.make_tensor_descriptor(y, [rows, size], [size, 1], [32, 32])
    tl.store(y + tl.arange(0, 32)[:, None] * size + tl.arange(0, 32)[None, :], 0)
    tiles.atomic_add([0, 0], tl.full((32, 32), 1, tl.int32))


@among(FREE)
def a_pointer_of_another_type(x, y, rows, size):
    for first in range(0, size, 128):
        tile = (y + first + tl.arange(0, 128)).to(tl.pointer_type(tl.float32))
        tl.store(tile, tl.load(tile) * 2)


@among(FREE)
def a_pointer_that_two_loops_carry(x, y, rows, size):
    tile = y + tl.arange(0, 128)
    for row in range(rows):
        for _ in range(4):
            if row > 0:
                tl.store(tile, tl.load(tile) + 1)
            tile += 128


@among(FREE)
def rows_in_while_loops(x, y, rows, size):
    row = tl.program_id(0)
    while row < rows:
        tile, done = y + row * size + tl.arange(0, 128), 0
        while done < size:
            tl.store(tile, tl.load(tile) + tl.load(x + done))
            tile, done = tile + 128, done + 128
        row += tl.num_programs(0)


@among(FREE)
def rows_that_are_shorter_than_their_tiles(x, y, rows, size):
    for row in range(rows):
        for first in range(0, 1000, 128):
            at = first + tl.arange(0, 128)
            tl.store(y + row * 1000 + at, tl.load(y + row * 1000 + at, at < 1000) + 1, at < 1000)


@among(FREE)
def two_halves_that_are_swapped(x, y, rows, size):
    at = tl.arange(0, 128)
    low, high = tl.load(y + at, at < size), tl.load(y + size + at, at < size)
    tl.store(y + at, high, at < size)
    tl.store(y + size + at, low, at < size)


@among(FREE)
def two_passes_over_each_row(x, y, rows, size):
    at = tl.arange(0, 128)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        total = tl.zeros((128,), tl.int32)
        for first in range(0, size, 128):
            total += tl.load(y + row * size + first + at)
        for first in range(0, size, 128):
            tile = y + row * size + first + at
            tl.store(tile, tl.load(tile) - tl.sum(total))


@among(FREE)
def persistent_tiles(x, y, rows, size):
    for number in range(tl.program_id(0), rows, tl.num_programs(0)):
        down, across = number // 7 * 32 + tl.arange(0, 32), number % 7 * 32 + tl.arange(0, 32)
        tile = y + down[:, None] * size + across[None, :]
        tl.store(tile, tl.load(tile) + 1)


@among(FREE)
def branches_that_exclude_each_other(x, y, rows, size):
    tile = y + tl.arange(0, 128)
    if rows == 0:
        tl.store(tile, 0)
        return
    tl.store(tile, tl.load(tile) + 1)


@among(FREE)
def a_corner_that_only_the_first_block_fills(x, y, rows, size):
    block = tl.program_id(0)
    tl.store(y + block * 32 + tl.arange(0, 32), 1)
    if block == 0:
        tl.store(y + 32 + tl.arange(0, 64), 0)


@among(FREE)
def tensors_from_a_table(x, y, rows, size):
    table = x.to(tl.pointer_type(tl.int64))
    for row in range(rows):
        source = tl.load(table + 2 * row).to(tl.pointer_type(tl.int32))
        target = tl.load(table + 2 * row + 1).to(tl.pointer_type(tl.int32))
        tl.store(target + tl.arange(0, 128), tl.load(source + tl.arange(0, 128)))


def why(kernel):
    types = {"x": "*i32", "y": "*i32", "rows": "i32", "size": "i32"}
    text, _ = ttir_of(kernel, types, {}, Target.cuda(90), {})
    return why_warps_stay(parse_module(text), lambda _: None)


@pytest.mark.parametrize("kernel", STAY)
def test_the_warps_stay_where_threads_may_exchange_data(kernel):
    assert "what another thread stores" in why(kernel)


@pytest.mark.parametrize("kernel", FREE)
def test_they_may_change_where_each_element_keeps_to_one_thread(kernel):
    assert why(kernel) is None
