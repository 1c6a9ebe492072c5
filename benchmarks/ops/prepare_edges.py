"""Emit and compile each kind of loop, with a producer and without, beside Triton's plainest build.

Needs no GPU. Run it once under each Triton, with the same folder, and then `edges_on_gpu.py`.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from ttsolve.ir.core import Module
from ttsolve.ir.rewrite.builder import clone
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.rewrite.op_plan import OpPlan
from ttsolve.ir.target import WARP_GROUP, WARP_SIZE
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


def with_an_idle_producer(module: Module, plan: OpPlan) -> str:
    """What a sanitizer finds here comes from Triton's lowering of `ttg.warp_specialize` alone."""
    module = replace(module, op=clone(module.op))
    module.op.set_attr("ttg.maxnreg", plan.registers)
    builder = KernelBuilder.before(module.functions[0].op.body.ops[0])
    with builder.warp_specialize() as op:
        builder.yield_()
    with builder.partition(op, WARP_GROUP, plan.producer_registers):
        builder.inline_asm("mov.u32 $0, %clock;", "=r", [])  # or it would be dead code
    return print_module(module)


def with_every_lane_arriving(final: str, warps: int) -> str:
    """racecheck does not follow a warp's reads through `bar.warp.sync` to the lane that arrives."""
    final = final.replace("@one mbarrier.arrive", "mbarrier.arrive")
    return re.sub(rf"(ttng\.init_barrier \S+), {warps} ", rf"\1, {warps * WARP_SIZE} ", final)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=op_kernels.KERNELS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        emitter, plans = op_kernels.best_plans(op_kernels.kernel_of(name))
        finals = {"plain": print_module(emitter.unpipelined)}
        finals["idle"] = with_an_idle_producer(emitter.unpipelined, plans[1])
        for label, plan in zip(("ops", "roles"), plans, strict=True):
            finals[label] = emitter.checked_text(plan)
        finals["lanes"] = with_every_lane_arriving(
            finals["roles"], emitter.unpipelined.op.num_warps
        )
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
