"""Find the best schedule of a `ScheduleProblem`, and check it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

from ttsolve.ir.problems.schedule import Assignment, ScheduleProblem
from ttsolve.solver.budget import Budget
from ttsolve.solver.cpsat import solve_within
from ttsolve.solver.schedule.check import Score, score
from ttsolve.solver.status import CheckFailed, Limit, Status

if TYPE_CHECKING:
    from ttsolve.encodings.cpsat_model import Expression
    from ttsolve.encodings.schedule import ScheduleModel

UNLIMITED = 2**30
_CURVE_STEPS = 32
_PACE = 5  # seconds to one unit of CP-SAT's deterministic time, on these models

# Without the edges in the linear relaxation, the interval's bound creeps up one cycle at a time.
_SEARCH = {
    "linearization_level": 2,
    "cut_level": 0,
    "cp_model_probing_level": 0,
    "symmetry_level": 0,
    "max_presolve_iterations": 1,
}
# With a free order the relaxation says little, and halving the range of the interval does better.
_ORDER_SEARCH = _SEARCH | {"linearization_level": 0, "binary_search_num_conflicts": 50}


@dataclass(frozen=True)
class Solution:
    status: Status
    schedule: Assignment | None = None
    score: Score | None = None
    bound: int | None = None
    """No schedule has a lower total, or a lower value of the objective that was given.
    It is a float if that has floats."""


def solve_schedule(
    problem: ScheduleProblem,
    limit: Limit | Budget | None = None,
    *,
    start: Assignment | None = None,
    exclude: Iterable[Assignment] = (),
    constrain: Callable[[ScheduleModel], object] | None = None,
    objective: Callable[[ScheduleModel], Expression] | None = None,
) -> Solution:
    """The schedule with the fewest cycles and, among those, the least shared memory.

    `start` is kept if nothing beats it. `constrain` may add constraints to the model, and
    `objective` gives what to minimise in place of the cycles, which then break ties.
    """
    budget = limit if isinstance(limit, Budget) else Budget(limit or Limit())
    excluded = list(exclude)
    plain = not (constrain or objective)
    known = _known(problem, start) if plain and start not in excluded else None
    if plain and (settled := _without_search(problem, excluded)):
        return settled
    if not budget.left:
        return known or Solution(Status.TIMEOUT)

    from ttsolve.encodings.cpsat_model import in_whole_numbers
    from ttsolve.encodings.schedule import ScheduleModel

    encoded = ScheduleModel(problem)
    for schedule in excluded:
        encoded.exclude(schedule)
    if constrain:
        constrain(encoded)
    if known and known.score:
        encoded.model.add(encoded.total <= known.score.total)
    goal, scale, offset = in_whole_numbers(objective(encoded)) if objective else (0, 1, 0)
    goals = [goal] if objective else []
    solution = minimise(encoded, [*goals, encoded.total, _lightness(encoded)], budget, plain)
    if solution.bound is not None and (scale, offset) != (1, 0):
        return replace(solution, bound=cast(int, solution.bound / scale + offset))
    if known and solution.status is Status.INFEASIBLE:
        raise CheckFailed("the schedule model rules out a schedule that the checker allows")
    if known and _rank(known) <= _rank(solution):
        status = Status.FEASIBLE if solution.status is Status.TIMEOUT else solution.status
        return replace(known, status=status, bound=solution.bound)
    return solution


def _rank(solution: Solution) -> tuple[float, ...]:
    return (solution.score.total, solution.score.shared) if solution.score else (float("inf"),)


def _known(problem: ScheduleProblem, schedule: Assignment | None) -> Solution | None:
    scored = None if schedule is None else score(problem, schedule)
    return Solution(Status.FEASIBLE, schedule, scored) if scored and scored.allowed else None


def _without_search(problem: ScheduleProblem, excluded: list[Assignment]) -> Solution | None:
    if problem.shared_outside > problem.shared_limit or problem.tmem_outside > problem.tmem_limit:
        return Solution(Status.INFEASIBLE)
    if any(loop.ordering or any(c.values[1:] for c in loop.choices) for loop in problem.loops):
        return None
    only = tuple(tuple(choice.values[0] for choice in loop.choices) for loop in problem.loops)
    known = None if only in excluded else _known(problem, only)
    if known is None or known.score is None:
        return Solution(Status.INFEASIBLE)
    return replace(known, status=Status.OPTIMAL, bound=known.score.total)


def _lightness(encoded: ScheduleModel) -> Expression:
    """Shared memory and then, so that no stage is added for nothing, the values themselves."""
    loops = encoded.loops
    values = sum(loop.value_of(choice) for loop in loops for choice in range(len(loop.picks)))
    span = sum(max(picks) - min(picks) for loop in loops for picks in loop.picks)
    return encoded.shared * (span + 1) + values


def minimise(
    encoded: ScheduleModel, goals: list[Expression], budget: Budget, exact: bool
) -> Solution:
    """One goal after another, each among the optima of those before it."""
    solution = Solution(Status.TIMEOUT)
    settings = _ORDER_SEARCH if any(loop.order for loop in encoded.loops) else _SEARCH
    for index, goal in enumerate(goals):
        encoded.model.minimize(goal)
        outcome = solve_within(budget, encoded.model, pace=_PACE, **settings)
        bound = solution.bound if index else outcome.bound
        if not outcome.found:
            if index:
                return replace(solution, status=Status.FEASIBLE)
            return Solution(
                outcome.status, bound=bound if outcome.status is Status.TIMEOUT else None
            )
        schedule = encoded.schedule(outcome.value)
        scored = score(encoded.problem, schedule)
        claimed = outcome.value(encoded.total)
        proved = exact and outcome.status is Status.OPTIMAL
        if not scored.allowed or scored.total > claimed or (proved and scored.total != claimed):
            raise CheckFailed(
                f"the schedule {schedule} was said to take {claimed} cycles; it takes "
                f"{scored.total}, and breaks: {', '.join(scored.broken) or 'no rule'}"
            )
        solution = Solution(outcome.status, schedule, scored, bound)
        if outcome.status is not Status.OPTIMAL:
            break
        encoded.model.add(goal <= outcome.value(goal))
        encoded.hint(schedule)
    return solution


def smallest_schedule(problem: ScheduleProblem, limit: Limit | Budget) -> Solution:
    """The schedule with the least shared memory, whether or not that fits."""
    unlimited = replace(problem, shared_limit=UNLIMITED)
    found = solve_schedule(unlimited, limit, objective=lambda model: model.shared)
    if found.status is not Status.INFEASIBLE:
        return found
    return solve_schedule(
        replace(unlimited, tmem_limit=UNLIMITED), limit, objective=lambda model: model.tmem
    )


def trade_off(problem: ScheduleProblem, limit: Limit, most_points: int = 24) -> list[Solution]:
    """The fastest schedule for each amount of shared memory, from the largest to the smallest."""
    points: list[Solution] = []
    while len(points) < most_points and (found := solve_schedule(problem, limit)).score:
        points.append(found)
        step = max(found.score.shared // _CURVE_STEPS, 1)
        problem = replace(problem, shared_limit=found.score.shared - step)
    return points
