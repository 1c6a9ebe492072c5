"""Faults and traps of the installed Triton's own builds."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import ttsolve
from ttsolve.cli import main
from ttsolve.compiler.installed import triton_rules

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
GPUTarget = pytest.importorskip("triton.backends.compiler").GPUTarget
source_of = pytest.importorskip("ttsolve.compiler.frontend").source_of


@triton.jit
def gram(x, y, sums, products, n):
    """A tile that is summed and multiplied gets no slot for the wgmma in flight."""
    columns = tl.arange(0, 64)
    total, product = tl.zeros([64], tl.float32), tl.zeros([64, 64], tl.float32)
    for i in range(n):
        at = (i * 16 + tl.arange(0, 16))[:, None] * 64 + columns[None, :]
        u, v = tl.load(x + at), tl.load(y + at)
        total += tl.sum(u.to(tl.float32), 0)
        product += tl.dot(tl.trans(u), v)
    tl.store(sums + columns, total)
    tl.store(products + columns[:, None] * 64 + columns[None, :], product)


@triton.jit
def running_sum(x, out, n):
    """Slots of 32 bytes, where TMA needs a multiple of 128."""
    rows, total = tl.make_tensor_descriptor(x, [n], [1], [16]), tl.zeros([16], tl.float32)
    for at in tl.range(0, n, 16, num_stages=2):
        total += rows.load([at])
    tl.store(out + tl.arange(0, 16), total)


@triton.jit(noinline=True)
def add_rows(x, out, n, stages: tl.constexpr):
    total = tl.zeros([512], tl.float32)
    for i in tl.range(n, num_stages=stages):
        total += tl.load(x + i * 512 + tl.arange(0, 512))
    tl.store(out + tl.arange(0, 512), total)


@triton.jit
def caller(x, out, n):
    add_rows(x, out, n, 3)


def compiled(function, *types, capability=90):
    source = source_of(function, dict(zip(function.arg_names, types, strict=True)), {})
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": 2})


def faults(kernel):
    options = ttsolve.Options(use_triton=False)
    (report,) = ttsolve.analyze(kernel.asm["ttgir"], options, only="schedule").kernels
    return [fault.kind for fault in report.schedule.faults]


def test_apply_replaces_a_build_that_races():
    types = "*fp16", "*fp16", "*fp32", "*fp32", "i32"
    assert faults(compiled(gram, *types)) == ["race"]
    with ttsolve.session(apply=True, verbosity=0):
        assert faults(compiled(gram, *types)) == []


def test_apply_gives_a_narrow_tma_load_no_second_slot():
    with ttsolve.session(ttsolve.Options(max_stages=6), apply=True, verbosity=0):
        assert faults(compiled(running_sum, "*fp16", "*fp32", "i32:16")) == []


@pytest.mark.skipif(not triton.__version__.startswith("3.6"), reason="the build is Triton 3.6's")
def test_a_specialised_kernel_is_replayed_with_the_warps_of_its_launch():
    folder = Path(__file__).parents[1] / "cases" / "specialised"
    result = CliRunner().invoke(main, ["schedule", str(folder), "--json"])
    (kernel,) = json.loads(result.stdout)["kernels"]
    best = kernel["loops"][-1]["best"]
    assert (kernel["notes"], best["fits"], best["estimated"]) == ([], True, False)


def test_a_loop_in_a_function_that_is_called_is_guarded(tmp_path):
    text = compiled(caller, "*fp32", "*fp32", "i32").asm["ttgir"]
    file, baseline = tmp_path / "k.ttgir", tmp_path / "b.json"

    def outcomes(text, **more):
        file.write_text(text)
        verdict = ttsolve.check(file, ttsolve.Options(use_triton=False), only="schedule", **more)
        return {(one.kind, one.outcome) for one in verdict.checks}

    assert ("cycles", "skipped") in outcomes(text, max_gap=5, write_baseline=baseline)
    for pending, kind in ((0, "pipelining"), (5, "schedule fault")):
        changed = re.sub(r"(async_wait %.*num = )\d", rf"\g<1>{pending}", text)
        assert (kind, "failed") in outcomes(changed, baseline=baseline)


@pytest.mark.parametrize("name", ["attention.before.ttgir", "attention.ttir"])
def test_the_limit_of_check_counts_trials_by_their_size(name, tmp_path, monkeypatch):
    monkeypatch.setattr("ttsolve.compiler.trial._OPS_IN_A_SECOND", 10)
    file = tmp_path / "k.mlir"
    file.write_text((Path(__file__).parents[2] / "examples" / "ir" / name).read_text())
    options = ttsolve.Options(max_stages=6, rules=triton_rules())
    (kernel,) = ttsolve.check(file, options, only="schedule").report.kernels
    assert any("time limit" in note for note in (*kernel.notes, *kernel.schedule.notes))
    assert kernel.schedule.loops[0].heuristic.estimated


@triton.jit
def five_trips(x, out):
    at, total = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), tl.zeros([64, 64], tl.float32)
    for i in range(5):
        total = tl.dot(tl.load(x + i * 4096 + at), tl.load(out + i * 4096 + at), total)
    tl.store(out + at, total.to(tl.float16))


def test_a_last_trip_that_was_peeled_off_still_counts():
    text = compiled(five_trips, "*fp16", "*fp16", capability=100).asm["ttgir"]
    assert "to %c4_i32" in text
    (report,) = ttsolve.analyze(text, ttsolve.Options(use_triton=False), only="schedule").kernels
    assert [loop.trips for loop in report.schedule.loops] == [5]
