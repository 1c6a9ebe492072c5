"""Compare a GPU that exists with one that is only a file."""

from pathlib import Path

import ttsolve

HERE = Path(__file__).parent

for gpu in ("h200", str(HERE / "far_memory.toml")):
    options = ttsolve.Options(gpu=gpu, max_stages=6, use_triton=False)
    report = ttsolve.analyze(HERE.parent / "ir" / "gemm.ttgir", options, only="schedule")
    (kernel,) = report.kernels
    (loop,) = kernel.schedule.loops
    print(
        f"{kernel.gpu.name}: Triton {loop.heuristic.cycles} modelled cycles, "
        f"best {loop.best.cycles} with latencies {list(loop.best.load_latencies)}"
    )
