"""`ttsolve diff`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from ttsolve.commands.common import (
    analyses_of,
    jobs_option,
    json_option,
    only_option,
    options_from,
    solver_options,
)


@click.command("diff")
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@only_option
@solver_options
@jobs_option
@click.option("--verbose", "-v", is_flag=True, help="Show every change, and unchanged kernels.")
@json_option
def command(old: str, new: str, **arguments: Any) -> None:
    """Show what changed from A to B: which buffer grew, which load lost its pipelining.

    A and B are IR files, dump logs, or folders such as the caches of two Triton versions. Neither
    of those versions has to be installed. The exit status is 0 whatever changed.
    """
    from ttsolve.batch.runner import Batch
    from ttsolve.commands.batch import collect, exit_on_trouble, print_json, say_omissions
    from ttsolve.gate.comparison import compare, inputs_of, load_build, survey_build
    from ttsolve.gate.reports import check as terminal_check
    from ttsolve.gate.reports import diff as terminal_diff
    from ttsolve.reports.report import Report

    # Only what Triton built is compared, so a wider search would change nothing.
    options = options_from({**arguments, "search": ("latencies",)})
    options = replace(options, deterministic=True, reorder=False)
    only = analyses_of(arguments["only"])
    batch = Batch(options, only, survey_build, load_build)
    say_omissions([old, new])
    first = collect(batch, inputs_of(old), arguments["jobs"])
    second = Report() if first.interrupted else collect(batch, inputs_of(new), arguments["jobs"])
    comparison = compare(first, second, old, new)
    if arguments["as_json"]:
        print_json(comparison.to_json())
    else:
        terminal_check.print_lines(terminal_diff.lines(comparison, arguments["verbose"]))
    exit_on_trouble(comparison.report)
