"""Check a whole function of final TTGIR."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ttsolve.ir import ops
from ttsolve.ir.core import Function, Op
from ttsolve.ir.target import Target
from ttsolve.solver.schedule.races.actions import ASYNCHRONOUS, Action, action_of
from ttsolve.solver.schedule.races.coverage import Coverage
from ttsolve.solver.schedule.races.findings import Hazard, RaceFinding, named, not_followed
from ttsolve.solver.schedule.races.hardware import broken_rules
from ttsolve.solver.schedule.races.outline import CONTROL, Outline
from ttsolve.solver.schedule.races.replay import replay

_CONCURRENT = (*ASYNCHRONOUS, Action.FORK, Action.INIT, Action.WAIT, Action.UNKNOWN)


def findings_of(function: Function, rules: str | None = None) -> list[RaceFinding]:
    """The faults, and then what could not be decided; nothing for a function that passes.

    `rules` names the Triton that will lower it, as "3.6" does. Without it the spelling decides.
    """
    if not any(action_of(op) in _CONCURRENT for op in function.walk()):
        return []
    target = Target.of(function.op)
    if (target and not target.is_nvidia) or function.op.inherited("ttg.num-ctas", 1) > 1:
        return [not_followed(function.op, "only single blocks on NVIDIA GPUs are modelled")]
    outline = Outline(function, rules if rules in ("3.4", "3.6", "3.9") else _rules_of(function))
    doubts = list(_out_of_reach(outline))
    found = list(_played(outline))
    if doubts or any(each.kind is Hazard.NOT_FOLLOWED and _hides_order(each) for each in found):
        found = [replace(each, decided=False) for each in found]
    unique: dict[object, RaceFinding] = {}
    for finding in [*broken_rules(outline), *found, *doubts]:
        unique.setdefault((finding.message, finding.buffer), finding)
    return sorted(unique.values(), key=lambda finding: not finding.decided)


def _rules_of(function: Function) -> str:
    if function.op.inherited("ttng.two-ctas") is not None:
        return "3.9"
    return "3.4" if any(op.name == "ttg.memdesc_subview" for op in function.walk()) else "3.6"


def _hides_order(finding: RaceFinding) -> bool:
    """An op that could not be played may be the wait that seems to be missing."""
    return bool(finding.trips) or action_of(finding.op) is Action.UNKNOWN


def _out_of_reach(outline: Outline) -> Iterator[RaceFinding]:
    for op in outline.ops:
        callee = outline.function.callee(op) if op.name == "tt.call" else None
        is_concurrent = callee and any(action_of(inner) in _CONCURRENT for inner in callee.walk())
        if is_concurrent or (op in outline.holders and op.name not in CONTROL):
            yield not_followed(op, f"{named(op)} is not entered")
        elif not ops.is_known(op.name) and _steers_a_buffer(outline, op):
            yield not_followed(op, f"the result of {named(op)} is not known")


def _steers_a_buffer(outline: Outline, op: Op) -> bool:
    """A loop's bound may be any number. A slot or a parity may not."""
    return op in outline.everything and op not in outline.steering and op not in outline.actions


def _played(outline: Outline) -> Iterator[RaceFinding]:
    coverage = Coverage(outline)
    known: set[RaceFinding] = set()
    for trace in sorted(coverage.traces, key=lambda trace: trace.steps):
        trips = tuple((loop, max(counts)) for loop, counts in trace.trips.items())
        found = replay(outline, trace)
        for op, view in trace.out_of_range.items():
            if outline.is_slot_from_data(op):
                found = [not_followed(op, f"an input chooses the slot at {op.source}", view.alloc)]
                break
            found.append(RaceFinding(Hazard.OUT_OF_RANGE, op, view.alloc, f"at {named(op)}"))
        known.update(found)
        yield from (replace(finding, trips=trips) for finding in found)
    for branch, trace in coverage.forced:
        for finding in replay(outline, trace) if trace.is_whole else ():
            if finding.decided and finding not in known:
                reason = f"no inputs were found that turn {named(branch)}; if any do, "
                yield not_followed(branch, reason + finding.kind.value, finding.buffer)
    yield from coverage.gaps()
