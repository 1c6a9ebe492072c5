"""Analyse a corpus and write docs/results.md: everything on `before`, then memory on `final`."""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import page
import psutil

from ttsolve.batch.pool import in_processes
from ttsolve.batch.runner import analyze_kernel
from ttsolve.compiler import installed
from ttsolve.heuristics.rules import rules_for_version
from ttsolve.inputs.paths import load_kernels
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole
from ttsolve.options import ANALYSES, SEARCHES, Options

FORMAT = 2
ANALYSES_OF = {"before": ANALYSES, "final": ("memory",)}
OTHER_SEARCHES = [name for name in SEARCHES if name not in ("latencies", "facts", "all")]


class Task(NamedTuple):
    case: str
    path: str
    options: Options
    only: tuple[str, ...]


def cpu_seconds() -> float:
    """Of this process and of Triton's, which is its child."""
    this, spent = psutil.Process(), 0.0
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            spent += sum(process.cpu_times()[:4])
    return spent


def analysed(task: Task) -> dict[str, Any]:
    """The kernel's JSON object, with the seconds of CPU that each analysis took."""
    kernel = next(load_kernels(task.path, task.options))
    if isinstance(kernel, InputError):
        return {"errors": [kernel.cause]}
    record: dict[str, Any] = {"seconds": {}, "errors": []}
    for name in task.only:
        started = cpu_seconds()
        report = analyze_kernel(kernel, task.options, [name])
        record["seconds"][name] = cpu_seconds() - started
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


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="what benchmarks/published/build.py made, or its parent")
    add("output", type=Path, nargs="?", help="save the run in this JSON file, and write no page")
    add("--page", type=Path, default=page.PAGE, help="the page whose tables are rewritten")
    add("--search", nargs="*", choices=OTHER_SEARCHES, default=None, help="besides latencies")
    add("--every", type=int, default=1, help="only every n-th case, in all versions")
    add("--search-every", type=int, default=1, help="the other searches on every n-th with a loop")
    add("--time-limit", type=float, default=Options().time_limit, help="in the solvers' work")
    add("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    folders = (arguments.corpus, arguments.corpus / "corpus")
    if not (found := [each for each in folders if (each / "index.jsonl").is_file()]):
        parser.error(
            f"{arguments.corpus} has no index.jsonl. To make a corpus: "
            f"python benchmarks/published/build.py {arguments.corpus}"
        )
    if not (found[0] / "index.jsonl").read_text().strip():
        parser.error(f"{found[0]} holds no kernel with a loop")
    if not min(arguments.every, arguments.search_every, arguments.jobs, arguments.time_limit) > 0:
        parser.error("--every, --search-every, --jobs and --time-limit must be above 0")
    if not arguments.output and not arguments.page.is_file():
        parser.error(f"{arguments.page} is missing: --page takes a copy of {page.PAGE.name}")
    if arguments.search is None:
        arguments.search = [] if arguments.output else OTHER_SEARCHES
    arguments.corpus = found[0]
    return arguments


def task_of(corpus: Path, case: dict[str, Any], stage: str, limit: float) -> Task:
    """A stage is `before`, `final`, or a search, which starts from `before`."""
    options = Options(
        rules=rules_for_version(case["triton"]),
        num_stages=case["num_stages"],
        grid=math.prod(case.get("grid", [0])) or None,
        time_limit=limit,
        deterministic=True,
    )
    file = f"{'final' if stage == 'final' else 'before'}.ttgir.gz"
    if "file" in case:  # as in Triton's cache, where the other stages are found beside it
        file = case["file"]
        file = file.replace(".ttgir", ".before.ttgir") if stage == "before" else file
    if stage not in ANALYSES_OF:
        options = replace(options, search=(stage,))
    only = ANALYSES_OF.get(stage, ("schedule",))
    return Task(case["case"], str(corpus / case["case"] / file), options, only)


def scheduled(run: dict[str, Any]) -> list[str]:
    """The cases with a loop that can be pipelined, without their versions."""
    found = (name for name, case in run["cases"].items() if page.schedules([case]))
    return sorted({name.partition("/")[2] for name in found})


def main() -> None:
    arguments = read_arguments()
    corpus = arguments.corpus
    index = [json.loads(line) for line in (corpus / "index.jsonl").read_text().splitlines()]
    names = sorted({case["case"].partition("/")[2] for case in index})[:: arguments.every]
    chosen = [case for case in index if case["case"].partition("/")[2] in names]
    described = ("triton", "sm", "package", "kernel")
    run: dict[str, Any] = {
        "format": FORMAT,
        "corpus": len(index),
        "searches": arguments.search,
        "jobs": arguments.jobs,
        "machine": f"{os.cpu_count()} cores ({platform.machine()})",
        "load": os.getloadavg()[0],
        "triton": installed.triton_version(),
        "time_limit": arguments.time_limit,
        "cases": {case["case"]: {key: case[key] for key in described} for case in chosen},
    }
    stages = [*ANALYSES_OF, *arguments.search]
    for stage in stages:
        some = names if stage in ANALYSES_OF else scheduled(run)[:: arguments.search_every]
        cases = (case for case in chosen if case["case"].partition("/")[2] in some)
        tasks = [task_of(corpus, case, stage, arguments.time_limit) for case in cases]
        with watched() as run[stage]:
            for task, record in in_processes(analysed, tasks, arguments.jobs):
                record = run["cases"][task.case][stage] = record or {"errors": ["its process died"]}
                for error in record["errors"]:
                    print(f"{task.case} ({stage}): {error}", file=sys.stderr)
        seconds, megabytes = run[stage]["seconds"], run[stage]["peak_bytes"] / 1e6
        print(
            f"{len(tasks)} cases, {stage}: {seconds:.0f} s, at most {megabytes:.0f} MB", flush=True
        )
    write_whole(arguments.output or corpus / "run.json", json.dumps(run))
    if not arguments.output:
        page.write(run, arguments.page)
    records = (case[stage] for case in run["cases"].values() for stage in stages if stage in case)
    sys.exit(any(record["errors"] for record in records))


if __name__ == "__main__":
    main()
