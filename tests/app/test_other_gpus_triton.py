"""Kernels for AMD's GPUs, and for NVIDIA's that Triton does not pipeline for."""

import gzip
from pathlib import Path

import pytest
from gate_ir import run
from triton_support import GEMM_SIGNATURE

import ttsolve
from ttsolve.compiler.installed import triton_version
from ttsolve.inputs.paths import load_kernels
from ttsolve.solver.axis.accesses import accesses_of

CASES = Path(__file__).parents[1] / "cases"
ALONE = ttsolve.Options(use_triton=False)
needs_triton = pytest.mark.skipif(triton_version() is None, reason="needs Triton")


def analysed(source, options=ALONE, only=("schedule", "memory")):
    report = ttsolve.analyze(source, options, only=only)
    assert not report.errors
    return report.kernels[0]


@pytest.mark.parametrize(
    ("case", "gpu", "shared", "reason"),
    [
        ("turing_wide_head/t32s3", "T4", 98304, "Triton pipelines nothing for sm_75"),
        ("turing_wide_head/t16s3", "T4", 65536, "Triton pipelines nothing for sm_75"),
        ("amd_lds/gfx942s2t128", "gfx942", 131072, "only NVIDIA's pipeliner"),
        ("amd_lds/gfx942s1t128", "gfx942", 65536, "only NVIDIA's pipeliner"),
        ("amd_lds/gfx942s2t64", "gfx942", 65536, "only NVIDIA's pipeliner"),
        ("amd_lds/gfx1201s2t128", "gfx1201", 131072, "only NVIDIA's pipeliner"),
    ],
)
def test_a_kernel_is_judged_for_its_own_gpu(case, gpu, shared, reason):
    kernel = analysed(CASES / case)
    space = kernel.memory.shared
    assert (kernel.gpu.label, space.limit, space.fits) == (gpu, 65536, shared <= 65536)
    assert (space.heuristic, space.best, kernel.recorded_shared) == (shared,) * 3
    assert kernel.schedule.status == "skipped" and reason in kernel.schedule.reason
    assert not (kernel.notes or kernel.memory.notes or kernel.unknown_ops)
    assert {buffer.source.file for buffer in space.buffers} <= {"kernel.py", "standard.py"}
    assert "--apply` performs" not in str(kernel)


def test_the_gate_and_diff_take_amd_kernels():
    small, large = (str(CASES / "amd_lds" / name) for name in ("gfx942s2t64", "gfx942s2t128"))
    assert run("check", "--no-triton", "--only=memory", small).exit_code == 0
    changes = run("diff", "--no-triton", "--only=memory", small, large).stdout
    assert "64 KiB -> 128 KiB" in changes and "k (kernel.py:14) grew" in changes


def test_a_choice_of_gpu_that_the_ir_does_not_settle_is_said():
    text = gzip.decompress((CASES / "amd_lds/gfx942s2t64/decode.ttgir.gz").read_bytes()).decode()
    bare = analysed(text.replace('ttg.target = "hip:gfx942", ', ""))
    assert bare.gpu.name == "gfx942" and "names no target" in bare.notes[0]
    assert "are not known" in analysed(text.replace("gfx942", "gfx960")).notes[0]
    other = analysed(text, ttsolve.Options(gpu="h100", use_triton=False))
    assert "compiled for gfx942, but judged by the limits of H100" in other.notes[0]
    assert other.schedule.status == "skipped"


BUFFER_OPS = """
#b = #ttg.blocked<{sizePerThread = [4], threadsPerWarp = [64], warpsPerCTA = [1], order = [0]}>
#s = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
module attributes {"ttg.num-warps" = 1 : i32, ttg.target = "hip:gfx950", "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @k(%p: !tt.ptr<i32> {tt.divisibility = 16 : i32}, %n: i32) {
    %at = tt.make_range {end = 256 : i32, start = 0 : i32} : tensor<256xi32, #b>
    %ns = tt.splat %n : i32 -> tensor<256xi32, #b>
    %in = arith.cmpi slt, %at, %ns : tensor<256xi32, #b>
    %x = amdg.buffer_load %p[%at], %in, %ns stride = %n : !tt.ptr<i32> -> tensor<256xi32, #b>
    %m = ttg.local_alloc : () -> !ttg.memdesc<256xi32, #s, #ttg.shared_memory, mutable>
    %t = amdg.buffer_load_to_local %p[%at] mask = %in into %m : <i32>[tensor<256xi32, #b>] -> <256xi32, #s, #ttg.shared_memory, mutable>
    %w = ttg.async_wait %t {num = 0 : i32}
    %y = amdg.buffer_atomic_rmw add, acq_rel, gpu, %x, %p[%at], %in : tensor<256xi32, #b>
    %z = amdg.buffer_atomic_cas acq_rel, gpu, %x, %y, %p[%at] : tensor<256xi32, #b>
    amdg.buffer_store %z, %p[%x] : tensor<256xi32, #b>
    tt.return
  }
}"""


@pytest.mark.parametrize("dialect", ["amdg", "amdgpu"])
def test_the_addresses_of_buffer_ops_are_proved(tmp_path, dialect):
    (path := tmp_path / "k.ttgir").write_text(BUFFER_OPS.replace("amdg", dialect))
    [kernel] = load_kernels(str(path), ALONE)
    accesses = [(one.op.line, bool(one.mask)) for one in accesses_of(kernel.addressed.function)]
    assert accesses == [(9, True), (11, True), (13, True), (14, False), (15, False)]
    claims = {claim.value: claim for claim in analysed(path, only="axis").axis.claims}
    assert {claim.verdict for claim in claims.values()} == {"proved"}
    assert [claims[name].claim.contiguity for name in ("%p.9", "%p.15")] == [(256,), (1,)]


@needs_triton
@pytest.mark.parametrize("target", ["gfx950", "sm_75"])
def test_a_jit_function_is_compiled_for_any_target(target):
    import kernels

    jit = ttsolve.Jit(kernels.gemm, GEMM_SIGNATURE, {"BM": 64, "BN": 64, "BK": 32}, target)
    kernel = analysed(jit, ttsolve.Options(reorder=False))
    assert kernel.gpu.target.short_name == target and not kernel.notes
    assert kernel.memory.shared.heuristic_from == "asked" and kernel.memory.shared.heuristic >= 8192


TRANSPOSE = """
#a = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [2, 32], warpsPerCTA = [4, 1], order = [1, 0]}>
#b = #ttg.blocked<{sizePerThread = [4, 1], threadsPerWarp = [64, 1], warpsPerCTA = [1, 4], order = [0, 1]}>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, ttg.target = "hip:gfx942", "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @k(%x: tensor<256x128xf32, #a>, %p: tensor<256x128x!tt.ptr<f32>, #b>) {
    %y = ttg.convert_layout %x : tensor<256x128xf32, #a> -> tensor<256x128xf32, #b>
    tt.store %p, %y : tensor<256x128x!tt.ptr<f32>, #b>
    tt.return
  }
}"""


@pytest.mark.parametrize(("rules", "shared"), [("3.6", 16448), ("3.9", 131072)])
def test_triton_3_6_splits_a_conversion_that_is_over_the_limit(rules, shared):
    for asks in {False, (triton_version() or "").startswith(rules)}:
        space = analysed(TRANSPOSE, ttsolve.Options(rules=rules, use_triton=asks)).memory.shared
        assert (space.heuristic, space.estimated, space.faults) == (shared, not asks, ())
