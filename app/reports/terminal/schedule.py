"""The schedule analysis in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ttsolve.ir.ops import LOADS
from ttsolve.reports.terminal.launch_options import render_options
from ttsolve.reports.words import place
from ttsolve.solver.status import Status

if TYPE_CHECKING:
    from ttsolve.analyses.schedule.result import LoopReport, LoopSchedule, ScheduleResult

_LABEL = "schedule "
_CURVE_WIDTH = 30
_FAULTS_SHOWN = 5
_OP_FIGURES = ("stage", "start", "wait")


def render_faults(result: ScheduleResult, verbose: bool) -> Iterator[Text]:
    """They lead a kernel's report, with the doubts last."""
    faults = sorted(result.faults, key=lambda fault: not fault.decided)
    shown = faults if verbose else faults[:_FAULTS_SHOWN]
    for fault in shown:
        label, style = (
            (f"fault ({fault.kind})", "red") if fault.decided else ("undecided", "yellow")
        )
        yield Text.assemble((f"{label}: ", "bold"), fault.message, style=style)
    if len(faults) > len(shown):
        yield Text(f"and {len(faults) - len(shown)} more (--verbose)", "dim")


def render(result: ScheduleResult, verbose: bool) -> Iterator[RenderableType]:
    yield Text.assemble((_LABEL, "bold"), verdict(result))
    details: list[RenderableType] = [Text(line) for line in result.conflict]
    for loop in result.loops:
        if loop.status is not Status.SKIPPED:
            details += _loop(loop, verbose)
        elif loop.heuristic and (verbose or loop.loads) and loop.reason != result.reason:
            details.append(Text(f"loop at {place(loop.source)}: {loop.reason}", "dim"))
    if result.curve:
        details.append(_curve(result))
    details += [Text(f"note: {note}", "yellow") for note in result.notes]
    details += advice(result)
    yield from (Padding(detail, (0, 0, 0, len(_LABEL)), expand=False) for detail in details)
    if result.options:
        yield from render_options(result.options, verbose)


def advice(result: ScheduleResult) -> Iterator[Text]:
    narrower = result.of_latencies
    if result.op_build and result.reason:
        yield Text(result.reason, "dim")
    if result.recommended == "best" and result.may_be_gluon:
        yield Text("it has no TTIR: if it is Gluon, only you can change its schedule")
    elif result.recommended == "best":
        search = f" --search {result.search}" if narrower else ""
        yield Text(f"to use it: ttsolve run --apply{search} SCRIPT", "green")
    elif result.decided_faults and result.doubt:
        yield Text(result.doubt, "red")
    elif narrower and result.not_emitted:
        yield Text(result.doubt or "", "yellow")
    elif result.gap and result.doubt:
        yield Text(f"keep Triton's: {result.doubt}", "green")
    if narrower and narrower.recommended == "best" != result.recommended:
        yield Text(f"other latencies gain {narrower.gap:.1%}: ttsolve run --apply SCRIPT", "green")
    if result.room:
        yield Text(
            f"its loops take {1 + result.room:.1f}x their bounds (ResMII, RecMII), "
            "so there is room for a wider search: --search roles",
            "dim",
        )


def verdict(result: ScheduleResult) -> Text:
    if result.decided_faults:
        return Text(f"Triton's schedule is faulty; {_remedy(result)}", "red")
    if result.status is Status.SKIPPED:
        return Text(f"skipped: {result.reason}", "dim")
    if result.status is Status.INFEASIBLE:
        return Text("no schedule fits (proved in the model)", "red")
    if result.gap is None:
        return Text("the time limit came before any schedule that fits", "yellow")
    proof = "proved optimal" if result.status is Status.OPTIMAL else "not proved optimal"
    if not result.heuristic_allowed:
        return Text(f"Triton's schedule is over the limits; this one fits ({proof})", "red")
    if is_unexpanded(result):
        gain = f"; it is {result.gap:.1%} slower than the best (modelled, {proof})"
        return Text(f"Triton left a loop unexpanded{gain if result.gap else ''}", "yellow")
    if not result.gap:
        optimal = result.status is Status.OPTIMAL
        text = "is optimal in the model" if optimal else "was not beaten before the time limit"
        text += ", but may have a fault" if result.faults else ""
        return Text(
            f"Triton's schedule {text}", "green" if optimal and not result.faults else "yellow"
        )
    behind = f"Triton's schedule is {result.gap:.1%} slower than the best (modelled, {proof})"
    return Text(behind, "yellow" if result.recommended == "best" else "")


def _remedy(result: ScheduleResult) -> str:
    if result.recommended == "best":
        return "a sound one is recommended"
    if result.status is Status.SKIPPED:
        return f"no other was tried: {result.reason}"
    return "no sound one was found"


def is_unexpanded(result: ScheduleResult) -> bool:
    return any(loop.unexpanded for loop in result.loops)


def summary(result: ScheduleResult) -> Text:
    if result.decided_faults:
        return Text("faulty" + "; another is sound" * (result.recommended == "best"), "red")
    if result.status is Status.SKIPPED:
        return Text("-", "dim")
    if result.gap is None:
        return Text("nothing fits" if result.status is Status.INFEASIBLE else "undecided", "red")
    if not result.heuristic_allowed:
        return Text("over the limits; another fits", "red")
    if is_unexpanded(result):
        return Text("a loop is not expanded", "yellow")
    unproved = "" if result.status is Status.OPTIMAL else " (unproved)"
    text = f"{result.gap:.1%} slower (modelled)" if result.gap else "optimal in the model"
    if unproved and not result.gap:
        text = "not beaten"
    text += "; keep" if result.gap and result.doubt else ""
    text += "; may have a fault" if result.faults else ""
    return Text(text + unproved, "yellow" if result.recommended == "best" else "green")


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
    if best and best.ops:
        if verbose or best != own:
            yield Padding(_ops(best), (0, 0, 0, 2), expand=False)
    elif best and best.self_latencies != own.self_latencies:
        overlap = "overlap with later work" if best.self_latencies else "are waited for at once"
        yield Text(f"  in the best schedule, MMAs {overlap}")
    elif best and _others(best) != _others(own):
        yield Text(f"  MMA latencies: {_others(own) or 'none'} -> {_others(best) or 'none'}")
    for index, load in enumerate(loop.loads):
        now = own.load_latencies[index]
        then = best.load_latencies[index] if best else now
        changed = then != now and loop.recommended == "best" and not own.ops
        if verbose or changed:
            name = f"{load.source.name or load.op} ({place(load.source)})"
            change = f"{now} -> {then}" if then != now else str(now)
            why = f"; Triton: {load.reason}" if verbose or not now else ""
            held = f"; held back: {load.held}" if load.held not in (None, load.reason) else ""
            yield Text(f"  {name}: latency {change}{why}{held}")
    yield from (Text(f"  {remark}", "yellow") for remark in remarks(loop))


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


def _others(schedule: LoopSchedule) -> str:
    return " ".join(str(ahead) for name, ahead in schedule.latencies if name not in LOADS)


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
    slowest = max(point.cycles for point in result.curve) or 1
    for point in sorted(result.curve, key=lambda point: (point.shared, point.cycles)):
        mark = f"Triton, num_stages={point.num_stages}" if point.num_stages else ""
        table.add_row(
            f"{point.shared / 1024:.1f} KiB",
            f"{point.cycles:,}",
            "#" * round(_CURVE_WIDTH * point.cycles / slowest),
            " | ".join(" ".join(map(str, loop)) for loop in point.load_latencies),
            mark + ("" if point.fits else ", too large"),
            style="cyan" if point.num_stages else "",
        )
    return table
