"""Emit and compile each kind of loop, with a producer and without, beside Triton's plainest build.

Needs no GPU. Run it once under each Triton, with the same folder, and then `edges_on_gpu.py`.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from ttsolve.ir.text.printer import print_module

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))

import op_kernels


def compiled(final: str, path: Path) -> dict[str, Any]:
    path.with_suffix(".ttgir").write_text(final)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ttgir").write_text(final)
        kernel = triton.compile(f"{folder}/kernel.ttgir", target=GPUTarget("cuda", 90, 32))
    path.write_bytes(kernel.asm["cubin"])
    return {
        "cubin": path.name,
        "entry": kernel.name,
        "threads": 32 * kernel.metadata.num_warps,
        "shared": kernel.metadata.shared,
        "parameters": len(re.findall(r"(?m)^\s*\.param ", kernel.asm["ptx"])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=op_kernels.KERNELS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        emitter, plans = op_kernels.best_plans(op_kernels.kernel_of(name))
        finals = {"plain": print_module(emitter.unpipelined)}
        for label, plan in zip(("ops", "roles"), plans, strict=True):
            finals[label] = emitter.checked_text(plan)
        stem = f"{triton.__version__}-{name}"
        builds = {
            label: compiled(final, arguments.folder / f"{stem}-{label}.cubin")
            for label, final in finals.items()
        }
        record = {"element": op_kernels.KERNELS[name][1], "builds": builds}
        (arguments.folder / f"{stem}.json").write_text(json.dumps(record))
        stages = [{stage for body in plan.loops for _, stage in body.order} for plan in plans]
        print(
            f"{stem}: {len(stages[0])} stages, and {len(stages[1])} beside a producer", flush=True
        )


if __name__ == "__main__":
    main()
