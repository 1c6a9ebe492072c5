"""Every benchmark kernel that is too large even with one stage must get a change that fits.

Each advice is applied to the kernel's arguments as its author would, and compiled by Triton alone.
Needs PyTorch.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import triton
from memory_targets import CASES, binaries, build
from triton.compiler import ASTSource

import ttsolve
from ttsolve.ir.target import Target

LIMITS = (64 * 1024, 99 * 1024)


def shared_of(source: ASTSource, target: Target, options: dict[str, int], scratch: Path) -> int:
    build(source, target, options, scratch / "kernel")
    return json.loads((scratch / "kernel.json").read_text())["shared"]


def as_jit(source: ASTSource, target: Target, options: dict[str, int]) -> ttsolve.Jit:
    names = source.fn.arg_names
    constants = {names[at]: value for (at,), value in source.constants.items()}
    types = {
        name: kind + ":16" * ((names.index(name),) in source.attrs)
        for name, kind in source.signature.items()
        if name not in constants
    }
    return ttsolve.Jit(source.fn, types, constants, target.short_name, options)


def changed(source: ASTSource, options: dict[str, int], advice: dict) -> tuple[ASTSource, dict]:
    new = {change["name"]: change["new"] for change in advice["changes"]}
    constants = {source.fn.arg_names[at]: value for (at,), value in source.constants.items()}
    constants |= {name: value for name, value in new.items() if name not in options}
    types = dict(source.signature)
    for name, shape in advice["block_shapes"].items():
        types[name] = re.sub(r"\[.*?\]", str(shape).replace(" ", ""), types[name], count=1)
    options = {name: new.get(name, value) for name, value in options.items()}
    return ASTSource(source.fn, types, constants, source.attrs), options


def main(scratch: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=Target.named, default="sm_90")
    parser.add_argument("--match", default="", help="only kernels whose name contains this")
    arguments = parser.parse_args()
    target, counts = arguments.target, Counter()
    for name, case in CASES.items():
        if arguments.match not in name:
            continue
        options = {"num_warps": case.warps, "num_stages": case.num_stages}
        source, lean = (binaries.source(binaries.Recipe(name, 0, n)) for n in (case.num_stages, 1))
        least = shared_of(lean, target, options | {"num_stages": 1}, scratch)
        for limit in (limit for limit in LIMITS if least > limit):
            started = time.monotonic()
            asked = ttsolve.Options(smem_limit=limit, reorder=False, deterministic=True)
            report = ttsolve.analyze(as_jit(source, target, options), asked, only="memory")
            advice, seconds = report.to_json()["kernels"][0]["advice"], time.monotonic() - started
            builds = (changed(source, options, one) for one in advice if one["confirmed"])
            real = [shared_of(new, target, settings, scratch) for new, settings in builds]
            holds = (
                bool(advice) and real == [one["shared"] for one in advice] and max(real) <= limit
            )
            counts.update({"too large": 1, "cured": int(holds)})
            words = "; ".join(one["message"] for one in advice)
            print(
                f"{'' if holds else 'MISS '}{name} in {limit >> 10} KiB, {seconds:.0f} s: {words}",
                flush=True,
            )
    print(
        f"Triton {triton.__version__}, {target}: {counts['cured']} of {counts['too large']} cured"
    )
    return not counts or counts["cured"] < counts["too large"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TTSOLVE_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = scratch
        sys.exit(main(Path(scratch)))
