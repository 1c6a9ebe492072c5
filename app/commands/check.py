"""`ttsolve check`."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from ttsolve.commands import EXIT_FAILED, EXIT_UNDECIDED
from ttsolve.commands.common import (
    analyses_of,
    batch_options,
    only_option,
    options_from,
    output_option,
)
from ttsolve.ir.files import write_whole


def _percentages(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, float]:
    from ttsolve.gate.snapshot import GAP_KINDS

    bounds: dict[str, float] = {}
    for text in sorted(given, key=lambda text: "=" in text):
        kind, _, number = text.rpartition("=")
        try:
            bounds |= dict.fromkeys([kind] if kind else GAP_KINDS, float(number.removesuffix("%")))
        except ValueError:
            raise click.BadParameter(f"'{text}' is not like 5 or shared=0") from None
    return bounds


@click.command("check")
@only_option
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
    from ttsolve.batch.runner import Batch
    from ttsolve.commands.batch import collect, exit_on_trouble, print_json
    from ttsolve.gate.baseline import read_baseline
    from ttsolve.gate.judge import conclude
    from ttsolve.gate.reports import check as terminal_check
    from ttsolve.gate.reports import junit, markdown
    from ttsolve.gate.settings import find_settings, read_settings
    from ttsolve.gate.survey import survey
    from ttsolve.inputs.paths import find_inputs

    paths, config, target = arguments["paths"], arguments["config"], arguments["write_baseline"]
    settings = read_settings(config) if config else find_settings(paths)
    settings = settings.overridden(arguments["max_gap"], arguments["strict"])
    source_of = click.get_current_context().get_parameter_source
    given = [name for name in arguments if source_of(name) is not ParameterSource.DEFAULT]
    options = settings.completing(options_from(arguments), given)
    # No check rests on moving ops, but the JSON document has a key for it.
    options = replace(options, deterministic=True, reorder=arguments["as_json"])
    file = arguments["baseline"] or (None if target else settings.baseline)
    entries = read_baseline(file) if file else None

    surveying = partial(survey, with_estimates=bool(file or target))
    batch = Batch(options, analyses_of(arguments["only"]), surveying)
    report = collect(batch, list(find_inputs(paths)), arguments["jobs"])
    verdict = conclude(report, settings, entries, paths, target)
    if arguments["as_json"]:
        print_json(verdict.to_json())
    else:
        terminal_check.print_lines(terminal_check.lines(verdict, arguments["verbose"]))
    if arguments["junit"]:
        write_whole(arguments["junit"], junit.junit_xml(verdict))
    if arguments["markdown"]:
        write_whole(arguments["markdown"], markdown.markdown(verdict))
    exit_on_trouble(report)
    if not verdict.passed:
        sys.exit(EXIT_FAILED if verdict.outcome == "failed" else EXIT_UNDECIDED)
