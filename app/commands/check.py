"""`ttsolve check`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ttsolve.commands import EXIT_FAILED, EXIT_UNDECIDED
from ttsolve.commands.common import (
    analyses_of,
    batch_options,
    heuristic_option,
    only_option,
    options_from,
    output_option,
)
from ttsolve.commands.outputs import Outputs
from ttsolve.commands.streams import say
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole

if TYPE_CHECKING:
    from ttsolve.gate.settings import MaxGap
    from ttsolve.gate.verdict import Verdict


def _percentages(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> list[MaxGap]:
    """The bounds of single kinds come last, so that they win."""
    bounds: list[MaxGap] = []
    for text in sorted(given, key=lambda text: "=" in text):
        kind, _, number = text.rpartition("=")
        try:
            percent = float(number.removesuffix("%"))
        except ValueError:
            raise click.BadParameter(f"'{text}' is not like 5 or shared=0") from None
        bounds.append({kind: percent} if kind else percent)
    return bounds


@click.command("check")
@only_option
@heuristic_option
@click.option(
    "--max-gap",
    multiple=True,
    callback=_percentages,
    metavar="[KIND=]PERCENT",
    help="How far from the optimum Triton may be. KIND is cycles, shared or tmem.",
)
@click.option("--baseline", metavar="FILE", help="Fail on anything worse than in this file.")
@output_option("--write-baseline", "Record this run's figures, and accept its findings.")
@click.option("--strict", is_flag=True, help="Count a check that is skipped as undecided.")
@click.option("--config", metavar="FILE", help="Default: the nearest pyproject.toml with settings.")
@output_option("--junit", "Also write JUnit XML.")
@output_option("--markdown", "Also write a summary for a pull request.")
@batch_options
def command(**arguments: Any) -> None:
    """Fail if a heuristic is out of bounds, unsound or worse than in a baseline.

    Exits with 0 if all is proved to hold, 1 if something is proved not to, 2 for bad input, and 3
    if something is undecided. The time limit counts the solvers' work and not the clock, so a busy
    machine gives the same verdict. Defaults come from [tool.ttsolve.check] in pyproject.toml.
    """
    from ttsolve.batch.runner import as_input_error
    from ttsolve.commands.batch import exit_on_trouble, print_json
    from ttsolve.gate.reports import check as terminal_check
    from ttsolve.gate.reports import junit, markdown
    from ttsolve.gate.verdict import Verdict
    from ttsolve.reports.report import Report

    try:
        verdict = _judged(arguments)
    except click.ClickException:
        raise
    except KeyboardInterrupt:
        verdict = Verdict((), (), Report(interrupted=True))
    except Exception as cause:
        refusal = as_input_error(cause, "the check")
        say(f"error: {refusal}", err=True)
        verdict = Verdict((), (), Report(errors=(refusal,)))
    # The JUnit file comes last, so that it tells of every other output that failed.
    for name, text in (("markdown", markdown.markdown), ("junit", junit.junit_xml)):
        try:
            if arguments[name]:
                write_whole(arguments[name], text(verdict))
        except InputError as error:
            say(f"error: {error}", err=True)
            errors = (*verdict.report.errors, error)
            verdict = replace(verdict, report=replace(verdict.report, errors=errors))
    if arguments["as_json"]:
        print_json(verdict.to_json())
    elif verdict.kernels or verdict.general:
        terminal_check.print_lines(terminal_check.lines(verdict, arguments["verbose"]))
    exit_on_trouble(verdict.report)
    if not verdict.passed:
        sys.exit(EXIT_FAILED if verdict.outcome == "failed" else EXIT_UNDECIDED)


def _judged(arguments: dict[str, Any]) -> Verdict:
    from ttsolve.batch.runner import Batch
    from ttsolve.commands.batch import collect
    from ttsolve.gate.baseline import entries_to_keep, read_baseline
    from ttsolve.gate.judge import conclude
    from ttsolve.gate.settings import find_settings, read_settings
    from ttsolve.gate.survey import surveying
    from ttsolve.inputs.paths import find_inputs

    paths, config, target = arguments["paths"], arguments["config"], arguments["write_baseline"]
    _keep_apart(arguments, config, arguments["baseline"])
    settings = read_settings(config) if config else find_settings(paths)
    _keep_apart(arguments, settings.file, settings.baseline, settings.options.get("gpu"))
    for max_gap in arguments["max_gap"] or [None]:
        settings = settings.overridden(max_gap, arguments["strict"])
    source_of = click.get_current_context().get_parameter_source
    given = [name for name in arguments if source_of(name) is not ParameterSource.DEFAULT]
    options = settings.completing(options_from(arguments), given)
    # No check rests on moving ops, but the JSON document has a key for it.
    options = replace(options, deterministic=True, reorder=arguments["as_json"])
    file = arguments["baseline"] or (None if target else settings.baseline)
    if target:
        entries_to_keep(target)  # which also refuses a file of any other kind, such as an input
    entries = read_baseline(file) if file else None

    only = analyses_of(arguments["only"])
    if options.heuristic and "schedule" not in only:
        raise click.UsageError("--heuristic needs the schedule, which --only leaves out")
    batch = Batch(options, only, surveying(entries, bool(target)))
    report = collect(batch, list(find_inputs(paths)), arguments["jobs"])
    verdict = conclude(report, settings, entries, paths, target, only)
    for error in verdict.report.errors[len(report.errors) :]:
        say(f"error: {error}", err=True)
    return verdict


def _keep_apart(arguments: dict[str, Any], *inputs: str | Path | None) -> None:
    """A usage error, so that not even a report of it is written."""
    outputs = Outputs.beside(arguments, *inputs)
    outputs.reserve("--write-baseline", arguments["write_baseline"])
    for name in ("junit", "markdown"):
        outputs.claim(f"--{name}", arguments[name])
