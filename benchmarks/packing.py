"""`ttsolve pack` beside OmniMalloc on MiniMalloc's instances, and on 5,000 random buffers.

Each solver gets a process of its own, so times include its start. Exits 1 if a target is missed.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ttsolve.ir.problems.files import load_problem, save_problem
from ttsolve.ir.problems.packing import Buffer, Packing, PackingProblem
from ttsolve.solver.memory.packing_check import packing_faults

SECONDS_FOR_ALL, SECONDS_FOR_MOST, MOST = 20, 4, 7
LARGE_SECONDS, LARGE_SLACK, LARGE_BYTES = 5, 2, 2 * 2**30


def timed(*command: str) -> tuple[str, float, float, int]:
    """The output, wall-clock seconds, CPU seconds and peak bytes of a Python process."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    return (
        output,
        time.perf_counter() - start,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1024,
    )


def ttsolve(problem: PackingProblem, path: Path, seconds: int) -> tuple[dict, float, float, int]:
    save_problem(path, problem)
    options = ["--time-limit", str(seconds), "--json"]
    options += ["--capacity", str(problem.capacity)] if problem.capacity else []
    output, *usage = timed("-m", "ttsolve", "pack", str(path), *options)
    answer = json.loads(output)
    if answer["best"] is not None:
        packing = Packing(tuple(buffer["offset"] for buffer in answer["buffers"]))
        assert not any(packing_faults(problem, packing))
    return answer, *usage


OMNIMALLOC = """
import csv, sys
from omnimalloc import Allocation
from omnimalloc.allocators.supermalloc import SupermallocAllocator

path, capacity, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
rows = [[int(row[key]) for key in ("size", "lower", "upper")] for row in csv.DictReader(open(path))]
# It only minimises: a buffer as large as the capacity, after all others, makes it stop there.
end = max(upper for _, _, upper in rows)
buffers = tuple(Allocation(at, *row) for at, row in enumerate([*rows, (capacity, end, end + 1)]))
# With fewer than six threads it never aims straight at its bound, and mostly times out.
print(SupermallocAllocator(timeout=seconds, num_threads=6).solve(buffers).peak)
"""


def variants(problem: PackingProblem) -> dict[str, PackingProblem]:
    shuffled = random.Random(0).sample(problem.buffers, len(problem.buffers))
    end = max(buffer.live.stop for buffer in shuffled)
    mirrored = [replace(b, live=range(end - b.live.stop, end - b.live.start)) for b in shuffled]
    return {
        "as given": problem,
        "shuffled": replace(problem, buffers=tuple(shuffled)),
        "reversed": replace(problem, buffers=tuple(mirrored)),
    }


def instances(folder: Path, path: Path) -> bool:
    times: dict[str, list[float]] = {}
    table = csv.writer(sys.stdout, delimiter="\t")
    table.writerow(["file", "rows", "ttsolve s", "cpu s", "omnimalloc s", "cpu s"])
    for file in sorted(folder.glob("*.csv")):
        capacity = int(file.suffixes[0][1:])
        for name, problem in variants(replace(load_problem(file), capacity=capacity)).items():
            answer, wall, cpu, _ = ttsolve(problem, path, SECONDS_FOR_ALL)
            wall = wall if answer["best"] else float("inf")
            peak, *theirs, _ = timed(
                "-c", OMNIMALLOC, str(path), str(capacity), str(SECONDS_FOR_ALL)
            )
            theirs[0] = theirs[0] if int(peak) <= capacity else float("inf")
            table.writerow([file.name[0], name, *(f"{one:.2f}" for one in (wall, cpu, *theirs))])
            times.setdefault(name, []).append(wall)
    for name, walls in times.items():
        quick = sum(wall <= SECONDS_FOR_MOST for wall in walls)
        print(
            f"{name}: {quick} of {len(walls)} in {SECONDS_FOR_MOST} s, slowest {max(walls):.1f} s"
        )
    return bool(times) and all(
        max(walls) <= SECONDS_FOR_ALL and sorted(walls)[:MOST][-1] <= SECONDS_FOR_MOST
        for walls in times.values()
    )


def large(path: Path) -> bool:
    passed = True
    for longest in (50, 1000, 10000):
        rng = random.Random(longest)
        buffers = tuple(
            Buffer(
                str(index),
                range(start := rng.randrange(10000), start + rng.randint(1, longest)),
                rng.randint(1, 4096),
                rng.choice([1, 16, 64]),
            )
            for index in range(5000)
        )
        answer, wall, _, memory = ttsolve(PackingProblem(buffers), path, LARGE_SECONDS)
        print(
            f"5,000 buffers, lives up to {longest}: {answer['best'] / answer['bound']:.3f} times "
            f"the bound in {wall:.1f} s and {memory >> 20} MiB, with a limit of {LARGE_SECONDS} s"
        )
        passed &= wall <= LARGE_SECONDS + LARGE_SLACK and memory <= LARGE_BYTES
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds minimalloc/")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "problem.csv"
        return 0 if instances(data / "minimalloc", path) & large(path) else 1


if __name__ == "__main__":
    sys.exit(main())
