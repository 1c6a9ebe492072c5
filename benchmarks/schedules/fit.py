"""Fit the GPU model's fitted quantities to the measured table, and print them as TOML.

The loss has three parts: the error in the logarithm of each schedule's time relative to the others
of its kernel; what the likely picks lose against the best; and, to keep cycles meaningful, a little
of the absolute error.
"""

from __future__ import annotations

import argparse
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import table
from judge import FIT_FAMILIES, MAX_STAGES
from scipy.optimize import least_squares

from ttsolve.heuristics.rules import rules_for_version
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.ir.files import read_modules
from ttsolve.solver.machine.gpu import Gpu, find_gpu
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.kernel_model import KernelModel, ModelInputs

# Each with the range in which it is physically plausible.
FITTED = {
    "copy_bandwidth": (16, 128),
    "load_bandwidth": (16, 128),
    "cache_loss": (0.002, 0.2),
    "saturation": (0.01, 0.6),
    "stall_loss": (0.02, 0.5),
    "l2_reuse_gain": (1, 2.2),
    "queueing_latency": (20, 1500),
    "wgmma_queue": (1, 12),
    "fence_cycles": (28, 800),
    "latency_spread": (5, 1500),
    "latency_tail": (100, 4000),
    "tensor_latency": (10, 400),
    "tma_issue_cycles": (5, 300),
    "access_instructions": (1, 16),
    "unit_serialisation": (0.05, 1),
    "block_cycles": (300, 10000),
    "stage_cycles": (10, 300),
    "overlap_sharpness": (2, 8),
}
SAMPLED_VARIANTS = 30
ABSOLUTE_WEIGHT = 0.15
REGRET_WEIGHT = 0.25
PRIOR_WEIGHT = 0.01
PICK_SOFTNESS = 0.01


def model_of(kernel: table.Measured, gpu: Gpu) -> KernelModel:
    module = read_modules(kernel.ir)[0]
    setting = ModelInputs(
        gpu=gpu,
        shared_limit=gpu.shared_per_block,
        num_stages=kernel.num_stages,
        max_stages=MAX_STAGES,
        trip_count=round(kernel.trips),
        grid=kernel.blocks,
    )
    copies = Copies(module, rules_for_version(kernel.triton))
    return KernelModel(module.functions[0], copies, setting)


def cycles_of(variant: table.Variant, kernel: table.Measured, gpu: Gpu) -> float:
    """For each iteration on the busiest SM, at the kernel's usual clock."""
    blocks = max(kernel.blocks / gpu.sms, 1)
    return variant.time * kernel.default.clock_mhz / blocks / kernel.trips


class Sample:
    def __init__(self, kernel: table.Measured, gpu: Gpu) -> None:
        self.model = model_of(kernel, gpu)
        options = self.model.spaces[0].options.values()
        timed = [
            variant
            for variant in kernel.assigned.values()
            if variant.status == "correct"
            and not variant.serialised
            and all(ahead in each for ahead, each in zip(variant.latencies, options, strict=True))
        ]
        self.variants = random.Random(0).sample(timed, min(len(timed), SAMPLED_VARIANTS))
        self.measured = np.log([cycles_of(each, kernel, gpu) for each in self.variants])
        # Telling good schedules apart matters more than saying how bad a bad one is.
        self.weights = np.exp(2 * (self.measured.min() - self.measured))
        self.weights /= self.weights.sum()

    def predicted(self, gpu: Gpu) -> np.ndarray:
        problem = self.model.with_costs(gpu, self.model.setting.trip_count).problem
        scores = (score(problem, ((0, *each.latencies),), each.shared) for each in self.variants)
        return np.log([scored.cycles[0] for scored in scores])

    def residuals(self, gpu: Gpu) -> np.ndarray:
        predicted = self.predicted(gpu)
        errors = predicted - self.measured
        likelihood = np.exp((predicted.min() - predicted) / PICK_SOFTNESS)
        regret = likelihood @ (self.measured - self.measured.min()) / likelihood.sum()
        offset = self.weights @ errors
        return np.append(
            np.sqrt(self.weights) * (errors - offset),
            [ABSOLUTE_WEIGHT * offset, REGRET_WEIGHT * np.sqrt(regret + 0.001)],
        )


def fit(samples: list[Sample], start: Gpu, steps: int) -> Gpu:
    def with_figures(logs: np.ndarray) -> Gpu:
        figures = (float(f"{value:.3g}") for value in np.exp(logs))
        return replace(start, **dict(zip(FITTED, figures, strict=True)))

    def residuals(logs: np.ndarray) -> np.ndarray:
        gpu = with_figures(logs)
        return np.concatenate(
            [*(each.residuals(gpu) for each in samples), PRIOR_WEIGHT * (logs - first)]
        )

    def slopes(logs: np.ndarray) -> np.ndarray:
        # Cycles are whole numbers, so a small step would see no slope.
        here, nudges = residuals(logs), 0.06 * np.eye(len(logs))
        return np.transpose([(residuals(logs + nudge) - here) / 0.06 for nudge in nudges])

    lowest, highest = np.log(list(FITTED.values())).T
    first = np.clip(
        np.log([getattr(start, name) for name in FITTED]), lowest + 0.01, highest - 0.01
    )
    result = least_squares(residuals, first, slopes, (lowest, highest), max_nfev=steps)
    print(f"# mean error {np.sqrt(2 * result.cost / len(samples)):.1%} over {len(samples)} kernels")
    return with_figures(result.x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--gpu", default="h200", help="the model to start from")
    parser.add_argument("--families", nargs="+", default=FIT_FAMILIES)
    parser.add_argument("--steps", type=int, default=12)
    arguments = parser.parse_args()
    gpu = find_gpu(arguments.gpu)
    kernels = (
        kernel
        for folder in arguments.tables
        for kernel in table.load(folder)
        if kernel.family in arguments.families
    )
    fitted = fit([Sample(kernel, gpu) for kernel in kernels], gpu, arguments.steps)
    for name in FITTED:
        print(f"{name} = {getattr(fitted, name):g}")


if __name__ == "__main__":
    main()
