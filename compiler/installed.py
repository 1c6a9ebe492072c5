"""What this machine has, found without importing Triton or starting CUDA."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ttsolve.heuristics.rules import NEWEST, rules_for_version
from ttsolve.ir.target import Target

_VERSION = re.compile(r"""^__version__ = ['"]([^'"]+)['"]""", re.MULTILINE)


@dataclass(frozen=True)
class Device:
    name: str
    """As the driver gives it, such as "NVIDIA H100 80GB HBM3"."""
    target: Target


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
    """The first NVIDIA GPU that this process may use."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(.+), (\d+)\.(\d)$", answer.strip())
    return Device(found[1], Target.cuda(int(found[2] + found[3]))) if found else None
