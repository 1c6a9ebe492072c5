"""Hand the best schedule of each corpus case to the installed Triton, and check what it makes.

Each schedule is taken through all of Triton's passes. Fails if 2% of the cases fall back.
"""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import replace

from corpus import Case, argument_parser, cases

from ttsolve.analyses.schedule import analyze_schedule
from ttsolve.compiler import installed
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.files import read_text
from ttsolve.ir.target import OnChipMemory
from ttsolve.live.plans import KernelPlan, Key
from ttsolve.live.replay import Rejected, try_plan
from ttsolve.options import Options

MOST_FALL_BACKS = 0.02


def outcome_of(case: Case, options: Options, unconfirmed: bool) -> str:
    """Raises `Rejected` for a fall-back."""
    metadata = Metadata(case.record["triton"], num_stages=case.record["num_stages"])
    kernel = kernels_of(case.module("before"), options, metadata)[0]
    assert kernel.build
    result = analyze_schedule(replace(kernel, build=None) if unconfirmed else kernel, options)
    if result.best is None:
        return result.status.value
    loops = tuple(result.plans("best"))
    if not loops:
        return "the best is Triton's own"
    plan = KernelPlan(Key(kernel.name, "", "", ""), loops)
    trial = try_plan(read_text(case.path("before")), kernel.build, plan)
    limit = OnChipMemory(kernel.smem_limit, kernel.gpu.tmem_columns)
    if excess := OnChipMemory(trial.shared, trial.tmem).excess_over(limit):
        raise Rejected(f"it needs {excess}")
    return "compiled and checked"


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--max-stages", type=int)
    parser.add_argument(
        "--unconfirmed",
        action="store_true",
        help="take the model's first answer, which the solver otherwise tries out and may replace",
    )
    arguments = parser.parse_args()
    arguments.match = arguments.match or f"{installed.triton_version()}/"
    options = Options(max_stages=arguments.max_stages, deterministic=True)
    counts: Counter[str] = Counter()
    for case in cases(arguments):
        if case.record["triton"] == installed.triton_version():
            try:
                counts[outcome_of(case, options, arguments.unconfirmed)] += 1
            except Rejected as rejection:
                counts["fell back"] += 1
                print(f"{case.name}: {rejection}", flush=True)
    print(f"Triton {installed.triton_version()}, {counts.total()} cases: {dict(counts)}")
    sys.exit(0 if counts["fell back"] < MOST_FALL_BACKS * counts.total() else 1)


if __name__ == "__main__":
    main()
