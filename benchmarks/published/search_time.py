"""How long `ttsolve schedule --search options` takes on each launch outside the fit. Needs no GPU.

Each has a process of its own and empty caches. Exits with 1 if one takes too long.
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

import table

MOST_SECONDS = 20


def seconds_for(launch: table.Launch, folder: Path) -> float:
    command = [sys.executable, "-m", "ttsolve", "schedule", str(folder), "--search", "options"]
    command += ["--grid", str(launch.blocks)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | dict.fromkeys(("TRITON_CACHE_DIR", "XDG_CACHE_HOME"), cache)
        started = time.monotonic()
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ir", type=Path, help="the folder of build.py named after Triton's version")
    parser.add_argument("--match", default="", help="a part of the launches' names")
    arguments = parser.parse_args()
    times = []
    for launch in table.load():
        folder = arguments.ir / launch.name
        if (
            launch.package not in table.FITTED
            and arguments.match in launch.name
            and folder.exists()
        ):
            times.append(seconds_for(launch, folder))
            print(f"{times[-1]:5.1f} s  {launch.name}", flush=True)
    if not times:
        parser.error(f"{arguments.ir} has the IR of no such launch")
    slow = sum(each > MOST_SECONDS for each in times)
    print(
        f"{len(times)} launches: {statistics.median(times):.1f} s at the median, "
        f"{max(times):.1f} s at most, and {slow} over {MOST_SECONDS} s"
    )
    return int(bool(slow))


if __name__ == "__main__":
    sys.exit(main())
