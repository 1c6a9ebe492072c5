"""`--search options` in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ttsolve.ir.rewrite.loop_plan import LoopPlan
from ttsolve.reports.findings.schedule import options_verdict
from ttsolve.reports.terminal.layout import section
from ttsolve.reports.words import in_bytes

if TYPE_CHECKING:
    from ttsolve.analyses.schedule.options_result import OptionsBuild, OptionsResult

HEADINGS = ("warps", "stages", "maxnreg", "us", "shared", "registers", "blocks", "")


def render_options(result: OptionsResult, verbose: bool) -> Iterator[RenderableType]:
    details: list[RenderableType] = []
    if result.builds:
        assumed = " (assumed)" if result.grid_assumed else ""
        details.append(Text(f"modelled for {result.grid:,} blocks{assumed}; the rest is compiled"))
        details.append(_table(result, verbose))
    yield from section("options", options_verdict(result), details)


def _table(result: OptionsResult, verbose: bool) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    table.add_column("", no_wrap=True)
    for heading in HEADINGS:
        table.add_column(heading, justify="right" if heading else "left", no_wrap=bool(heading))
    for row in rows(result, verbose):
        table.add_row(*row)
    return table


def rows(result: OptionsResult, every: bool) -> Iterator[list[str]]:
    """A label, and a cell for each of `HEADINGS`."""
    named = [("own", result.heuristic), ("best", result.best), ("to paste", result.to_paste)]
    shown: list[OptionsBuild] = []
    for label, build in [*named, *(("", each) for each in result.builds if every)]:
        if build and build not in shown:
            shown.append(build)
            yield [label, *_cells(build)]


def _cells(build: OptionsBuild) -> list[str]:
    remarks = [f"spills {build.spilled_bytes} B"] * bool(build.spilled_bytes)
    remarks += ["wgmma serialised"] * build.serialised
    remarks += map(_latencies, build.plans)
    return [
        *(str("-" if each is None else each) for each in build.options),
        f"{build.microseconds:,.1f}",
        in_bytes(build.shared),
        str(build.registers),
        str(build.blocks),
        ", ".join(remarks),
    ]


def _latencies(plan: LoopPlan) -> str:
    return f"loop {plan.loop + 1} in {plan.stages} stages"
