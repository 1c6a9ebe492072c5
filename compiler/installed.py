"""What this machine has, found without importing Triton or starting CUDA."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ttsolve.heuristics.rules import NEWEST, rules_for_version
from ttsolve.ir.target import Target

_VERSION = re.compile(r"""^__version__ = ['"]([^'"]+)['"]""", re.MULTILINE)
_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


@dataclass(frozen=True)
class Device:
    name: str
    """As the driver gives it, such as "NVIDIA H100 80GB HBM3"."""
    target: Target
    lds_bytes: int = 0
    """Of an AMD GPU."""


@cache
def triton_version() -> str | None:
    """`triton.__version__`, which is also what Triton writes into a kernel's metadata."""
    # Triton ships under several distribution names, so the package itself is asked.
    spec = find_spec("triton")
    found = spec and spec.origin and _VERSION.search(Path(spec.origin).read_text("utf-8"))
    return found[1] if found else None


def release(version: str) -> str:
    """`3.6` for `3.6.1+git1234`: patch releases compile alike."""
    return ".".join(version.split(".")[:2])


def triton_rules() -> str | None:
    """The rule set of the installed Triton."""
    version = triton_version()
    return rules_for_version(version) if version else None


def triton_is_newer_than_known() -> bool:
    return _numbers(triton_version() or "") > _numbers(NEWEST)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


@cache
def gpu_present() -> Device | None:
    """The first GPU that this process may use."""
    return _nvidia_gpu() or amd_gpu(_KFD_NODES)


def _first_visible(*variables: str) -> str:
    chosen = next((os.environ[name] for name in variables if name in os.environ), "0")
    return chosen.split(",")[0].strip()


def _output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _nvidia_gpu() -> Device | None:
    query = "--query-gpu=name,compute_cap", "--format=csv,noheader"
    answer = _output_of("nvidia-smi", f"--id={_first_visible('CUDA_VISIBLE_DEVICES')}", *query)
    found = re.match(r"(.+), (\d+)\.(\d)$", answer)
    return Device(found[1], Target.cuda(int(found[2] + found[3]))) if found else None


def amd_gpu(nodes: Path) -> Device | None:
    """From the kernel driver's list of nodes, in which a CPU has no target."""
    gpus = []
    for file in sorted(nodes.glob("*/properties"), key=lambda file: _numbers(file.parent.name)):
        with suppress(OSError):  # a container may not read the nodes of other GPUs
            pairs = re.findall(r"(?m)^(\w+) (\d+)$", file.read_text("ascii", "replace"))
            gpus.append({key: int(value) for key, value in pairs})
    gpus = [gpu for gpu in gpus if gpu.get("gfx_target_version")]
    first = _first_visible("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    if not (first.isdecimal() and int(first) < len(gpus)):
        return None
    gpu = gpus[int(first)]
    version = gpu["gfx_target_version"]
    arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return Device(arch, Target.parse(f"hip:{arch}"), gpu.get("lds_size_in_kb", 0) * 1024)


@cache
def driver_limits(device: Device) -> dict[str, int]:
    """Fields of a GPU model, as the driver gives them; none if it cannot be asked."""
    if not device.target.is_nvidia:
        return {"shared_per_block": device.lds_bytes} if device.lds_bytes else {}
    script = Path(__file__).with_name("cuda_limits.py")
    try:
        limits: dict[str, int] = json.loads(_output_of(sys.executable, "-I", "-S", str(script)))
    except ValueError:
        return {}
    # CUDA may number the GPUs in another order than nvidia-smi.
    return limits if limits.pop("capability") == device.target.capability else {}
