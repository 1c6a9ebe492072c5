"""Emit a schedule of every op for the installed Triton's sm_90 cases with two wgmma in a loop.

Each goes the way of `ttsolve schedule --search roles -o FILE`: the solver, the expander, the race
checker, Triton and ptxas. The cases that give no IR are listed by reason. One block of each that
does is then run in an interpreter, and must store what the unpipelined kernel stores.
With `--random`, random schedules take the solver's place, and ptxas is left out.
"""

from __future__ import annotations

import re
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from corpus import Case, argument_parser, cases

from ttsolve.analyses.schedule import analyze_schedule, op_comparison
from ttsolve.compiler.installed import triton_version
from ttsolve.inputs.kernel import Kernel, Metadata, kernels_of
from ttsolve.ir.analysis.tasks import WGMMA
from ttsolve.ir.core import Function
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.text.parser import parse_module
from ttsolve.options import Options

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))

from op_kernels import random_plan
from ttgir_runner import TooLong, is_same, stored_by

EMITTED, DIFFERS = "emitted", "STORES OTHER VALUES"
_INTEGERS = (0, 1, 64, 144, 400)  # for all such arguments
_BLOCKS = ((0, 0, 0), (2, 0, 1))


def has_two_wgmma(case: Case) -> bool:
    loops = (op for op in case.module("before").op.walk() if op.name == "scf.for")
    return any(sum(op.name == WGMMA for op in loop.walk()) >= 2 for loop in loops)


def compared(plain: Function, final: str) -> str:
    (emitted,), numbers = parse_module(final).functions, 0
    for integer in _INTEGERS:
        for block in _BLOCKS:
            try:
                expected, got = (stored_by(x, integer, block) for x in (plain, emitted))
            except TooLong:
                continue
            if not is_same(expected, got):
                return DIFFERS
            numbers = max(numbers, len({x for x in expected.values() if x == x}))
    return "stores the same" if numbers > 100 else "stores too little to tell"


def best(kernel: Kernel, options: Options) -> Iterator[tuple[str, str | None]]:
    result = analyze_schedule(kernel, options)
    if result.op_build:
        yield EMITTED, result.op_build.final
    else:
        yield result.not_emitted or "Triton's own is the best", None


def drawn(kernel: Kernel, options: Options, seeds: int) -> Iterator[tuple[str, str | None]]:
    try:
        comparison = op_comparison(kernel, options)
    except Declined as cause:
        yield str(cause), None
        return
    for seed in range(seeds):
        try:
            if comparison.emitter and (plan := random_plan(comparison.search, seed % 2, seed)):
                yield EMITTED, comparison.emitter.checked_text(plan)
        except Declined as cause:
            yield str(cause), None


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--time-limit", type=float, default=5)
    parser.add_argument("--least", type=float, default=2 / 3, help="the share to be emitted")
    parser.add_argument("--random", type=int, default=0, help="schedules for each case")
    arguments = parser.parse_args()
    every, arguments.every = arguments.every, 1
    wanted = (triton_version(), 90)
    own = (x for x in cases(arguments) if (x.record["triton"], x.record["sm"]) == wanted)
    options = Options(search=("roles",), time_limit=arguments.time_limit, deterministic=True)
    outcomes, runs, seconds = defaultdict(list), Counter[str](), []
    for case in list(filter(has_two_wgmma, own))[::every]:
        metadata = Metadata(case.record["triton"], num_stages=case.record["num_stages"])
        (kernel,) = kernels_of(case.module("before"), options, metadata)
        started, seeds = time.process_time(), arguments.random
        builds = list(drawn(kernel, options, seeds) if seeds else best(kernel, options))
        seconds.append(time.process_time() - started)
        emitter = any(final for _, final in builds) and op_comparison(kernel, options).emitter
        for outcome, final in builds:
            run = compared(emitter.unpipelined.functions[0], final) if final else ""
            print(f"{case.name}: {seconds[-1]:.0f} s, {outcome} {run}", flush=True)
            outcomes[re.sub(r"\S+:\d+|[\d,]{2,}", "_", outcome)].append(case.name)
            runs[run] += 1
    for outcome, names in sorted(outcomes.items(), key=lambda each: -len(each[1])):
        print(f"{len(names):3} {outcome}")
    print(", ".join(f"{count} {run}" for run, count in runs.items() if run))
    print(f"median: {statistics.median(seconds):.1f} s of CPU time, Triton's not counted")
    least = max(1, arguments.least * runs.total())  # a run that builds nothing checks nothing
    return int(runs[DIFFERS] > 0 or len(outcomes[EMITTED]) < least)


if __name__ == "__main__":
    sys.exit(main())
