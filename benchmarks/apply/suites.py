"""Run other packages' tests on a GPU, plainly and under `ttsolve run --apply`, and compare.

Each line of SHARDS is a folder and then arguments for pytest; all shards and both arms run side by
side. Exits with 1 if an outcome differs, if too few tests pass in both, or if no kernel changed.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

APPLY = ["-m", "ttsolve", "run", "--apply", "--max-stages", "6", "--json"]
ENDINGS = ("failure", "error", "skipped")
SECONDS_TO_STOP = 10


def run_arm(folder, selection, prefix, seconds):
    """The outcome of each test that ended in time, and of each kernel."""
    with tempfile.TemporaryDirectory() as work, open(Path(work, "out"), "w+") as output:
        report = Path(work, "junit.xml")
        command = [sys.executable, *prefix, "-m", "pytest", "-o", "addopts=", "-q"]
        command += ["-p", "no:cacheprovider", f"--junitxml={report}", *selection]
        path = os.pathsep.join([".", "src", *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
        environment = os.environ | {"PYTHONPATH": path, "TRITON_CACHE_DIR": work}
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.DEVNULL
        )
        stopped = stop_in_time(process, seconds)
        if not report.exists():
            return ({} if stopped else {shlex.join(selection): "crashed"}), [], stopped
        output.seek(0)
        document = output.read()
        kernels = json.loads(document)["outcomes"] if prefix and document else []
        cases = [case for case in ElementTree.parse(report).iter("testcase") if case.get("name")]
        if stopped:
            cases = cases[:-1]  # it may be the one that was interrupted
        tests = {f"{case.get('classname')}::{case.get('name')}": ending(case) for case in cases}
        return tests, kernels, stopped


def stop_in_time(process, seconds):
    try:
        process.wait(seconds)
        return False
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
    try:
        process.wait(SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        process.kill()
    return True


def ending(case):
    return next((child.tag for child in case if child.tag in ENDINGS), "passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", type=Path)
    parser.add_argument("--seconds", type=float, default=600, help="for each shard")
    parser.add_argument("--at-least", type=int, default=60, help="tests that pass in both arms")
    parser.add_argument("--json", type=Path, help="write every outcome here")
    arguments = parser.parse_args()
    lines = arguments.shards.read_text().splitlines()
    shards = [words for line in lines if (words := shlex.split(line, comments=True))]
    with ThreadPoolExecutor(2 * len(shards)) as pool:
        arms = [
            [pool.submit(run_arm, folder, rest, arm, arguments.seconds) for arm in ([], APPLY)]
            for folder, *rest in shards
        ]
    passed, actions, differing, record = Counter(), Counter(), [], []
    for shard, (one, other) in zip(shards, arms, strict=True):
        (plain, _, plain_stopped), (applied, kernels, stopped) = one.result(), other.result()
        # A test that only one arm reached counts as a difference, unless time ran out.
        names = plain.keys() & applied.keys() if stopped or plain_stopped else {*plain, *applied}
        differing += [
            f"{name}: {plain.get(name)} plainly, {applied.get(name)} applied"
            for name in sorted(names)
            if plain.get(name) != applied.get(name)
        ]
        alike = Counter(plain[name] for name in names if plain.get(name) == applied.get(name))
        passed[shard[0]] += alike["passed"]
        here = Counter(kernel["action"] for kernel in kernels)
        here["compared and timed"] = sum(bool(kernel["milliseconds"]) for kernel in kernels)
        actions += here
        late = " (out of time)" * (stopped or plain_stopped)
        print(f"{shlex.join(shard)}{late}: alike {dict(alike)}; kernels {dict(+here)}")
        record.append({"shard": shard, "plain": plain, "applied": applied, "kernels": kernels})
    if arguments.json:
        arguments.json.write_text(json.dumps(record, indent=1))
    print(*differing, sep="\n")
    print(f"{len(differing)} differ; pass in both: {dict(passed)}; kernels: {dict(actions)}")
    sys.exit(bool(differing) or passed.total() < arguments.at_least or not actions["applied"])


if __name__ == "__main__":
    main()
