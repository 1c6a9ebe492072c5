"""Ask Z3, within a budget."""

from __future__ import annotations

import time
from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import Any

from ttsolve.encodings.axis.abstraction import abstracted, is_hard
from ttsolve.encodings.axis.smtlib import to_smtlib
from ttsolve.encodings.axis.terms import Term, in_order
from ttsolve.solver.budget import Budget

WORK_PER_SECOND = 2_000_000
"""Z3's own resource units."""
SMALL_QUERY = 200
"""In terms."""

Assignment = dict[Term, int]


class NoModel(Enum):
    IMPOSSIBLE = "impossible"
    UNDECIDED = "undecided"


def solve(conditions: Sequence[Term], budget: Budget, small: bool = False) -> Assignment | NoModel:
    """Values for the unknowns under which all conditions hold."""
    if any(condition is condition.terms.false for condition in conditions):
        return NoModel.IMPOSSIBLE
    if budget.left <= 0:
        return NoModel.UNDECIDED
    import z3

    text, unknowns = to_smtlib(conditions)
    # A context and a preprocessor take longer to set up than a small query takes to solve.
    context = _shared_context() if small else z3.Context()
    logic = "QF_UFBV" if "(declare-fun" in text else "QF_BV"
    solver = z3.SimpleSolver(context) if small else z3.SolverFor(logic, context)
    if budget.seed is not None:
        solver.set("random_seed", budget.seed)
    if budget.deterministic:
        solver.set("rlimit", min(int(budget.left * WORK_PER_SECOND) + 1, 2**31))
    else:
        solver.set("timeout", min(int(budget.left * 1000) + 1, 2**31))
    started = time.monotonic()
    solver.from_string(text)
    answer = solver.check()
    if not budget.deterministic:
        budget.charge(time.monotonic() - started)
    elif not small:
        budget.charge(solver.statistics().get_key_value("rlimit count") / WORK_PER_SECOND)
    if answer == z3.unsat:
        return NoModel.IMPOSSIBLE
    if answer != z3.sat:
        if "keyboard" in solver.reason_unknown():
            raise KeyboardInterrupt
        return NoModel.UNDECIDED
    model = solver.model()
    return {
        term: model.eval(z3.BitVec(name, term.bits - term.zeros, context), True).as_long()
        << term.zeros
        for term, name in unknowns.items()
    }


def has_hard_arithmetic(conditions: Sequence[Term]) -> bool:
    return any(map(is_hard, in_order(conditions)))


def rules_out(conditions: Sequence[Term], budget: Budget, small: bool = False) -> bool:
    """Whether the conditions are impossible by reasoning that leaves multipliers closed."""
    query = abstracted(conditions)
    answer = solve(query, budget.part(0.1), small=True) if small else NoModel.UNDECIDED
    if answer is NoModel.UNDECIDED:
        answer = solve(query, budget)
    return answer is NoModel.IMPOSSIBLE


@cache
def _shared_context() -> Any:
    import z3

    return z3.Context()
