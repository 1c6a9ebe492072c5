"""What `check` and `diff` share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ttsolve.options import ANALYSES

if TYPE_CHECKING:
    from ttsolve.analyses.results import Report
    from ttsolve.gate.running import Surveyor
    from ttsolve.ir.errors import InputError

only_option = click.option(
    "--only",
    type=click.Choice(ANALYSES),
    multiple=True,
    help="Just this analysis. May be repeated.",
)


def analyses_of(arguments: dict[str, Any]) -> list[str]:
    return [name for name in ANALYSES if name in (arguments["only"] or ANALYSES)]


def collect(surveyor: Surveyor, inputs: Sequence[str | InputError], jobs: int) -> Report:
    """Errors go to stderr as they come. Ctrl-C gives the results so far."""
    from ttsolve.analyses.results import Report
    from ttsolve.commands.batch import progress
    from ttsolve.solver.machine.gpu import find_gpu

    if surveyor.options.gpu:
        find_gpu(surveyor.options.gpu)  # a misspelt name is one error, not one for each file
    parts: list[Report] = []
    try:
        with progress(len(inputs)) as advance:
            for part in surveyor.of_files(inputs, jobs):
                parts.append(part)
                with advance():
                    for error in part.errors:
                        click.echo(f"error: {error}", err=True)
    except KeyboardInterrupt:
        click.echo(f"interrupted after {len(parts)} of {len(inputs)} inputs", err=True)
        return Report.of(parts, interrupted=True)
    return Report.of(parts)
