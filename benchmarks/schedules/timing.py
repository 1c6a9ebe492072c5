"""Check and time compiled variants on the GPU, in a child process that a variant may kill."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import pynvml
import torch
import triton
from binaries import Recipe, compiled
from cases import CASES

_EVICTING_BYTES = 256 << 20
_REST_CYCLES = 500_000


class _Bench:
    """One case's data on the GPU, and the variants loaded so far."""

    def __init__(self, case: str) -> None:
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.workload = CASES[case].build()
            self.expected = self.workload.reference()
            self.ballast = torch.ones(_EVICTING_BYTES // 4)
        self.kernels: dict[Recipe, Any] = {}

    def launcher(self, recipe: Recipe) -> Callable[[], None]:
        if recipe not in self.kernels:
            self.kernels[recipe] = compiled(recipe)
        workload = self.workload
        values = workload.named_arguments() | workload.constants_for(recipe.num_stages)
        arguments = [values[name] for name in workload.kernel.arg_names]
        launch = self.kernels[recipe][(*workload.grid, 1, 1)]
        return lambda: launch(*arguments)


_bench = lru_cache(maxsize=1)(_Bench)


def machine() -> dict[str, Any]:
    pynvml.nvmlInit()
    major, minor = torch.cuda.get_device_capability()
    return {
        "gpu": torch.cuda.get_device_name(),
        "capability": major * 10 + minor,
        "driver": pynvml.nvmlSystemGetDriverVersion(),
        "triton": triton.__version__,
        "torch": str(torch.__version__),
    }


def prepare(case: str) -> None:
    _bench(case)


def check(recipe: Recipe) -> tuple[float, int, int]:
    """The error of one launch over poisoned outputs, and the variant's registers and spills."""
    bench = _bench(recipe.case)
    for output in bench.workload.outputs:
        output.fill_(math.nan)
    bench.launcher(recipe)()
    kernel = bench.kernels[recipe]
    return bench.workload.error(bench.expected), kernel.n_regs, kernel.n_spills


def race(recipes: Sequence[Recipe], rounds: int) -> tuple[list[list[float]], float]:
    """Each variant's microseconds in each round, and the median SM clock in MHz."""
    bench = _bench(recipes[0].case)
    launchers = [bench.launcher(recipe) for recipe in recipes]
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in recipes]
    order, shuffler = list(range(len(recipes))), random.Random(0)
    times: list[list[float]] = [[] for _ in recipes]
    clocks = []
    for _ in range(1 + rounds):
        shuffler.shuffle(order)
        for index in order:
            # The rest keeps the GPU under its power limit and lets the host queue ahead.
            torch.cuda._sleep(_REST_CYCLES)
            # Reading evicts the L2 without leaving dirty lines for the kernel to write back.
            bench.ballast.sum()
            events[index][0].record()
            launchers[index]()
            events[index][1].record()
        clocks.append(torch.cuda.clock_rate())
        torch.cuda.synchronize()
        for samples, (start, end) in zip(times, events, strict=True):
            samples.append(1000 * start.elapsed_time(end))
    return [samples[1:] for samples in times], statistics.median(clocks[1:])
