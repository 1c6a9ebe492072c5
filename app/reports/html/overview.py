"""The cells of the table of kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ttsolve.reports.words import UNITS
from ttsolve.solver.status import Status

if TYPE_CHECKING:
    from ttsolve.analyses.axis import AxisResult
    from ttsolve.analyses.results import KernelResult
    from ttsolve.analyses.schedule import ScheduleResult
    from ttsolve.solver.memory.results import Space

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
        found |= {name: _space(name, space) for name, space in kernel.memory.spaces.items()}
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
    if result.status is Status.INFEASIBLE:
        return TableCell("nothing fits", _BROKEN, "bad")
    if result.gap is None:
        return TableCell("out of time", _UNDECIDED, "warn")
    if not result.heuristic_allowed:
        return TableCell("over the limits", _BROKEN, "bad", "another fits")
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


def _space(name: str, space: Space) -> TableCell:
    total = UNITS[name](space.heuristic)
    if space.reordered and space.reordered.moves:
        total += f", {UNITS[name](space.reordered.allocated)} if ops move"
    if space.faults:
        return TableCell("faulty", _BROKEN, "bad", total)
    proved = space.status is Status.OPTIMAL
    if space.gap > 0:
        cell = TableCell(
            _percent(space.gap) + ("" if proved else " or more"), space.gap, "warn", total
        )
    elif proved:
        cell = TableCell("optimal", 0, "good", total)
    else:
        cell = TableCell("not beaten", _UNDECIDED, "warn", total)
    return (
        cell
        if space.fits
        else TableCell("too large", _BROKEN + cell.key, "bad", f"{total}; {cell.text}")
    )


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
