import re
from dataclasses import fields
from pathlib import Path

import pytest
from click.testing import CliRunner

from ttsolve.cli import main
from ttsolve.commands.calibrate import annotated, calibrated
from ttsolve.compiler import installed
from ttsolve.ir.errors import InputError
from ttsolve.ir.target import Target
from ttsolve.solver.machine.gpu import ASSUMED, Gpu, dump_gpu, find_gpu


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        (None, "needs an NVIDIA GPU"),
        (installed.Device("Tesla T4", Target.cuda(75)), "Tesla T4 is sm_75"),
    ],
)
def test_without_a_usable_gpu_the_old_file_stays(device, cause, monkeypatch, tmp_path):
    monkeypatch.setattr(installed, "gpu_present", lambda: device)
    file = tmp_path / "mine.toml"
    file.write_text("old")
    result = CliRunner().invoke(main, ["calibrate", "-o", str(file)])
    assert (result.exit_code, result.stdout, file.read_text()) == (2, "", "old")
    assert cause in result.stderr


def test_measured_figures_replace_the_bases_and_read_back(tmp_path):
    base = find_gpu("a100")
    gpu = calibrated(base, 'My "card"', {"shared_per_sm": 167937, "dram_latency": 612.345})
    file = tmp_path / "mine.toml"
    file.write_text(dump_gpu(gpu))
    assert find_gpu(str(file)) == gpu
    assert (gpu.shared_per_sm, gpu.dram_latency, gpu.sms) == (167937, 612.3, base.sms)
    assert gpu.calibrated and gpu.version == base.version + 1


def test_only_what_was_measured_is_called_so(tmp_path):
    base, figures = find_gpu("a100"), {"dram_latency": 612.3}
    gpu = calibrated(base, "NVIDIA A100", figures)
    assert gpu.label == "NVIDIA A100 (rates and latencies measured; the rest is from H200)"
    assert calibrated(gpu, "NVIDIA A100", figures).fitted_to == "H200"
    assert calibrated(find_gpu("h200"), "NVIDIA H200", figures).label == "NVIDIA H200"
    (file := tmp_path / "mine.toml").write_text(annotated(gpu, base, figures))
    assert find_gpu(str(file)) == gpu
    lines = {line.split()[0]: line for line in file.read_text().splitlines()}
    assert "#" not in lines["dram_latency"]
    assert lines["fence_cycles"].endswith("# not measured: as in 'A100'")
    assert lines["spill_cycles"].endswith("# assumed")


def test_every_figure_is_measured_or_fitted_or_assumed():
    root = Path(__file__).parents[2]
    measured = re.findall(r"^\| `(\w+)`", (root / "docs/calibrate.md").read_text("utf-8"), re.M)
    fit = (root / "benchmarks/schedules/fit.py").read_text("utf-8")
    fitted = re.findall(r'^    "(\w+)": \(', fit, re.M)
    figures = [field.name for field in fields(Gpu) if field.type == "float"]
    assert sorted(figures) == sorted([*measured, *fitted, *ASSUMED])


@pytest.mark.parametrize("value", [-3.0, 0.0, float("nan"), float("inf")])
def test_a_disturbed_figure_is_refused(value):
    with pytest.raises(InputError, match="l2_bandwidth was measured as"):
        calibrated(find_gpu("h200"), "H200", {"l2_bandwidth": value})


def ptx_of(kernel, capability, warps, arguments, **constants):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from ttsolve.compiler import microkernels

    signature = {"cycles": "*i64", "steps": "i32", **arguments}
    signature |= dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(getattr(microkernels, kernel), signature, constants)
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps}).asm[
        "ptx"
    ]


def between_clock_reads(ptx):
    _, timed, _ = ptx.split("%clock64")
    return timed


@pytest.mark.parametrize(
    ("what", "instruction", "count"),
    [
        ("fma", r"fma\.rn\.f32", 64),
        ("exp2", r"ex2\.approx", 64),
        ("mma.sync", r"mma\.sync", 16),
        ("shared_sweep", r"ld\.volatile\.shared\.v4", 64),
    ],
)
def test_the_compiler_keeps_every_repeated_instruction(what, instruction, count):
    ptx = ptx_of("repeat", 80, 1, {"data": "*fp32"}, WHAT=what, WIDTH=128)
    assert len(re.findall(instruction, between_clock_reads(ptx))) == count


@pytest.mark.parametrize(
    ("how", "links", "instruction"),
    [
        ("load", "*i32", "ld.global.cg"),
        ("cp.async", "*i32", "cp.async.cg"),
        ("tma", "tensordesc<i32[1, 32]>", "cp.async.bulk.tensor"),
    ],
)
def test_each_chase_uses_the_path_that_it_names(how, links, instruction):
    assert instruction in between_clock_reads(ptx_of("chase", 90, 1, {"links": links}, HOW=how))


@pytest.mark.parametrize(("capability", "instruction"), [(90, "wgmma.mma"), (100, "tcgen05.mma")])
def test_the_product_uses_the_architectures_fastest_instruction(capability, instruction):
    ptx = ptx_of("multiply", capability, 4, {"data": "*fp16"}, M=128, N=32, K=32)
    assert instruction in between_clock_reads(ptx)
