"""Build the IR of published kernels, or of your own script's, with the installed Triton and no GPU.

Nothing is installed: requirements.txt, beside this file, says what to install.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import recording
from recording import Case, Recording
from workloads import select

from ttsolve.inputs.paths import load_kernels
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options

REQUIREMENTS = Path(__file__).resolve().with_name("requirements.txt")
# In two steps, since flag-gems pins a numpy that it does not need and that ttsolve cannot use.
INSTALL = f"pip install -r {REQUIREMENTS} && pip install {REQUIREMENTS.parents[2]} triton"
_REMOVED = re.compile("NotImplementedError: .* been removed")
Launchers = dict[str, Callable[[], Recording]]


def recorded(launchers: Launchers, sm: int, configs: int) -> Iterator[Recording]:
    """In a process of their own. If the compiler crashes, the rest go on in another."""
    left = dict(launchers)
    spawn = multiprocessing.get_context("spawn")
    while left:
        with (
            tempfile.TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, spawn, recording.start, (sm, configs, Path(scratch))) as process,
        ):
            died = False
            while left and not died:
                name = next(iter(left))
                try:
                    result = process.submit(left.pop(name)).result()
                except BrokenProcessPool:
                    result, died = Recording(failure="its process died"), True
                failure = f"; FAILED: {result.failure}" if result.failure else ""
                print(f"{name}, sm_{sm}: {len(result.cases)} with a loop{failure}", flush=True)
                yield result


def add_unscheduled(final: Path) -> None:
    """So that the loops can be scheduled anew under another Triton, or none."""
    kernel = next(load_kernels(str(final), Options()))
    if not isinstance(kernel, InputError) and kernel.before:
        write_whole(final.with_suffix(".before.ttgir"), print_module(kernel.before.module))


def add_to_index(folder: Path, cases: list[Case]) -> None:
    index = folder / "index.jsonl"
    earlier = map(json.loads, index.read_text().splitlines()) if index.exists() else []
    by_name = {case["case"]: case for case in [*earlier, *cases]}
    write_whole(index, "".join(json.dumps(by_name[name]) + "\n" for name in sorted(by_name)))


def launchers_by_package(arguments: argparse.Namespace, sm: int) -> list[Launchers]:
    if command := arguments.script:
        return [{command[0]: partial(recording.record_script, command, arguments.folder)}]
    packages: dict[str, Launchers] = defaultdict(dict)
    for workload in select(arguments.only):
        if workload.oldest_sm <= sm <= workload.newest_sm:
            record = partial(recording.record_workload, workload.name, arguments.folder)
            packages[workload.package][workload.name] = record
    return list(packages.values())


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="where the IR and index.jsonl go; earlier builds there stay")
    add("--sm", type=int, nargs="+", choices=(80, 90, 100), default=[90])
    add("--only", nargs="+", default=["*"], help="packages, or workloads such as 'attention-*'")
    add("--configs", type=int, default=1, help="how many tile shapes of each autotuned kernel")
    add("--jobs", type=int, default=2)
    add("--script", nargs=argparse.REMAINDER, help="your own script, and then its arguments")
    arguments = parser.parse_args()
    arguments.folder = arguments.folder.resolve()
    for needed in ("torch", "triton"):
        if not find_spec(needed):
            parser.error(f"{needed} is not installed: {INSTALL}")
    if arguments.script is not None and not Path([*arguments.script, ""][0]).is_file():
        parser.error("--script needs a Python file")
    if min(arguments.configs, arguments.jobs) < 1:
        parser.error("--configs and --jobs must be 1 or more")
    try:
        select(arguments.only)
        arguments.folder.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return arguments


def main() -> None:
    arguments = read_arguments()
    cases: list[Case] = []
    failures: list[str] = []
    with ThreadPoolExecutor(arguments.jobs) as threads:
        jobs = [
            threads.submit(list, recorded(launchers, sm, arguments.configs))
            for sm in arguments.sm
            for launchers in launchers_by_package(arguments, sm)
        ]
        for job in jobs:
            for result in job.result():
                for case in result.cases:
                    add_unscheduled(arguments.folder / case["case"] / case["file"])
                add_to_index(arguments.folder, result.cases)
                cases += result.cases
                failures += filter(None, [result.failure])
    kernels = {(case["module"], case["kernel"]) for case in cases}
    print(f"{len(cases)} builds of {len(kernels)} kernels are in {arguments.folder}")
    too_old = [] if arguments.script else [each for each in failures if _REMOVED.match(each)]
    if too_old:
        print(f"{len(too_old)} launchers are left out, since they need an older Triton")
    if failures := [each for each in failures if each not in too_old]:
        print(f"{len(failures)} of the launchers failed, for the reasons above")
    if any(failure.endswith("is not installed") for failure in failures):
        print(f"To install the packages: {INSTALL}")
    sys.exit(bool(failures) or not cases)


if __name__ == "__main__":
    main()
