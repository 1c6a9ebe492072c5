"""Emit a schedule of every op for the installed Triton's sm_90 cases with two wgmma in a loop.

Each goes the way of `ttsolve schedule --search roles -o FILE`: the solver, the expander, the race
checker, Triton and ptxas. The cases that give no IR are listed by reason.
"""

from __future__ import annotations

import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from corpus import Case, argument_parser, cases

from ttsolve.analyses.schedule import analyze_schedule
from ttsolve.compiler.installed import triton_version
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.analysis.tasks import WGMMA
from ttsolve.options import Options
from ttsolve.solver.status import DEFAULT_SECONDS

EMITTED = "emitted"


def has_two_wgmma(case: Case) -> bool:
    loops = (op for op in case.module("before").op.walk() if op.name == "scf.for")
    return any(sum(op.name == WGMMA for op in loop.walk()) >= 2 for loop in loops)


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--time-limit", type=float, default=DEFAULT_SECONDS)
    parser.add_argument("--least", type=float, default=2 / 3, help="the share to be emitted")
    parser.add_argument("--keep", type=Path, help="a folder for the IR")
    arguments = parser.parse_args()
    every, arguments.every = arguments.every, 1
    own = (
        x
        for x in cases(arguments)
        if (x.record["triton"], x.record["sm"]) == (triton_version(), 90)
    )
    options = Options(search=("roles",), time_limit=arguments.time_limit, deterministic=True)
    outcomes, seconds = defaultdict(list), []
    for case in list(filter(has_two_wgmma, own))[::every]:
        metadata = Metadata(case.record["triton"], num_stages=case.record["num_stages"])
        (kernel,) = kernels_of(case.module("before"), options, metadata)
        started = time.process_time()
        result = analyze_schedule(kernel, options)
        seconds.append(time.process_time() - started)
        outcome = EMITTED if result.op_build else result.not_emitted or "Triton's own is the best"
        gain = f"{result.gap:.0%}" if result.op_build else "-"
        print(
            f"{case.name}: {result.status.value} in {seconds[-1]:.0f} s, {gain}, {outcome}",
            flush=True,
        )
        outcomes[re.sub(r"\S+:\d+|[\d,]{2,}", "_", outcome)].append(case.name)
        if result.op_build and arguments.keep:
            (arguments.keep / f"{case.name.replace('/', '-')}.ttgir").write_text(
                result.op_build.final
            )
    for outcome, names in sorted(outcomes.items(), key=lambda each: -len(each[1])):
        print(f"{len(names):3} {outcome}")
    print(f"median: {statistics.median(seconds):.1f} s of CPU time, Triton's not counted")
    return int(len(outcomes[EMITTED]) < arguments.least * len(seconds))


if __name__ == "__main__":
    sys.exit(main())
