"""Find the smallest packing: by a bound where that is enough, else by search."""

from __future__ import annotations

from dataclasses import dataclass

from ttsolve.ir.packing import Packing, PackingProblem
from ttsolve.solver.cpsat import Budget
from ttsolve.solver.packing_bounds import heavy_cliques, lower_bound
from ttsolve.solver.packing_check import check_packing, packing_faults
from ttsolve.solver.packing_greedy import FirstFit
from ttsolve.solver.status import CheckFailed, Limit, Status


@dataclass(frozen=True)
class PackingResult:
    status: Status
    packing: Packing | None
    value: int | None
    """The packing's total."""
    bound: int
    """No packing has a smaller total."""
    found_by: str | None = None


def pack(
    problem: PackingProblem,
    limit: Limit = Limit(),
    *,
    start: Packing | None = None,  # noqa: B008
) -> PackingResult:
    """The result is never worse than `start`, which is ignored if it breaks a rule."""
    budget = Budget(limit)
    best, value, found_by = None, None, None
    if start is not None and not any(packing_faults(problem, start)):
        best, value, found_by = start, problem.total(start), "start"
    bound = lower_bound(problem, value)
    highest = problem.rounded(problem.ceiling)
    if problem.capacity is not None:
        highest = min(highest, problem.capacity)
    if value is not None:
        highest = value - 1
    first_fit = FirstFit(problem)
    for order in first_fit.orders():
        if bound > highest:
            break
        packing = first_fit.place(order)
        if packing and problem.total(packing) <= highest:
            best, value, found_by = packing, problem.total(packing), "first fit"
            highest = value - 1
    if bound <= highest:
        from ttsolve.encodings.packing import build, common_unit

        model = build(problem, bound, highest, heavy_cliques(problem), common_unit(problem))
        model.model.minimize(model.total)
        outcome = budget.solve(model.model)
        if outcome.found:
            best, found_by = model.read(outcome.value), "CP-SAT"
            value = problem.total(best)
        bound = highest + 1 if outcome.status is Status.INFEASIBLE else max(bound, outcome.bound)
    if best is None or value is None:
        status = Status.INFEASIBLE if bound > highest else Status.TIMEOUT
        return PackingResult(status, None, None, bound)
    check_packing(problem, best, value)
    if bound > value:
        raise CheckFailed(f"the bound {bound} is above a valid packing of {value}")
    status = Status.OPTIMAL if bound == value else Status.FEASIBLE
    return PackingResult(status, best, value, bound, found_by)
