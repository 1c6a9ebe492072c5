"""`--search options` in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ttsolve.ir.rewrite.loop_plan import LoopPlan
from ttsolve.reports.words import in_bytes

if TYPE_CHECKING:
    from ttsolve.analyses.schedule.options_result import OptionsBuild, OptionsResult

_LABEL = "options  "
_HEADINGS = ("warps", "stages", "maxnreg", "us", "shared", "registers", "blocks/SM", "")


def render_options(result: OptionsResult, verbose: bool) -> Iterator[RenderableType]:
    yield Text.assemble((_LABEL, "bold"), verdict(result))
    details: list[RenderableType] = []
    if result.builds:
        assumed = " (assumed)" if result.grid_assumed else ""
        details.append(Text(f"modelled for {result.grid:,} blocks{assumed}; the rest is compiled"))
        details.append(_table(result, verbose))
    details += [Text(f"note: {note}", "yellow") for note in result.notes]
    if result.to_paste:
        details.append(Text(f"to use it: {result.to_paste.line}", "green", no_wrap=True))
    yield from (Padding(detail, (0, 0, 0, len(_LABEL)), expand=False) for detail in details)


def verdict(result: OptionsResult) -> Text:
    own, best = result.heuristic, result.to_paste or result.best
    if best is None:
        return Text(f"skipped: {result.reason}", "dim")
    if own is None:
        return Text("the kernel's own do not fit; others do", "red")
    gain = own.microseconds / best.microseconds
    if gain <= 1:
        return Text("none that were tried beat the kernel's own (modelled)", "green")
    if best.doubt:
        return Text(f"keep the kernel's own: others are {gain:.2f}x as fast, but {best.doubt}")
    how = " with other latencies" if best.plans else ""
    return Text(f"others are {gain:.2f}x as fast{how} (modelled)", "yellow")


def _table(result: OptionsResult, verbose: bool) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    table.add_column("")
    for heading in _HEADINGS:
        table.add_column(heading, justify="right" if heading else "left")
    rows = [("own", result.heuristic), ("best", result.best), ("to paste", result.to_paste)]
    shown: list[OptionsBuild] = []
    for label, build in [*rows, *(("", each) for each in result.builds if verbose)]:
        if build and build not in shown:
            shown.append(build)
            table.add_row(label, *_cells(build))
    return table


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
