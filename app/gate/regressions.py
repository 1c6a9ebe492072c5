"""Is anything worse than in the baseline?"""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.compiler.installed import release
from ttsolve.gate import changes
from ttsolve.gate.gaps import unavailable, within_error
from ttsolve.gate.snapshot import ANALYSIS_OF, Snapshot
from ttsolve.gate.survey import Surveyed
from ttsolve.gate.verdict import Check, Outcome

_MOST_DETAILS = 5


def regression_checks(old: Snapshot, kernel: Surveyed) -> Iterator[Check]:
    new = kernel.snapshot
    for name in new.analyses:
        if name not in old.analyses:
            yield Check(name, "baseline", Outcome.SKIPPED, f"it was written without {name}")
    if message := _other_triton(old, new):
        yield Check("version", "baseline", Outcome.SKIPPED, message)
    for change in changes.argument_changes(old, new):
        yield Check("argument", "baseline", Outcome.REPORTED, change.message)
    reasons = dict(unavailable(kernel))
    is_faster = False
    for kind in old.figures:
        if kind in new.figures:
            check = _figure_check(kind, old, new, kernel.gpu.model_error)
            is_faster |= kind == "cycles" and (check.value or 0) < (check.reference or 0)
            if check.value or check.reference:
                yield check
        elif kind in reasons:
            # The baseline's run could work this out, so something was lost, such as Triton.
            yield Check(kind, "baseline", Outcome.UNDECIDED, f"not available: {reasons[kind]}")
        elif ANALYSIS_OF.get(kind) in new.analyses and old.figures[kind].value:
            yield Check(kind, "baseline", Outcome.SKIPPED, "the kernel no longer has this figure")
    if all(side and side[0].observed for side in changes.comparable_loads(old, new)):
        lost = [one.message for one in changes.load_changes(old, new) if one.worse]
        yield _listed("pipelining", lost, "no load lost its pipelining", excused=is_faster)
    if old.accesses and new.accesses:
        narrower = [one.message for one in changes.access_changes(old, new) if one.worse]
        yield _listed("width", narrower, "no load or store is narrower")


def _other_triton(old: Snapshot, new: Snapshot) -> str | None:
    """An entry without a version still has its rules."""
    was, now = (old.triton, new.triton) if old.triton else (old.rules, new.rules)
    if not new.triton or release(was) == release(now):
        return None
    return (
        f"it is of Triton {was}, and this build of {new.triton}; the figures are compared, but "
        "each estimate follows its own version's rules"
    )


def _listed(kind: str, faults: list[str], otherwise: str, excused: bool = False) -> Check:
    if not faults:
        return Check(kind, "baseline", Outcome.PASSED, otherwise)
    outcome = Outcome.REPORTED if excused else Outcome.FAILED
    return Check(kind, "baseline", outcome, faults[0], tuple(faults[1:]))


def _figure_check(kind: str, old: Snapshot, new: Snapshot, model_error: float) -> Check:
    first, second = old.figures[kind], new.figures[kind]
    if kind == "cycles" and (reason := changes.why_cycles_are_not_comparable(old, new)):
        return Check(
            kind, "baseline", Outcome.SKIPPED, f"not compared: {reason}", value=second.value
        )
    alike = changes.like_for_like(first, second)
    was, now = alike or (first.value, second.value)
    message = changes.growth(kind, was, now)
    if kind == "cycles":
        message += within_error(now, was, model_error)
    if first.estimated != second.estimated and alike:
        message += ", both as estimated"
    if now <= was:
        outcome = Outcome.PASSED
        message = message if now < was else f"{changes.amount(kind, now)}, as before"
    elif alike:
        outcome = Outcome.FAILED
    else:
        outcome = Outcome.UNDECIDED
        message += f", but only the {'first' if first.estimated else 'second'} is an estimate"
    details = _causes(kind, old, new) if now > was else []
    return Check(kind, "baseline", outcome, message, tuple(details[:_MOST_DETAILS]), now, was)


def _causes(kind: str, old: Snapshot, new: Snapshot) -> list[str]:
    if ANALYSIS_OF.get(kind) == "schedule":
        return [one.message for one in changes.load_changes(old, new)]
    grown = (one for one in changes.buffer_changes(old, new) if one.worse)
    causes = [one.message for one in grown if getattr(one.new, "space", None) == kind]
    return causes or ["no buffer grew: their lifetimes or offsets changed"]
