"""Hold the solver's picks against a measured table. Needs neither Triton nor a GPU.

Prints a Markdown table. Every figure is a ratio of two measured times. With `--binary`, which needs
the table's Triton, the first pick is that of `--search options,latencies`, without warps and caps.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import table

from ttsolve.analyses.schedule import analyze_schedule, model_of, ranked_plans
from ttsolve.analyses.schedule.launch_options import TritonBuilder
from ttsolve.compiler.trial import LaunchOptions
from ttsolve.heuristics.rules import rules_for_version
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.files import read_modules
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.options import Options
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule.option_search import OptionSearch

FIT_FAMILIES = ("gemm", "attention", "no_dot", "tma", "quantised")
MAX_STAGES = 6
MEASURED_PICKS = 5
# What the model achieves on both tables, with a little slack. Doing worse fails the run.
MOST_PICK_OVER_BEST = 1.04
LEAST_GAIN_OVER_DEFAULT = 1.05
LEAST_ADVICE = 1 / 1.03


@dataclass(frozen=True)
class Row:
    kernel: table.Measured
    pick: tuple[int, ...]
    first: float
    """The first pick's time over the best."""
    measured: float
    """The same for the fastest of the first picks and Triton's own."""
    over_default: float
    """The speed-up of the recommended schedule."""
    over_uniform: float
    worst_advice: float
    """The least speed-up of the recommended schedule, whichever `num_stages` Triton is given."""


def options_for(kernel: table.Measured, knows_launch: bool) -> Options:
    options = Options(
        rules=rules_for_version(kernel.triton),
        num_stages=kernel.num_stages,
        max_stages=MAX_STAGES,
        gpu="h200",
        use_triton=False,
        deterministic=True,
    )
    if knows_launch:
        return replace(options, grid=kernel.blocks, trip_count=round(kernel.trips))
    return options


def pick_by_binary(kernel: table.Measured, knows_launch: bool) -> tuple[int, ...]:
    options = replace(options_for(kernel, knows_launch), use_triton=True)
    (source,) = kernels_of(read_modules(kernel.ir)[0], options)
    if source.build is None:
        sys.exit(f"--binary needs Triton {kernel.triton}")
    own, setting = LaunchOptions(kernel.warps, kernel.num_stages), model_of(source, options).setting
    search = OptionSearch(TritonBuilder(source), own, setting)
    ranking = search.run([kernel.warps], Budget(options.limit), latencies=True, caps=False)
    first = ranking.ranked[0].candidate
    if not first.plans:
        return kernel.uniform[first.options.num_stages].latencies
    body = LoopBody(loops_of(source.function)[0])
    return tuple(first.plans[0].latencies.get(body.position[load], 0) for load in body.loads)


def judge(kernel: table.Measured, knows_launch: bool) -> Row:
    options = options_for(kernel, knows_launch)
    module = read_modules(kernel.ir)[0]
    loop = loops_of(module.functions[0])[0]

    def time(latencies: tuple[int, ...]) -> float:
        return kernel.assigned[latencies].time

    def advised(num_stages: int) -> tuple[tuple[int, ...], float]:
        if "tt.num_stages" in loop.attrs:
            loop.set_attr("tt.num_stages", num_stages)
        given = replace(options, num_stages=num_stages)
        result = analyze_schedule(kernels_of(module, given)[0], given)
        pick = result.loops[0].best.load_latencies
        return pick, time(pick) if result.recommended == "best" else kernel.uniform[num_stages].time

    usable = [n for n, variant in kernel.uniform.items() if variant.status == "correct"]
    worst = min(kernel.uniform[n].time / advised(n)[1] for n in usable)
    pick, recommended = advised(kernel.num_stages)
    body = LoopBody(loop)
    ranked = ranked_plans(kernels_of(module, options)[0], options, MEASURED_PICKS)
    tried = [
        time(tuple(plan.latencies.get(body.position[load], 0) for load in body.loads))
        for (plan,) in ranked
    ]
    best = kernel.best.time
    return Row(
        kernel=kernel,
        pick=pick,
        first=time(pick) / best,
        measured=min(kernel.default.time, *tried) / best,
        over_default=kernel.default.time / recommended,
        over_uniform=kernel.best_uniform.time / recommended,
        worst_advice=worst,
    )


def summary(label: str, rows: list[Row]) -> str:
    def mean(name: str) -> str:
        return f"{statistics.geometric_mean(getattr(row, name) for row in rows):.3f}"

    first, measured = (max(getattr(row, name) for row in rows) for name in ("first", "measured"))
    return (
        f"| **{label}** ({len(rows)}) | | | {mean('first')} (worst {first:.3f}) "
        f"| {mean('measured')} (worst {measured:.3f}) | {mean('over_default')} "
        f"| {mean('over_uniform')} | {min(row.worst_advice for row in rows):.3f} |"
    )


def shortfalls(rows: list[Row]) -> Iterator[str]:
    if (first := statistics.geometric_mean(row.first for row in rows)) > MOST_PICK_OVER_BEST:
        yield f"the first picks take {first:.3f} of the best time"
    gain = statistics.geometric_mean(row.over_default for row in rows)
    if gain < LEAST_GAIN_OVER_DEFAULT:
        yield f"the recommended schedules gain only {gain:.3f} over the default"
    if (worst := min(row.worst_advice for row in rows)) < LEAST_ADVICE:
        yield f"a recommended schedule runs at {worst:.3f} of the speed of Triton's"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=table.FOLDER)
    parser.add_argument("--blind", action="store_true", help="withhold the grid and trip count")
    parser.add_argument(
        "--binary", action="store_true", help="only first picks, corrected by ptxas"
    )
    arguments = parser.parse_args()
    if arguments.binary:
        ratios = []
        for kernel in table.load(arguments.folder):
            pick = pick_by_binary(kernel, not arguments.blind)
            ratios.append(kernel.assigned[pick].time / kernel.best.time)
            print(f"| {kernel.name} | {' '.join(map(str, pick))} | {ratios[-1]:.3f} |", flush=True)
        mean = statistics.geometric_mean(ratios)
        print(f"| **all** ({len(ratios)}) | | {mean:.3f} (worst {max(ratios):.3f}) |")
        return int(mean > MOST_PICK_OVER_BEST)
    print(
        "| kernel | pick | measured best | pick / best | with `--measure 5` "
        "| speed-up over default | over best `num_stages` | worst advice |\n" + "|---" * 8 + "|"
    )
    rows = []
    for kernel in table.load(arguments.folder):
        rows.append(row := judge(kernel, not arguments.blind))
        picks = (" ".join(map(str, each)) for each in (row.pick, kernel.best.latencies))
        ratios = (row.first, row.measured, row.over_default, row.over_uniform, row.worst_advice)
        print(
            "|", " | ".join([kernel.name, *picks, *(f"{x:.3f}" for x in ratios)]), "|", flush=True
        )
    print(summary("families fitted on", [r for r in rows if r.kernel.family in FIT_FAMILIES]))
    print(summary("other families", [r for r in rows if r.kernel.family not in FIT_FAMILIES]))
    print(summary("all", rows))
    failures = list(shortfalls(rows))
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
