"""Score latency heuristics on the measured tables, beside Triton's rule and the optimum.

Needs neither Triton nor a GPU. Prints a Markdown table for each set of kernels.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import table
from judge import options_for

from ttsolve.analyses.schedule import ScheduleResult, analyze_schedule, model_of
from ttsolve.heuristics.rules import rules_for_version
from ttsolve.inputs.heuristic import heuristic_of
from ttsolve.inputs.kernel import Kernel, kernels_of
from ttsolve.ir.core import Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_modules
from ttsolve.options import Options
from ttsolve.solver.schedule.facts import LatencyHeuristic

sys.path.append(str(Path(__file__).parents[1]))
from published import table as published

BASELINE = Path(__file__).parents[2] / "examples" / "research" / "keep_blocks.py"
TRITON, OPTIMUM, BEST = "Triton", "the model's optimum", "the best measured"
NO_SEARCH = 1e-6

Latencies = tuple[tuple[int, ...], ...]
"""Of the loads of each loop that can be pipelined."""


@dataclass(frozen=True)
class Timed:
    name: str
    kernel: Kernel
    options: Options
    times: Mapping[Latencies, float]
    """Infinite for a build that was too large or wrong."""
    default: float


@dataclass(frozen=True)
class Entry:
    latencies: Latencies | None
    modelled: float | None
    """Speed-ups over Triton's default; `None` if the schedule is not allowed, or was not timed."""
    measured: float | None
    refusal: str | None = None


def own_kernels(measured: Iterable[table.Measured]) -> Iterator[Timed]:
    for each in measured:
        options = options_for(each, knows_launch=True)
        times = {(x.latencies,): x.time for x in (*each.uniform.values(), *each.assigned.values())}
        times[each.default.latencies,] = each.default.time
        kernel = kernels_of(read_modules(each.ir)[0], options)[0]
        yield Timed(each.name, kernel, options, times, each.default.time)


def published_kernels(corpus: Path, held_out: bool) -> Iterator[Timed]:
    """At the package's own warps and with no cap. Not all of their latencies were timed."""
    for launch in published.load(published.LATENCIES_FOLDER):
        default = launch.find(launch.num_warps, launch.num_stages)
        if (launch.group == "unseen") != held_out or not default:
            continue
        if not (file := next((corpus / launch.name).glob("*.before.ttgir"), None)):
            print(f"left out, since {corpus} lacks it: {launch.name}", file=sys.stderr)
            continue
        options = Options(
            rules=rules_for_version(launch.triton),
            gpu=launch.gpu,
            num_stages=launch.num_stages,
            max_stages=max(published.MAX_STAGES, launch.num_stages),
            grid=launch.blocks,
            trip_count=round(max((mean for mean, _ in launch.trips), default=0)) or None,
            use_triton=False,
            deterministic=True,
        )
        module = read_modules(file)[0]
        own = _latencies_of(default, module, options)
        times = {
            _latencies_of(variant, module, options): variant.time
            for variant in reversed(launch.variants)
            if (variant.num_warps, variant.maxnreg, variant.repeats)
            == (launch.num_warps, None, None)
        }
        if any(own) and default.microseconds and module.op.num_warps == launch.num_warps:
            kernel = kernels_of(module, options)[0]
            yield Timed(launch.name, kernel, options, times | {own: default.time}, default.time)


def _latencies_of(variant: published.Variant, module: Module, options: Options) -> Latencies:
    options = replace(options, num_stages=variant.num_stages)
    model = model_of(kernels_of(module, options)[0], options)
    given = dict(zip(model.bodies, variant.latencies, strict=False))
    return tuple(
        given.get(space.body) or tuple(map(space.tritons.latency, space.loads))
        for space in model.spaces
    )


def entries(timed: Timed, heuristics: Mapping[str, LatencyHeuristic]) -> dict[str, Entry]:
    result = analyze_schedule(timed.kernel, timed.options)

    def entry(latencies: Latencies | None, total: int | None) -> Entry:
        time = timed.times.get(latencies)
        modelled = result.heuristic / total if total else None
        return Entry(latencies, modelled, timed.default / time if time else None)

    found = {TRITON: entry(_chosen(result, "heuristic"), result.heuristic)}
    for name, heuristic in heuristics.items():
        options = replace(timed.options, heuristic=heuristic, time_limit=NO_SEARCH)
        proposed = analyze_schedule(timed.kernel, options).proposed
        found[name] = entry(proposed.load_latencies, proposed.total)
        if proposed.refusal:
            found[name] = Entry(proposed.load_latencies, None, None, proposed.refusal)
    found[OPTIMUM] = entry(_chosen(result, "best"), result.best)
    return found | {BEST: entry(min(timed.times, key=timed.times.__getitem__), None)}


def _chosen(result: ScheduleResult, which: str) -> Latencies | None:
    loops = [loop for loop in result.loops if loop.facts]
    if not all(getattr(loop, which) for loop in loops):
        return None
    pairs = (zip(loop.loads, getattr(loop, which).load_latencies, strict=True) for loop in loops)
    return tuple(tuple(n for load, n in each if load.choice) for each in pairs)


def summary(name: str, rows: Sequence[Mapping[str, Entry]]) -> str:
    """A refused schedule leaves Triton's in place. One that is wrong on the GPU has speed 0."""

    def mean(ratios: list[float]) -> float:
        return statistics.geometric_mean(ratios) if ratios and all(ratios) else math.nan

    def ratios(figure: Callable[[Entry], float | None]) -> list[float]:
        found = (1.0 if row[name].refusal else figure(row[name]) for row in rows)
        return [each for each in found if each is not None]

    counted = [row for row in rows if row[name].refusal or row[name].measured is not None]
    measured, room = ratios(lambda x: x.measured), mean([row[BEST].measured for row in counted])
    closed = math.log(mean(measured)) / math.log(room) if room > 1 else math.nan
    figures = [
        f"{mean(ratios(lambda x: x.modelled)):.3f}",
        f"{mean(measured):.3f}",
        f"{min(measured, default=math.nan):.3f}",
        f"{closed:.0%}",
        str(sum(bool(row[name].refusal) for row in rows)),
        str(len(rows) - len(counted)),
    ]
    return _line([name, *(each.replace("nan%", "-").replace("nan", "-") for each in figures)])


def _cell(entry: Entry) -> str:
    words = "; ".join(" ".join(map(str, loop)) for loop in entry.latencies or ())
    time = "not timed" if entry.measured is None else f"{entry.measured:.3f}"
    return f"{words}: {entry.refusal or time}"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def report(
    title: str, kernels: Iterator[Timed], heuristics: Mapping[str, LatencyHeuristic], each: bool
) -> None:
    rows = {timed.name: entries(timed, heuristics) for timed in kernels}
    names = [TRITON, *heuristics, OPTIMUM, BEST]
    print(f"\n{title}: {len(rows)} kernels. Speed-ups are over Triton's default.\n")
    if each:
        print(_line(["kernel", *names]), _line(["---"] * (len(names) + 1)), sep="\n")
        print(
            *(_line([name, *map(_cell, row.values())]) for name, row in rows.items()), "", sep="\n"
        )
    header = ["latencies", "modelled", "measured", "least", "gap closed", "refused", "not timed"]
    print(_line(header), _line(["---"] * len(header)), sep="\n")
    print(*(summary(name, list(rows.values())) for name in names), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, help=f"each with latencies(loop); {BASELINE.name} is added")
    add("--held-out", action="store_true", help="the kernels to report on, not those to derive on")
    add("--published", type=Path, metavar="IR", help="published kernels instead: CORPUS/3.6.0")
    add("--each", action="store_true", help="also a line for each kernel")
    arguments = parser.parse_args()
    if arguments.published and not any(arguments.published.glob("*/*.before.ttgir")):
        parser.error(f"{arguments.published} is not a version's folder from published/build.py")
    if arguments.published:
        kernels = published_kernels(arguments.published, arguments.held_out)
        title = f"Published, {'held out' if arguments.held_out else 'to derive on'}"
    else:
        folder = table.HELD_OUT_FOLDER if arguments.held_out else table.FOLDER
        kernels, title = own_kernels(table.load(folder)), folder.name
    try:
        given = {
            str(file): file for file in arguments.files if file.resolve() != BASELINE.resolve()
        }
        files = given | {BASELINE.name: BASELINE}
        report(title, kernels, {name: heuristic_of(x) for name, x in files.items()}, arguments.each)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
