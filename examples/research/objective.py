"""Minimise something else: here, each KiB of shared memory costs as much as 500 cycles."""

from pathlib import Path

import ttsolve

(kernel,) = ttsolve.schedule_problems(Path(__file__).parents[1] / "ir" / "gated_gemm.ttgir")

objectives = {
    "fewest cycles": None,
    "cycles and memory": lambda model: 1024 * model.total + 500 * model.shared,
    "least memory": lambda model: model.shared,
}
for name, objective in objectives.items():
    found = ttsolve.solve_schedule(kernel.problem, objective=objective)
    score = found.score
    print(f"{name}: {score.total} modelled cycles, {score.shared} bytes ({found.status.value})")
