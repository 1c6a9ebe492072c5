"""The host's time that `--apply` adds to each launch, measured with no GPU.

Triton is real down to the driver, whose launcher does nothing. Exits with 1 above the limit.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import triton

import ttsolve
from ttsolve.live.plans import load_plans, save_plans
from ttsolve.solver.axis.widening import ArgumentFact

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "support"))

from triton_support import AbsentGpu  # it puts the examples on the path

# isort: split
import kernels

MOST_MICROSECONDS = 2.0
BATCHES, LAUNCHES = 40, 100


class IdleDriver(AbsentGpu):
    def get_device_properties(self, device):
        return {"max_shared_mem": 232448}

    def load_binary(self, name, binary, shared, device):
        return name, name, 0, 0, 1024

    def unload_module(self, module):
        pass

    def launcher_cls(self, source, metadata):
        return lambda *arguments: None

    def get_benchmarker(self):
        return lambda call, quantiles: call() or [1.0]


def microseconds(launch, lengths):
    """The least of many batches, since a busy machine only ever adds time."""
    lengths, best = cycle(lengths), float("inf")
    for _ in range(BATCHES):
        batch = list(islice(lengths, LAUNCHES))
        start = time.thread_time()
        for length in batch:
            launch(length)
        best = min(best, time.thread_time() - start)
    return best / LAUNCHES * 1e6


def with_guards(cases, plan):
    """No trial can be won here, so the facts come from a plan. The dispatch is the same."""
    with ttsolve.session(save_plan=plan, verbosity=0):
        for launch, lengths in cases.values():
            launch(lengths[0])
    facts = tuple(ArgumentFact(name, at, multiple_of=16) for at, name in enumerate("MNK", 3))
    save_plans(plan, [replace(each, facts=facts) for each in load_plans(plan)])
    return lambda: ttsolve.session(plan=plan, strict=True, verbosity=0)


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    triton.runtime.driver.set_active(IdleDriver())
    tensors = [triton.MockTensor(triton.language.float16)] * 3
    tile = {"BM": 64, "BN": 64, "BK": 32}
    tuned = triton.autotune([triton.Config(tile, warps) for warps in (4, 8)], ["M"])(kernels.gemm)

    def direct(length):
        kernels.gemm[64, 64](*tensors, 4096, 4096, length, **tile)

    cases = {
        "the same launch": (direct, [8192]),
        "a new length each time": (direct, range(8192, 2**20, 16)),
        "autotuned": (lambda length: tuned[64, 64](*tensors, 4096, 4096, length), [8192]),
    }
    arms = {"plain": nullcontext, "applied": lambda: ttsolve.session(apply=True, verbosity=0)}
    arms["with three facts"] = with_guards(cases, Path(folder, "plan.json"))
    times = {(case, arm): [] for case in cases for arm in arms}
    for _ in range(rounds):
        for case, arm in times:
            with arms[arm]():
                times[case, arm].append(microseconds(*cases[case]))
    extras = []
    for case, arm in (each for each in times if each[1] != "plain"):
        plain, ours = min(times[case, "plain"]), min(times[case, arm])
        extras.append(ours - plain)
        print(f"{case}, {arm}: {ours:.2f} us against {plain:.2f} us, {extras[-1]:+.2f} us")
    sys.exit(max(extras) > MOST_MICROSECONDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("TRITON_CACHE_DIR", cache)
        main(cache)
