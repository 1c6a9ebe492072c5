"""Measure someone's scheduling heuristic against the optimum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.schedule import ScheduleProblem
from ttsolve.solver.schedule.check import Score, score
from ttsolve.solver.schedule.search import Solution, solve_schedule
from ttsolve.solver.status import Limit, gap

Values = Sequence[Sequence[int]]


@dataclass(frozen=True)
class ScheduleComparison:
    heuristic: Score
    best: Solution

    @property
    def gap(self) -> float | None:
        """`None` if the heuristic's schedule is not allowed. `best.status` says if it is proved."""
        if not (self.heuristic.allowed and self.best.score):
            return None
        return gap(self.heuristic.total, self.best.score.total)


def compare_schedule(
    problem: ScheduleProblem,
    heuristic: Callable[[ScheduleProblem], Values] | Values,
    limit: Limit | None = None,
) -> ScheduleComparison:
    """`heuristic` is a value for each choice of each loop, or a function that gives those."""
    answer = heuristic(problem) if callable(heuristic) else heuristic
    wanted = [loop.value_count for loop in problem.loops]
    if [len(values) if isinstance(values, Sequence) else None for values in answer] != wanted:
        raise InputError(f"a schedule has a list for each loop, here of {wanted} values: {answer}")
    schedule = tuple(map(tuple, answer))
    return ScheduleComparison(
        score(problem, schedule), solve_schedule(problem, limit, start=schedule)
    )
