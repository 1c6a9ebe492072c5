"""`ttsolve diff`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from ttsolve.commands.common import json_option, options_from, solver_options
from ttsolve.commands.surveying import analyses_of, only_option


@click.command("diff")
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@only_option
@solver_options
@click.option("--jobs", "-j", type=click.IntRange(1), default=1, metavar="N", help="Files at once.")
@click.option("--verbose", "-v", is_flag=True, help="Show every change, and unchanged kernels.")
@json_option
def command(old: str, new: str, **arguments: Any) -> None:
    """Show what changed from A to B: which buffer grew, which load lost its pipelining.

    A and B are IR files, dump logs, or folders such as the caches of two Triton versions. Neither
    of those versions has to be installed. The exit status is 0 whatever changed.
    """
    from ttsolve.analyses.results import Report
    from ttsolve.commands.batch import exit_on_trouble, print_json
    from ttsolve.commands.surveying import collect
    from ttsolve.gate.comparison import compare, inputs_of, load_build
    from ttsolve.gate.running import Surveyor
    from ttsolve.reports.terminal import check as terminal_check
    from ttsolve.reports.terminal import diff as terminal_diff

    options = replace(options_from(arguments), deterministic=True, reorder=False)
    surveyor = Surveyor(options, analyses_of(arguments), with_estimates=True, load=load_build)
    first = collect(surveyor, inputs_of(old), arguments["jobs"])
    second = Report() if first.interrupted else collect(surveyor, inputs_of(new), arguments["jobs"])
    comparison = compare(first, second, old, new)
    if arguments["as_json"]:
        print_json(comparison.to_json())
    else:
        terminal_check.print_lines(terminal_diff.lines(comparison, arguments["verbose"]))
    exit_on_trouble(comparison.report)
