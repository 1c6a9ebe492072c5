"""GPU models: named hardware quantities, read from a TOML file."""

from __future__ import annotations

import sys
from dataclasses import MISSING, dataclass, fields
from functools import cache
from importlib import resources
from pathlib import Path

from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_DEFAULT_FOR_CAPABILITY = {
    80: "a100",
    86: "a10",
    89: "l40s",
    90: "h200",
    100: "b200",
    120: "rtx5090",
}


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """Rates are for one SM and one cycle; latencies are in cycles."""

    name: str
    version: int
    """Raised whenever a figure changes: cycles under different versions are not comparable."""
    capability: int
    calibrated: bool = False
    sms: int
    clock_mhz: float
    shared_per_block: int
    shared_per_sm: int
    shared_reserved_per_block: int = 1024
    registers_per_sm: int = 65536
    warps_per_sm: int
    blocks_per_sm: int
    tmem_columns: int = 0


def known_gpus() -> list[Gpu]:
    files = sorted(resources.files("ttsolve.solver.gpus").iterdir(), key=str)
    return [_load(str(file)) for file in files if file.name.endswith(".toml")]


def find_gpu(name_or_file: str) -> Gpu:
    """A model by its name (`h200`), by its architecture (`sm_90`), or from a file."""
    wanted = name_or_file.lower()
    for gpu in known_gpus():
        if wanted == gpu.name.lower():
            return gpu
    capability = wanted.removeprefix("cuda:").removeprefix("sm").removeprefix("_")
    if capability.isdecimal() and int(capability) in _DEFAULT_FOR_CAPABILITY:
        return gpu_for_capability(int(capability))
    if Path(name_or_file).is_file():
        return _load(name_or_file)
    names = ", ".join(gpu.name for gpu in known_gpus())
    raise InputError(f"'{name_or_file}' is neither a file nor a known GPU ({names})")


def gpu_for_capability(capability: int | None) -> Gpu:
    """The usual GPU of an architecture, or of the nearest older one."""
    wanted = capability or 90
    nearest = max((known for known in _DEFAULT_FOR_CAPABILITY if known <= wanted), default=80)
    return find_gpu(_DEFAULT_FOR_CAPABILITY[nearest])


@cache
def _load(path: str) -> Gpu:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(str(error), path) from None
    if table.pop("format", None) != FORMAT:
        raise InputError(f"expected 'format = {FORMAT}'", path)
    known = {field.name: field for field in fields(Gpu)}
    for key in table.keys() - known.keys():
        raise InputError(f"unknown key '{key}'", path)
    for key, field in known.items():
        if key not in table and field.default is MISSING:
            raise InputError(f"'{key}' is missing", path)
    return Gpu(**table)
