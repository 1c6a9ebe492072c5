"""The figures of the schedule analysis in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ttsolve.reports.findings.schedule import load_labels, verdict
from ttsolve.reports.terminal.launch_options import render_options
from ttsolve.reports.terminal.layout import section
from ttsolve.reports.words import counted, place
from ttsolve.solver.status import Status

if TYPE_CHECKING:
    from ttsolve.analyses.schedule.result import LoopReport, LoopSchedule, ScheduleResult

_CURVE_WIDTH = 20
_OP_FIGURES = ("stage", "start", "wait")


def render(result: ScheduleResult, verbose: bool, curve: bool) -> Iterator[RenderableType]:
    details: list[RenderableType] = [Text(line) for line in result.conflict]
    for _, group in groupby(result.loops, _figures):
        loop, *alike = group
        if loop.status is not Status.SKIPPED:
            details += _loop(loop, verbose)
            details += [Text(f"and {counted(len(alike), 'more loop')} like it")] * bool(alike)
        elif loop.heuristic and (verbose or loop.loads) and loop.reason != result.reason:
            details.append(Text(f"loop at {place(loop.source)}: {loop.reason}", "dim"))
    if result.gap and result.doubt and result.heuristic_allowed:
        details.append(Text(f"keep Triton's: {result.doubt}", "dim"))
    if curve and result.curve:
        details.append(_curve(result))
    yield from section("schedule", verdict(result), details)
    if result.options:
        yield from render_options(result.options, verbose)


def _figures(loop: LoopReport) -> object:
    """Equal for the copies of a loop that unrolling or inlining made."""
    own, best = (each and (each.latencies, each.cycles) for each in (loop.heuristic, loop.best))
    return loop.source, loop.status, loop.reason, loop.trips, own, best


def _loop(loop: LoopReport, verbose: bool) -> Iterator[RenderableType]:
    own, best = loop.heuristic, loop.best
    assert own
    assumed = " (assumed)" if loop.trips_assumed else ""
    yield Text(f"loop at {place(loop.source)}, {loop.trips} iterations{assumed}; {origin_of(own)}")
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    for heading in ("", "latencies", "stages", "cycles", "shared", "blocks/SM", "limited by"):
        table.add_column(
            heading, justify="left" if heading in ("", "latencies", "limited by") else "right"
        )
    table.add_row("Triton", *_cells(own))
    if best and (best.latencies, best.cycles) != (own.latencies, own.cycles):
        table.add_row("best", *_cells(best))
    yield Padding(table, (0, 0, 0, 2), expand=False)
    if loop.mii and (own.ops or verbose):
        yield Text(f"  {intervals(loop)}")
    if best and best.ops and (verbose or best != own):
        yield Padding(_ops(best), (0, 0, 0, 2), expand=False)
    if verbose:
        yield from (Text(f"  {line}") for line in (*_loads(loop), *remarks(loop)))


def _loads(loop: LoopReport) -> Iterator[str]:
    assert loop.heuristic
    latencies = (each.load_latencies for each in (loop.heuristic, loop.best or loop.heuristic))
    for load, name, now, then in zip(loop.loads, load_labels(loop), *latencies, strict=True):
        change = f"{now} -> {then}" if then != now else str(now)
        held = f"; held back: {load.held}" if load.held not in (None, load.reason) else ""
        yield f"{name}: latency {change}; Triton: {load.reason}{held}"


def intervals(loop: LoopReport) -> str:
    own, best, mii = loop.heuristic, loop.best, loop.mii
    assert own and mii
    change = f" -> {best.interval:,}" if best and best.interval != own.interval else ""
    return (
        f"interval {own.interval:,}{change}; "
        f"ResMII {mii.resource:,} ({mii.unit}), RecMII {mii.recurrence:,}"
    )


def _ops(schedule: LoopSchedule) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    for heading in ("role", "stage", "start", "wait", "op", "", "", "unit"):
        table.add_column(heading, justify="right" if heading in _OP_FIGURES else "left")
    for op in schedule.ops:
        is_shared = op.role == "consumer" and schedule.consumers > 1
        cells = [f"{schedule.consumers} consumers" if is_shared else op.role, str(op.stage)]
        cells += [f"{op.start:,}", "" if op.wait is None else f"{op.wait:,}"]
        table.add_row(*map(Text, (*cells, op.op, op.source.name or "", place(op.source), op.unit)))
    return table


def origin_of(own: LoopSchedule) -> str:
    return "read from the IR" if own.read_from == "compiled" else "predicted by Triton's rules"


def remarks(loop: LoopReport) -> Iterator[str]:
    if loop.unexpanded:
        yield f"not expanded, so each copy is waited for at once: {loop.unexpanded}"
    yield from (f"unlike the rules: {difference}" for difference in loop.differences)


def _cells(schedule: LoopSchedule) -> list[Text]:
    latencies = " ".join(map(str, schedule.load_latencies)) or "-"
    if schedule.num_stages:
        latencies += f" (num_stages={schedule.num_stages})"
    shared = f"{'~' if schedule.estimated else ''}{schedule.shared / 1024:.1f} KiB"
    return [
        Text(latencies),
        Text(str(schedule.stages)),
        Text(f"{schedule.cycles:,}"),
        Text(shared, "" if schedule.fits else "red"),
        Text(str(schedule.blocks)) if schedule.fits else Text("too large", "red"),
        Text(schedule.limited_by or ""),
    ]


def _curve(result: ScheduleResult) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    for heading in ("shared", "cycles in all", "", "latencies", ""):
        table.add_column(
            heading, justify="right" if heading in ("shared", "cycles in all") else "left"
        )
    marks = [(point, "num_stages") for point in result.curve]
    marks += [(point, "the loops' num_stages") for point in result.curve_of_loops]
    slowest = max(point.cycles for point, _ in marks) or 1
    for point, option in sorted(marks, key=lambda mark: (mark[0].shared, mark[0].cycles)):
        words = [f"Triton, {option}={point.num_stages}"] * bool(point.num_stages)
        words += ["as compiled"] * point.as_compiled + ["too large"] * (not point.fits)
        table.add_row(
            f"{'~' * point.estimated}{point.shared / 1024:.1f} KiB",
            f"{point.cycles:,}",
            "#" * round(_CURVE_WIDTH * point.cycles / slowest),
            " | ".join(" ".join(map(str, loop)) for loop in point.load_latencies),
            ", ".join(words),
            style="cyan" if point.num_stages else "",
        )
    if any(point.estimated for point, _ in marks):
        table.caption, table.caption_justify = "~ is estimated, and not Triton's figure", "left"
    return table
