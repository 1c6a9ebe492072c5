"""The cells of the table of kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ttsolve.reports.findings import memory
from ttsolve.reports.words import UNITS
from ttsolve.solver.status import Status

if TYPE_CHECKING:
    from ttsolve.analyses.axis import AxisResult
    from ttsolve.analyses.results import KernelResult
    from ttsolve.analyses.schedule import ScheduleResult
    from ttsolve.solver.memory.results import MemoryResult, Space

# Sort keys beside the gaps themselves.
_NOTHING, _UNDECIDED, _BROKEN = -1.0, 1e-9, 1e6


@dataclass(frozen=True)
class TableCell:
    text: str = ""
    key: float = _NOTHING
    tone: str = "quiet"
    """"good", "warn", "bad" or "quiet"."""
    aside: str = ""


def cells(kernel: KernelResult) -> dict[str, TableCell]:
    """By column, for the analyses that have something to say."""
    found = {}
    if kernel.schedule:
        found["schedule"] = _schedule(kernel.schedule)
    if kernel.memory:
        found["shared"] = TableCell("skipped")
        found |= _memories(kernel, kernel.memory.as_launched)
    if kernel.axis:
        found["axis"] = _axis(kernel.axis)
    return found


def _percent(gap: float) -> str:
    return "<0.1%" if gap < 0.0005 else f"{gap:.1%}"


def _schedule(result: ScheduleResult) -> TableCell:
    if result.decided_faults:
        return TableCell(
            "faulty", 2 * _BROKEN, "bad", "another is sound" * (result.recommended == "best")
        )
    if result.status is Status.SKIPPED:
        return TableCell("skipped")
    size = result.tritons_build.shared / 1024 if result.tritons_build else 0
    if result.status is Status.INFEASIBLE:
        return TableCell("nothing fits", _BROKEN + size, "bad")
    if result.gap is None:
        return TableCell("out of time", _UNDECIDED, "warn")
    if not result.heuristic_allowed:
        return TableCell("over the limits", _BROKEN + size, "bad", "another fits")
    if any(loop.unexpanded for loop in result.loops):
        return TableCell("not expanded", max(result.gap, _UNDECIDED), "warn")
    proved = result.status is Status.OPTIMAL
    if result.gap <= 0 and result.faults:
        return TableCell("not beaten", _UNDECIDED, "warn", "may have a fault")
    if result.gap <= 0:
        return (
            TableCell("optimal", 0, "good")
            if proved
            else TableCell("not beaten", _UNDECIDED, "warn")
        )
    if result.recommended == "best":
        return TableCell(_percent(result.gap), result.gap, "warn", "" if proved else "or more")
    aside = "but keep Triton's" if proved else "or more"
    return TableCell(_percent(result.gap), result.gap, "quiet" if proved else "warn", aside)


def _memories(kernel: KernelResult, result: MemoryResult) -> dict[str, TableCell]:
    """They sort by the share of the limit that they take."""
    (totals, estimated), limits = memory.totals(kernel), memory.limits_of(kernel)
    found = {}
    for name in (name for name, total in totals.items() if total or name == "shared"):
        tone, aside = ("quiet", "estimated") if estimated else _packing(name, result.spaces[name])
        if totals[name] > limits[name]:
            tone, aside = "bad", f"{UNITS[name](totals[name] - limits[name])} too large"
        aside += ", once pipelined" * bool(kernel.memory and kernel.memory.pipelined)
        text = "about " * estimated + UNITS[name](totals[name])
        found[name] = TableCell(text, totals[name] / max(limits[name], 1), tone, aside)
    return found if result.shared else {}


def _packing(name: str, space: Space) -> tuple[str, str]:
    if space.faults:
        return "bad", "faulty"
    if space.reordered and space.reordered.moves:
        return "warn", f"{UNITS[name](space.reordered.allocated)} if ops move"
    proved = space.status is Status.OPTIMAL
    if space.gap > 0:
        return "warn", f"gap {_percent(space.gap)}{' or more' * (not proved)}"
    return ("good", "optimal") if proved else ("warn", "not beaten")


def _axis(result: AxisResult) -> TableCell:
    counts = {
        "false": len(result.faults),
        "undecided": len(result.undecided),
        "proved": sum(claim.verdict == "proved" for claim in result.claims),
        "false after overflow": sum(claim.overflow_only for claim in result.claims),
    }
    first, *rest = [f"{count} {what}" for what, count in counts.items() if count] or ["no claim"]
    if result.faults:
        harmful = any(claim.fault and claim.fault.effect != "none" for claim in result.faults)
        key = (_BROKEN if harmful else _UNDECIDED) * (1 + len(result.faults))
        return TableCell(first, key, "bad" if harmful else "warn", ", ".join(rest))
    if result.undecided:
        return TableCell(first, _UNDECIDED, "warn", ", ".join(rest))
    return TableCell(first, 0, "good" if counts["proved"] else "quiet", ", ".join(rest))
