"""Measure a scheduling heuristic and a packing heuristic of your own, next to Triton's."""

from pathlib import Path

import ttsolve

KERNELS = [
    Path(__file__).parents[1] / "ir" / name for name in ("attention.ttgir", "gated_gemm.ttgir")
]


def double_buffer(problem):
    """Every load runs one iteration ahead if it can. A loop's first choice is its variant."""
    return [
        [0, *(1 if 1 in load.values else load.values[0] for load in loop.choices[1:])]
        for loop in problem.loops
    ]


def never_reuse(problem):
    """Each buffer lies above the one before it."""
    offsets, top = [], 0
    for buffer in problem.buffers:
        offsets.append(top + -top % buffer.alignment)
        top = offsets[-1] + buffer.size
    return offsets


for kernel in ttsolve.schedule_problems(KERNELS):
    for name, heuristic in (("Triton", kernel.heuristic), ("double_buffer", double_buffer)):
        gap = ttsolve.compare_schedule(kernel.problem, heuristic).gap
        verdict = "not allowed" if gap is None else f"{gap:.1%} more modelled cycles than the best"
        print(f"{kernel.name}, {name}: {verdict}")

for kernel in ttsolve.analyze(KERNELS, only="memory").kernels:
    shared = kernel.memory.shared
    mine = ttsolve.compare_packing(shared.problem, never_reuse)
    print(f"{kernel.name}, Triton: {shared.gap:.1%} more bytes than the best")
    print(f"{kernel.name}, never_reuse: {mine.gap:.1%} more bytes than the best")
