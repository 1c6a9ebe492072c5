"""Hold the IR that Triton made against the schedule that it was given.

Triton ignores some schedules in silence, and emits wrong code for others.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from ttsolve.ir import ops
from ttsolve.ir.core import Function
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.solver.schedule.races import FollowedRing, RaceFinding, findings_of, rings_of
from ttsolve.solver.schedule.races.findings import named

TritonsOwn = Callable[[], Function | None]
"""Its build without the plan, which may have to be compiled and is seldom needed."""


def misfits(before: Function, plans: Sequence[LoopPlan]) -> Iterator[str]:
    """Why these plans cannot even be written into the unscheduled function."""
    loops = loops_of(before)
    for plan in plans:
        if plan.loop >= len(loops):
            yield f"there is no loop {plan.loop}"
            continue
        body = loops[plan.loop].body.ops
        for position in sorted({*plan.latencies, *plan.self_latencies, *plan.slots}):
            if position >= len(body) - 1:
                yield f"loop {plan.loop} has no op at position {position}"
            elif position in plan.slots and body[position].name not in ops.LOADS:
                yield f"{named(body[position])} is not a load, so it has no slots"


def problems(
    before: Function,
    plans: Sequence[LoopPlan],
    final: Function,
    tritons_own: TritonsOwn | None = None,
    rules: str | None = None,
) -> Iterator[str]:
    """What is wrong with `final`, compiled from `before` under `plans`.

    What is undecided counts as wrong, unless Triton's own build is undecided alike.
    """
    findings = findings_of(final, rules)
    rings = rings_of(final, findings)
    yield from races(findings, tritons_own, rules)
    yield from _unexpanded(before, plans, final, rings)
    yield from _wrong_slots(before, plans, rings)


def races(
    findings: Sequence[RaceFinding], tritons_own: TritonsOwn | None = None, rules: str | None = None
) -> list[str]:
    """Why a build with these findings is refused, in words that no other schedule changes."""
    if tritons_own and not all(each.decided for each in findings) and (own := tritons_own()):
        alike = {_summary(each) for each in findings_of(own, rules) if not each.decided}
        findings = [each for each in findings if each.decided or _summary(each) not in alike]
    return list(dict.fromkeys(map(_summary, findings)))


def _summary(finding: RaceFinding) -> str:
    cause = finding.kind.value
    place = (
        f"in the ring of {finding.buffer.source}" if finding.buffer else f"at {finding.op.source}"
    )
    return f"{place}, {cause}" + ("" if finding.decided else " (undecided)")


def ring_faults(rings: Sequence[FollowedRing]) -> Iterator[str]:
    for ring in rings:
        for fault in ring.faults:
            yield f"in the ring of {ring.alloc.source}, {fault}"


def _unexpanded(
    before: Function, plans: Sequence[LoopPlan], final: Function, rings: Sequence[FollowedRing]
) -> Iterator[str]:
    """An expanded loop has a prologue, in which its earliest loads appear once more."""
    for loop in dict.fromkeys(ring.loop for ring in rings if ring.loop):
        if not any(ring.prefilled for ring in rings if ring.loop is loop):
            yield f"the loop at {loop.source} was not expanded"
    loops = loops_of(before)
    for plan in plans:
        loop = loops[plan.loop]
        prefetches = any(
            latency > 0 and loop.body.ops[position].name in ops.LOADS
            for position, latency in plan.latencies.items()
        )
        if prefetches and not rings and _count_loads(final) <= _count_loads(before):
            yield f"the loop at {loop.source} was not expanded"


def _count_loads(function: Function) -> int:
    return sum(op.name in ops.LOADS for op in function.walk())


def _wrong_slots(
    before: Function, plans: Sequence[LoopPlan], rings: Sequence[FollowedRing]
) -> Iterator[str]:
    """Loads lose their identity in the passes, so rings are matched to them by size."""
    loops = loops_of(before)
    unclaimed = Counter((ring.slot_bytes, ring.slots) for ring in rings)
    for plan in plans:
        for position, slots in plan.slots.items():
            load = loops[plan.loop].body.ops[position]
            unclaimed[load.result.type.bytes, slots] -= 1
            if unclaimed[load.result.type.bytes, slots] < 0:
                yield f"{named(load)} did not get a ring of {slots} slots"
    planned = {plan.loop for plan in plans}
    left_to_triton = {
        op.result.type.bytes
        for number, loop in enumerate(loops)
        for op in loop.body.ops
        if number not in planned and op.name in ops.LOADS
    }
    for ring in rings:
        if unclaimed[ring.slot_bytes, ring.slots] > 0 and ring.slot_bytes not in left_to_triton:
            yield f"{ring.alloc.source} got a ring of {ring.slots} slots that was not planned"
