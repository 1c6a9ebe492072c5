"""Cache folders, dump folders, logs and Triton's own objects as inputs."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import pytest
from triton_support import EXAMPLES, GEMM_SIGNATURE, compile_gemm

from ttsolve.compiler import child, installed
from ttsolve.inputs.gpus import choose_gpu
from ttsolve.inputs.in_memory import from_compiled, from_jit
from ttsolve.inputs.paths import find_inputs, load_kernels
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.errors import InputError
from ttsolve.ir.target import Target
from ttsolve.options import Options

IR = EXAMPLES / "ir"
NO_TRITON = Options(use_triton=False)


def load(*paths, options=NO_TRITON):
    return [item for path in find_inputs(map(str, paths)) for item in load_kernels(path, options)]


def copy_gemm(folder, *suffixes):
    for suffix in suffixes:
        shutil.copy(IR / f"gemm.{suffix}", folder)
    return folder


def test_each_example_is_one_kernel_with_both_stages():
    kernels = load(IR)
    assert len(kernels) == len(list(IR.glob("*.json")))
    assert {(kernel.form, kernel.before.form) for kernel in kernels} == {(Form.FINAL, Form.BEFORE)}
    assert all(kernel.ttir for kernel in kernels)
    assert {kernel.rules_from for kernel in kernels} == {"metadata"}
    assert {kernel.gpu.name for kernel in kernels} >= {"B200"}


def test_metadata_named_beside_its_ir_is_no_second_kernel():
    assert len(load(IR / "gemm.ttgir", IR / "gemm.json")) == len(load(IR / "gemm.json")) == 1


def test_files_named_directly_stay_separate():
    assert len(load(IR / "gemm.ttgir", IR / "gemm.before.ttgir")) == 2


def test_another_version_gets_a_message_and_the_final_ir(tmp_path):
    metadata = copy_gemm(tmp_path, "ttir", "ttgir", "json") / "gemm.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"triton_version": "3.99.0"}))
    (kernel,) = load(tmp_path, options=Options())
    assert (kernel.form, kernel.before, kernel.build) == (Form.FINAL, None, None)
    assert ("3.99.0" if installed.triton_version() else "not installed") in kernel.notes[0]


@pytest.mark.parametrize("text", ["{", '{"num_stages": "three"}', "[" * 100_000])
def test_damaged_metadata_is_an_error_and_the_ir_is_still_read(tmp_path, text):
    (copy_gemm(tmp_path, "ttgir") / "gemm.json").write_text(text)
    error, kernel = load(tmp_path)
    assert error.file.endswith("gemm.json")
    assert kernel.name == "gemm"


def test_a_stage_of_another_kernel_is_not_joined(tmp_path):
    shutil.copy(IR / "attention.before.ttgir", copy_gemm(tmp_path, "ttgir") / "gemm.before.ttgir")
    error, kernel = load(tmp_path)
    assert "other functions" in error.cause
    assert kernel.before is None


def test_a_log_may_be_packed_and_hold_other_output(tmp_path):
    def dump(name, file):
        header = f"// -----// IR Dump Before Pass: {name} ('builtin.module' operation) //----- //"
        return f"{header}\n{(IR / file).read_text()}\nstep 1 {{loss}}\n"

    before = dump("tritongpu-assign-latencies{num-stages=5}", "gemm.before.ttgir")
    log = "hello\n" + before + before + dump("tritongpu-allocate-warp-groups", "gemm.ttgir")
    (tmp_path / "run.log.gz").write_bytes(
        gzip.compress(b"\xff\n" + log.replace("\n", "\r\n").encode())
    )
    failed, whole = load(tmp_path / "run.log.gz")
    assert (failed.form, whole.form, whole.num_stages) == (Form.BEFORE, Form.FINAL, 5)
    assert log.splitlines()[whole.function.op.line - 2].lstrip().startswith("tt.func")


@pytest.mark.parametrize(
    ("device", "capability", "expected"),
    [
        (("NVIDIA H100 80GB HBM3", 90), 90, "H100"),
        (("NVIDIA H100 80GB HBM3", 90), None, "H100"),
        (("NVIDIA H100 80GB HBM3", 90), 100, "B200"),
        (("NVIDIA GeForce RTX 4090", 89), None, "RTX4090"),
    ],
)
def test_the_gpu_present_is_the_default_for_its_own_target(
    monkeypatch, device, capability, expected
):
    name, present = device
    monkeypatch.setattr(
        installed, "gpu_present", lambda: installed.Device(name, Target.cuda(present))
    )
    assert choose_gpu(Options(), capability and Target.cuda(capability)).name == expected


def test_the_child_survives_an_abort():
    with pytest.raises(child.TritonFailed, match="crashed"):
        child.call(os._exit, 3)
    with pytest.raises(child.TritonFailed, match="ValueError"):
        child.call(int, "x")
    assert child.call_with_output(print, "said") == (None, "said\n")
    assert child.call(os.getpid) != os.getpid()


@pytest.fixture(scope="module")
def left_by_triton(tmp_path_factory):
    pytest.importorskip("triton")
    folder = tmp_path_factory.mktemp("compiled")
    environment = os.environ | {
        "TRITON_CACHE_DIR": str(folder / "cache"),
        "TRITON_DUMP_DIR": str(folder / "dump"),
        "TRITON_KERNEL_DUMP": "1",
        "MLIR_ENABLE_DUMP": "1",
    }
    command = [sys.executable, "-c", "from triton_support import *; compile_gemm(num_stages=2)"]
    with (folder / "log").open("w") as log:
        subprocess.run(
            command, env=environment, stderr=log, cwd=EXAMPLES.parent / "tests/support", check=True
        )
    return folder


@pytest.mark.parametrize("name", ["cache", "dump", "log"])
def test_what_triton_leaves_gives_one_kernel(left_by_triton, name):
    (kernel,) = load(left_by_triton / name, options=Options())
    assert (kernel.num_stages, str(kernel.target), kernel.notes) == (2, "cuda:90", ())
    assert (kernel.form, kernel.before.form) == (Form.FINAL, Form.BEFORE)
    assert kernel.rules == installed.triton_rules()


def test_ttir_alone_is_compiled_with_stated_defaults(left_by_triton, tmp_path):
    file = shutil.copy(next(left_by_triton.glob("dump/*/gemm.ttir")), tmp_path)
    (kernel,) = load(file, options=Options(gpu="a100"))
    assert (kernel.form, kernel.given.form, str(kernel.target)) == (
        Form.FINAL,
        Form.TTIR,
        "cuda:80",
    )
    assert "4 warps" in kernel.notes[0]


def test_a_jit_function_and_its_compiled_kernel_agree(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    import kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    tile = {"BM": 64, "BN": 16, "BK": 16}
    jit = from_jit(kernels.gemm, GEMM_SIGNATURE, tile, "sm_90", {"num_stages": 4}, Options())
    compiled = from_compiled(compile_gemm(), Options())
    for one, other in ((jit, compiled), (jit.before, compiled.before)):
        assert [op.name for op in one.function.walk()] == [op.name for op in other.function.walk()]
    assert jit.num_stages == compiled.num_stages == 4
    assert "kernels.py:" in jit.file
    with pytest.raises(InputError, match="'BM'"):
        from_jit(kernels.gemm, GEMM_SIGNATURE, {}, None, {}, Options())
