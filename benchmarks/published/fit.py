"""Fit `LaunchCosts` to the packages that are not held out, and print them.

The loss is the error in the logarithm of each build's time relative to the others of its launch,
weighted towards the fast ones, and a quarter of the absolute error.
"""

from __future__ import annotations

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import table
from replay import IR_HELP, Replay, replays
from scipy.optimize import least_squares

from ttsolve.solver.machine.launch_time import LaunchCosts, LaunchTimer
from ttsolve.solver.schedule.block_work import LaunchModel
from ttsolve.solver.schedule.kernel_model import ModelInputs

# Each with the value to start from, and the range in which it is physically plausible.
FITTED = {
    "launch_cycles": (4000, 2000, 20000),
    "block_cycles": (500, 100, 8000),
    "interval_weight": (0.8, 0.3, 1.2),
    "stream_weight": (0.5, 0.1, 1.5),
    "shared_weight": (0.8, 0.05, 1),
    "round_trip_cycles": (300, 20, 900),
    "short_wait_cycles": (9, 0.5, 50),
    "spill_wait_cycles": (20, 0.5, 60),
    "spill_busy_cycles": (1.5, 1, 16),
    "access_busy_cycles": (1.5, 1, 8),
    "serialised_wgmma_cycles": (30, 2, 150),
    "l2_gain": (1.2, 0.9, 2),
    "overlap_sharpness": (2, 1.2, 8),
    "saturation": (0.3, 0.01, 0.8),
    "last_wave_share": (0.5, 0.05, 1),
}
SLOWEST = 2.5  # times the best
ABSOLUTE_WEIGHT = 0.25
PRIOR_WEIGHT = 0.02
OUTLIER = 0.05


class Sample:
    def __init__(self, replay: Replay) -> None:
        launch, gpu = replay.launch, replay.kernel.gpu
        slowest = SLOWEST * launch.best().time
        self.variants = [x for x in launch.variants if x.time < slowest and not x.latencies]
        self.timer, works = LaunchTimer(gpu, launch.blocks), {}
        for warps, stages in {(each.num_warps, each.num_stages) for each in self.variants}:
            setting = ModelInputs(
                gpu=gpu, shared_limit=gpu.shared_per_block, num_stages=stages, max_stages=1
            )
            model = LaunchModel(*replay.unscheduled(warps), setting, replay.trips)
            works[warps, stages] = model.work(model.heuristic)
        self.works = [
            replace(works[each.num_warps, each.num_stages], shared=each.shared)
            for each in self.variants
        ]
        self.measured = np.log([each.time * gpu.clock_mhz for each in self.variants])
        # Telling good builds apart matters more than saying how bad a bad one is.
        self.weights = np.exp(2 * (self.measured.min() - self.measured))
        self.weights /= self.weights.sum()

    def residuals(self, costs: LaunchCosts) -> np.ndarray:
        timer, pairs = replace(self.timer, costs=costs), zip(self.works, self.variants, strict=True)
        errors = np.log([timer.cycles(work, each.binary) for work, each in pairs]) - self.measured
        offset = self.weights @ errors
        return np.append(np.sqrt(self.weights) * (errors - offset), ABSOLUTE_WEIGHT * offset)


def fit(samples: list[Sample], steps: int) -> LaunchCosts:
    first, lowest, highest = np.log(list(FITTED.values())).T

    def costs(logs: np.ndarray) -> LaunchCosts:
        return LaunchCosts(**dict(zip(FITTED, map(float, np.exp(logs)), strict=True)))

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = (each.residuals(costs(logs)) for each in samples)
        return np.concatenate([*errors, PRIOR_WEIGHT * (logs - first)])

    bounds, robust = (lowest, highest), {"loss": "soft_l1", "f_scale": OUTLIER}
    return costs(least_squares(residuals, first, bounds=bounds, max_nfev=steps, **robust).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ir", type=Path, help=IR_HELP)
    parser.add_argument("--table", type=Path, default=table.FOLDER)
    parser.add_argument("--steps", type=int, default=12)
    arguments = parser.parse_args()
    launches = [each for each in table.load(arguments.table) if each.group == "fitted"]
    fitted = fit(list(map(Sample, replays(launches, arguments.ir))), arguments.steps)
    for name, value in asdict(fitted).items():
        print(f"{name} = {float(f'{value:.3g}'):g}")


if __name__ == "__main__":
    main()
