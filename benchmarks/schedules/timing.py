"""Check and time compiled variants on the GPU, in a child process that a variant may kill."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import pynvml
import torch
import triton
import triton.language as tl
from binaries import Recipe, compiled
from cases import CASES
from kernels.workload import jit

_EVICTING_BYTES = 256 << 20
_REST_CYCLES = 600_000

Sample = tuple[float, float]
"""Microseconds, and the SM clock in MHz meanwhile."""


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


@jit
def _stamp(stamps: tl.tensor) -> None:
    """Note the cycle counter and the nanoseconds on this block's SM."""
    cycle = tl.inline_asm_elementwise("mov.u64 $0, %clock64;", "=l", [], tl.int64, False, 1)
    stamps += 2 * tl.extra.cuda.smid()
    tl.store(stamps + 1, tl.extra.cuda.globaltimer())
    tl.store(stamps, cycle)


def _megahertz(stamps: torch.Tensor) -> list[float]:
    """For each variant, the median over the SMs that were stamped before and after it."""
    cycles, nanoseconds = (stamps[:, 1] - stamps[:, 0]).unbind(-1)
    clocks = torch.where((stamps != 0).all(-1).all(1), 1000 * cycles / nanoseconds, math.nan)
    return list(clocks.nanmedian(-1).values.tolist())


def race(recipes: Sequence[Recipe], rounds: int) -> list[list[Sample]]:
    """Each variant's sample in each round. A first round warms up and is dropped."""
    bench = _bench(recipes[0].case)
    launchers = [bench.launcher(recipe) for recipe in recipes]
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in recipes]
    sms = torch.cuda.get_device_properties(0).multi_processor_count
    order, shuffler = list(range(len(recipes))), random.Random(0)
    samples: list[list[Sample]] = [[] for _ in recipes]
    for _ in range(1 + rounds):
        shuffler.shuffle(order)
        stamps = torch.zeros(len(recipes), 2, 2 * sms, 2, dtype=torch.int64, device="cuda")
        for index in order:
            # The rest keeps the GPU under its power limit and lets the host queue ahead.
            torch.cuda._sleep(_REST_CYCLES)
            # Reading evicts the L2 without leaving dirty lines for the kernel to write back.
            bench.ballast.sum()
            _stamp[(sms,)](stamps[index, 0], num_warps=1)
            events[index][0].record()
            launchers[index]()
            events[index][1].record()
            _stamp[(sms,)](stamps[index, 1], num_warps=1)
        for own, (start, end), clock in zip(samples, events, _megahertz(stamps), strict=True):
            own.append((1000 * start.elapsed_time(end), clock))
    return [own[1:] for own in samples]
