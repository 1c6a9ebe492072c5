"""`ttsolve schedule`."""

from __future__ import annotations

from typing import Any

import click

from ttsolve.commands.common import batch_options, html_option, options_from
from ttsolve.commands.outputs import Outputs


@click.command("schedule")
@batch_options
@html_option
@click.option(
    "--curve", is_flag=True, help="Show the best cycles for each amount of shared memory."
)
@click.option("--output", "-o", metavar="FILE", help="Write the IR with the best schedule in it.")
@click.option(
    "--form",
    type=click.Choice(["latencies", "stages", "final"]),
    help="What -o writes: tt.latency; loop.stage and loop.cluster; or TTGIR for triton.compile. "
    "Default: as in the input, or final after a search of ops.",
)
def command(output: str | None, form: str | None, **arguments: Any) -> None:
    """Find the fastest schedule of each kernel's loops that fits, and compare Triton's with it."""
    from ttsolve.commands.batch import run_batch

    if form and not output:
        raise click.UsageError("--form goes with -o")
    options = options_from(arguments)
    if options.searches("ops"):
        if form not in (None, "final"):
            raise click.UsageError("only --form final can hold a schedule of every op")
        form = "final"
    outputs = Outputs.beside(arguments)
    outputs.claim("-o", output)
    report = run_batch(["schedule"], arguments, outputs)
    if output:
        from ttsolve.analyses.schedule.writing import scheduled_text
        from ttsolve.ir.files import write_whole

        results = (kernel.schedule for kernel in report.kernels)
        text = scheduled_text(arguments["paths"], results, options, form)
        write_whole(output, text)
