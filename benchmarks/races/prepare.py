"""Compile builds that the race checker faults, each beside an unpipelined build of the same IR.

Needs no GPU. Run it once under each Triton, with the same output folder, and then `on_gpu.py`.
"""

from __future__ import annotations

import argparse
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from ttsolve.compiler.frontend import ttir_of
from ttsolve.compiler.trial import Build, trial_compile, unscheduled
from ttsolve.ir.files import read_text
from ttsolve.ir.rewrite.loop_plan import LoopPlan, annotated_text, loops_of
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.types import pointee
from ttsolve.solver.schedule.races import findings_of

HOPPER = Target.cuda(90)
DELTA_RULE = "fla-core.chunk_gated_delta_rule_bwd_kernel_wy_dqkg.gdn128-128x64-w4s3.sm90"
BLOCKS, STEPS = 1024, 4


@triton.jit
def product_and_sum(x, y, out, steps, SUM_LAST: tl.constexpr):
    """A tile feeds both a wgmma and registers, so its ring gets no slot for the wgmma."""
    columns = tl.arange(0, 128)
    sums, product = tl.zeros([128], tl.float32), tl.zeros([128, 128], tl.float32)
    for step in range(steps):
        rows = (tl.program_id(0) * steps + step) * 64 + tl.arange(0, 64)
        at = rows[:, None] * 128 + columns
        left, right = tl.load(x + at), tl.load(y + at)
        if not SUM_LAST:
            sums += tl.sum(left.to(tl.float32), 0)
        product += tl.dot(tl.trans(left), right)
        if SUM_LAST:
            sums += tl.sum(left.to(tl.float32), 0)
    tl.store(out + (tl.program_id(0) * 128 + columns[:, None]) * 128 + columns, product + sums)


@triton.jit
def read_in_two_stages(x, y, out, steps):
    """With a latency on the first dot, the second reads the tile a stage later."""
    rows = tl.arange(0, 64)
    tile = rows[:, None] * 64 + rows
    left, total = tl.load(x + tile), tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        right = tl.load(y + (tl.program_id(0) * steps + step) * 4096 + tile)
        total += tl.dot(tl.dot(left, tl.trans(right)).to(tl.float16), right)
    tl.store(out + tl.program_id(0) * 4096 + tile, total)


def with_latencies(before: str, load: int, first_dot: int = 0) -> str:
    module = parse_module(before)
    function, plans = module.functions[0], []
    for number, loop in enumerate(loops_of(function)):
        names = [op.name for op in loop.body.ops]
        latencies = {at: load for at, name in enumerate(names) if name == "tt.load"}
        if first_dot:
            latencies[names.index("ttng.warp_group_dot")] = first_dot
        plans.append(LoopPlan(number, latencies))
    return trial_compile(annotated_text(module, function, plans), Build(HOPPER)).final


def pairs(data: Path) -> Iterator[tuple[str, str, str, list[int], int]]:
    """A name, the suspect's final IR, the unscheduled IR, the grid, and the integer argument."""
    case = data / "corpus" / triton.__version__ / DELTA_RULE
    final, before = (read_text(case / f"{stage}.ttgir.gz") for stage in ("final", "before"))
    yield "delta rule", final, before, [64, 32], 4096
    signature = {"x": "*fp16", "y": "*fp16", "out": "*fp32", "steps": "i32"}
    for last in (False, True) if triton.__version__ >= "3.6" else ():
        ttir, _ = ttir_of(product_and_sum, signature, {"SUM_LAST": last}, HOPPER, {})
        before = unscheduled(ttir, Build(HOPPER, 2))
        final = trial_compile(before, Build(HOPPER, 2)).final
        yield f"sum {'after' if last else 'before'} the dot", final, before, [BLOCKS], STEPS
    if triton.__version__ >= "3.9":
        ttir, _ = ttir_of(read_in_two_stages, signature, {}, HOPPER, {})
        before = unscheduled(ttir, Build(HOPPER))
        yield "read in two stages", with_latencies(before, 2, 1), before, [BLOCKS], 2 * STEPS


def compiled(final: str, cubin: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ttgir").write_text(final)
        kernel = triton.compile(f"{folder}/kernel.ttgir", target=GPUTarget("cuda", 90, 32))
    cubin.write_bytes(kernel.asm["cubin"])
    function = parse_module(final).functions[0]
    return {
        "cubin": cubin.name,
        "entry": function.name,
        "threads": 32 * function.op.num_warps,
        "shared": kernel.metadata.shared,
        "parameters": len(re.findall(r"(?m)^\s*\.param ", kernel.asm["ptx"])),
        "types": [f"*{to}" if (to := pointee(a.type)) else str(a.type) for a in function.args],
        "faults": sorted({each.kind.value for each in findings_of(function) if each.decided}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name, final, before, grid, integer in pairs(arguments.data):
        stem = arguments.output / f"{triton.__version__} {name}".replace(" ", "_")
        suspect = compiled(final, Path(f"{stem}.cubin"))
        plain = compiled(with_latencies(before, 0), Path(f"{stem}_plain.cubin"))
        record = {"grid": grid, "integer": integer, "suspect": suspect, "plain": plain}
        Path(f"{stem}.json").write_text(json.dumps(record))
        print(stem.name, suspect["faults"], "| unpipelined:", plain["faults"])


if __name__ == "__main__":
    main()
