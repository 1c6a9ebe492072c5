"""Add a rule, and see what it costs: all loads run equally far ahead, as `num_stages` has it."""

from pathlib import Path

import ttsolve

(kernel,) = ttsolve.schedule_problems(
    Path(__file__).parents[1] / "ir" / "gated_gemm.ttgir", ttsolve.Options(smem_limit=120 * 1024)
)


def uniform_depth(encoded):
    for loop in encoded.loops:
        for load in range(2, len(loop.picks)):  # choice 0 is the variant, and the loads follow
            encoded.model.add(loop.value_of(load) == loop.value_of(1))


for name, rule in (("free", None), ("uniform", uniform_depth)):
    found = ttsolve.solve_schedule(kernel.problem, constrain=rule)
    latencies = list(found.schedule[0][1:])
    print(f"{name}: latencies {latencies}, {found.score.total} modelled cycles")
