"""When a kernel does not fit, the report says which sizes would."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from memory_ir import function_of
from triton_support import EXAMPLES, GEMM_SIGNATURE

import ttsolve
from ttsolve.compiler.installed import triton_version
from ttsolve.ir.analysis.dimensions import Dimensions
from ttsolve.ir.files import read_modules
from ttsolve.ir.ops import DOTS

CASES = Path(__file__).parents[1] / "cases"
ALONE = ttsolve.Options(use_triton=False, reorder=False)
needs_triton = pytest.mark.skipif(triton_version() is None, reason="needs Triton")


def analysed(source, options=ALONE):
    return ttsolve.analyze(source, options, only="memory").kernels[0]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        # The head's dimension would do too, but it is no tile.
        (CASES / "turing_wide_head/t32s3", {("N", 32, 16): 65536}),
        (CASES / "amd_lds/gfx942s2t128", {("N", 128, 64): 65536}),
        (CASES / "tmem_promoted_lhs/sm100m256s3b16", {("M", 256, 128): 65552, ("N", 256, 128): 57360}),
        # M and K are both 128 and share a `tl.arange`.
        (EXAMPLES / "ir/wide_gemm.ttgir", {("K", 128, 64): 147456, ("N", 256, 128): 196608, ("M", 128, 32): 221184}),
    ],
)  # fmt: skip
def test_from_ir_alone_the_dimension_to_halve_is_named(path, expected):
    advice = analysed(path).memory.advice
    changes = {
        (it.name[0], it.old, it.new): one.memory.shared for one in advice for it in one.changes
    }
    assert changes == expected and not any(one.confirmed for one in advice)


def test_the_cast_that_puts_an_operand_in_tensor_memory_is_named():
    kernel = analysed(CASES / "tmem_promoted_lhs/sm100m256s3b16")
    assert (kernel.memory.tmem.heuristic, kernel.memory.tmem.fits) == (544, False)
    assert "the cast at kernel.py:10 puts the left operand of a dot in tensor memory" in str(kernel)
    without = analysed(CASES / "tmem_promoted_lhs/sm100m256s3b0").memory
    assert without.tmem.fits and not without.advice
    assert not any(one.filled_by for space in without.spaces.values() for one in space.buffers)


def test_a_heads_dimension_is_no_tile_though_it_has_an_offset():
    path = EXAMPLES.parent / "benchmarks/schedules/h200/ir/attention_d256_128x64.ttgir.gz"
    advice = analysed(path, replace(ALONE, smem_limit=65536)).memory.advice
    assert advice and {change.old for one in advice for change in one.changes} <= {128, 64}


def test_a_wait_that_names_both_operands_of_a_dot_joins_no_dimensions():
    function = read_modules(EXAMPLES / "ir/blackwell_attention.ttgir")[0].functions[0]
    dot = next(op for op in function.walk() if op.name in DOTS)
    left, right = map(Dimensions(function).of, dot.operands[:2])
    assert left[1] is right[0] and len({*left, *right}) == 3


def test_offsets_that_rows_and_columns_share_join_no_dimensions():
    function = function_of(
        "%r = tt.make_range {start = 0 : i32, end = 8 : i32} : tensor<8xi32>",
        "%s = tt.splat %i : i32 -> tensor<8xi32>",
        "%o = arith.addi %s, %r : tensor<8xi32>",
        "%a = tt.expand_dims %o {axis = 1 : i32} : tensor<8xi32> -> tensor<8x1xi32>",
        "%b = tt.expand_dims %o {axis = 0 : i32} : tensor<8xi32> -> tensor<1x8xi32>",
        "%m = tt.broadcast %a : tensor<8x1xi32> -> tensor<8x8xi32>",
        "%n = tt.broadcast %b : tensor<1x8xi32> -> tensor<8x8xi32>",
        "%c = arith.cmpi sge, %m, %n : tensor<8x8xi32>",
        "%y = arith.select %c, %x, %x : tensor<8x8xi1>, tensor<8x8xf32>",
        arguments="%i: i32, %x: tensor<8x8xf32>",
    )
    rows, columns = Dimensions(function).of(function.args[1])
    assert rows is not columns


@needs_triton
def test_on_amd_the_ttir_is_enough_to_confirm_fewer_stages():
    folder = CASES / "amd_lds/gfx942s2t128"
    record = json.loads((folder / "decode.json").read_text())
    if record["triton_version"] != triton_version():
        pytest.skip(f"the case is Triton {record['triton_version']}'s")
    first = analysed(folder, ttsolve.Options(reorder=False, deterministic=True)).memory.advice[0]
    assert str(first) == "num_stages=1 fits in 64 KiB"  # as gfx942s1t128


def gemm(target, stages=2, **sizes):
    import kernels

    sizes = {"BM": 32, "BN": 32, "BK": 32, **sizes}
    return ttsolve.Jit(kernels.gemm, GEMM_SIGNATURE, sizes, target, {"num_stages": stages})


@needs_triton
def test_advice_from_source_compiles_to_what_it_says():
    options = ttsolve.Options(smem_limit=6000, reorder=False, deterministic=True)
    kernel = analysed(gemm("sm_86", stages=3), options)
    advice = kernel.memory.advice
    changes = [{it.name: it.new for it in one.changes} for one in advice]
    assert {"BK": 16} in changes and {"num_stages": 2} in changes and "fits in 4 KiB" in str(kernel)
    costs = [one.relative_cycles for one in advice]
    assert costs == sorted(costs) and costs[0] == 1
    real = analysed(gemm("sm_86", changes[0].pop("num_stages", 3), **changes[0]), options).memory
    assert (real.shared.heuristic, real.advice) == (advice[0].memory.shared, ())


@needs_triton
def test_under_run_the_error_says_what_fits_on_amd_too(monkeypatch):
    import kernels
    import triton
    from triton.backends.compiler import GPUTarget
    from triton_support import AbsentGpu

    from ttsolve.compiler.frontend import source_of

    monkeypatch.setattr(type(triton.runtime.driver), "active", AbsentGpu(), raising=False)
    monkeypatch.setattr(triton.compiler.compiler, "max_shared_mem", lambda device: 1024)
    source = source_of(kernels.gemm, GEMM_SIGNATURE, {"BM": 16, "BN": 16, "BK": 32})
    with (
        ttsolve.session(only=["memory"]) as session,
        pytest.raises(triton.OutOfResources) as raised,
    ):
        triton.compile(source, GPUTarget("hip", "gfx942", 64))._init_handles()
    assert "BK=16 fits in" in str(raised.value)
    assert session.report.kernels[0].gpu.name == "gfx942"


@needs_triton
def test_an_autotuner_with_nothing_that_fits_is_told_what_would(monkeypatch, capsys):
    import kernels
    import triton
    from triton_support import AbsentGpu

    monkeypatch.setattr(type(triton.runtime.driver), "active", AbsentGpu(), raising=False)
    configs = [triton.Config({"BM": 16, "BN": 16, "BK": size}, num_stages=1) for size in (64, 32)]
    tuner = triton.autotune(configs, key=[])(triton.jit(kernels.gemm.fn))
    ttsolve.prune(options=ttsolve.Options(smem_limit=1024))(tuner)
    tensors = [triton.MockTensor(triton.language.float16)] * 3
    tuner.nargs = dict(zip(tuner.arg_names, [*tensors, 256, 256, 256], strict=False))
    assert tuner.prune_configs({"grid": (1, 1)}) == configs
    assert "BK=16 fits in 1 KiB" in capsys.readouterr().err
