"""Run a CP-SAT model under a limit. OR-Tools is loaded by the first call."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock, Thread
from time import sleep
from typing import TYPE_CHECKING, Any, Protocol

from ttsolve.solver.budget import Budget
from ttsolve.solver.status import Limit, Status

if TYPE_CHECKING:
    from ttsolve.encodings.cpsat_model import Expression

_STATUSES = {
    "OPTIMAL": Status.OPTIMAL,
    "FEASIBLE": Status.FEASIBLE,
    "INFEASIBLE": Status.INFEASIBLE,
    "UNKNOWN": Status.TIMEOUT,
}
_POLL_SECONDS = 0.05


class HasProto(Protocol):
    """Our `Model`, or OR-Tools' `CpModel`."""

    @property
    def proto(self) -> Any: ...


@dataclass(frozen=True)
class SearchResult:
    status: Status
    """Without an objective, any solution is `OPTIMAL`."""
    bound: int
    """No solution has a smaller objective."""
    work: float
    """The solver's deterministic time."""
    response: Any

    @property
    def found(self) -> bool:
        return self.status in (Status.OPTIMAL, Status.FEASIBLE)

    def value(self, expression: Expression) -> int:
        from ortools.sat.python.cp_model_helper import ResponseHelper

        return ResponseHelper.value(self.response, expression)


def solve_within(
    budget: Budget, model: HasProto, fraction: float = 1.0, pace: float = 1.0, **parameters: Any
) -> SearchResult:
    """`pace` is the seconds that a unit of the solver's work takes on such a model."""
    limit = budget.share(fraction / pace if budget.deterministic else fraction)
    outcome = solve(model, limit, **parameters)
    budget.charge(outcome.work * pace)
    return outcome


def solve(model: HasProto, limit: Limit, **parameters: Any) -> SearchResult:
    """Search on one core, so that the same work gives the same answer.

    `parameters` are fields of `SatParameters`. Ctrl-C stops the search and is raised as usual.
    """
    from ortools.sat.python.cp_model_helper import CpSatHelper, SatParameters, SolveWrapper

    settings = SatParameters()
    clock = "max_deterministic_time" if limit.deterministic else "max_time_in_seconds"
    defaults = {clock: limit.seconds, "num_workers": 1, "catch_sigint_signal": False}
    defaults |= {} if limit.seed is None else {"random_seed": limit.seed}
    for name, value in (defaults | parameters).items():
        setattr(settings, name, value)
    solver = SolveWrapper()
    solver.set_parameters(settings)

    response = _interruptibly(solver, model.proto)
    if response.status.name not in _STATUSES:
        cause = CpSatHelper.validate_model(model.proto) or response.solution_info
        raise ValueError(f"invalid CP-SAT model: {cause}")
    return SearchResult(
        _STATUSES[response.status.name],
        math.ceil(response.best_objective_bound - 1e-6),
        response.deterministic_time,
        response,
    )


def _interruptibly(solver: Any, proto: Any) -> Any:
    """Python handles signals only in the main thread and between its own instructions."""
    responses, is_wanted, searching = list[Any](), True, Lock()
    unfinished = Lock()  # an `Event` that is interrupted can keep its own lock
    unfinished.acquire()

    def search() -> None:
        try:
            with searching:
                if is_wanted:
                    responses.append(solver.solve(proto))
        finally:
            unfinished.release()

    try:
        # Ctrl-C can come here too, before or after the search begins, or leave the thread stuck.
        Thread(target=search, daemon=True).start()
        unfinished.acquire()
    except RuntimeError:  # Python is ending, and an exit handler gets no thread
        return solver.solve(proto)
    finally:
        is_wanted = False
        while searching.locked():
            # Another Ctrl-C must wait: a search that ends while Python shuts down aborts it.
            with suppress(KeyboardInterrupt):
                sleep(_POLL_SECONDS)  # OR-Tools can crash if it is stopped while it sets itself up
                solver.stop_search()
    return responses[0]


def model_text(model: HasProto) -> str:
    """The model as a text-format `CpModelProto`, which OR-Tools' own programs read."""
    return str(model.proto)
