import pytest
from loop_ir import GEMM, TWO_LOADS, body_of, dot, gathered, load, mmav5, stored, wgmma

from ttsolve.heuristics.schedule.latencies import assign_latencies, num_stages_of
from ttsolve.heuristics.schedule.rings import lower, overwritten_in_use
from ttsolve.heuristics.schedule.stages import (
    latencies_behind,
    schedule_loop,
    write_stages,
    written_stages,
)

DOT = dot("next", "a", "b")
OWN_STAGES = "{tt.num_stages = 4 : i32}"
READ_BACK = "%read, %next = ttng.tmem_load %acc[%done] : !M -> !R"


def assigned(lines, num_stages=3, **where):
    body, copies = body_of(lines, **where)
    return body, copies, assign_latencies(body, num_stages_of(body.loop, num_stages), copies)


def load_latencies(lines, num_stages=3, **where):
    body, _, latencies = assigned(lines, num_stages, **where)
    return [latencies.of.get(op, 0) for op in body.all_loads]


def mma_latencies(lines, **where):
    body, _, latencies = assigned(lines, sm=100, **where)
    mmas = body.named(["ttng.tc_gen5_mma"])
    return [(latencies.of.get(op), latencies.self_of.get(op)) for op in mmas]


def lowered(lines, **where):
    body, copies, latencies = assigned(lines, **where)
    return lower(schedule_loop(body, latencies, copies.switches), copies), copies


@pytest.mark.parametrize(("num_stages", "expected"), [(1, 0), (2, 1), (5, 4)])
def test_operands_of_a_dot_run_all_the_stages_ahead(num_stages, expected):
    assert load_latencies(GEMM[80], num_stages) == [expected] * 2


def test_a_loops_own_num_stages_wins():
    assert load_latencies(GEMM[80], 2, attrs=OWN_STAGES) == [3, 3]


@pytest.mark.parametrize(("num_stages", "expected"), [(2, [0, 1, 1]), (3, [1] * 3), (6, [2] * 3)])
def test_a_chain_of_loads_shares_the_stages(num_stages, expected):
    assert load_latencies([gathered("a", "p"), load("b", "q"), DOT], num_stages) == expected


def test_one_given_latency_turns_the_heuristic_off():
    lines = [load("a", "p", "{tt.latency = 5 : i32}"), load("b", "q"), DOT]
    assert load_latencies(lines, 1) == [5, 0]


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ([load("a", "narrow")], "its address allows only 2-byte accesses"),
        ([load("a", "p, %ragged")], "its mask allows only 2-byte accesses"),
        (
            [load("a", "p"), stored("a"), "%x = ttg.local_alloc %a : (!T) -> !ttg.memdesc<64x64xf16, #other, #ttg.shared_memory>"],
            "different layouts",
        ),
        ([load("a", "p"), "%x = ttg.convert_layout %a : !T -> tensor<64x64xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 4}>>"], "want different layouts"),
        (
            ["%a = scf.if %flag -> !T {", load("x", "p"), "scf.yield %x : !T } else {", "%z = arith.constant dense<0.0> : !T", "scf.yield %z : !T }"],
            "under a condition",
        ),
    ],
)  # fmt: skip
def test_a_load_that_stays_synchronous_says_why(first, reason):
    lines = [*first, load("b", "q"), DOT]
    body, _, latencies = assigned(lines)
    assert [latencies.of.get(op, 0) for op in body.all_loads] == [0, 2]
    assert reason in latencies.reasons[body.all_loads[0]]


def test_a_load_at_two_levels_is_dropped():
    lines = [gathered("a", "p"), load("b", "q"), dot("first", "a", "b")]
    lines += ["%cast = arith.sitofp %a_at : !I to !T", dot("next", "cast", "cast", "first")]
    assert load_latencies(lines) == [0, 2, 2]


@pytest.mark.parametrize(("rules", "expected"), [("3.4", 0), ("3.6", 3)])
def test_other_loads_beside_a_dot_need_a_newer_triton(rules, expected):
    lines = [*GEMM[80], load("extra", "r"), "%twice = arith.addf %extra, %extra : !T"]
    assert load_latencies(lines, rules=rules, attrs=OWN_STAGES) == [3, 3, expected]
    assert load_latencies(lines, rules=rules) == [2, 2, 0]


@pytest.mark.parametrize(("rules", "expected"), [("3.4", 0), ("3.6", 3)])
def test_scalars_need_a_newer_triton(rules, expected):
    lines = ["%s = tt.load %scalar : !tt.ptr<f32>", "%next = tt.splat %s : f32 -> !C"]
    assert load_latencies(lines, rules=rules, attrs=OWN_STAGES) == [expected]


def test_a_descriptor_load_is_never_too_small():
    tma = "%a = tt.descriptor_load %desc[%i, %i] : !tt.tensordesc<tensor<64x64xf16, #tile>> -> !T"
    assert load_latencies([tma, load("b", "narrow"), DOT]) == [2, 0]


def test_an_outer_loop_is_left_alone():
    assert load_latencies([*GEMM[80], "scf.for %j = %c0 to %n step %c1 : i32 {}"]) == [0, 0]


def test_mma_latencies_by_rule_set():
    assert mma_latencies(GEMM[100], rules="2025-05") == [(1, None)]
    assert mma_latencies(GEMM[100], rules="3.4") == [(1, 1)]
    assert mma_latencies(GEMM[100], attrs="{tt.warp_specialize}") == [(2, 1)]


def test_several_mmas_need_the_switch_in_may_2025():
    lines = [*GEMM[100], mmav5("second", "a_s", "b_s", "acc2[%token2]")]
    assert mma_latencies(lines, rules="2025-05") == [(None, None)] * 2
    assert mma_latencies(lines, rules="2025-05", several_mmas=True) == [(1, None)] * 2


@pytest.mark.parametrize(
    ("keep", "attrs", "expected"),
    [("false", "", 1), ("true", "", None), ("false", "{tt.disallow_acc_multi_buffer}", None)],
)
def test_an_accumulator_that_is_read_needs_a_second_copy(keep, attrs, expected):
    lines = [*GEMM[100][:-1], mmav5("done", "a_s", "b_s", keep=keep), READ_BACK]
    assert mma_latencies(lines, attrs=attrs) == [(expected, 1)]


@pytest.mark.parametrize(("rules", "expected"), [("3.6", 1), ("3.9", None)])
def test_mmas_that_take_turns_on_an_accumulator(rules, expected):
    lines = [
        *GEMM[100][:-1],
        mmav5("first", "a_s", "b_s"),
        mmav5("next", "b_s", "a_s", "acc[%first]"),
    ]
    assert mma_latencies(lines, rules=rules) == [(expected, 1)] * 2


@pytest.mark.parametrize(("sm", "slots"), [(80, 2), (90, 3), (100, 3)])
def test_an_asynchronous_dot_holds_one_more_slot(sm, slots):
    schedule, _ = lowered(GEMM[sm], sm=sm)
    assert schedule.stages == 3
    assert list(map(schedule.slots, schedule.body.loads)) == [slots] * 2


def test_later_stages_come_first_and_producers_join_their_users():
    schedule, _ = lowered([gathered("a", "p"), load("b", "q"), DOT], num_stages=5)
    assert [schedule.stage[op] for op in schedule.body.ops] == [0, 2, 2, 2, 4, 4, 4]
    assert [op.name for op in sorted(schedule.body.ops, key=schedule.place)][-2:] == ["tt.load"] * 2
    assert schedule.use_before_definition() is None


@pytest.mark.parametrize(("rules", "scheduled"), [("3.6", True), ("3.9", False)])
def test_an_assert_stops_only_the_newest_scheduler(rules, scheduled):
    body, copies, latencies = assigned([*GEMM[80], 'tt.assert %flag, "no" : i1'], rules=rules)
    assert bool(schedule_loop(body, latencies, copies.switches)) == scheduled


def test_written_stages_give_back_their_latencies():
    body, copies, latencies = assigned([gathered("a", "p"), load("b", "q"), DOT], 5)
    write_stages(schedule_loop(body, latencies, copies.switches))
    assert latencies_behind(written_stages(body)).of == latencies.of


def test_a_ring_with_a_second_user_is_too_short_for_a_running_wgmma():
    lines = [*TWO_LOADS, "%twice = arith.addf %a, %a : !T", stored("a"), stored("b")]
    schedule, copies = lowered([*lines, wgmma("next", "a_s", "b_s")], sm=90)
    assert list(map(schedule.slots, schedule.body.loads)) == [2, 3]
    assert list(overwritten_in_use(schedule, copies)) == schedule.body.loads[:1]
