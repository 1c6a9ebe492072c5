"""What the commands that analyse many files share: progress, output and the exit status."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import click

from ttsolve.batch.runner import Batch
from ttsolve.commands import EXIT_BAD_INPUT, EXIT_INTERRUPTED
from ttsolve.commands.common import options_from
from ttsolve.commands.outputs import Outputs
from ttsolve.commands.streams import say, stdout_error
from ttsolve.inputs.omissions import omissions
from ttsolve.inputs.paths import find_inputs
from ttsolve.ir.errors import InputError
from ttsolve.reports.report import KernelReport, Report
from ttsolve.solver.machine.gpu import find_gpu


def run_batch(
    only: Collection[str], arguments: dict[str, Any], outputs: Outputs | None = None
) -> Report:
    """Analyse the paths among `batch_options` and print the results; exits unless all went well."""
    report = analyze_paths(only, arguments, outputs or Outputs.beside(arguments))
    if arguments["as_json"]:
        print_json(report.to_json())
    exit_on_trouble(report)
    return report


def collect(
    batch: Batch,
    inputs: Sequence[str | InputError],
    jobs: int,
    show: Callable[[KernelReport], None] = lambda kernel: None,
) -> Report:
    """Errors go to stderr as they come. Ctrl-C gives the results so far."""
    if batch.options.gpu:
        find_gpu(batch.options.gpu)  # a misspelt name is one error, not one for each file
    parts: list[Report] = []
    try:
        with progress(len(inputs)) as advance:
            for part in batch.of_files(inputs, jobs):
                parts.append(part)
                with advance():
                    for error in part.errors:
                        say(f"error: {error}", err=True)
                    for kernel in part.kernels:
                        show(kernel)
    except KeyboardInterrupt:
        click.echo(f"interrupted after {len(parts)} of {len(inputs)} inputs", err=True)
        return Report.of(parts, interrupted=True)
    return Report.of(parts)


def say_omissions(paths: Iterable[str]) -> None:
    for omission in omissions(paths):
        say(f"note: {omission}", err=True)


def analyze_paths(only: Collection[str], arguments: dict[str, Any], outputs: Outputs) -> Report:
    """Writes the page. Findings are printed at the end, in order, and figures as they come."""
    outputs.claim("--html", arguments["html"])
    say_omissions(arguments["paths"])
    options = options_from(arguments)
    options = replace(options, curve=options.curve or bool(arguments["html"]))
    inputs = list(find_inputs(arguments["paths"]))
    show = partial(_show, arguments, outputs)
    report = collect(Batch(options, only), inputs, arguments["jobs"], show)
    if not (arguments["as_json"] or _asks_for_figures(arguments)):
        from ttsolve.reports import terminal

        terminal.print_kernels(terminal.console(), report.kernels)
    if arguments["html"]:
        try:
            _write_page(report, arguments["html"])
        except InputError as error:
            say(f"error: {error}", err=True)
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
        say(f"wrote {path}", err=True)
    else:
        say(f"{path} is not written: no kernel was analysed", err=True)


def _asks_for_figures(arguments: dict[str, Any]) -> bool:
    return any(arguments.get(flag) for flag in ("verbose", "curve", "value", "strongest"))


def _show(arguments: dict[str, Any], outputs: Outputs, kernel: KernelReport) -> None:
    if arguments["as_json"] or not _asks_for_figures(arguments):
        return
    from ttsolve.reports import terminal

    curve = bool(arguments.get("curve"))
    terminal.print_in_full(terminal.console(), kernel, arguments["verbose"], curve)
    if stdout_error() and not (outputs.any or arguments.get("smtlib") or arguments.get("reduce")):
        sys.exit(EXIT_BAD_INPUT)  # as under `| head`: nobody would see the rest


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
