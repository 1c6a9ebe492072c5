"""`ttsolve sweep`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ttsolve.commands import EXIT_BAD_INPUT, EXIT_INTERRUPTED
from ttsolve.commands.common import analyses_of, jobs_option, launch_options, options_from
from ttsolve.commands.outputs import Outputs
from ttsolve.commands.streams import say
from ttsolve.heuristics.rules import RULE_SETS
from ttsolve.options import ANALYSES, MAX_STAGES, SEEDS

if TYPE_CHECKING:
    from ttsolve.sweep.points import SweepPoint
    from ttsolve.sweep.table import SweepTable

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _several(flag: str, kind: Any, metavar: str, meaning: str) -> Callable[[_Function], _Function]:
    """An option whose values are given between commas, or by repeating it."""

    def split(context: click.Context, option: click.Parameter, texts: list[str]) -> list[Any]:
        words = (word.strip() for text in texts for word in text.split(","))
        return [kind.convert(word, option, context) for word in words if word]

    return click.option(flag, multiple=True, callback=split, metavar=f"{metavar},...", help=meaning)


@click.command("sweep")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--output", "-o", required=True, metavar="FILE", help="The .csv or .jsonl to write or resume."
)
@_several("--num-stages", click.IntRange(0, MAX_STAGES), "N", "What Triton is given.")
@_several("--max-stages", click.IntRange(1, MAX_STAGES), "N", "Most stages allowed.")
@_several("--smem-limit", click.IntRange(0), "BYTES", "Shared memory allowed.")
@_several("--gpu", click.STRING, "NAME_OR_FILE", "GPU models.")
@_several("--rules", click.Choice(RULE_SETS), "RULES", f"Of {', '.join(RULE_SETS)}.")
@_several("--only", click.Choice(ANALYSES), "ANALYSIS", f"Of {', '.join(ANALYSES)}. Default: all.")
@_several("--heuristic", click.STRING, "FILE", "Also score each file's latencies(loop). It is run.")
@_several("--seed", click.IntRange(0, SEEDS[-1]), "N", "For CP-SAT and Z3. Default: their own.")
@click.option("--per-loop", is_flag=True, help="A row for each loop, and not for each kernel.")
@launch_options
@jobs_option
@click.option(
    "--dask", metavar="ADDRESS", help="Run on this Dask scheduler; 'local' starts one here."
)
def command(
    paths: list[str], output: str, only: list[str], jobs: int, dask: str | None, **arguments: Any
) -> None:
    """Analyse each kernel under every combination of the settings, one row for each.

    A setting that is not given has its usual default. The same command resumes a sweep that was
    stopped, and one with more values or files adds only the new rows. The time limit counts the
    solvers' work, so that every machine gives the same rows.
    """
    from ttsolve.commands.batch import say_omissions
    from ttsolve.inputs.heuristic import heuristic_of
    from ttsolve.inputs.paths import files_read, find_inputs
    from ttsolve.sweep.points import SETTINGS, points
    from ttsolve.sweep.rows import LOOP_COLUMNS, PROPOSED_COLUMNS
    from ttsolve.sweep.table import open_table

    settings = {name: arguments.pop(name) for name in SETTINGS}
    settings["heuristic"] = list(map(heuristic_of, settings["heuristic"]))
    per_loop = arguments["per_loop"]
    if (per_loop or settings["heuristic"]) and "schedule" not in analyses_of(only):
        raise click.UsageError(
            "--heuristic and --per-loop need the schedule, which --only leaves out"
        )
    options = options_from({**arguments, "deterministic": True})
    Outputs(files_read(paths)).claim("-o", output)
    say_omissions(paths)
    units, unusable = [], False
    for unit in find_inputs(paths):
        if isinstance(unit, str) and Path(unit).is_file():
            units.append(unit)
        else:
            say(f"error: {unit}" + ": no such file" * isinstance(unit, str), err=True)
            unusable = True
    wanted = list(
        points(units, settings, options, analyses_of(only), Path(output).parent, per_loop)
    )
    if not wanted:
        sys.exit(EXIT_BAD_INPUT)
    keys = {point.key for point in wanted}
    with open_table(output) as table:
        table.require(LOOP_COLUMNS * per_loop + PROPOSED_COLUMNS * bool(settings["heuristic"]))
        earlier = len(table.done & keys)
        try:
            _run([point for point in wanted if point.key not in table.done], table, jobs, dask)
        except KeyboardInterrupt:
            done = f"{len(table.done & keys)} of {len(keys)} points"
            click.echo(f"interrupted after {done}: the same command goes on from here", err=True)
            sys.exit(EXIT_INTERRUPTED)
    counts = {
        "done before": earlier,
        "with errors": len(table.failed & keys),
        "more in the file, of other inputs, settings or versions": len(table.done - keys),
    }
    remarks = "".join(f", {count} {what}" for what, count in counts.items() if count)
    say(f"{output}: {len(keys)} point{'s' * (len(keys) != 1)}{remarks}")
    if unusable or table.failed & keys:
        sys.exit(EXIT_BAD_INPUT)


def _run(points: list[SweepPoint], table: SweepTable, jobs: int, dask: str | None) -> None:
    from ttsolve.batch.pool import in_processes
    from ttsolve.commands.batch import progress
    from ttsolve.sweep.cluster import on_dask
    from ttsolve.sweep.rows import analysed, died

    if not points:
        return
    results = on_dask(points, dask, jobs) if dask else in_processes(analysed, points, jobs)
    said = set()
    with closing(results), progress(len(points)) as advance:
        for point, found in results:
            rows = found or died(point)
            table.add(rows)
            with advance():
                for error in (row["error"] for row in rows):
                    if error and error not in said:
                        say(f"error: {error}", err=True)
                        said.add(error)
