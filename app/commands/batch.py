"""What the commands that analyse many files share: progress, output and the exit status."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import click

from ttsolve.analyses.results import KernelReport, Report
from ttsolve.analyses.run import analyze_files
from ttsolve.cli import EXIT_BAD_INPUT, EXIT_INTERRUPTED
from ttsolve.commands.common import options_from
from ttsolve.inputs.paths import find_inputs
from ttsolve.ir.errors import InputError
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import find_gpu


def run_batch(only: Collection[str], arguments: dict[str, Any]) -> Report:
    """Analyse the paths among `batch_options` and print the results; exits unless all went well."""
    report = collect(only, arguments, show=not arguments["as_json"])
    if arguments["as_json"]:
        print_json(report.to_json())
    exit_on_trouble(report)
    return report


def collect(
    only: Collection[str], arguments: dict[str, Any], show: bool, options: Options | None = None
) -> Report:
    """Errors go to stderr as they come. Ctrl-C gives the results so far."""
    options = options or options_from(arguments)
    with_curve = options.curve
    if arguments.get("html"):
        options = replace(options, curve=True)
    if options.gpu:
        find_gpu(options.gpu)  # a misspelt name is one error, not one for each file
    inputs = list(find_inputs(arguments["paths"]))
    parts: list[Report] = []
    interrupted = False
    try:
        with progress(len(inputs)) as advance:
            for part in analyze_files(inputs, options, only, arguments["jobs"]):
                parts.append(part)
                with advance():
                    for error in part.errors:
                        click.echo(f"error: {error}", err=True)
                    for kernel in part.kernels if show else ():
                        _show(kernel, arguments["verbose"], with_curve)
    except KeyboardInterrupt:
        interrupted = True
        click.echo(f"interrupted after {len(parts)} of {len(inputs)} inputs", err=True)
    report = Report.of(parts, interrupted)
    if show and len(report.kernels) > 1:
        from ttsolve.reports import terminal

        terminal.print_summary(report)
    if arguments.get("html"):
        try:
            _write_page(report, arguments["html"])
        except InputError as error:
            click.echo(f"error: {error}", err=True)
            return replace(report, errors=(*report.errors, error))
    return report


def print_json(document: dict[str, Any]) -> None:
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def exit_on_trouble(report: Report) -> None:
    if report.interrupted or report.errors:
        sys.exit(EXIT_INTERRUPTED if report.interrupted else EXIT_BAD_INPUT)


def _write_page(report: Report, path: str) -> None:
    if report.kernels:
        report.save_html(path)
        click.echo(f"wrote {path}", err=True)
    else:
        click.echo(f"{path} is not written: no kernel was analysed", err=True)


def _show(kernel: KernelReport, verbose: bool, with_curve: bool) -> None:
    from ttsolve.reports import terminal

    if kernel.schedule and not with_curve:
        kernel = replace(kernel, schedule=replace(kernel.schedule, curve=()))
    terminal.print_kernel(kernel, verbose)


@contextmanager
def progress(total: int) -> Iterator[Callable[[], Any]]:
    """Gives a context manager that counts one input, and hides the bar while that is printed."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("analysing", total=total)

    @contextmanager
    def advance() -> Iterator[None]:
        bar.advance(task)
        bar.live.stop()
        yield
        bar.start()

    bar.start()
    try:
        yield advance
    finally:
        bar.live.stop()
