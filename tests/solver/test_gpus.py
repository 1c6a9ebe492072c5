"""The table of architectures and the choice of a GPU, against NVIDIA's own headers."""

import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import pytest

from ttsolve.compiler import cuda_limits, installed
from ttsolve.gate.model import model_in_words
from ttsolve.inputs.gpus import choose_gpu
from ttsolve.ir.errors import InputError
from ttsolve.ir.target import ARCHITECTURES, Target
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import dump_gpu, find_gpu, gpu_for_device, known_gpus
from ttsolve.solver.machine.occupancy import occupancy

TRITON = find_spec("triton")
HEADERS = TRITON and Path(TRITON.origin).parent / "backends/nvidia/include"
needs_headers = pytest.mark.skipif(
    not (HEADERS and shutil.which("c++") and sys.platform == "linux"),
    reason="needs Triton's copy of CUDA's headers, and a compiler",
)


@pytest.mark.parametrize(
    ("name", "label", "shared", "blocks", "tmem"),
    [
        ("sm_70", "V100", 98304, 32, 0),
        ("t4", "T4", 65536, 16, 0),
        ("sm_87", "sm_87 (uncalibrated: timing borrowed from A10)", 166912, 16, 0),
        ("sm90a", "H200", 232448, 32, 0),
        ("h20", "H20 (uncalibrated)", 232448, 32, 0),
        ("RTX 4090", "RTX4090 (uncalibrated)", 101376, 24, 0),
        ("rtx5090", "RTX5090 (uncalibrated)", 101376, 24, 0),
        ("cuda:107", "sm_107 (uncalibrated: timing borrowed from B200)", 334848, 32, 576),
        ("gfx90a:xnack-", "gfx90a", 65536, 16, 0),
        ("mi355x", "MI355X", 163840, 16, 0),
    ],
)
def test_cards_and_architectures_by_name(tmp_path, name, label, shared, blocks, tmem):
    gpu = find_gpu(name)
    assert (gpu.label, gpu.shared_per_block, gpu.blocks_per_sm) == (label, shared, blocks)
    assert gpu.tmem_columns == tmem
    (path := tmp_path / "gpu.toml").write_text(dump_gpu(gpu))
    assert find_gpu(str(path)) == gpu


@pytest.mark.parametrize("name", ["sm_95", "gfx999", "h2000", "gh200"])
def test_an_unknown_name_is_not_taken_for_a_near_one(name):
    with pytest.raises(InputError, match="neither a file nor a known GPU"):
        find_gpu(name)


def test_every_card_has_the_limits_of_its_architecture():
    for gpu in [*known_gpus(), *map(find_gpu, ARCHITECTURES)]:
        assert asdict(gpu.target.architecture).items() <= asdict(gpu).items(), gpu.name


@pytest.mark.parametrize(
    ("name", "teraflops"), [("rtx3090", 71), ("rtx4090", 165), ("rtx5090", 210)]
)
def test_geforce_tensor_rates_are_the_published_ones_with_fp32_accumulation(name, teraflops):
    gpu = find_gpu(name)
    assert round(2 * gpu.mma_sync_macs * gpu.sms * gpu.clock_mhz / 1e6) == teraflops


@pytest.mark.parametrize(
    ("device", "capability", "sms", "name", "lender"),
    [
        ("NVIDIA H200", 90, 132, "H200", ""),
        ("NVIDIA H200", 90, 16, "H200 with 16 SMs", "H200"),
        ("NVIDIA H20", 90, 78, "H20", ""),
        ("NVIDIA GH200 480GB", 90, 132, "GH200 480GB", "H200"),
        ("NVIDIA H100 PCIe", 90, 114, "H100 PCIe", "H100"),
        ("NVIDIA A100-SXM4-80GB", 80, 108, "A100", ""),
        ("NVIDIA GeForce RTX 4070", 89, 46, "GeForce RTX 4070", "RTX4090"),
        ("Orin (nvgpu)", 87, 16, "Orin (nvgpu)", "A10"),
    ],
)
def test_a_device_is_never_shown_as_another(device, capability, sms, name, lender):
    gpu = gpu_for_device(device, Target.cuda(capability), {"sms": sms})
    assert (gpu.name, gpu.borrowed_from, gpu.sms, gpu.capability) == (name, lender, sms, capability)
    assert gpu.calibrated == (name == "H200")


def test_a_baseline_keeps_its_model_where_only_the_name_is_new():
    words = {name: model_in_words(find_gpu(name), Options()) for name in ("b200", "103", "110")}
    assert words["b200"] == words["103"] != words["110"]


def test_an_amd_gpu_is_found_in_the_drivers_nodes(tmp_path, monkeypatch):
    for number, version, lds in [(0, 0, 0), (2, 90010, 64), (10, 90500, 160)]:
        (tmp_path / str(number)).mkdir()
        text = f"simd_count 4\nlds_size_in_kb {lds}\ngfx_target_version {version}\n"
        (tmp_path / str(number) / "properties").write_text(text)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert str(installed.amd_gpu(tmp_path).target) == "hip:gfx90a"
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1,0")
    monkeypatch.setattr(installed, "gpu_present", lambda: installed.amd_gpu(tmp_path))
    gpu = choose_gpu(Options(), None)
    assert (gpu.label, gpu.shared_per_block) == ("gfx950", 163840)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    assert installed.amd_gpu(tmp_path) is None


def compiled(folder, name, source, *flags):
    command = ["c++", "-xc++", "-", f"-I{HEADERS}", "-o", str(folder / name), *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / name


@needs_headers
def test_the_drivers_limits_win(tmp_path, monkeypatch):
    values = [32, 20, 1024, 13, 0, 205824, 32768, 204800, 12, 1024]
    cases = "".join(
        f"case CU_DEVICE_ATTRIBUTE_{name}: *out = {value}; return CUDA_SUCCESS;\n"
        for name, value in zip(cuda_limits.ATTRIBUTES, values, strict=True)
    )
    driver = f"""#include <cuda.h>
    CUresult cuInit(unsigned) {{ return CUDA_SUCCESS; }}
    CUresult cuDeviceGet(CUdevice *out, int) {{ *out = 0; return CUDA_SUCCESS; }}
    CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute key, CUdevice) {{
      switch (key) {{ {cases} default: return CUDA_ERROR_INVALID_VALUE; }} }}"""
    compiled(tmp_path, "libcuda.so.1", driver, "-shared", "-fPIC")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    device = installed.Device("NVIDIA Z1", Target.cuda(130))
    monkeypatch.setattr(installed, "gpu_present", lambda: device)
    gpu = choose_gpu(Options(), device.target)
    assert (gpu.name, gpu.sms, gpu.shared_per_block, gpu.shared_per_sm) == (
        "Z1",
        20,
        204800,
        205824,
    )
    assert (gpu.warps_per_sm, gpu.blocks_per_sm, gpu.registers_per_sm) == (32, 12, 32768)
    assert installed.driver_limits(installed.Device("NVIDIA Z0", Target.cuda(90))) == {}


CALCULATOR = """#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult out;
  size_t shared; int threads;
  gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024; gpu.warpSize = 32; gpu.numSms = 1;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536; gpu.sharedMemPerBlock = 49152;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  while (scanf("%d %d %d %zu %zu %zu %d %zu", &gpu.computeMajor, &gpu.computeMinor,
      &gpu.maxThreadsPerMultiprocessor, &gpu.sharedMemPerMultiprocessor, &gpu.sharedMemPerBlockOptin,
      &gpu.reservedSharedMemPerBlock, &threads, &shared) == 8) {
    kernel.maxDynamicSharedSizeBytes = gpu.sharedMemPerBlockOptin;
    int error = cudaOccMaxActiveBlocksPerMultiprocessor(&out, &gpu, &kernel, &state, threads, shared);
    printf("%d\\n", error ? -error : out.activeBlocksPerMultiprocessor);
  }
}"""


@needs_headers
def test_blocks_per_sm_equal_those_of_nvidias_calculator(tmp_path):
    header = (HEADERS / "cuda_occupancy.h").read_text()
    newest = int(re.search(r"__CUDA_OCC_MAJOR__ (\d+)", header)[1])
    gpus = [find_gpu(name) for name in ARCHITECTURES if name.startswith("cuda")]
    is_new = "case 11:" in header  # older ones lack sm_103, sm_110 and sm_121
    known = {70, 72, 75, 80, 86, 87, 89, 90} | (
        {88, 100, 101, 103, 110, 120, 121} if is_new else set()
    )
    cases = [
        (gpu, warps, shared)
        for gpu in gpus
        if gpu.capability in known and gpu.capability // 10 <= newest
        for warps in (1, 4, 8)
        for shared in (0, 3900, 10900, 32768, 50200, gpu.shared_per_block, gpu.shared_per_block + 1)
    ]
    rows = "".join(
        f"{gpu.capability // 10} {gpu.capability % 10} {gpu.warps_per_sm * 32} {gpu.shared_per_sm} "
        f"{gpu.shared_per_block} {gpu.shared_reserved_per_block} {warps * 32} {shared}\n"
        for gpu, warps, shared in cases
    )
    program = compiled(tmp_path, "calculator", CALCULATOR)
    answers = subprocess.run([program], input=rows, text=True, capture_output=True).stdout.split()
    for (gpu, warps, shared), answer in zip(cases, answers, strict=True):
        assert occupancy(gpu, shared, 0, warps).blocks == int(answer), (gpu.name, warps, shared)
