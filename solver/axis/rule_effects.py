"""What proposed rules do to the accesses of a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ttsolve.heuristics.axis import AxisClaims
from ttsolve.ir.analysis.program.graph import Unsupported
from ttsolve.ir.core import Function
from ttsolve.solver.axis.accesses import Access
from ttsolve.solver.axis.results import ClaimResult, RuleEffect
from ttsolve.solver.axis.verify import Verifier
from ttsolve.solver.axis.widening import Vector, vector_of, widest
from ttsolve.solver.budget import Budget


def effects_of_rules(
    function: Function, accesses: Sequence[Access], old: AxisClaims, new: AxisClaims, budget: Budget
) -> Iterator[RuleEffect]:
    """Each access whose vector changes. A wider one is judged by just what it rests on."""

    def verdicts(access: Access, vector: Vector) -> list[ClaimResult]:
        # Hints mean what they meant to their author, under the old rules.
        verifier = Verifier(function, old, [], targets := vector.rests_on(access))
        verifier.check_premises(budget.part(0.1), doubt_hints=False)
        return [verifier.check(value, budget.part(0.3)) for value in targets]

    for access in accesses:
        now, then = (vector_of(access, claims.of, widest(access)) for claims in (old, new))
        if now == then or now.width == then.width == 1:
            continue
        effect = RuleEffect(access.op.name, access.op.source, now.width, then.width, "narrows")
        try:
            results = verdicts(access, then) if then.width >= now.width else None
        except Unsupported:
            results = []
        yield effect if results is None else _judged(effect, results)


def _judged(effect: RuleEffect, results: Sequence[ClaimResult]) -> RuleEffect:
    faults = [each.fault for each in results if each.fault and not each.overflow_only]
    if faults:
        return effect._replace(effect="breaks", witness=faults[0].witness)
    holds = (r.verdict != "unknown" or r.holds_barring_overflow for r in results)
    if not (results and all(holds)):
        return effect._replace(effect="undecided")
    needs_it = any(each.verdict != "proved" for each in results)
    return effect._replace(effect="widens", barring_overflow=needs_it)
