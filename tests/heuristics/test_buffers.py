import random

import pytest
from memory_ir import TRANSPOSE, alloc, function_of, shared, tile, tmem_alloc, touch, use

from ttsolve.heuristics.memory.allocators import Demand, allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffers import FunctionBuffers, packing_problem
from ttsolve.heuristics.memory.scratch import scratch_bytes
from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.packing import Packing
from ttsolve.solver.memory.packing_check import check_packing


def total(*lines, rules="3.9", lowered=True, **more):
    return FunctionBuffers(function_of(*lines, **more), rules, lowered=lowered).shared_total


def test_memory_is_reused_after_the_last_use():
    assert total(alloc("a", 512), use("a", 512), alloc("b", 256), use("b", 256)) == 512
    assert total(alloc("a", 512), alloc("b", 256), use("a", 512), use("b", 256)) == 768


def test_lowering_ends_a_life_at_the_arm_that_uses_it():
    lines = (
        alloc("a", 512),
        "scf.if %c {",
        use("a", 512),
        "} else {",
        alloc("b", 512),
        use("b", 512),
        "}",
    )
    assert (total(*lines), total(*lines, lowered=False)) == (512, 1024)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("scf.for %k = %i to %n step %i : i32 {", "}"),
        ("scf.while : () -> () {\nscf.condition(%c)\n} do {", "scf.yield\n}"),
        ("cf.br ^loop\n^loop:", "cf.cond_br %c, ^loop, ^done\n^done:"),
    ],
)
def test_a_use_in_a_loop_lasts_to_the_loops_end(opening, closing):
    assert (
        total(alloc("a", 512), opening, use("a", 512), alloc("b", 256), use("b", 256), closing)
        == 768
    )


@pytest.mark.parametrize(
    "alias",
    [
        f"%v = arith.select %c, %a, %a : {shared(512)}",
        f"%v = ttg.memdesc_reinterpret %a : {shared(512)} -> {shared(512)}",
        f"%v = scf.for %k = %i to %n step %i iter_args(%m = %a) -> ({shared(512)}) : i32 {{\nscf.yield %m : {shared(512)}\n}}",
        f"cf.br ^next(%a : {shared(512)})\n^next(%v: {shared(512)}):",
        f'%v = "test.unknown"(%a) : ({shared(512)}) -> {shared(512)}',
    ],
)
def test_an_alias_keeps_a_buffer_alive(alias):
    assert total(alloc("a", 512), alias, alloc("b", 256), use("b", 256), use("v", 512)) == 768


def test_a_long_chain_of_views_needs_no_recursion():
    views = [
        f"%v{n + 1} = ttg.memdesc_reinterpret %v{n} : {shared(64)} -> {shared(64)}"
        for n in range(2000)
    ]
    assert total(alloc("v0", 64), *views, alloc("b", 64), use("v2000", 64)) == 128


def test_regions_of_a_warp_specialize_never_share_memory():
    lines = (
        "ttg.warp_specialize(%i)",
        "default {", alloc("a", 256), "ttg.warp_yield", "}",
        "partition0(%p: i32) num_warps(1) {", alloc("b", 256), alloc("d", 256), "ttg.warp_return", "}",
        ": (i32) -> ()",
    )  # fmt: skip
    buffers = FunctionBuffers(function_of(*lines), "3.9").shared
    assert [buffer.size for buffer in buffers] == [4, 4, 256, 256, 256]
    assert total(*lines) == 512 + 4


def test_a_call_needs_its_callees_total():
    callee = f"tt.func private @helper() {{\n{alloc('h', 1024)}\ntt.return\n}}"
    assert (
        total(alloc("a", 16), "tt.call @helper() : () -> ()", use("a", 16), others=callee) == 1040
    )


def test_recursion_is_refused():
    callee = "tt.func private @again() {\ntt.call @again() : () -> ()\ntt.return\n}"
    with pytest.raises(InputError, match=r"test.ttgir:\d+: @again calls itself"):
        total("tt.call @again() : () -> ()", others=callee)


@pytest.mark.parametrize(
    ("rules", "expected"), [("3.4", 32 * 33 * 4), ("3.6", 16384), ("3.9", 16384)]
)
def test_a_transpose_is_padded_or_swizzled(rules, expected):
    assert scratch_bytes(next(function_of(TRANSPOSE).walk()), rules) == expected


def test_a_malformed_layout_gives_the_ops_line():
    with pytest.raises(InputError, match=r"test.ttgir:9: 'order'"):
        total(
            "%t = ttg.convert_layout %y : tensor<8xf32, #rows> -> tensor<8xf32, #columns>",
            arguments="%y: tensor<8xf32, #rows>",
        )


def mma(left, left_type, accumulator, accumulator_type):
    right = "!ttg.memdesc<64x64xf16, #nvmma, #ttg.shared_memory>"
    line = f"ttng.tc_gen5_mma %{left}, %r, %{accumulator}, %c, %c : {left_type}, {right}, {accumulator_type}"
    return line, f"%c: i1, %r: {right}"


def test_a_left_operand_shares_its_accumulators_half():
    wide, narrow = tile(64, 64), tile(64, 64, "f16")
    line, arguments = mma("left", narrow, "acc", wide)
    allocs = (tmem_alloc("acc", wide), tmem_alloc("left", narrow), tmem_alloc("free", wide))
    buffers = FunctionBuffers(
        function_of(*allocs, line, touch("free", wide), arguments=arguments), "3.9"
    ).tmem
    answer = allocate_tmem(buffers)
    assert (answer.offsets, answer.halves, answer.total) == ((0, 64, 0), (0, 0, 1), 128)
    assert packing_problem(buffers, tmem=True).same_half == ((0, 1),)


def test_3_4_adds_a_barrier_to_a_synchronous_mma():
    line, arguments = mma("left", tile(128, 64, "f16"), "acc", tile(128, 64))
    lines = (tmem_alloc("acc", tile(128, 64)), tmem_alloc("left", tile(128, 64, "f16")), line)
    assert [total(*lines, arguments=arguments, rules=rules) for rules in ("3.4", "3.6")] == [8, 0]


@pytest.mark.parametrize("tmem", [False, True])
def test_the_allocators_always_give_a_valid_packing(tmem):
    rng = random.Random(5)
    for _ in range(150):
        starts = sorted(rng.randrange(20) for _ in range(rng.randint(0, 14)))
        demands = [
            Demand(
                size=rng.randint(1, 96),
                alignment=4 if tmem else rng.choice([4, 16, 128]),
                live=range(start, start + rng.randint(1, 12)),
                strand=rng.choice([None, None, (0, 0), (0, 1)]),
                rows=rng.choice([64, 128]),
                half_group=rng.choice([None, 0]),
            )
            for start in starts
        ]
        demands = [one for one in demands if one.rows == 64 or one.half_group is None]
        answer = (allocate_tmem if tmem else allocate_shared)(demands)
        check_packing(
            packing_problem(demands, tmem=tmem),
            Packing(answer.offsets, answer.halves),
            answer.total,
        )
