"""What the timing model makes of strides, clusters and register caps, on real compilations."""

import json
from math import inf

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl

import ttsolve
from ttsolve.analyses.schedule import model_of
from ttsolve.api import kernels_in
from ttsolve.ir.analysis.strides import distance, usual_strides

LAUNCH = ttsolve.Options(grid=1024, trip_count=64, gpu="h200")


@triton.jit
def product(a, b, out, size, step):
    at, along = tl.arange(0, 128), tl.arange(0, 64)
    left = a + (tl.program_id(0) * 128 + at[:, None]) * size + along * step
    right = b + along[:, None] * size + tl.program_id(1) * 128 + at
    total = tl.zeros((128, 128), tl.float32)
    for _ in range(0, size, 64):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left, right = left + 64 * step, right + 64 * size
    corner = 128 * (tl.program_id(0) * size + tl.program_id(1))
    tl.store(out + corner + at[:, None] * size + at, total.to(tl.float16))


@triton.jit
def reads(x, index, out, size):
    at, total = tl.arange(0, 128), tl.zeros((128,), tl.float32)
    for row in range(size):
        total += tl.load(x + (row + at) % size) + tl.load(x + row + at * 32)
        total += tl.load(x + row + at // 4) + tl.load(x + tl.load(index + row + at))
        total += tl.load(x + (row + at) // size * row + (row + at) % size)
        total += tl.load(x + at // 64 * row + at % 64) + tl.load(
            x + row + at // 32 * 4096 + at % 32
        )
        total += tl.load(x + at // 4 * row + at % 4)
    tl.store(out + at, total)


def gemm(step_is_known=True, **options):
    signature = {"a": "*fp16", "b": "*fp16", "out": "*fp16", "size": "i32:16"}
    known = {"step": 1} if step_is_known else {}
    signature |= {} if known else {"step": "i32"}
    return ttsolve.Jit(product, signature, known, "sm_90", options)


def tritons(kernel):
    return ttsolve.analyze(kernel, LAUNCH, only="schedule").kernels[0].schedule.loops[0].heuristic


def test_each_line_that_a_warp_touches_costs_a_cycle():
    signature = {"x": "*fp32", "index": "*i32", "out": "*fp32", "size": "i32"}
    (kernel,) = kernels_in([ttsolve.Jit(reads, signature, target="sm_90")], LAUNCH)
    model = model_of(kernel, LAUNCH)
    loads, strides = model.bodies[0].named(["tt.load"]), usual_strides(model.function)
    four_apart = [distance(*strides[x.operands[0]], 4) for x in loads]
    assert four_apart == [4, 128, 1, 4, inf, 4, 4, 4, inf]
    scattered = 4 * (32 - 2)  # four warps, of whose lines the fitted rates hold two each
    assert list(map(model.costs.line_cycles, loads)) == [
        0,
        scattered,
        0,
        0,
        scattered,
        0,
        0,
        0,
        4 * (8 - 2),
    ]


def test_a_hidden_stride_is_slow_but_an_older_baseline_keeps_its_cycles(tmp_path):
    hidden, file = gemm(step_is_known=False), tmp_path / "baseline.json"
    slow = tritons(hidden)
    assert slow.cycles > 128 * 64 and slow.limited_by.startswith("narrow or uncoalesced")

    ttsolve.check(hidden, only="schedule", write_baseline=file)
    assert ", timing rules 2" in file.read_text()
    file.write_text(file.read_text().replace(", timing rules 2", ""))
    verdict = ttsolve.check(hidden, only="schedule", baseline=file, write_baseline=file)
    assert verdict.report.kernels[0].schedule.loops[0].heuristic.cycles < slow.cycles / 3
    assert "timing rules" not in json.loads(file.read_text())["kernels"][0]["model"]
    assert ttsolve.check(hidden, only="schedule", baseline=file, strict=True).passed


def test_a_cluster_shares_its_tile_and_a_cap_spills():
    alone, shared, capped = map(tritons, (gemm(), gemm(num_ctas=2), gemm(maxnreg=96)))
    assert alone.cycles / 2 <= shared.cycles < 0.8 * alone.cycles
    assert capped.cycles > alone.cycles and capped.limited_by.startswith("registers")


@triton.jit
def recurrence(a, b, out, size, RESCALES: tl.constexpr):
    tile, state = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in range(size):
        if RESCALES:
            state *= 0.5
        state = tl.dot(tl.load(a + step * 4096 + tile), tl.load(b + step * 4096 + tile), state)
    tl.store(out + tile, state)


@pytest.mark.parametrize("rescales", [False, True])
def test_a_dot_whose_result_the_next_iteration_reads_does_more_than_accumulate(rescales):
    signature = dict.fromkeys("ab", "*fp16") | {"out": "*fp32", "size": "i32"}
    source = ttsolve.Jit(recurrence, signature, {"RESCALES": rescales}, "sm_90")
    (loop,) = ttsolve.analyze(source, LAUNCH, only="schedule").kernels[0].schedule.loops
    assert loop.facts.dots[0].only_accumulates is not rescales
