"""A persistent GEMM whose loop over tiles and loop along K are one, as published ones are."""

import re
from dataclasses import replace

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl

import ttsolve
from ttsolve.api import kernels_in
from ttsolve.ir.analysis.branches import branch_shares
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.solver.schedule.races import Hazard, findings_of

OPTIONS = ttsolve.Options(gpu="h200", grid=132, trip_count=512, deterministic=True)


@triton.jit
def persistent(a, b, row_scales, column_scales, out, size, steps):
    rows, columns, along = tl.arange(0, 128), tl.arange(0, 256), tl.arange(0, 64)
    tile, step, last = tl.program_id(0) - 132, -1, size // 64 - 1
    top, left, total = 0, 0, tl.zeros((128, 256), tl.float32)
    for _ in range(steps):
        step = tl.where(step == last, 0, step + 1)
        if step == 0:
            tile += 132
            top, left = tile // (size // 256) * 128, tile % (size // 256) * 256
        x = tl.load(a + (top + rows)[:, None] * size + step * 64 + along[None, :])
        y = tl.load(b + (left + columns)[None, :] * size + step * 64 + along[:, None])
        total = tl.dot(x, y, total)
        if step == last:
            scales = tl.load(row_scales + top + rows), tl.load(column_scales + left + columns)
            scaled = total * (scales[0][:, None] * scales[1][None, :])
            place = out + (top + rows)[:, None] * size + (left + columns)[None, :]
            tl.store(place, scaled.to(tl.float16))
            total = tl.zeros((128, 256), tl.float32)


@triton.jit
def flattened(a, out, count):
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    for tile in tl.range(count, flatten=True):
        total = tl.zeros((64, 64), tl.float32)
        for step in range(count):
            left, right = tl.load(a + step * 4096 + square), tl.load(a + tile * 4096 + square)
            total = tl.dot(left, right, total)
        tl.store(out + tile * 4096 + square, total.to(tl.float16))


@triton.jit
def by_remainder(a, out, count, steps, EVERY: tl.constexpr):
    square, total = (
        tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64),
        tl.zeros((64, 64), tl.float32),
    )
    length = EVERY if EVERY else tl.cdiv(steps, 64)
    for step in range(count * length):
        at = step * 8192 + square
        total = tl.dot(tl.load(a + at), tl.load(a + at + 4096), total)
        if step % length == length - 1:
            tl.store(out + at, total.to(tl.float16))
            total = tl.zeros((64, 64), tl.float32)


@triton.jit
def alternating(out, count, BY: tl.constexpr):
    phase = tl.program_id(0) % 2 if BY == "a toggle that starts anywhere" else 0
    for step in range(2 if BY == "having two trips" else count):
        is_due = phase != 1
        if BY == "a shifted remainder":
            is_due = (step + count) % 2 == 0
        if BY == "a bit":
            is_due = step & 1 == 0
        if BY == "having two trips":
            is_due = step == 1
        if is_due:
            tl.store(out + step, 1.0)
        phase = 1 - phase


def remainder_kernel(every=0):
    types = dict.fromkeys(("a", "out"), "*fp16:16") | {"count": "i32", "steps": "i32"}
    (kernel,) = kernels_in([ttsolve.Jit(by_remainder, types, {"EVERY": every}, "sm_90")], OPTIONS)
    return kernel


@pytest.fixture(scope="module")
def source():
    types = dict.fromkeys(("a", "b", "out"), "*fp16:16") | {"size": "i32:16", "steps": "i32"}
    types |= dict.fromkeys(("row_scales", "column_scales"), "*fp32:16")
    return ttsolve.Jit(persistent, types, {}, "sm_90", {"num_warps": 8})


def test_clearing_the_accumulator_beside_the_epilogue_is_no_race(source):
    (kernel,) = kernels_in([source], OPTIONS)
    text = print_module(kernel.module)
    pattern = r"(%\w+) = arith.select %\w+, %\w+, (%[\w#]+) : (tensor<128x256xf32, #mma>).*"
    (select,) = re.finditer(pattern, text)

    def hazards(after_the_branch):
        at = text.rindex("scf.yield")
        (function,) = parse_module(text[:at] + after_the_branch + text[at:]).functions
        return {each.kind for each in findings_of(function, kernel.rules) if each.decided}

    assert hazards("") == set()
    assert hazards(f"%early = arith.negf {select[1]} : {select[3]}\n") == {Hazard.EARLY_RESULT}


def test_the_epilogue_is_neither_paid_for_in_each_iteration_nor_staged_whole(source):
    (loop,) = ttsolve.analyze(source, OPTIONS, only="schedule").kernels[0].schedule.loops
    assert loop.heuristic.cycles < 2 * 128 * 256 * 64 / 2048  # the tensor cores' time
    assert loop.mii.recurrence <= loop.heuristic.interval
    assert not any(load.is_streamed for load in loop.facts.loads)
    rings = sum((x.tritons + x.extra_slots) * x.slot_bytes for x in loop.facts.loads)
    assert loop.facts.other_shared + rings <= loop.facts.shared_limit


def test_nor_is_the_epilogues_machine_code(source):
    options = replace(OPTIONS, search=("options",), max_stages=3)
    own = ttsolve.analyze(source, options, only="schedule").kernels[0].schedule.options.heuristic
    of_tensor_cores = 512 * 128 * 256 * 64 / 2048 / 1812
    assert of_tensor_cores < own.microseconds < 2 * of_tensor_cores


def test_an_accumulator_with_two_copies_lets_the_loop_expand():
    """Only its token ties the next MMA to the epilogue, and Triton drops that."""
    types = dict.fromkeys(("a", "out"), "*fp16:16") | {"count": "i32"}
    source = ttsolve.Jit(flattened, types, target="sm_100")
    (loop,) = (
        x for x in ttsolve.analyze(source, only="schedule").kernels[0].schedule.loops if x.loads
    )
    assert loop.heuristic.stages == 4 and not loop.differences and not loop.unexpanded


@pytest.mark.parametrize(("every", "share"), [(0, 1 / 32), (4, 1 / 4), (64, 1 / 32)])
def test_a_remainder_ends_a_tile_as_a_carried_counter_does(every, share):
    function = remainder_kernel(every).before.function
    (store,) = (op for op in function.walk() if op.name == "tt.store")
    assert branch_shares(function)[store.block] == share


@pytest.mark.parametrize(
    "by",
    [
        "a toggle",
        "a toggle that starts anywhere",
        "a shifted remainder",
        "a bit",
        "having two trips",
    ],
)
def test_every_other_trip_is_not_rare(by):
    source = ttsolve.Jit(alternating, {"out": "*fp32", "count": "i32"}, {"BY": by}, "sm_90")
    (kernel,) = kernels_in([source], OPTIONS)
    assert set(branch_shares(kernel.before.function).values()) == {0.5}


def test_the_epilogues_wait_does_not_hide_a_missing_one(source):
    """With one step along K, it would run in every iteration."""
    for kernel in (remainder_kernel(), *kernels_in([source], OPTIONS)):
        text = print_module(kernel.module)
        assert findings_of(kernel.function, kernel.rules) == []
        (longer,) = parse_module(text.replace("pendings = 1", "pendings = 2")).functions
        assert Hazard.OVERWRITE in {x.kind for x in findings_of(longer, kernel.rules) if x.decided}
