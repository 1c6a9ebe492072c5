"""What is shown of builds that the IR does not hold is Triton's, or is marked as estimated."""

import importlib.util
from dataclasses import replace

import pytest
from triton_support import EXAMPLES

import ttsolve
from ttsolve.compiler import child

triton = pytest.importorskip("triton")

SOURCE = """
import triton
import triton.language as tl

@triton.jit
def kernel(a, c, K, STAGES: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros([32, 32], tl.float32)
    for k in tl.range(K, num_stages=STAGES):
        total += tl.dot(tl.load(a + k * 2048 + at), tl.load(a + k * 2048 + 1024 + at))
    tl.store(c + at, total)
"""
SIGNATURE = {"a": "*fp16:16", "c": "*fp32:16", "K": "i32"}
EXACT = ttsolve.Options(curve=True, deterministic=True, reorder=False)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    from triton.backends.compiler import GPUTarget

    from ttsolve.compiler.frontend import source_of

    (path := tmp_path_factory.mktemp("curve") / "k.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("k", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def build(of_kernel, of_loop=None):
        source = source_of(module.kernel, SIGNATURE, {"STAGES": of_loop})
        return triton.compile(source, GPUTarget("cuda", 80, 32), {"num_stages": of_kernel})

    return build


def schedule_of(source, options=EXACT):
    return ttsolve.analyze(source, options, only="schedule").kernels[0].schedule


def test_each_mark_is_what_triton_compiles(compiled):
    curve = schedule_of(compiled(3)).curve
    marks = {point.num_stages: point.shared for point in curve if point.num_stages}
    assert marks == {count: compiled(count).metadata.shared for count in (1, 2, 3)}
    assert [point.num_stages for point in curve if point.as_compiled] == [3]
    assert not any(point.estimated for point in curve)
    alone = schedule_of(compiled(3), replace(EXACT, use_triton=False)).curve
    assert {point.num_stages for point in alone if not point.estimated} <= {3, None}
    assert all(point.estimated for point in alone if point.shared != marks[3])


def test_a_loops_own_num_stages_is_the_one_that_is_marked(compiled):
    built = compiled(2, of_loop=4)
    result, shared = schedule_of(built), built.metadata.shared
    assert {point.shared for point in result.curve if point.num_stages} == {shared}
    marks = {point.num_stages: (point.shared, point.as_compiled) for point in result.curve_of_loops}
    assert (marks[4], marks[3]) == ((shared, True), (compiled(3).metadata.shared, False))


@pytest.mark.skipif(not triton.__version__.startswith("3.9"), reason="the example is 3.9's")
def test_unscheduled_ir_is_shown_with_its_rings():
    options = replace(EXACT, num_stages=10)
    report = ttsolve.analyze(EXAMPLES / "ir/gemm.before.ttgir", options, only="memory")
    (kernel,) = report.to_json()["kernels"]
    assert (kernel["shared"]["heuristic"], kernel["shared"]["fits"]) == (32768, True)
    assert kernel["pipelined"].items() >= {"shared": 327680, "estimated": False}.items()
    assert "once pipelined, it needs 320.0 KiB" in str(report) and "10 slots of" in str(report)


def test_a_kernel_that_outlasts_triton_and_the_solver_still_gets_a_schedule(compiled, monkeypatch):
    limit = compiled(2).metadata.shared
    monkeypatch.setattr(child, "GRACE_SECONDS", 0)
    result = schedule_of(compiled(4), ttsolve.Options(time_limit=1e-6, smem_limit=limit))
    best = result.loops[0].best
    assert (result.status, result.recommended) == ("feasible", "best")
    assert (best.load_latencies, best.shared, best.estimated) == ((1, 1), limit, True)
