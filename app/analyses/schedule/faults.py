"""The race checker's findings in Triton's own build, as faults of the loops that they lie in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ttsolve.analyses.schedule.reading import Loops
from ttsolve.ir.analysis.schedule import ScheduleFault
from ttsolve.ir.core import Function, Op
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.types import MemDescType
from ttsolve.solver.schedule.races import Hazard, RaceFinding, findings_of

_KINDS = {
    Hazard.MISALIGNED: "alignment",
    Hazard.LIMIT: "hardware limit",
    Hazard.NOT_FOLLOWED: "not followed",
    **dict.fromkeys((Hazard.DEADLOCK, Hazard.UNINITIALISED, Hazard.INVALIDATED), "barrier"),
}


def faults_in(final: Function, rules: str) -> dict[ScheduleFault, RaceFinding]:
    """The checker does not enter calls, so a function that is handed no buffer is run alone."""
    alone = (f for f in final.called() if not any(isinstance(x.type, MemDescType) for x in f.args))
    found = (findings_of(function, rules) for function in (final, *alone))
    return {_fault(finding): finding for findings in found for finding in findings}


def _fault(finding: RaceFinding) -> ScheduleFault:
    source = (finding.buffer or finding.op).source
    where = f"of {source.name} ({source})" if finding.buffer and source.name else f"at {source}"
    where = f"in the buffer {where}" if finding.buffer else where
    kind = _KINDS.get(finding.kind, "race")
    return ScheduleFault(kind, source, f"{where}, {finding.message}", finding.decided)


def with_faults(loops: Loops, final: Function, faults: dict[ScheduleFault, RaceFinding]) -> Loops:
    """What the checker found takes the place of what the rules predict."""
    own, theirs = loops_of(loops.function), loops_of(final)
    built = {}
    for body, each in loops.built.items():
        twins = [loop for loop in theirs if loop.source == body.loop.source]
        if not twins and len(own) == len(theirs):
            twins = [theirs[own.index(body.loop)]]
        if read := loops.compiled_from.get(body):
            twins = [loop for loop in twins if loop.line == read.line or each.producer_slots]
        found = (fault for fault, finding in faults.items() if _lies_in(finding, twins))
        built[body] = replace(each, faults=(*each.faults, *found), is_checked=True)
    return replace(loops, built=built)


def _lies_in(finding: RaceFinding, loops: Sequence[Op]) -> bool:
    return any(op.nearest("scf.for") in loops for op in _concerned(finding))


def _concerned(finding: RaceFinding) -> Iterator[Op]:
    yield from filter(None, (finding.op, finding.other))
    yield from finding.buffer.users if finding.buffer else ()
