"""A wait in a branch must hide no fault, however the branch depends on the inputs."""

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl

import ttsolve
from ttsolve.api import kernels_in
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.solver.schedule.races import Hazard, findings_of


@triton.jit
def flushing(a, out, count, every, other, WHEN: tl.constexpr):
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    total, stop, stride = tl.zeros((64, 64), tl.float32), count, 1
    if WHEN == "whole steps":
        stop, stride = count * every, 64
    for step in range(0, stop, stride):
        at = step * 8192 + square
        total = tl.dot(tl.load(a + at), tl.load(a + at + 4096), total)
        flushes = (step + stride) % every == 0
        if WHEN == "two branches":  # noqa: SIM102
            if (step + 1) % other == 0:
                tl.store(out - at, total.to(tl.float16))
        if WHEN == "either remainder":
            flushes |= (step + 1) % other == 0
        if WHEN == "but for one number":
            flushes = other != 31_415
        if flushes:
            tl.store(out + at, total.to(tl.float16))
            total = tl.zeros((64, 64), tl.float32)
    tl.store(out + square, total.to(tl.float16))


@triton.jit
def fixed_tiles(a, out, count, every, other, WHEN: tl.constexpr):
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    programs = tl.num_programs(0) if WHEN == "shared by programs" else 1
    for tile in tl.range(0, 512, programs, flatten=True):
        total = tl.zeros((64, 64), tl.float32)
        for step in range(tl.cdiv(count, 64)):
            left, right = tl.load(a + step * 4096 + square), tl.load(a + tile * 4096 + square)
            total = tl.dot(left, right, total)
        tl.store(out + tile * 4096 + square, total.to(tl.float16))


def hazards_after(edit, jit, when):
    types = dict.fromkeys(("a", "out"), "*fp16:16") | dict.fromkeys(jit.arg_names[2:5], "i32")
    (kernel,) = kernels_in([ttsolve.Jit(jit, types, {"WHEN": when}, "sm_90")], ttsolve.Options())
    assert findings_of(kernel.function, kernel.rules) == []
    (damaged,) = parse_module(edit(print_module(kernel.module))).functions
    return {each.kind for each in findings_of(damaged, kernel.rules)}


def longer_wait_in_the_loop(text):
    return text.replace("pendings = 1", "pendings = 2")


def longer_wait_after_the_loop(text):
    return "pendings = 1".join(text.rsplit("pendings = 0", 1))


@pytest.mark.parametrize(
    ("jit", "when"),
    [
        (flushing, "two branches"),
        (flushing, "either remainder"),
        (flushing, "whole steps"),
        (fixed_tiles, "shared by programs"),
        (fixed_tiles, "all in one program"),
    ],
)
def test_a_missing_wait_in_the_loop_is_found(jit, when):
    assert Hazard.OVERWRITE in hazards_after(longer_wait_in_the_loop, jit, when)


def test_a_loop_also_ends_between_two_flushes():
    assert Hazard.EARLY_RESULT in hazards_after(longer_wait_after_the_loop, flushing, "one")


def test_a_branch_that_no_input_turned_leaves_it_undecided_if_turning_it_would_do_harm():
    found = hazards_after(longer_wait_in_the_loop, flushing, "but for one number")
    assert found == {Hazard.NOT_FOLLOWED}
