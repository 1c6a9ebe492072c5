"""A full `ttsolve analyze` of a kernel beside one Triton compile of it, one process each.

The kernels are the examples. Each is compiled into an empty cache, which is then analysed with no
earlier answers kept. Needs Triton; run it on an idle machine.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
COMPILE = "import sys, regenerate as r; r.compile_example(r.EXAMPLES[sys.argv[1]])"
TTSOLVE = [sys.executable, "-m", "ttsolve"]


def seconds(command: list[str], **variables: str) -> float:
    started = time.perf_counter()
    environment = os.environ | variables
    subprocess.run(command, cwd=EXAMPLES, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def one_round(name: str) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as answers:
        return (
            seconds([sys.executable, "-c", COMPILE, name], TRITON_CACHE_DIR=cache),
            seconds([*TTSOLVE, "analyze", cache], TTSOLVE_CACHE_DIR=answers),
            seconds([*TTSOLVE, "analyze", "--no-triton", str(EXAMPLES / "ir" / f"{name}.ttgir")]),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    one_round("gemm")  # fills the bytecode and file caches
    ratios = []
    print(f"{'':22}compile  analyze  without Triton")
    for name in sorted(path.stem for path in (EXAMPLES / "ir").glob("*.json")):
        times = [
            statistics.median(each) for each in zip(*(one_round(name) for _ in rounds), strict=True)
        ]
        ratios.append((times[1] / times[0], times[2] / times[0]))
        print(f"{name:22}" + "".join(f"{each:5.2f} s  " for each in times), flush=True)
    asking, alone = map(statistics.median, zip(*ratios, strict=True))
    print(f"median of analyze / compile: {asking:.2f}, and {alone:.2f} without Triton")
    print(f"--help: {statistics.median(seconds([*TTSOLVE, '--help']) for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main()
