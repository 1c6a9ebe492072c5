"""`ttsolve pack`: offsets for the buffers of a file."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Any

import click

from ttsolve.analyses.results import SCHEMA
from ttsolve.commands import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_UNDECIDED
from ttsolve.commands.common import json_option
from ttsolve.commands.outputs import Outputs
from ttsolve.commands.streams import say
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole
from ttsolve.ir.problems.files import read_packing, save_packing
from ttsolve.ir.problems.packing import MAX_SIZE, PackingProblem
from ttsolve.ir.problems.packing_csv import dump_csv
from ttsolve.solver.cpsat import model_text
from ttsolve.solver.memory.packing import PackingResult, Search, packing_model, pinned_clash
from ttsolve.solver.status import DEFAULT_SECONDS, Limit, Status, gap

SECONDS_TO_FIT = 60.0
_EXITS = {Status.INFEASIBLE: EXIT_FAILED, Status.TIMEOUT: EXIT_UNDECIDED}


@click.command()
@click.argument("file", metavar="FILE.csv")
@click.option(
    "--capacity",
    type=click.IntRange(0, MAX_SIZE),
    metavar="N",
    help="Stop at the first packing within N. Default: find the smallest.",
)
@click.option("--minimize", is_flag=True, help="Go on to the smallest, also with a capacity.")
@click.option(
    "--output", "-o", metavar="OUT.csv", help="Write the buffers with offsets; - is stdout."
)
@click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help=f"Default: {SECONDS_TO_FIT:g} to fit a capacity, {DEFAULT_SECONDS:g} to minimise.",
)
@click.option(
    "--deterministic", is_flag=True, help="Limit work, not time. Only omnimalloc may still vary."
)
@click.option("--export-model", metavar="FILE", help="Write the CP-SAT model as a text proto.")
@json_option
def command(
    file: str,
    capacity: int | None,
    minimize: bool,
    output: str | None,
    time_limit: float | None,
    deterministic: bool,
    export_model: str | None,
    as_json: bool,
) -> None:
    """Pack the buffers of a MiniMalloc CSV file, or of a problem saved as JSON.

    The exit status is 0 if there is a packing, 1 if none can fit, and 3 if time ran out first.
    """
    if as_json and output == "-":
        raise click.UsageError("--json and `-o -` both need stdout")
    outputs = Outputs([file])
    outputs.claim("-o", None if output == "-" else output)
    outputs.claim("--export-model", export_model)
    try:
        problem, notes = read_packing(file)
    except InputError as error:
        if as_json:
            errors = [{"file": file, "message": str(error)}]
            click.echo(json.dumps({"schema": SCHEMA, "errors": errors}))
        raise
    for note in notes:
        say(f"note: {file}: {note}", err=True)
    if capacity is not None:
        problem = replace(problem, capacity=capacity)
    if export_model:
        write_whole(export_model, model_text(packing_model(problem).model))

    minimize = minimize or problem.capacity is None
    seconds = time_limit or (DEFAULT_SECONDS if minimize else SECONDS_TO_FIT)
    search = Search(problem, Limit(seconds, deterministic), minimize)
    interrupted = False
    try:
        search.run()
    except KeyboardInterrupt:
        interrupted = True
    result = search.result()
    for note in search.notes:
        click.echo(f"note: {note}", err=True)

    if as_json:
        click.echo(json.dumps(_document(file, problem, result), indent=1))
    else:
        say(_summary(problem, result, minimize), err=output == "-")
    if result.packing and output == "-":
        click.echo(dump_csv(problem, result.packing), nl=False)
    elif result.packing and output:
        save_packing(output, problem, result.packing)
    if interrupted:
        # A library search may still be running, and aborts if it ends while Python shuts down.
        os._exit(EXIT_INTERRUPTED)
    raise SystemExit(_EXITS.get(result.status, 0))


def _summary(problem: PackingProblem, result: PackingResult, minimize: bool) -> str:
    count = f"{len(problem.buffers):,} buffer{'s' * (len(problem.buffers) != 1)}"
    if result.status is Status.INFEASIBLE:
        return f"infeasible: {_why_not(problem, result)}"
    if result.value is None:
        return (
            f"timeout: found no packing of the {count}, and no proof that there is none; "
            f"they need at least {result.bound:,}"
        )
    line = f"{result.status.value}: {count} in {result.value:,} (found by {result.found_by})"
    if result.status is Status.OPTIMAL:
        return line
    line += f"; at least {result.bound:,} is needed, a gap of at most "
    line += f"{gap(result.value, result.bound):.2%}"
    return line if minimize else f"{line}; --minimize looks for less"


def _why_not(problem: PackingProblem, result: PackingResult) -> str:
    if pair := pinned_clash(problem):
        a, b = (problem.buffers[index].name for index in pair)
        return f"the offsets given for {a!r} and {b!r} overlap"
    if problem.capacity is None or result.bound <= problem.capacity:
        return "the offsets given leave no valid choice of halves"
    return f"the buffers need at least {result.bound:,}, and the capacity is {problem.capacity:,}"


def _document(file: str, problem: PackingProblem, result: PackingResult) -> dict[str, Any]:
    packing = result.packing
    return {
        "schema": SCHEMA,
        "errors": [],
        "file": file,
        "capacity": problem.capacity,
        "status": result.status.value,
        "reason": _why_not(problem, result) if result.status is Status.INFEASIBLE else None,
        "best": result.value,
        "bound": result.bound,
        "found_by": result.found_by,
        "buffers": [
            {
                "id": buffer.name,
                "size": buffer.size,
                "alignment": buffer.alignment,
                "live": [buffer.live.start, buffer.live.stop],
                "offset": packing.offsets[index] if packing else None,
                "half": packing.half_of(index) if packing and buffer.half else None,
            }
            for index, buffer in enumerate(problem.buffers)
        ],
    }
