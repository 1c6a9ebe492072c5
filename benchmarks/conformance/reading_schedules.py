"""Read each case's schedule from its final IR alone, and hold it against its scheduled IR.

Compared for each loop: its stages and trips, each load's latency and slots, and which MMAs run on.
A load is known by its tile, since the scheduled IR has no locations and later passes reorder loads.
Also checked: with the unscheduled IR beside it, what is read is what the rules give.
"""

from __future__ import annotations

import statistics
import sys
from collections import Counter
from dataclasses import replace

from corpus import Case, argument_parser, cases

from ttsolve.analyses.schedule import model_of
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import trip_count
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.options import Options
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.kernel_model import KernelModel

OPTIONS = Options(use_triton=False)
UNROLLED = "Triton peeled a loop of two trips, and none is left"
# The second wgmma of its first loop is followed by a wait for all, which the rules do not foresee.
OFF_THE_RULES = {"3.4.0/fla-core.parallel_simple_gla_bwd_kernel.sgla128-w8s3.sm90"}


def outline(model: KernelModel) -> list[tuple]:
    return [
        (
            own.stages,
            model.trips(own.body.loop),
            sorted((x.result.type.bytes, own.latency(x), own.slots(x)) for x in own.body.loads),
            sum(op.name in ops.MMAV5 for op in own.waits),
        )
        for own in model.schedules(model.heuristic)
    ]


def cycles(model: KernelModel, case: Case) -> int:
    return score(model.problem, model.heuristic, case.record["shared"], case.record["tmem"]).total


def compare(case: Case, ratios: list[float]) -> str:
    metadata = Metadata(case.record["triton"], num_stages=case.record["num_stages"])
    final, scheduled, before = (
        kernels_of(case.module(stage), OPTIONS, metadata)[0]
        for stage in ("final", "scheduled", "before")
    )
    alone, staged = model_of(final, OPTIONS), model_of(scheduled, OPTIONS)
    joined = model_of(replace(final, before=before), OPTIONS)
    for name, model in (("final", alone), ("scheduled", staged), ("final with before", joined)):
        for built in model.built.values():
            if built.differences or built.schedule:
                print(f"{case.name}: {name}: {built.differences or built.unexpanded}", flush=True)
                if built.differences and case.name not in OFF_THE_RULES:
                    return "DIFFERS from the rules"
    if outline(alone) == outline(staged):
        ratios += [cycles(alone, case) / cycles(staged, case)] if staged.spaces else []
        return "agrees"
    left = [space for space in staged.spaces if trip_count(space.body.loop) != 2]
    gone = len(loops_of(scheduled.function)) - len(alone.bodies)
    if gone > 0 and gone == len(staged.spaces) - len(left) and len(alone.spaces) == len(left):
        print(f"{case.name}: {UNROLLED}", flush=True)
        return UNROLLED
    print(f"{case.name}:\n  final     {outline(alone)}\n  scheduled {outline(staged)}", flush=True)
    return "DIFFERS from the scheduled IR"


def main() -> int:
    ratios: list[float] = []
    counts = Counter(compare(case, ratios) for case in cases(argument_parser(__doc__).parse_args()))
    for outcome, count in counts.most_common():
        print(f"{count}: {outcome}")
    errors = sorted(abs(ratio - 1) for ratio in ratios)
    print(
        f"cycles from final against scheduled: median {statistics.median(errors):.1%} apart, "
        f"95% within {errors[len(errors) * 95 // 100]:.1%}, at most {errors[-1]:.1%}"
    )
    return int(any(outcome.startswith("DIFFERS") for outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
