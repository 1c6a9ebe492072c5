"""Is anything worse than in the baseline?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ttsolve.compiler.installed import release
from ttsolve.gate import changes
from ttsolve.gate.gaps import unavailable, within_error
from ttsolve.gate.schedule_changes import comparable_loads, schedule_changes
from ttsolve.gate.snapshot import ANALYSIS_OF, Snapshot
from ttsolve.gate.survey import Surveyed
from ttsolve.gate.verdict import Check, Outcome
from ttsolve.solver.status import gap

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
    for kind in old.figures:
        if changes.repeats_shared(kind, old, new):
            continue
        if kind in new.figures:
            check = _figure_check(kind, old, new, kernel.gpu.model_error)
            if check.value or check.reference:
                yield check
        elif kind in reasons:
            # The baseline's run could work this out, so something was lost, such as Triton.
            yield Check(kind, "baseline", Outcome.UNDECIDED, f"not available: {reasons[kind]}")
        elif ANALYSIS_OF.get(kind) in new.analyses and old.figures[kind].value:
            yield Check(kind, "baseline", Outcome.SKIPPED, "the kernel no longer has this figure")
    if "cycles" in new.figures and "cycles" not in old.figures and old.read_from:
        yield Check("cycles", "baseline", Outcome.SKIPPED, "not compared: it had no loop to score")
    yield from _pipelining_checks(old, kernel)
    if old.accesses and new.accesses:
        narrower = [one.message for one in changes.access_changes(old, new) if one.worse]
        yield _listed("width", narrower, "no load or store is narrower")
    elif old.accesses and "axis" in new.analyses:
        message = "not compared: this IR has no layouts, or no load or store with a source location"
        yield Check("width", "baseline", Outcome.SKIPPED, message)


def _pipelining_checks(old: Snapshot, kernel: Surveyed) -> Iterator[Check]:
    new = kernel.snapshot
    is_read = all(side and side[0].observed for side in comparable_loads(old, new))
    if old.read_from == "compiled" and not is_read and old.loads and new.loads:
        # IR that came through the scheduler with no stages looks as if it were still to have them.
        is_read = new.read_from == "compiled" or bool(new.loads_if_final)
        if not is_read:
            message = "its schedule was read from the IR, and this one is only predicted"
            yield Check("pipelining", "baseline", Outcome.SKIPPED, message)
        elif new.read_from != "compiled":
            bare = (replace(load, observed=False) for load in new.loads_if_final)
            new = replace(new, loads=tuple(bare), pipelines=())
    if is_read:
        lost = [one.message for one in schedule_changes(old, new) if one.worse]
        was_expanded = any(load.observed and load.is_pipelined for load in old.loads)
        if was_expanded and kernel.stage == "scheduled" and not lost:
            message = "its loops were expanded, and these only have stages: is this the final IR?"
            yield Check("pipelining", "baseline", Outcome.UNDECIDED, message)
            return
        excuse = _excuse(old, new, kernel) if lost else None
        lost[:1] = [f"{lost[0]}; but {excuse}"] if excuse else lost[:1]
        yield _listed("pipelining", lost, "no load lost its pipelining", excused=bool(excuse))


def _excuse(old: Snapshot, new: Snapshot, kernel: Surveyed) -> str | None:
    """Why less pipelining may be right. More blocks on an SM help only if the grid has them."""
    sizes = [one.figures.get("pipelined shared") or one.figures.get("shared") for one in (old, new)]
    if sizes[0] and sizes[1] and sizes[1].value <= kernel.smem_limit < sizes[0].value:
        return "the kernel did not fit, and now does"
    gone = changes.pair_findings(old, new).removed
    if any(one.kind == "schedule fault" and one.proved for one in gone):
        return "a fault is gone with it"
    first, second = (one.figures.get("cycles") for one in (old, new))
    if not (first and second) or changes.why_cycles_are_not_comparable(old, new):
        return None
    was, now = changes.like_for_like(first, second) or (0, 0)
    pairs = list(zip(old.pipelines, new.pipelines, strict=False))
    is_as_fast_alone = pairs and all(mine.interval <= theirs.interval for theirs, mine in pairs)
    if gap(was, max(now, 1)) > kernel.gpu.model_error and (kernel.has_grid or is_as_fast_alone):
        return "the modelled cycles fell by more than the model's error"
    return None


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
    if alike == (first.of_final, second.of_final) != (first.value, second.value):
        message += ", both from the final IR alone"
    elif first.estimated != second.estimated and alike:
        message += ", both as estimated"
    if now <= was:
        outcome = Outcome.PASSED
        message = message if now < was else f"{changes.amount(kind, now)}, as before"
    elif alike:
        outcome = Outcome.FAILED
    else:
        outcome = Outcome.UNDECIDED
        is_first = first.estimated or first.recovered
        basis = "from final IR alone" if first.recovered != second.recovered else "an estimate"
        message += f", but only the {'first' if is_first else 'second'} is {basis}"
    details = _causes(kind, old, new) if now > was else []
    return Check(kind, "baseline", outcome, message, tuple(details[:_MOST_DETAILS]), now, was)


def _causes(kind: str, old: Snapshot, new: Snapshot) -> list[str]:
    if ANALYSIS_OF.get(kind) == "schedule":
        return [one.message for one in schedule_changes(old, new)]
    kind = kind.removeprefix("recorded ")
    grown = (one for one in changes.buffer_changes(old, new) if one.worse)
    causes = [one.message for one in grown if getattr(one.new, "space", None) == kind]
    return causes or ["no buffer grew: their lifetimes or offsets changed"]
