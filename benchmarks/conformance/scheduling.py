"""Schedule the corpus: predicted shared memory, kernels over the limit, and solving time.

With a Triton installed, only its own cases are run, and it confirms each figure. sm_80 cases are
held to the 99 KiB of the smaller Ampere and Ada GPUs.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections import Counter

from corpus import argument_parser, cases

from ttsolve.analyses.schedule import analyze_schedule
from ttsolve.compiler.installed import triton_version
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.options import Options
from ttsolve.solver.status import Status

SMALL_AMPERE = 101_376
LEAST_SHARE_EXACT = {True: 0.95, False: 0.75}


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--no-triton", action="store_true")
    parser.add_argument("--max-stages", type=int)
    arguments = parser.parse_args()
    version = None if arguments.no_triton else triton_version()
    counts, seconds = Counter(), []
    for case in cases(arguments):
        record = case.record
        if version not in (None, record["triton"]):
            continue
        options = Options(
            smem_limit=SMALL_AMPERE if record["sm"] == 80 else None,
            max_stages=arguments.max_stages,
            use_triton=bool(version),
            deterministic=True,
        )
        metadata = Metadata(record["triton"], num_stages=record["num_stages"])
        (kernel,) = kernels_of(case.module("before"), options, metadata)
        started = time.process_time()
        result = analyze_schedule(kernel, options)
        solved = [loop for loop in result.loops if loop.status is not Status.SKIPPED]
        seconds += [time.process_time() - started] * len(solved)
        counts.update(f"loops {loop.status.value}" for loop in solved)
        counts["cases"] += 1
        counts["exact"] += result.loops[0].heuristic.shared == record["shared"]
        counts["warned"] += any(loop.warnings for loop in solved)
        over = record["shared"] > kernel.smem_limit
        if over:
            outcome = "made to fit" if result.best is not None else result.status.value
            counts[f"over {kernel.smem_limit:,} bytes: {outcome}"] += 1
        if result.status in (Status.FEASIBLE, Status.TIMEOUT) or (over and result.best is None):
            print(f"{case.name}: {result.status.value} {result.conflict[:1]}", flush=True)
        if not over and record["tmem"] <= 512 and result.status is Status.INFEASIBLE and version:
            counts["wrongly infeasible"] += 1
    for key in sorted(counts):
        print(f"{key}: {counts[key]}")
    slow = statistics.quantiles(seconds, n=20)[-1]
    print(
        f"CPU time for a loop's kernel: median {statistics.median(seconds):.2f} s, 95% {slow:.2f} s"
    )
    exact_enough = counts["exact"] >= LEAST_SHARE_EXACT[bool(version)] * counts["cases"]
    return int(not exact_enough or counts["wrongly infeasible"] > 0)


if __name__ == "__main__":
    sys.exit(main())
