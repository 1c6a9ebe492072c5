"""The check of pipelined IR, on Triton's own output and on damaged copies of it."""

import re
from dataclasses import replace

import pytest
from triton_support import EXAMPLES

from ttsolve.ir.analysis.scalars import trip_counts
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.ir.text.parser import parse_modules
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.races import rings_of

OVERWRITTEN = "a slot is overwritten while in use"
TOO_EARLY = "a slot is read before its data has arrived"


def function(name, pattern=None, replacement=None):
    text = (EXAMPLES / "ir" / name).read_text()
    if pattern:
        text, count = re.subn(pattern, replacement, text)
        assert count
    return parse_modules(text, name)[0].functions[0]


def faults(*arguments):
    return {fault for ring in rings_of(function(*arguments)) for fault in ring.faults}


def gemm_plan(slots):
    body = loops_of(function("gemm.before.ttgir"))[0].body.ops
    loads = [position for position, op in enumerate(body) if op.name == "tt.load"]
    return LoopPlan(0, dict.fromkeys(loads, 2), slots=dict(zip(loads, slots, strict=False)))


@pytest.mark.parametrize("metadata", sorted((EXAMPLES / "ir").glob("*.json")), ids=lambda p: p.stem)
def test_tritons_own_rings_pass(metadata):
    rings = rings_of(function(f"{metadata.stem}.ttgir"))
    assert rings
    assert all(ring.prefilled and not ring.faults for ring in rings)


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "fault"),
    [
        ("gemm.ttgir", "pendings = 1", "pendings = 2", OVERWRITTEN),
        ("gemm.ttgir", "num = 2 ", "num = 3 ", TOO_EARLY),
        ("gemm.ttgir", r"(cmpi sge, %\w+), %c3_i32", r"\1, %c1_i32", OVERWRITTEN),
        (
            "gemm.ttgir",
            r"(cmpi sge, %\w+), %c3_i32",
            r"\1, %c64_i32",
            "a slot past its end is used",
        ),
        ("tma_gemm.ttgir", r".*ttng.wait_barrier.*\n", "", TOO_EARLY),
        ("blackwell_attention.ttgir", r".*ttng.wait_barrier.*\n", "", OVERWRITTEN),
    ],
)
def test_damage_is_found(file, pattern, replacement, fault):
    assert fault in faults(file, pattern, replacement)


def test_rings_must_have_the_planned_slots():
    before, final = function("gemm.before.ttgir"), function("gemm.ttgir")

    def problems(slots):
        return " ".join(plan_check.problems(before, [gemm_plan(slots)], final))

    assert problems([3, 3]) == ""
    assert "did not get a ring of 4 slots" in problems([3, 4])
    assert "that was not planned" in problems([3])


def test_a_loop_that_was_left_as_it_is_is_found():
    before = function("gemm.before.ttgir")
    (problem,) = plan_check.problems(before, [gemm_plan([])], before)
    assert problem.endswith("was not expanded")


def test_plans_for_ops_that_do_not_exist_are_refused():
    before, plan = function("gemm.before.ttgir"), gemm_plan([3, 3])
    assert not list(plan_check.misfits(before, [plan]))
    for wrong in ({"loop": 1}, {"latencies": {999: 1}}, {"slots": {0: 2}}):
        assert list(plan_check.misfits(before, [replace(plan, **wrong)]))


def test_trip_counts_follow_the_arguments():
    kernel = function("paged_attention.before.ttgir")
    length = next(argument for argument in kernel.args if argument.name == "%length")
    assert list(trip_counts(kernel, {length: 130}, (4,)).values()) == [3]
    assert list(trip_counts(kernel, {}, (4,)).values()) == [None]
