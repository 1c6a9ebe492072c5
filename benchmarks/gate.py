"""Plant regressions in real compilations, and see `ttsolve check` catch them. Needs Triton.

Each kernel is compiled into a cache, recorded in a baseline, and compiled again with one thing
wrong. Then one mixed run is repeated while other processes keep every core busy.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import triton
import triton.language as tl

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

from regenerate import EXAMPLES, Example, compile_example

from ttsolve.compiler.trial import Build, trial_allocate
from ttsolve.gate.api import check
from ttsolve.ir.target import Target

KERNELS = ("gemm", "attention", "row_distance", "blackwell_attention")
UNDER_LOAD = ("gated_gemm", "paged_attention", "blackwell_attention")
RUNS_UNDER_LOAD = 5
Plant = Callable[[Path], object]


@triton.jit
def quarters(source, target, n, KIND: tl.constexpr):
    index = n + tl.arange(0, 512)
    index = index // 4 if KIND == 1 else index % 16 if KIND == 2 else tl.arange(0, 512)
    tl.store(target + tl.arange(0, 512), tl.load(source + index))


def compiled(example: Example) -> Plant:
    def plant(cache: Path) -> triton.compiler.CompiledKernel:
        with triton.knobs.cache.scope():
            triton.knobs.cache.dir = str(cache)
            return compile_example(example)

    return plant


def allocated(final: str, example: Example, offset: Callable[[int], int], extra: int = 0) -> Plant:
    """As an allocator with a bug would leave it."""

    def plant(folder: Path) -> None:
        text = trial_allocate(
            final, Build(Target.cuda(example.capability)), allocated=True
        ).allocated
        text = re.sub(r"(?<=allocation.offset = )\d+", lambda n: str(offset(int(n[0]))), text)
        text = re.sub(r"(?<=ttg.shared = )\d+", lambda n: str(int(n[0]) + extra), text)
        folder.mkdir()
        (folder / "kernel.ttgir").write_text(text)

    return plant


def trials(scratch: Path) -> Iterator[tuple[str, Plant, dict[str, list[Plant]]]]:
    """A sound build, and for each check the builds that it must fail."""
    for name in KERNELS:
        example = EXAMPLES[name]
        unpipelined = {k: 1 for k in example.constexprs if k == "STAGES"}
        deeper = dict.fromkeys(unpipelined, example.num_stages + 1)
        serial = replace(example, num_stages=1, constexprs=example.constexprs | unpipelined)
        deep = replace(
            example, num_stages=example.num_stages + 1, constexprs=example.constexprs | deeper
        )
        unaligned = [f"{kind}:1" if kind.startswith("*") else kind for kind in example.types]
        plants = {
            "cycles against the baseline": [compiled(serial)],
            "pipelining against the baseline": [compiled(serial)],
            "shared against the baseline": [compiled(deep)],
            "width against the baseline": [compiled(replace(example, types=unaligned))],
        }
        if example.capability == 100:
            wider = replace(example, constexprs=example.constexprs | {"BN": 128})
            plants["tmem against the baseline"] = [compiled(wider)]
        yield name, compiled(example), plants
        final = compiled(example)(scratch / name).asm["ttgir"]
        plants = {
            "shared gap": [allocated(final, example, lambda at: at + 8192, extra=8192)],
            "fault": [allocated(final, example, lambda at: 0)],
        }
        yield f"{name}, allocated", allocated(final, example, lambda at: at), plants
    sound, *unsound = (
        compiled(Example(quarters, ["*fp32", "*fp32", "i32:16"], {"KIND": kind}, 4, 3))
        for kind in range(3)
    )
    yield "quarters", sound, {"axis": unsound}


def catch_plants(scratch: Path) -> bool:
    planted, caught, false_alarms, sound_builds = Counter[str](), Counter[str](), 0, 0
    ir, baseline = scratch / "ir", scratch / "baseline.json"

    def failures(plant: Plant, **arguments: Path) -> set[str]:
        shutil.rmtree(ir, ignore_errors=True)
        plant(ir)
        verdict = check(ir, max_gap={"shared": 1, "tmem": 1}, **arguments)
        assert not verdict.report.errors, verdict.report.errors
        return {one.title for one in verdict.checks if one.outcome == "failed"}

    for name, sound, plants in trials(scratch):
        baseline.unlink(missing_ok=True)
        failures(sound, write_baseline=baseline)
        sound_builds += 1
        false_alarms += not check(ir, baseline=baseline).passed
        for title, builds in plants.items():
            for build in builds:
                planted[title] += 1
                if title in failures(build, baseline=baseline):
                    caught[title] += 1
                else:
                    print(f"missed: {title} in {name}", flush=True)
    for title, count in planted.items():
        print(f"{title}: caught {caught[title]} of {count}")
    print(f"sound builds that did not pass: {false_alarms} of {sound_builds}")
    return caught == planted and not false_alarms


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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        results = [catch_plants(Path(folder)), same_under_load()]
    sys.exit(not all(results))
