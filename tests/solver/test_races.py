"""The race checker, on a sound ring between partitions and on damaged copies of it."""

import re

import pytest
from roles_ir import roles
from triton_support import EXAMPLES

from ttsolve.ir.text.parser import parse_module
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.races import Hazard, findings_of, rings_of
from ttsolve.solver.schedule.races.bounds import most_trips
from ttsolve.solver.schedule.races.coverage import Coverage
from ttsolve.solver.schedule.races.outline import Outline


def function(text, *edits):
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text)
        assert count, pattern
    return parse_module(text).functions[0]


def faults(text, *edits, rules="3.6"):
    return {each.kind for each in findings_of(function(text, *edits), rules) if each.decided}


def example(name):
    return (EXAMPLES / "ir" / f"{name}.ttgir").read_text()


@pytest.mark.parametrize(
    ("warps", "by_tma", "rules"),
    [(4, False, "3.9"), (8, True, "3.9"), (16, False, "3.6"), (8, True, "3.6")],
)
def test_a_sound_ring_passes(warps, by_tma, rules):
    assert findings_of(function(roles(warps, by_tma)), rules) == []


def test_each_loop_is_run_with_few_trips_and_many():
    outline = Outline(function(roles()), "3.6")
    traces = Coverage(outline).traces
    for loop in outline.loops[1:]:
        trips = {count for trace in traces for count in trace.trips[loop]}
        assert {0, 1, 2, 3} <= trips
        assert max(trips) >= 6


@pytest.mark.parametrize(
    ("pattern", "replacement", "hazard"),
    [
        (r"%dot_waited = .*", "", Hazard.EARLY_READ),
        (r"%peeled_waited = .*", "", Hazard.EARLY_READ),
        (r"ttng.wait_barrier .*", "", Hazard.OVERWRITE),
        (r"%free_done = .*", "", Hazard.DEADLOCK),
        (r"%free_last_done = .*", "", Hazard.DEADLOCK),
        (r"xori %odd, %p1", "xori %odd, %p0", Hazard.DEADLOCK),
        (r"andi %dot_lap, %c1", "andi %dot_lap, %c0", Hazard.PHASE),
        (r"pendings = 1", "pendings = 2", Hazard.OVERWRITE),
        (r"(%total = ttng)", r"%early = arith.negf %sum : !Acc\n\1", Hazard.EARLY_RESULT),
        (r"ttng.fence_async_shared.*", "", Hazard.MISSING_FENCE),
        (r"(%p?_?ring)\[%\w+\]", lambda m: m[1] + "[%" + "cp"["p" in m[1]] + "0]", Hazard.OVERWRITE),
        (r"(init_barrier %empty.), 8", r"\1, 4", Hazard.PHASE),
        (r"(init_barrier %empty.), 8", r"\1, 9", Hazard.DEADLOCK),
        (r"(init_barrier %empty.), 8", r"\1, 1048576", Hazard.LIMIT),
        (r"ttng.init_barrier %full1.*", "", Hazard.UNINITIALISED),
        (r"(ttg.warp_return)", r"%b = ttg.memdesc_index %p_empty[%p0] : !Bars -> !Bar\n"
         r"ttng.inval_barrier %b : !Bar\n\1", Hazard.UNINITIALISED),
        (r"cmpi sge, %second, %c1", "cmpi sge, %second, %c2", Hazard.IN_FLIGHT),
        (r"cmpi sge, %first, %c1", "cmpi sge, %first, %c0", Hazard.DEADLOCK),
        (r"(%ring = ttg.local_alloc)", r"\1 {alignment = 128 : i32}", Hazard.MISALIGNED),
    ],
)  # fmt: skip
def test_damage_between_partitions_is_found(pattern, replacement, hazard):
    assert hazard in faults(roles(), (pattern, replacement))


@pytest.mark.parametrize(
    ("pattern", "replacement", "hazard"),
    [
        (r"(init_barrier %full.), 128", r"\1, 32", Hazard.PHASE),
        (r" \{noIncrement\}", "", Hazard.DEADLOCK),
        (r"%dot_waited = .*", "", Hazard.EARLY_READ),
        (r"ttng.wait_barrier .*", "", Hazard.OVERWRITE),
    ],
)
def test_each_thread_of_a_copying_producer_arrives(pattern, replacement, hazard):
    assert hazard in faults(roles(by_tma=False), (pattern, replacement))


@pytest.mark.parametrize("size", [16384, 65536])
def test_the_bytes_expected_must_be_those_copied(size):
    assert Hazard.DEADLOCK in faults(roles(), ("32768", str(size)))


def test_one_thread_may_release_for_its_own_warp_group_alone():
    by_one_thread = [
        (r"(%free\w*)_done = .*", r"ttng.arrive_barrier \1_bar, 1 : !Bar"),
        (r"(init_barrier %empty.), \d+", r"\1, 1"),
    ]
    # Membar puts a barrier before an arrival, but only if an access was issued since the last.
    early_barrier = (r"(%next = ttng)", r"ttg.local_barrier\n\1")
    assert not faults(roles(8), *by_one_thread, rules="3.9")
    assert not faults(roles(4), *by_one_thread, early_barrier)
    assert Hazard.OVERWRITE in faults(roles(8), *by_one_thread, early_barrier)


def test_a_barrier_must_come_between_one_groups_wait_and_the_refill():
    wide = (r'"ttg.num-warps" = \d+', '"ttg.num-warps" = 8')
    early_barrier = (r"(.*pendings = 1)", r"ttg.local_barrier\n\1")
    assert not faults(example("gemm"), wide)
    assert faults(example("gemm"), wide, early_barrier) == {Hazard.OVERWRITE}
    assert not faults(example("gemm"), wide, early_barrier, rules="3.9")


def test_a_waiter_that_nothing_holds_back_can_lag_two_phases():
    watch = (
        r"%b = ttg.memdesc_index %p_empty[%p0] : !Bars -> !Bar\nttng.wait_barrier %b, %p1 : !Bar"
    )
    arguments = re.search(r"partition0(\(.*\)) num_warps", roles())[1]
    watcher = rf"\1 partition1{arguments} num_warps(1) {{\n%p0 = arith.constant 0 : i32\n"
    watcher += rf"%p1 = arith.constant 1 : i32\n{watch}\nttg.warp_return\n}}"
    assert faults(roles(), (r"(ttg.warp_return\n\})", watcher)) == {Hazard.PHASE}


def test_a_barrier_may_not_be_invalidated_while_another_partition_may_use_it():
    early = r"%b = ttg.memdesc_index %p_full[%p0] : !Bars -> !Bar\nttng.inval_barrier %b : !Bar\n\1"
    assert Hazard.INVALIDATED in faults(roles(), (r"(ttg.warp_return)", early))


def test_triton_3_9_adds_the_fence_itself():
    assert not faults(roles(), (r"ttng.fence_async_shared.*", ""), rules="3.9")


def test_copies_must_end_before_their_buffer():
    assert faults(example("gemm"), (r".*async_wait \{num = 0.*", "")) == {Hazard.IN_FLIGHT}


def test_a_buffer_must_be_kept_until_its_wgmma_is_over():
    edit = r"""%brief = ttg.local_alloc %ones : (tensor<128x128xf16, #rows>) -> !Tile
ttng.fence_async_shared {bCluster = false}
%square = ttng.warp_group_dot %brief, %brief, %zeros {isAsync = true} : !Tile * !Tile -> !Acc
\1
%squared = ttng.warp_group_dot_wait %square {pendings = 0 : i32} : !Acc"""
    (doubt,) = findings_of(function(roles(), (r"(%fixed = .*)", edit)))
    assert (doubt.kind, doubt.decided) == (Hazard.IN_FLIGHT, False)


def test_one_mbarrier_for_copies_and_mmas_in_turn_is_no_fault():
    """As Gluon kernels do: the first warp alone ends the phase after the one that all await."""
    turns = r"""\1
%once = ttg.local_alloc : () -> !Tile
ttng.barrier_expect %full0, 32768, %yes : !Bar
ttng.async_tma_copy_global_to_local %desc[%c0, %c0] %once, %full0, %yes : !Desc, !Bar -> !Tile
ttng.wait_barrier %full0, %c0 : !Bar
ttng.tc_gen5_commit %full0 : !Bar
ttng.wait_barrier %full0, %c1 : !Bar"""
    true = (r"(%pid = )", r"%yes = arith.constant true\n\1")
    kernel = function(roles(), true, (r"(ttng.init_barrier %empty1.*)", turns))
    assert not findings_of(kernel)
    apart = (
        r"(ttng.wait_barrier %full0, %c0 )",
        r"gpu.barrier\n%work = arith.addf %ones, %ones : tensor<128x128xf16, #rows>\n\1",
    )
    kernel = function(roles(), true, (r"(ttng.init_barrier %empty1.*)", turns), apart)
    assert [(each.kind, each.decided) for each in findings_of(kernel)] == [(Hazard.PHASE, False)]


def test_a_tma_slot_starts_on_128_bytes():
    small = [("128x128xf16", "1x16xf16"), ("Width = 128", "Width = 0")]
    assert faults(roles(), *small, ("32768", "32")) == {Hazard.MISALIGNED}


@pytest.mark.parametrize(
    "edit",
    [
        (r"mbarrier.try_wait.parity", "mbarrier.test_wait"),
        (r"(%middle = )arith.minsi %diagonal, %n", r"\1arith.andi %n, %c128"),
        (r"(ttg.memdesc_index %p_ring)\[%slot\]", r"\1[%p_second]"),
    ],
)
def test_what_cannot_be_followed_is_neither_a_fault_nor_a_pass(edit):
    unclear = function(roles(), edit)
    (ring,) = rings_of(unclear)
    assert ring.undecided
    assert not ring.faults
    findings = findings_of(unclear)
    assert plan_check.races(findings)
    assert plan_check.races(findings, tritons_own=lambda: function(roles()))
    assert not plan_check.races(findings, tritons_own=lambda: unclear)


def test_a_loop_that_cannot_be_long_need_not_be():
    one_block = (r"%end = tt.load.*", "%end = arith.addi %middle, %c128 : i32")
    short = function(roles(), one_block)
    outline = Outline(short, "3.6")
    assert [most_trips(outline, loop) for loop in outline.loops][2::2] == [1, 2]
    assert findings_of(short) == []


def test_a_long_loop_of_fixed_length_is_decided():
    text = example("gemm")
    fixed = (r"%K: i32([^\n]*\{\n)", r"%unused: i32\1%K = arith.constant 100000000 : i32\n")
    assert findings_of(function(text, fixed)) == []
    assert Hazard.EARLY_READ in faults(text, fixed, ("num = 2 ", "num = 3 "))
