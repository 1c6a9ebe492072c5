"""Run other packages' tests on a GPU, plainly and under `ttsolve run --apply`, and compare.

Each line of SHARDS, such as suites.txt, is a folder and then arguments for pytest; all shards and
both arms run side by side.
Exits with 1 if an outcome differs, if too few tests pass in both, or if no kernel changed.
"""

import argparse
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

APPLY = ["-m", "ttsolve", "run", "--apply", "--max-stages", "6", "--json"]
PYTEST = ["-m", "pytest", "-o", "addopts=", "-o", "log_cli=false", "-p", "no:cacheprovider", "-v"]
ENDED = re.compile(r"^(\S+::.+?) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b", re.MULTILINE)
SECONDS_TO_STOP = 10


@dataclass
class Arm:
    tests: dict[str, str]
    """The outcome of each test that ended, read as pytest prints it, so a crash loses none."""
    kernels: list[dict]
    out_of_time: bool
    log: str


def run_arm(folder, selection, prefix, seconds):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        log, document = Path(work, "log"), Path(work, "document")
        path = os.pathsep.join([".", "src", *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
        caches = dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), work)
        with log.open("w") as printed, document.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, *prefix, *PYTEST, "--tb=short", *selection],
                cwd=folder,
                env=os.environ | caches | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
                stdout=output if prefix else printed,
                stderr=printed,
            )
        stopped = stop_in_time(process, seconds)
        text, outcomes = log.read_text(errors="replace"), document.read_text()
    tests = {name: ending.lower() for name, ending in ENDED.findall(text)}
    if not stopped and process.returncode not in (0, 1):
        tests[shlex.join(selection)] = f"ended with status {process.returncode}"
    kernels = json.loads(outcomes)["outcomes"] if outcomes.endswith("}\n") else []
    return Arm(tests, kernels, stopped, text)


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
        process.wait()
    return True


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
        runs = [
            [pool.submit(run_arm, folder, rest, arm, arguments.seconds) for arm in ([], APPLY)]
            for folder, *rest in shards
        ]
    passed, actions, differing, record = Counter(), Counter(), [], []
    for shard, (one, other) in zip(shards, runs, strict=True):
        arms = one.result(), other.result()
        (plain, applied), kernels = (arm.tests for arm in arms), arms[1].kernels
        is_late = any(arm.out_of_time for arm in arms)
        # A test that only one arm reached counts as a difference, unless time ran out.
        names = plain.keys() & applied.keys() if is_late else {*plain, *applied}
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
        late = f" (out of time after {len(plain)} and {len(applied)} tests)" * is_late
        print(f"{shlex.join(shard)}{late}: alike {dict(alike)}; kernels {dict(+here)}")
        record.append({"shard": shard, "plain": vars(arms[0]), "applied": vars(arms[1])})
    if arguments.json:
        arguments.json.write_text(json.dumps(record, indent=1))
    print(*differing, sep="\n")
    print(f"{len(differing)} differ; pass in both: {dict(passed)}; kernels: {dict(actions)}")
    sys.exit(bool(differing) or passed.total() < arguments.at_least or not actions["applied"])


if __name__ == "__main__":
    main()
