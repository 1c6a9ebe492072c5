"""Analyse the corpus and save the run: everything on `before`, then memory on `final`."""

from __future__ import annotations

import argparse
import json
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ttsolve.batch.pool import in_processes
from ttsolve.batch.runner import analyze_kernel
from ttsolve.compiler import installed
from ttsolve.heuristics.rules import rules_for_version
from ttsolve.inputs.paths import load_kernels
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole
from ttsolve.options import ANALYSES, Options

FORMAT = 1
ANALYSES_OF = {"before": ANALYSES, "final": ("memory",)}


class Task(NamedTuple):
    case: str
    path: str
    options: Options
    only: tuple[str, ...]


def analysed(task: Task) -> dict[str, Any]:
    """The kernel's JSON object, with the seconds that each analysis took."""
    kernel = next(load_kernels(task.path, task.options))
    if isinstance(kernel, InputError):
        return {"errors": [kernel.cause]}
    record: dict[str, Any] = {"seconds": {}, "errors": []}
    for name in task.only:
        started = time.perf_counter()
        report = analyze_kernel(kernel, task.options, [name])
        record["seconds"][name] = time.perf_counter() - started
        record["errors"] += [error.cause for error in report.errors]
        record |= report.to_json()
    return record


@contextmanager
def watched() -> Iterator[dict[str, float]]:
    """Wall time; and CPU time and peak resident memory, summed over this process and all below."""
    figures, stop = {"seconds": 0.0, "peak_bytes": 0.0}, threading.Event()

    spent: dict[int, float] = {}
    before = sum(psutil.Process().cpu_times()[:2])

    def sample() -> None:
        this = psutil.Process()
        while not stop.wait(0.1):
            with suppress(psutil.Error):
                tree = [this, *this.children(recursive=True)]
                resident = sum(process.memory_info().rss for process in tree)
                figures["peak_bytes"] = max(figures["peak_bytes"], resident)
                spent.update({process.pid: sum(process.cpu_times()[:2]) for process in tree})

    started = time.perf_counter()
    threading.Thread(target=sample, daemon=True).start()
    try:
        yield figures
    finally:
        stop.set()
        figures["cpu_seconds"] = sum(spent.values()) - before
        figures["seconds"] = time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/")
    parser.add_argument("output", type=Path, help="the JSON file to save the run in")
    parser.add_argument(
        "--every", type=int, default=1, help="only every n-th case, in all versions"
    )
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    corpus = arguments.data / "corpus"
    index = [json.loads(line) for line in (corpus / "index.jsonl").read_text().splitlines()]
    names = sorted({case["case"].partition("/")[2] for case in index})[:: arguments.every]
    chosen = [case for case in index if case["case"].partition("/")[2] in names]
    run: dict[str, Any] = {
        "format": FORMAT,
        "corpus": len(index),
        "jobs": arguments.jobs,
        "machine": f"{os.cpu_count()} cores ({platform.machine()})",
        "load": os.getloadavg()[0],
        "triton": installed.triton_version(),
        "time_limit": Options().time_limit,
        "cases": {case["case"]: {"triton": case["triton"], "sm": case["sm"]} for case in chosen},
    }
    for stage, only in ANALYSES_OF.items():
        tasks = [
            Task(
                case["case"],
                str(corpus / case["case"] / f"{stage}.ttgir.gz"),
                Options(rules=rules_for_version(case["triton"]), num_stages=case["num_stages"]),
                only,
            )
            for case in chosen
        ]
        with watched() as run[stage]:
            for task, record in in_processes(analysed, tasks, arguments.jobs):
                record = run["cases"][task.case][stage] = record or {"errors": ["its process died"]}
                for error in record["errors"]:
                    print(f"{task.case} ({stage}): {error}", file=sys.stderr)
        seconds, megabytes = run[stage]["seconds"], run[stage]["peak_bytes"] / 1e6
        print(
            f"{len(tasks)} {stage} files: {seconds:.0f} s, at most {megabytes:.0f} MB", flush=True
        )
    write_whole(arguments.output, json.dumps(run))
    sys.exit(any(case[stage]["errors"] for case in run["cases"].values() for stage in ANALYSES_OF))


if __name__ == "__main__":
    main()
