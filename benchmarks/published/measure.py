"""Time the published kernels over warps, stages, register caps and latencies on this GPU."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import latencies
import table
import variants
from table import Launch, Variant
from variants import Built, Source
from workers import Failed, Pool, TooLate, Worker
from workloads import select

TOLERANCE = 0.02
_CAPTURE_SECONDS, _COMPILE_SECONDS, _CHECK_SECONDS, _RACE_SECONDS = 40, 40, 10, 20
_COUNT_SECONDS, _LAST_RACES_SECONDS = 30, 20
_CAPTURING_SHARE = 0.45
_MOST_RESTARTS = 1
_WITH_LATENCIES = 2  # of a workload's kernels, the slowest
_FULL_REGISTERS = 240  # half the warps would spill most of theirs


def _on_gpu(function: str, *arguments: Any) -> Any:
    import on_gpu  # only the workloads' processes load PyTorch

    return getattr(on_gpu, function)(*arguments)


@dataclass
class Run:
    folder: Path
    scratch: Path
    pool: Pool
    deadline: float
    start: float
    heuristics: list[Path] | None
    """If not `None`, the table is of latencies, at each package's own warps and with no cap."""

    def log(self, words: str) -> None:
        print(f"{time.monotonic() - self.start:4.0f} s  {words}", flush=True)


class Session:
    """One workload's process on the GPU. If a build ruins it, the workload is run anew."""

    def __init__(self, run: Run, workload: str) -> None:
        self.run, self.workload, self.worker, self.restarts = run, workload, Worker(), 0

    def call(self, seconds: float, function: str, *arguments: Any) -> Any:
        left = self.run.deadline - time.monotonic()
        if left <= 0:
            raise TooLate
        return self.worker.call(min(seconds, left), _on_gpu, function, *arguments)

    def capture(self, seconds: float = _CAPTURE_SECONDS) -> list[tuple[Launch, Source]]:
        found, failure = self.call(seconds, "capture", self.workload, self.run.scratch)
        self.run.log(
            f"{self.workload}: {len(found)} with a loop{f'; {failure}' if failure else ''}"
        )
        return found

    def restart(self) -> None:
        self.worker.stop()
        self.restarts += 1
        if self.restarts > _MOST_RESTARTS:
            raise Failed("too many builds crashed")
        self.capture()

    def counted(self, found: list[tuple[Launch, Source]]) -> Iterator[tuple[Launch, Source]]:
        jobs = []
        for launch, source in found:
            loops = variants.count_loops(source)
            address = self.call(_COUNT_SECONDS, "place_counters", launch.name, loops)
            jobs.append(
                self.run.pool.submit(-1, variants.counting_trips, source, address, launch.grid)
            )
        for (launch, source), job in zip(found, jobs, strict=True):
            try:
                trips = self.call(_COUNT_SECONDS, "count_trips", launch.name, job.result())
            except Failed as failure:
                self.run.log(f"{launch.name}: trips not counted: {failure}")
                trips = ()
                if not job.exception():
                    self.restart()
            yield replace(launch, trips=trips), source

    def timed(self, name: str, built: list[Built]) -> tuple[Variant, ...]:
        results, rough = [each.variant for each in built], {}
        self.call(_CHECK_SECONDS, "prepare", name)
        for index, each in enumerate(built):
            if each.files is None:
                continue
            try:
                error, microseconds = self.call(_CHECK_SECONDS, "check", name, each.files)
            except Failed as failure:
                self.run.log(f"{name} {_label(each.variant)}: {failure}")
                results[index] = replace(each.variant, status="crashed")
                if not str(failure).startswith("OutOfResources"):
                    self.restart()
                    self.call(_CHECK_SECONDS, "prepare", name)
                continue
            status = "correct" if error <= TOLERANCE else "wrong"
            results[index] = replace(
                each.variant, status=status, error=float(f"{min(error, 9):.2g}")
            )
            if status == "correct":
                rough[index] = microseconds
        if not rough:
            raise Failed("no build gives the package's results")
        builds = [built[index].files for index in rough]
        times = self.call(_RACE_SECONDS, "race", name, builds, list(rough.values()))
        for index, (microseconds, spread) in zip(rough, times, strict=True):
            results[index] = replace(results[index], microseconds=microseconds, spread=spread)
        self.call(_CHECK_SECONDS, "forget", name)
        return tuple(results)


def _label(variant: Variant) -> str:
    return f"{variant.num_warps, variant.num_stages, variant.maxnreg, *variant.latencies}"


def compiled(run: Run, launch: Launch, source: Source, priority: float) -> list[Built]:
    """Raises `TooLate` rather than give a part."""

    def submit(function: Callable[..., Any], *arguments: Any) -> Future:
        return run.pool.submit(priority, function, source, *arguments)

    def assembled(wanted: list[Built]) -> list[Built]:
        jobs = {
            submit(variants.assemble, each): each
            for each in wanted
            if each.variant.status == "wanted"
        }
        done = [each for each in wanted if each.variant.status != "wanted"]
        for job, each in jobs.items():
            try:
                done.append(job.result())
            except Failed as failure:
                run.log(f"{launch.name} {_label(each.variant)}: {failure}")
                done.append(Built(replace(each.variant, status="not_compiled")))
        return done

    def listed(jobs: list[Future]) -> Iterator[Built]:
        for job in jobs:
            try:
                yield from job.result()
            except Failed as failure:
                run.log(f"{launch.name}: {failure}")

    own, trips = launch.num_warps, round(max((mean for mean, _ in launch.trips), default=0))
    ahead = latencies.wanted, launch.blocks, trips or None, run.heuristics
    if run.heuristics is not None:
        return assembled(list(listed([submit(variants.over_stages, own), submit(*ahead)])))
    warps = {own, min(2 * own, 32), 4, 8, *(each for each, _ in launch.offered)}
    jobs = [submit(variants.over_stages, each) for each in sorted(warps) if each >= own]
    if priority < _WITH_LATENCIES:
        jobs.append(submit(*ahead))
    built = assembled(list(listed(jobs)))
    at_own = (each.variant.binary for each in built if each.variant.num_warps == own)
    if min((each.registers for each in at_own if each), default=0) < _FULL_REGISTERS:
        warps.add(max(own // 2, 1))
    else:
        warps = {each for each, _ in launch.offered}
    built += assembled(list(listed([submit(variants.over_stages, n) for n in warps if n < own])))
    capped = [each for plain in built for each in variants.over_caps(source, plain)]
    if launch.maxnreg:
        pairs = (Variant(num_warps=w, num_stages=s, status="wanted") for w, s in launch.offered)
        capped += [Built(replace(each, maxnreg=launch.maxnreg)) for each in pairs]
    return built + assembled(capped)


def measure(run: Run, workloads: list[str], kernels_each: int) -> int:
    """Compiling begins with the first capture, and timing after the last."""
    sessions, pending = [Session(run, name) for name in workloads], {}
    done = {each.name for each in table.load(run.folder)}
    kernels = ThreadPoolExecutor(len(sessions) * kernels_each)
    capturing, failures = threading.Semaphore(os.cpu_count() or 1), []
    captured_by = run.start + _CAPTURING_SHARE * (run.deadline - run.start)

    def begin(position: int, session: Session) -> None:
        try:
            with capturing:
                found = session.capture(captured_by - time.monotonic())[:kernels_each]
            wanted = [each for each in found if each[0].name not in done]
            for rank, (launch, source) in enumerate(session.counted(wanted)):
                priority = rank + position / len(sessions)
                job = kernels.submit(compiled, run, launch, source, priority)
                pending[job] = session, launch
        except (Failed, TooLate) as failure:
            run.log(f"{session.workload}: {failure!r}")
            failures.append(failure)

    with ThreadPoolExecutor(len(sessions)) as threads:
        list(threads.map(begin, range(len(sessions)), sessions))
    try:
        for job in as_completed(pending):
            session, launch = pending[job]
            try:
                built, began = job.result(), time.monotonic()
                launch = replace(launch, variants=session.timed(launch.name, built))
            except Exception as failure:
                run.log(f"{launch.name}: {failure!r}")
                failures.append(failure)
                continue
            table.append(run.folder, launch)
            statuses = [each.status for each in launch.variants]
            run.log(
                f"{launch.name}: {statuses.count('correct')} timed in "
                f"{time.monotonic() - began:.1f} s, {statuses.count('wrong')} wrong"
            )
    finally:
        for session in sessions:
            session.worker.stop()
    return len(failures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="the table; launches already in it are left alone")
    add("--only", nargs="+", default=["*"], help="packages, or workloads such as 'attention-*'")
    add("--kernels", type=int, default=4, help="how many of each workload's, the slowest first")
    add("--seconds", type=float, default=3600, help="end by then, with the launches that are whole")
    add("--ir", type=Path, help="a folder for the TTIR of what was launched")
    add(
        "--latencies",
        nargs="*",
        type=Path,
        metavar="HEURISTIC",
        help="time more latencies, these files' answers too, and no other warps or caps",
    )
    arguments = parser.parse_args()
    try:
        workloads = [each.name for each in select(arguments.only)]
    except ValueError as error:
        parser.error(str(error))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    deadline = start + arguments.seconds
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ["TRITON_CACHE_DIR"] = f"{scratch}/triton"
        pool = Pool(os.cpu_count() or 1, _COMPILE_SECONDS, deadline - _LAST_RACES_SECONDS)
        run = Run(arguments.folder, Path(scratch), pool, deadline, start, arguments.latencies)
        try:
            failures = measure(run, workloads, arguments.kernels)
        finally:
            pool.close()
        if arguments.ir and (run.scratch / "ir").exists():
            unwanted = shutil.ignore_patterns("*.ttgir", "counting.*")
            shutil.copytree(run.scratch / "ir", arguments.ir, ignore=unwanted, dirs_exist_ok=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
