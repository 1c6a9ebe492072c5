"""Time published attention kernels as shipped, and under `ttsolve run --apply --search roles`.

Each workload runs in two processes, through its package's own entry point and autotuner. When both
are ready they take turns on the GPU, in shuffled rounds, and PyTorch's profiler times each kernel.
Needs a Hopper GPU, and the packages of ../published/requirements.txt.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from select import select
from typing import TextIO

sys.path.append(str(Path(__file__).parents[1] / "published"))

import workloads
from gpu_lock import GpuLock
from workloads.workload import private_caches

SIDES = ("shipped", "applied")
_REST_CYCLES = 8_000_000  # keeps the GPU under its power limit
_SECONDS_FOR_A_STEP = 10


def serve(name: str, side: str, folder: Path, replies: TextIO) -> None:
    """Prepare a workload, and then take a step for each line read. Ends with their times."""
    import torch
    import triton.testing
    from torch.profiler import ProfilerActivity, profile

    lock = GpuLock()
    lock.around(triton.testing, "do_bench", first=lambda call, *_: call())
    if side == "applied":
        from ttsolve.live import deciding

        lock.around(deciding, "try_builds")

    def reseed() -> None:
        """A package that draws a seed for each call has Triton compile again for some."""
        torch.manual_seed(0)
        random.seed(0)

    reseed()
    started = time.monotonic()
    step = workloads.WORKLOADS[name].prepare("cuda")
    reseed()
    step()
    print(f"the first step took {time.monotonic() - started:.0f} s", file=sys.stderr)
    reseed()
    torch.save([each.cpu() for each in step()], folder / f"{name}-{side}.pt")
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        print("ready", file=replies)
        for _ in sys.stdin:
            reseed()
            torch.cuda._sleep(_REST_CYCLES)
            step()
            torch.cuda.synchronize()
            print("done", file=replies)
    spent = defaultdict(list)
    for event in profiler.events():
        spent[event.name].append(event.device_time)
    print(json.dumps({kernel: statistics.median(x) for kernel, x in spent.items()}), file=replies)


class Worker:
    def __init__(self, name: str, side: str, folder: Path, logs: Path, options: list[str]) -> None:
        reading, writing = os.pipe()
        runner = "-m ttsolve run --apply --search roles --only schedule --json".split() + options
        script = [__file__, "--serve", name, side, str(folder), str(writing)]
        self.process = subprocess.Popen(
            [sys.executable, *runner * (side == "applied"), *script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=(logs / f"{name}-{side}.log").open("w"),
            pass_fds=[writing],
            env=os.environ | private_caches(folder / f"{name}-{side}") | {"OMP_NUM_THREADS": "1"},
            text=True,
        )
        os.close(writing)
        self._replies = os.fdopen(reading)

    def reply(self, seconds: float) -> str:
        has_answered = select([self._replies], [], [], seconds)[0]
        if not (line := self._replies.readline() if has_answered else ""):
            raise RuntimeError("it failed or took too long: see its logs")
        return line


def largest_error(name: str, folder: Path) -> float:
    import torch

    pairs = zip(*(torch.load(folder / f"{name}-{side}.pt") for side in SIDES), strict=True)
    return max(float((a.float() - b.float()).abs().max() / a.abs().max()) for a, b in pairs)


def measure(name: str, folder: Path, arguments: argparse.Namespace) -> list[float]:
    """The speed-up of each kernel that was emitted."""
    options = ["--time-limit", str(arguments.time_limit)]
    workers = [Worker(name, side, folder, arguments.logs, options) for side in SIDES]
    try:
        deadline = time.monotonic() + arguments.seconds
        for worker in workers:
            worker.reply(max(deadline - time.monotonic(), 0))
        with GpuLock().held():
            for _ in range(arguments.rounds):
                for worker in random.sample(workers, len(workers)):
                    print(file=worker.process.stdin, flush=True)
                    worker.reply(_SECONDS_FOR_A_STEP)
        times = []
        for worker in workers:
            worker.process.stdin.close()
            times.append(json.loads(worker.reply(60)))
        outcomes = json.load(workers[1].process.stdout)["outcomes"]
    except RuntimeError as failure:
        print(f"{name}: {failure}", flush=True)
        return []
    finally:
        for worker in workers:
            worker.process.kill()
    (arguments.logs / f"{name}.json").write_text(json.dumps([times, outcomes], indent=1))
    lines, gains = (
        [f"{name}: results differ by {largest_error(name, folder):.1e} of the largest"],
        [],
    )
    for kernel in dict.fromkeys(each["name"] for each in outcomes if each["milliseconds"]):
        shipped, applied = (each.get(kernel, math.nan) for each in times)
        messages = (each["message"] for each in outcomes if each["name"] == kernel)
        is_emitted = any("applied a schedule of every op" in each for each in messages)
        gains += [shipped / applied] * is_emitted
        figures = f"{shipped:.0f} -> {applied:.0f} us, {shipped / applied:.3f}x"
        lines.append(f"  {kernel}: {figures}{', emitted' * is_emitted}")
    print("\n".join(lines), flush=True)
    return gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["attention-*"], help="patterns of workloads")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=900, help="allowed for preparing")
    parser.add_argument("--time-limit", type=float, default=10, help="as for `run`")
    parser.add_argument("--logs", type=Path, default=Path(), help="a folder")
    parser.add_argument("--serve", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        name, side, folder, pipe = arguments.serve
        return serve(name, side, Path(folder), os.fdopen(int(pipe), "w", buffering=1))
    names = [each.name for each in workloads.select(arguments.only)]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(names)) as pool:
        measured = pool.map(lambda name: measure(name, Path(scratch), arguments), names)
        gains = [gain for each in measured for gain in each]
    print(f"{len(gains)} emitted: {statistics.geometric_mean(gains or [1]):.3f}x")


if __name__ == "__main__":
    main()
