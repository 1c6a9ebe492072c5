"""Time published workloads as shipped, under `run --apply`, and with the best options there are.

Each workload has a process of its own, and a line in FOLDER/under_run.jsonl as soon as it is done.
Workloads that the file has are left alone. Exits with 1 if one is missing or a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import table
from measure import TOLERANCE
from workers import Failed, Worker
from workloads import WORKLOADS, select

MOST_OVER_BEST, MOST_OVER_SHIPPED = 1.03, 1.02
# The widest search goes first, so that it finds the caches empty.
ARMS = {"all": {"search": ("all",)}, "apply": {}, "6 stages": {"max_stages": 6}}
Record = dict[str, Any]


def _in_worker(*arguments: Any) -> Record:
    import sessions  # only the workloads' processes load PyTorch

    return sessions.compare(*arguments)


def total(record: Record, arm: str) -> float:
    """Microseconds in all the Triton kernels of one step."""
    return sum(each["launches"] * each["microseconds"][arm] for each in record["kernels"])


def line_of(record: Record) -> str:
    shipped = total(record, "shipped")
    gains = (f"{shipped / total(record, arm):.3f}" for arm in (*ARMS, "best"))
    return f"| {record['workload']} | {shipped:.0f} | {' | '.join(gains)} |"


def verdicts(records: list[Record]) -> Iterator[tuple[str, bool]]:
    for arm in (*ARMS, "best"):
        gains = {x["workload"]: total(x, "shipped") / total(x, arm) for x in records}
        mean, worst = statistics.geometric_mean(gains.values()), min(gains, key=gains.get)
        line = f"{arm}: {mean:.3f}x as fast as shipped; least {gains[worst]:.3f}x, for {worst}"
        yield line, gains[worst] * MOST_OVER_SHIPPED >= 1
    kernels = [each for record in records for each in record["kernels"]]
    searched = [each["microseconds"] for each in kernels if each["brute_force"]]
    for what, ratios in {
        "workloads": [total(each, "all") / total(each, "best") for each in records],
        "launches of the table": [each["all"] / each["best"] for each in searched],
    }.items():
        mean = statistics.geometric_mean(ratios or [1])
        line = f"all, over the best time, on {len(ratios)} {what}: {mean:.3f}"
        yield f"{line}; worst {max(ratios, default=1):.2f}", mean <= MOST_OVER_BEST
    steady = [x for x in kernels if x["errors"]["shipped"] <= TOLERANCE]  # atomics may order a list
    error, name = max((max(x["errors"].values()), x["name"]) for x in steady)
    yield f"the largest error is {error:.1e} of the largest value, in {name}", error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add(
        "--only",
        nargs="+",
        default=[name for name, each in WORKLOADS.items() if each.package not in table.FITTED],
        help="packages, or workloads such as 'loss-*'; default: the packages outside the fit",
    )
    add("--jobs", type=int, default=max((os.cpu_count() or 1) // 2, 1), help="workloads at a time")
    add(
        "--seconds", type=float, default=3600, help="end by then, with the workloads that are whole"
    )
    add("--table", type=Path, default=table.FOLDER, help="from measure.py")
    add("--best-of", type=int, default=4, help="of the table's fastest options, timed again here")
    arguments = parser.parse_args()
    try:
        names = [each.name for each in select(arguments.only)]
    except ValueError as error:
        parser.error(str(error))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    file, launches = arguments.folder / "under_run.jsonl", table.load(arguments.table)
    records = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    deadline = time.monotonic() + arguments.seconds
    print(
        f"| workload | shipped, us | {' | '.join(ARMS)} | best |", *map(line_of, records), sep="\n"
    )

    def measure(name: str) -> None:
        worker, own = Worker(), [each for each in launches if each.workload == name]
        given = name, Path(scratch), ARMS, own, arguments.best_of
        try:
            if (left := deadline - time.monotonic()) > 0:
                records.append(record := worker.call(left, _in_worker, *given))
                with file.open("a") as lines:
                    lines.write(json.dumps(record) + "\n")
                print(line_of(record), flush=True)
        except Failed as failure:
            print(f"{name}: {failure}", flush=True)
        finally:
            worker.stop()

    def missing() -> list[str]:
        return [name for name in names if all(each["workload"] != name for each in records)]

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ThreadPoolExecutor(arguments.jobs) as threads,
    ):
        list(threads.map(measure, missing()))
    found = list(verdicts(records)) if records else []
    found += [(f"not measured: {', '.join(missing())}", False)] * bool(missing())
    for line, is_met in found:
        print("ok    " if is_met else "MISSED", line)
    return int(not all(is_met for _, is_met in found))


if __name__ == "__main__":
    sys.exit(main())
