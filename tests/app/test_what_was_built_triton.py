"""Faults and traps of the installed Triton's own builds."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import ttsolve
from ttsolve.cli import main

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


def compiled(function, *types):
    source = source_of(function, dict(zip(function.arg_names, types, strict=True)), {})
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_stages": 2})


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
