"""Time every assignment of latencies, and every num_stages, for each case on this GPU."""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import binaries
import table
import timing
from assignments import assignments, function_of, loads_of, loop_of, with_latencies
from binaries import Recipe
from cases import CASES, HELD_OUT, MAIN
from table import Measured, Variant

from ttsolve.compiler import child
from ttsolve.compiler.installed import gpu_present
from ttsolve.compiler.trial import Build, trial_compile, unscheduled
from ttsolve.ir.target import Target
from ttsolve.solver.machine.gpu import gpu_for_capability

MAX_STAGES = 6
TOLERANCE = 0.01

Built = tuple[Variant, Recipe]


def _build_of(recipe: Recipe) -> Build:
    return Build(
        Target.cuda(recipe.capability),
        recipe.num_stages,
        (("num_warps", CASES[recipe.case].warps),),
    )


@cache
def unscheduled_ir(recipe: Recipe) -> str:
    return unscheduled(child.call(binaries.ttir, recipe), _build_of(recipe))


def build(recipe: Recipe, latencies: tuple[int, ...] | None, scratch: Path) -> Built:
    """Compile with these latencies, or with Triton's own. What cannot fit stops before LLVM."""
    variant = Variant(status="not_compiled", latencies=latencies or ())
    try:
        text = unscheduled_ir(recipe)
        if latencies is None:
            tagged = child.call(binaries.with_tritons_latencies, text, recipe)
            loads = loads_of(loop_of(function_of(tagged)))
            chosen = tuple(op.attrs.get("tt.latency", 0) for op in loads)
            variant = replace(variant, num_stages=recipe.num_stages, latencies=chosen)
        else:
            text = with_latencies(text, latencies)
        trial = trial_compile(text, _build_of(recipe), scheduled=True)
        last = loop_of(function_of(trial.scheduled or "")).attrs.get("tt.scheduled_max_stage", 0)
        variant = replace(variant, stages=last + 1, shared=trial.shared)
        if trial.shared > gpu_for_capability(recipe.capability).shared_per_block:
            return replace(variant, status="too_large"), recipe
        if latencies is not None:
            file = scratch / f"{recipe.case}-{'-'.join(map(str, latencies))}.ttgir"
            file.write_text(trial.final, "utf-8")
            recipe = replace(recipe, final_ir=str(file))
        shared, log = child.call_with_output(binaries.fill_cache, recipe)
        serialised = "wgmma.mma_async instructions are serialized" in log
        return replace(variant, status="compiled", shared=shared, serialised=serialised), recipe
    except child.TritonFailed as failure:
        print(f"{recipe.case} {variant.latencies}: {failure}", file=sys.stderr)
        return variant, recipe


def choices(text: str) -> list[tuple[int, ...]]:
    return list(assignments(loop_of(function_of(text)), MAX_STAGES))


def submit(pool: Executor, default: Recipe, text: str, scratch: Path) -> list[Future[Built]]:
    own = [(replace(default, num_stages=count + 1), None) for count in range(MAX_STAGES)]
    assigned = [(default, each) for each in choices(text)]
    return [pool.submit(build, *job, scratch) for job in (*own, *assigned)]


def checked(variant: Variant, recipe: Recipe) -> Variant:
    if variant.status != "compiled":
        return variant
    try:
        error, registers, spills = child.call(timing.check, recipe)
    except child.TritonFailed as failure:
        print(f"{recipe.case} {variant.latencies}: {failure}", file=sys.stderr)
        child.stop()  # a fault spoils the CUDA context for good
        return replace(variant, status="crashed")
    status = "correct" if error <= TOLERANCE else "wrong"
    error = float(f"{error:.2g}")
    return replace(variant, status=status, error=error, registers=registers, spills=spills)


def timed(variant: Variant, samples: list[timing.Sample]) -> Variant:
    times, clocks = zip(*samples, strict=True)
    low, median, high = statistics.quantiles(times, method="inclusive")
    return replace(
        variant,
        microseconds=round(median, 1),
        spread=round((high - low) / median, 4),
        clock_mhz=round(statistics.median(clocks), 0),
    )


def measure(name: str, built: list[Built], rounds: int, folder: Path) -> Measured:
    child.call(timing.prepare, name)
    variants = [checked(*each) for each in built]
    runners = [index for index, each in enumerate(variants) if each.status == "correct"]
    if not runners:
        raise child.TritonFailed(f"no variant is correct; the first is {variants[0]}")
    samples = child.call(timing.race, [built[index][1] for index in runners], rounds)
    for index, own in zip(runners, samples, strict=True):
        variants[index] = timed(variants[index], own)
    case, workload = CASES[name], binaries.outline(name)
    arguments: dict[str, Any] = workload.named_arguments()
    return Measured(
        name=name,
        family=case.family,
        **child.call(timing.machine),
        rounds=rounds,
        blocks=math.prod(workload.grid),
        trips=workload.trips,
        warps=case.warps,
        num_stages=case.num_stages,
        tensor_bytes=workload.tensor_bytes(),
        scalars={key: value for key, value in arguments.items() if isinstance(value, int | float)},
        ir=table.ir_path(folder, name),
        variants=variants,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the table; cases already in it are left alone")
    parser.add_argument("--match", default="", help="only cases whose name has this pattern")
    parser.add_argument("--held-out", action="store_true", help="the second set of cases")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    folder, device = arguments.folder, gpu_present()
    if not device:
        parser.error("this needs an NVIDIA GPU")
    done = {each.name for each in table.load(folder)} if any(folder.glob("*.jsonl")) else set()
    chosen = HELD_OUT if arguments.held_out else MAIN
    names = [name for name in chosen if re.search(arguments.match, name) and name not in done]
    defaults = [Recipe(name, device.target.capability, CASES[name].num_stages) for name in names]
    start, failures = time.monotonic(), 0
    # The compilers yield to the process that feeds the GPU.
    pool = ProcessPoolExecutor(None, multiprocessing.get_context("fork"), os.nice, (10,))
    with tempfile.TemporaryDirectory() as scratch, pool:
        os.environ["TRITON_CACHE_DIR"] = scratch
        pending = pool.map(unscheduled_ir, defaults)
        child.call(timing.machine)
        texts = dict(zip(defaults, pending, strict=True))
        # Quick cases first, so that a run that is cut short has the most to show.
        defaults.sort(key=lambda default: len(choices(texts[default])))
        jobs = [submit(pool, default, texts[default], Path(scratch)) for default in defaults]
        for default, futures in zip(defaults, jobs, strict=True):
            name, text = default.case, texts[default]
            try:
                kernel = measure(name, [job.result() for job in futures], arguments.rounds, folder)
            except child.TritonFailed as failure:
                print(f"{name}: {failure}", file=sys.stderr)
                child.stop()
                failures += 1
                continue
            table.append(folder, kernel, text)
            print(f"{time.monotonic() - start:4.0f} s  {table.summary(kernel)}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
