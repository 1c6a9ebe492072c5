"""Change the compiler, and see `ttsolve check` catch it. Needs Triton, but no GPU.

Each kernel is compiled into a cache and recorded in a baseline. Then it is compiled again, from the
same source with the same options, by each compiler of changed_compiler.py. A change touches a
kernel if the PTX or the shared memory differs, which is decided without ttsolve.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from multiprocessing import get_context
from pathlib import Path

import triton

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

from changed_compiler import HARMFUL, HARMLESS, changed_compiler
from regenerate import EXAMPLES, Example, compile_example

from ttsolve.gate.api import check
from ttsolve.gate.reports.check import plain_text
from ttsolve.gate.verdict import Verdict


def resized(name: str, capability: int = 90, **sizes: int) -> Example:
    """Small tiles keep ptxas quick."""
    example = EXAMPLES[name]
    types = example.types
    if name == "tma_gemm":
        types = [f"tensordesc<fp16[{shape}]>" for shape in ("64,32", "64,32", "64,64")] + types[3:]
    constexprs = example.constexprs | sizes
    return Example(example.kernel, types, constexprs, 4, max(example.num_stages, 3), capability)


SMALL = {"BM": 64, "BN": 64, "BK": 32}
KERNELS = {
    "gemm": resized("gemm", **SMALL),
    "row_distance": EXAMPLES["row_distance"],
    "ampere_gemm": resized("gemm", 80, **SMALL),
    "blackwell_gemm": resized("gemm", 100, **SMALL),
    "tma_gemm": resized("tma_gemm", **SMALL),
    "attention": resized("attention", D=32, BM=64, BN=32),
    "blackwell_attention": resized("attention", 100, D=32, BM=128, BN=32),
    "paged_attention": replace(resized("paged_attention", D=32, PAGE=32), num_stages=5),
}
SAMPLE = ("gemm",)
UNDER_LOAD = ("gated_gemm", "paged_attention", "blackwell_attention")
RUNS_UNDER_LOAD = 5


@dataclass
class Tally:
    touched: int = 0
    failed: int = 0
    refused: int = 0
    """Triton itself could not compile the kernel."""
    by: Counter[str] = field(default_factory=Counter)


class Builder:
    """Compiles in a process of its own, since a changed Triton may crash."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def __call__(self, kernel: str, change: str | None, cache: Path) -> tuple[str, int]:
        self._pool = self._pool or ProcessPoolExecutor(1, get_context("spawn"), _silence)
        try:
            return self._pool.submit(_build, kernel, change, cache).result()
        except BrokenProcessPool:
            self._pool = None
            raise


def _silence() -> None:
    """A pass that fails prints its whole module."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _build(kernel: str, name: str | None, cache: Path) -> tuple[str, int]:
    """What the GPU would get, without the line numbers."""
    example, change = KERNELS[kernel], (HARMFUL | HARMLESS).get(name)
    shutil.rmtree(cache, ignore_errors=True)
    with triton.knobs.cache.scope(), changed_compiler(change) if change else nullcontext():
        triton.knobs.cache.dir = str(cache)
        compiled = compile_example(example)
    code = compiled.asm["ptx"].partition(".section")[0]
    return re.sub(
        r"(?m)^\s*(\.loc|\.file|//|\$L__tmp).*\n|//.*", "", code
    ), compiled.metadata.shared


def judged(cache: Path, **baseline: Path) -> Verdict:
    verdict = check(cache, max_gap=5, strict=True, **baseline)
    assert not verdict.report.errors, verdict.report.errors
    return verdict


def try_changes(kernels: list[str], changes: list[str], scratch: Path) -> bool:
    tallies = {name: Tally() for name in changes}
    cache, baseline, wrong = scratch / "cache", scratch / "baseline.json", 0
    build = Builder()
    for kernel in kernels:
        print(kernel, flush=True)
        baseline.unlink(missing_ok=True)
        plain = build(kernel, None, cache)
        judged(cache, write_baseline=baseline)
        for name, tally in tallies.items():
            try:
                built = build(kernel, name, cache)
            except RuntimeError:
                tally.refused += 1
                wrong += name in HARMLESS
                continue
            verdict = judged(cache, baseline=baseline)
            must_fail = name in HARMFUL and built != plain
            tally.touched += built != plain
            tally.failed += verdict.outcome == "failed"
            tally.by.update({one.title for one in verdict.checks if one.outcome == "failed"})
            if verdict.outcome != ("failed" if must_fail else "passed"):
                wrong += 1
                print(f"WRONG: {kernel}, where {name}: {plain_text(verdict)}", flush=True)
    print(f"Triton {triton.__version__}, {len(kernels)} kernels")
    for name, tally in tallies.items():
        by = ", ".join(f"{title} {count}" for title, count in tally.by.most_common())
        refused = f", {tally.refused} do not compile" * bool(tally.refused)
        print(f"{name}: touches {tally.touched}, {tally.failed} fail{refused}; {by}".rstrip("; "))
    harmful = [tally for name, tally in tallies.items() if name in HARMFUL]
    print(f"{sum(one.touched for one in harmful)} harmed builds; {wrong} wrong verdicts")
    return not wrong and any(one.touched for one in harmful)


def same_under_load() -> bool:
    """The limit is so low that some searches end at it, where a clock would matter most."""
    examples = Path(__file__).resolve().parent.parent / "examples" / "ir"
    command = [sys.executable, "-m", "ttsolve", "check", "--json", "--no-triton"]
    command += ["--max-gap", "1", "--time-limit", "0.002"]
    command += [str(examples / f"{name}.ttgir") for name in UNDER_LOAD]

    def verdict() -> str:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        kernels = json.loads(result.stdout)["kernels"]
        return json.dumps([result.returncode, [kernel["checks"] for kernel in kernels]])

    quiet = verdict()
    spin = [sys.executable, "-c", "while True: pass"]
    load = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
    try:
        same = sum(verdict() == quiet for _ in range(RUNS_UNDER_LOAD))
    finally:
        for process in load:
            process.kill()
    outcomes = Counter(check["outcome"] for checks in json.loads(quiet)[1] for check in checks)
    print(f"under load: {same} of {RUNS_UNDER_LOAD} runs equal the first, {dict(outcomes)}")
    return same == RUNS_UNDER_LOAD


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", action="store_true", help=f"only {SAMPLE[0]}")
    parser.add_argument("--kernel", action="append", choices=KERNELS)
    parser.add_argument("--change", default="", help="only the changes with this in their name")
    parser.add_argument("--under-load", action="store_true", help="repeat a run on busy cores")
    arguments = parser.parse_args()
    if arguments.under_load:
        return same_under_load()
    kernels = arguments.kernel or list(SAMPLE if arguments.sample else KERNELS)
    changes = [name for name in HARMFUL | HARMLESS if re.search(arguments.change, name)]
    with tempfile.TemporaryDirectory() as folder:
        return try_changes(kernels, changes, Path(folder))


if __name__ == "__main__":
    sys.exit(not main())
