"""The `.json` that Triton's cache holds beside a kernel's IR."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ttsolve.compiler.trial import SWITCHES
from ttsolve.inputs.kernel import Metadata
from ttsolve.ir.documents import Decoder
from ttsolve.ir.files import errors_in, read_json

# Only options that steer the passes. Paths to libraries and tools are never taken from a file.
_OPTIONS: dict[str, type] = {
    "num_warps": int,
    "num_ctas": int,
    "maxnreg": int,
    "ptx_version": int,
    "clc": bool,
    "instrumentation_mode": str,
    "kpack": int,
    "matrix_instr_nonkdim": int,
    "schedule_hint": str,
    **dict.fromkeys(SWITCHES, str),
}
_TYPES = {
    **_OPTIONS,
    "num_stages": int,
    "shared": int,
    "triton_version": str,
    "target": dict[str, Any],
}


def read_metadata(path: Path) -> Metadata | None:
    """`None` for JSON of another kind, such as a report saved under the kernel's name."""
    record = read_json(path)
    if not isinstance(record, dict) or not record.keys() & {"target", "num_stages", "num_warps"}:
        return None
    with errors_in(path):
        return checked_metadata(record)


def checked_metadata(record: Mapping[str, Any]) -> Metadata:
    Decoder().table(_TYPES, {key: record[key] for key in _TYPES if record.get(key) is not None})
    return metadata_from(record)


def metadata_from(record: Mapping[str, Any]) -> Metadata:
    target = record.get("target") or {}
    # `arch` differs from the device's under TRITON_OVERRIDE_ARCH, and is what the passes see.
    arch = str(record.get("arch") or target.get("arch")).removeprefix("sm")
    return Metadata(
        triton_version=record.get("triton_version"),
        target=f"{target.get('backend')}:{arch}" if target else None,
        num_stages=record.get("num_stages"),
        options=tuple((key, record[key]) for key in _OPTIONS if record.get(key) is not None),
        shared=record.get("shared"),
        optimised=bool(record.get("ttsolve_changed")),
    )
