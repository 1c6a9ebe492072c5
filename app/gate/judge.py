"""From analysed kernels to the verdict of `check`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ttsolve.gate import baseline, coverage
from ttsolve.gate.changes import like_for_like, pair_findings, why_cycles_are_not_comparable
from ttsolve.gate.gaps import gap_checks
from ttsolve.gate.model import search_in_words
from ttsolve.gate.pairing import is_cached
from ttsolve.gate.regressions import regression_checks
from ttsolve.gate.schedule_changes import schedule_changes
from ttsolve.gate.settings import Settings
from ttsolve.gate.snapshot import ANALYSIS_OF, GapRecord, Snapshot
from ttsolve.gate.survey import Surveyed, surveyed
from ttsolve.gate.verdict import Check, KernelVerdict, Outcome, Verdict
from ttsolve.ir.errors import InputError
from ttsolve.options import ANALYSES, Options
from ttsolve.reports.report import Report
from ttsolve.reports.terminal.schedule import remarks
from ttsolve.reports.words import place

_UPDATE = "--write-baseline updates it"
_NOT_PASSED = (Outcome.FAILED, Outcome.UNDECIDED)


def conclude(
    report: Report,
    settings: Settings,
    entries: Sequence[Snapshot] | None,
    searched: Sequence[str],
    write_to: str | None = None,
    only: Collection[str] = ANALYSES,
) -> Verdict:
    """`entries` are the baseline's, and `searched` the paths that gave the report.

    A run that writes a baseline and reads none is judged as the next run will be.
    """
    if write_to and report.kernels and not report.interrupted:
        try:
            written = _record(write_to, report, settings, searched)
            entries = written if entries is None else entries
        except InputError as error:
            report = replace(report, errors=(*report.errors, error))
    kernels = surveyed(report)
    run = [kernel.snapshot for kernel in kernels]
    matched = baseline.match(entries or (), run, _fully_read(report, searched))
    verdicts = []
    for kernel, entry in zip(kernels, matched.partners, strict=True):
        checks = [*_kernel_checks(kernel, entry, settings)]
        if entries is not None and entry is None:
            checks.append(_unmatched(kernel.snapshot, entries))
        facts = kernel.file, kernel.name, kernel.snapshot.variant, kernel.rules
        verdicts.append(KernelVerdict(*facts, _strictly(checks, settings)))
    general = [*coverage.left_out(searched), *coverage.idle_settings(verdicts, run, settings, only)]
    if not any(kernel.errors for kernel in report.kernels):  # else those are the reason
        general += coverage.nothing_checked(verdicts)
    general += coverage.uncalibrated(verdicts, kernels)
    if entries is not None:
        general += _baseline_checks(matched)
    return Verdict(tuple(verdicts), _strictly(general, settings), report)


def _record(
    file: str, report: Report, settings: Settings, searched: Sequence[str]
) -> list[Snapshot]:
    """Write a baseline that accepts the findings of this run, and its gaps that are too wide."""
    entries = []
    for kernel in surveyed(report):
        checks = gap_checks(kernel, settings.bounds_of(kernel.snapshot), {})
        failed = (check for check in checks if check.outcome is Outcome.FAILED)
        gaps = {check.kind: GapRecord(check.value or 0, check.reference) for check in failed}
        entries.append(replace(kernel.snapshot, accepted_gaps=gaps))
    is_whole = not any(coverage.left_out(searched))
    return baseline.write_baseline(file, entries, _fully_read(report, searched) if is_whole else ())


def _fully_read(report: Report, searched: Sequence[str]) -> Sequence[str]:
    """A kernel is not missing just because its file could not be read."""
    return () if report.errors or report.interrupted else searched


def _kernel_checks(kernel: Surveyed, entry: Snapshot | None, settings: Settings) -> Iterator[Check]:
    bounds = settings.bounds_of(kernel.snapshot)
    yield from _soundness_checks(kernel, entry)
    yield from (doubt.check for doubt in kernel.doubts)
    accepted = dict(entry.accepted_gaps) if entry else {}
    if entry and (searches := _other_search(entry, kernel.snapshot)):
        void = [kind for kind in accepted if ANALYSIS_OF.get(kind) == "schedule"]
        accepted = {kind: one for kind, one in accepted.items() if kind not in void}
        message = searches + ", so the gap that it accepts does not count" * bool(void)
        yield Check("search", "baseline", Outcome.REPORTED, message)
    figures = [*gap_checks(kernel, bounds, accepted)]
    figures = [_if_judged_before(check, entry, kernel) for check in figures]
    figures = [
        _if_only_scored_otherwise(check, entry, kernel)
        if entry and check.kind in accepted
        else check
        for check in figures
    ]
    unscored = Outcome.SKIPPED if "cycles" in bounds else Outcome.REPORTED
    figures += [Check("cycles", "optimum", unscored, cause) for cause in kernel.unscored]
    figures += regression_checks(entry, kernel) if entry else ()
    in_doubt = {name for doubt in kernel.doubts for name in doubt.analyses}
    for check in figures:
        has_fallen = check.against == "baseline" and check.value != check.reference
        if check.outcome is Outcome.PASSED and has_fallen and ANALYSIS_OF[check.kind] in in_doubt:
            message = f"{check.message}, but an unknown op may hide the rest"
            yield replace(check, outcome=Outcome.SKIPPED, message=message)
        else:
            yield check


def _other_search(old: Snapshot, new: Snapshot) -> str | None:
    """Version 1 knew only latencies, and did not record --max-stages."""
    was = old.search or search_in_words(Options())
    now = new.search if old.search else re.sub(r" --max-stages \d+", "", new.search)
    if was == now or not new.search or "schedule" not in old.analyses:
        return None
    return f"it was written with {was}, and this run has {new.search}"


def _if_only_scored_otherwise(check: Check, entry: Snapshot, kernel: Surveyed) -> Check:
    """With Triton and without it, the same build has somewhat different gaps."""
    old, new = (one.figures.get(check.kind) for one in (entry, kernel.snapshot))
    if check.outcome not in _NOT_PASSED or not (old and new):
        return check
    is_proposed = check.kind == "cycles" and kernel.schedule and kernel.schedule.proposed
    if is_proposed or (old.estimated, old.recovered) == (new.estimated, new.recovered):
        return check
    if check.kind == "cycles" and why_cycles_are_not_comparable(entry, kernel.snapshot):
        return check
    if not (alike := like_for_like(old, new)) or alike[0] != alike[1]:
        return check
    message = f"{check.message}; but the build is as it was, and only one run could ask Triton"
    return replace(check, outcome=Outcome.ACCEPTED, message=message)


def _predates(entry: Snapshot | None, kernel: Surveyed) -> bool:
    """Whether the entry is of this same pipeline, from before ttsolve read and checked those."""
    if not entry or entry.read_from or "schedule" not in entry.analyses:
        return False
    return not any(schedule_changes(entry, kernel.snapshot))


def _if_judged_before(check: Check, entry: Snapshot | None, kernel: Surveyed) -> Check:
    """A gap that only a newer ttsolve sees is one that the baseline had no chance to accept."""
    if not entry or check.kind != "cycles" or check.outcome not in _NOT_PASSED:
        return check
    if "cycles" in entry.figures or not _predates(entry, kernel):
        return check
    message = f"{check.message}, but the baseline has no cycles of this kernel; {_UPDATE}"
    return replace(check, outcome=Outcome.SKIPPED, message=message)


def _soundness_checks(kernel: Surveyed, entry: Snapshot | None) -> Iterator[Check]:
    findings = kernel.snapshot.findings
    known = pair_findings(entry, kernel.snapshot).partner if entry else {}
    for at, finding in enumerate(findings):
        outcome = Outcome.FAILED if finding.proved else Outcome.UNDECIDED
        if finding.kind == "schedule fault" and not finding.proved and _predates(entry, kernel):
            outcome = Outcome.ACCEPTED
        yield Check(
            finding.kind, "truth", Outcome.ACCEPTED if at in known else outcome, finding.message
        )
    kinds = {finding.kind for finding in findings}
    if kernel.snapshot.buffers and "fault" not in kinds:
        yield Check("fault", "truth", Outcome.PASSED, "no buffer is overlapped or misplaced")
    has_rings = any(load.slots and load.observed for load in kernel.snapshot.loads)
    if has_rings and kernel.snapshot.read_from == "compiled" and "schedule fault" not in kinds:
        yield Check("schedule fault", "truth", Outcome.PASSED, "no ring has a race")
    if kernel.shared_mismatch:
        yield Check("shared total", "truth", Outcome.SKIPPED, kernel.shared_mismatch)
    if kernel.axis and kernel.axis.claims and "axis" not in kinds:
        claims = kernel.axis.claims
        message = f"{len(claims)} claims of {kernel.axis.claimed_by} hold"
        if barring := sum(claim.verdict != "proved" for claim in claims):
            message += f", {barring} of them barring signed overflow"
        yield Check("axis", "truth", Outcome.PASSED, message)
    for note in kernel.axis.premises if kernel.axis else ():
        # Anything follows from hints that contradict each other.
        vacuous = note.kind == "contradiction"
        yield Check("axis", "truth", Outcome.SKIPPED if vacuous else Outcome.REPORTED, note.message)
    for loop in kernel.schedule.loops if kernel.schedule else ():
        for remark in remarks(loop):
            message = f"loop at {place(loop.source)}: {remark}"
            yield Check("pipelining", "truth", Outcome.REPORTED, message)


def _unmatched(kernel: Snapshot, entries: Sequence[Snapshot]) -> Check:
    """In a cache that was not emptied, the old build would take the entry and hide the new one."""
    likeness = kernel.name, kernel.variant
    if is_cached(kernel) and any((entry.name, entry.variant) == likeness for entry in entries):
        message = f"it has another number of these; empty the cache before a build, or {_UPDATE}"
        return Check("kernel", "baseline", Outcome.UNDECIDED, message)
    return Check("kernel", "baseline", Outcome.SKIPPED, f"it is new; {_UPDATE}")


def _baseline_checks(matched: baseline.Matched) -> Iterator[Check]:
    if matched.moved:
        old, new = map(os.path.relpath, matched.moved)
        yield Check("folder", "baseline", Outcome.REPORTED, f"{new} is taken to be its {old}")
    for entry in matched.missing:
        message = f"{entry.name} ({os.path.relpath(entry.path)}) is gone; {_UPDATE}"
        yield Check("kernel", "baseline", Outcome.SKIPPED, message)
    if matched.partners and not any(matched.partners):
        message = f"it has none of these kernels, so nothing was compared; {_UPDATE}"
        yield Check("every kernel", "baseline", Outcome.UNDECIDED, message)


def _strictly(checks: Sequence[Check], settings: Settings) -> tuple[Check, ...]:
    skipped = Outcome.UNDECIDED if settings.strict else Outcome.SKIPPED
    return tuple(
        replace(check, outcome=skipped) if check.outcome is Outcome.SKIPPED else check
        for check in checks
    )
