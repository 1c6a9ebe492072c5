"""Is the heuristic within its bound of the optimum?

The optimum lies between the solver's bound and the best answer that it found. So being too far
from the answer proves failure, being near enough to the bound proves success, and nothing else
proves anything.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING

from ttsolve.gate.changes import amount
from ttsolve.gate.snapshot import GapRecord
from ttsolve.gate.verdict import Check, Outcome
from ttsolve.reports.report import KernelReport
from ttsolve.reports.words import place
from ttsolve.solver.status import Status, gap

if TYPE_CHECKING:
    from ttsolve.analyses.schedule.options_result import OptionsBuild, OptionsResult
    from ttsolve.analyses.schedule.result import ScheduleResult


@dataclass(frozen=True)
class Standing:
    kind: str
    heuristic: int
    best: int | None
    bound: int
    status: Status
    fits: bool = True
    basis: str = ""
    error: float = 0
    """Of the model behind the figures, as a fraction."""
    is_faulty: bool = False
    refusal: str | None = None
    """Why the schedule of a user's heuristic is not allowed."""
    left_out: str = ""
    """What was to be searched and was not. The true gap may then be wider."""


def standings(report: KernelReport) -> Iterator[Standing]:
    if (found := report.schedule) and found.heuristic is not None:
        left_out = "; ".join(_left_out(found))
        # A loop whose ops were not searched counts as optimal, whatever its latencies could gain.
        narrower = found.of_latencies
        is_wider = left_out and narrower and (narrower.gap or 0) > (found.gap or 0)
        tritons = _of_cycles(narrower if narrower and is_wider else found, report)
        standing = _of_proposed(tritons, found) if found.proposed else tritons
        yield replace(standing, left_out=left_out)
    for kind, space in report.memory.spaces.items() if report.memory else ():
        basis = "estimated" if space.estimated else ""
        yield Standing(kind, space.heuristic, space.best, space.bound, space.status, True, basis)


def _of_proposed(tritons: Standing, found: ScheduleResult) -> Standing:
    """A user's heuristic takes the place of Triton's, against the best latencies."""
    found, proposed = found.of_latencies or found, found.proposed
    assert proposed
    has_gap = found.heuristic_allowed and found.gap is not None
    beside = f"is {found.gap:.1%} over" if has_gap else "has no gap"
    basis = f"modelled, by the heuristic; Triton's schedule {beside}"
    figures = proposed.total or 0, found.best, found.bound or 0, found.status
    return Standing("cycles", *figures, True, basis, tritons.error, refusal=proposed.refusal)


def _of_cycles(found: ScheduleResult, report: KernelReport) -> Standing:
    fits = all(loop.heuristic.fits for loop in found.loops if loop.heuristic)
    figures = found.heuristic or 0, found.best, found.bound or 0, found.status
    basis = "modelled" if found.read_from == "compiled" else f"modelled; {prediction(report)}"
    basis += f"; --search {found.search}" if found.of_latencies else ""
    if found.doubt and (found.gap or 0) > report.gpu.model_error:
        basis += f"; the best is not recommended: {found.doubt}"
    is_faulty = bool(found.decided_faults)
    return Standing("cycles", *figures, fits, basis, report.gpu.model_error, is_faulty)


def _left_out(found: ScheduleResult) -> Iterator[str]:
    if found.not_emitted and not found.of_latencies:
        yield f"only latencies were searched, as {found.not_emitted}"
    if found.proposed and found.of_latencies:
        yield "a heuristic is held only against the best latencies"
    for loop in found.loops if found.of_latencies else ():
        if loop.trips and loop.heuristic and not loop.heuristic.ops:
            yield f"the ops of the loop at {place(loop.source)} were not searched"


def prediction(report: KernelReport) -> str:
    assumed = f" for an assumed num_stages of {report.num_stages}" * report.num_stages_guessed
    return f"predicted by the rules{assumed}"


def unavailable(report: KernelReport) -> Iterator[tuple[str, str]]:
    """The kinds that the kernel has, but that cannot be had from this file, and why."""
    found = report.schedule
    if found and found.loops and not any(loop.heuristic for loop in found.loops):
        yield "cycles", str(found.reason)
    if report.memory and report.memory.skipped:
        yield "shared", report.memory.skipped


def gap_checks(
    report: KernelReport, bounds: Mapping[str, float], accepted: Mapping[str, GapRecord]
) -> Iterator[Check]:
    for standing in standings(report):
        outcome, message = judge_gap(
            standing, bounds.get(standing.kind), accepted.get(standing.kind)
        )
        recorded = report.recorded_shared if standing.kind == "shared" else None
        if outcome is Outcome.PASSED and recorded and recorded > standing.heuristic:
            real = replace(standing, heuristic=recorded)
            if judge_gap(real, bounds["shared"], None)[0] is not Outcome.PASSED:
                outcome = Outcome.SKIPPED
                message += f", but Triton's own total, {amount('shared', recorded)}, is over that"
        if standing.left_out:
            message += f"; but {standing.left_out}"
            outcome = Outcome.SKIPPED if outcome is Outcome.PASSED else outcome
        best = standing.best if standing.fits else None
        yield Check(standing.kind, "optimum", outcome, message, (), standing.heuristic, best)
    for kind, reason in unavailable(report):
        yield Check(
            kind, "optimum", Outcome.SKIPPED if kind in bounds else Outcome.REPORTED, reason
        )
    if report.schedule and report.schedule.options:
        yield _launch_check(report.schedule.options, bounds.get("cycles"), accepted.get("launch"))


def _launch_check(found: OptionsResult, limit: float | None, accepted: GapRecord | None) -> Check:
    """That search has no bound: it can show a gap, but never that there is none."""
    if not found.best:
        outcome = Outcome.REPORTED if limit is None else Outcome.SKIPPED
        return Check("launch", "optimum", outcome, f"options were not searched: {found.reason}")
    best = _nanoseconds(found.best)
    own = _nanoseconds(found.heuristic) if found.heuristic else best
    fits, other = found.heuristic is not None, found.best.line
    other += " and other latencies" * bool(found.best.plans)
    if fits and own <= best:
        message = f"none of the {len(found.builds)} builds that were tried is faster (modelled)"
        return Check("launch", "optimum", Outcome.REPORTED, message, (), own, own)
    standing = Standing("launch", own, best, best, Status.FEASIBLE, fits)
    outcome, allowed = _within(standing, limit, accepted)
    message = f"the kernel's own options do not fit, and {other} does"
    if fits:
        message = f"its options take {gap(own, best):.1%} longer (modelled) than {other}"
    outcome = Outcome.REPORTED if outcome is Outcome.PASSED else outcome
    return Check("launch", "optimum", outcome, message + allowed, (), own, best if fits else None)


def _nanoseconds(build: OptionsBuild) -> int:
    return max(round(1000 * build.microseconds), 1)


def judge_gap(
    standing: Standing, limit: float | None, accepted: GapRecord | None
) -> tuple[Outcome, str]:
    if standing.refusal and standing.status is not Status.INFEASIBLE:
        return Outcome.FAILED, f"the heuristic's schedule is not allowed: {standing.refusal}"
    outcome, allowed = _within(standing, limit, accepted)
    return outcome, _described(standing) + allowed


def _within(
    standing: Standing, limit: float | None, accepted: GapRecord | None
) -> tuple[Outcome, str]:
    if limit is None or standing.status is Status.INFEASIBLE or _is_moot(standing):
        return Outcome.REPORTED, ""
    outcome = _against(standing, 1 + Fraction(str(limit)) / 100)
    allowed = f"{limit:g}% is allowed"
    if outcome is not Outcome.PASSED and accepted:
        if accepted.best is None:
            outcome = outcome if standing.fits else Outcome.ACCEPTED
        elif accepted.best:
            allowed += f", and {gap(accepted.heuristic, accepted.best):.1%} accepted"
            outcome = _against_accepted(standing, accepted, outcome)
    advice = "; a higher --time-limit may decide it" * (outcome is Outcome.UNDECIDED)
    return outcome, f"; {allowed}{advice}"


def _is_moot(standing: Standing) -> bool:
    """A faulty schedule is no candidate, so being as fast as the sound ones is no merit."""
    return (
        standing.is_faulty and standing.fits and standing.heuristic <= (standing.best or math.inf)
    )


def _against(standing: Standing, ratio: Fraction) -> Outcome:
    if standing.best is not None and not (
        standing.fits and standing.heuristic <= standing.best * ratio
    ):
        return Outcome.FAILED
    within = standing.fits and standing.heuristic <= standing.bound * ratio
    return Outcome.PASSED if within else Outcome.UNDECIDED


def _against_accepted(standing: Standing, accepted: GapRecord, unaided: Outcome) -> Outcome:
    assert accepted.best
    if standing.fits and (standing.heuristic, standing.best) == (accepted.heuristic, accepted.best):
        return Outcome.ACCEPTED
    outcome = _against(standing, Fraction(accepted.heuristic, accepted.best))
    if outcome is Outcome.PASSED:
        return Outcome.ACCEPTED
    return Outcome.FAILED if outcome is unaided is Outcome.FAILED else Outcome.UNDECIDED


def _described(standing: Standing) -> str:
    kind, own, best, bound = standing.kind, standing.heuristic, standing.best, standing.bound
    if _is_moot(standing):
        sound = f"; the best sound one found takes {amount(kind, best)}" if best else ""
        return f"Triton's schedule has a fault, so its cycles count for nothing{sound}"
    if standing.status is Status.INFEASIBLE:
        return "no schedule keeps to the limits, Triton's included"
    if not standing.fits:
        other = "none that does was found in time" if best is None else "another does"
        return f"Triton's schedule does not fit in memory, and {other}"
    basis = f" ({standing.basis})" if standing.basis else ""
    if best is None:
        return f"{amount(kind, own)}{basis}; nothing to compare it with was found in time"
    if standing.status is not Status.OPTIMAL:
        most = f"{gap(own, bound):.1%}" if bound else "any amount"
        between = f"between {gap(own, best):.1%} and {most}"
        remark = within_error(own, bound, standing.error)
        return f"{amount(kind, own)}{basis} is {between} over the optimum{remark}"
    if own <= best:
        return f"{amount(kind, own)}{basis} is optimal"
    over = f"{gap(own, best):.1%} over the optimum, {amount(kind, best)}"
    return f"{amount(kind, own)}{basis} is {over}{within_error(own, best, standing.error)}"


def within_error(value: int, reference: int, error: float) -> str:
    is_within = 0 < abs(value - reference) <= error * reference
    return f", which is within the model's error of {error:.0%}" * is_within
