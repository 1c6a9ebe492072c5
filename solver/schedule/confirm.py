"""Search a kernel's model until the winner also holds up under real allocation.

The model adds up the live buffers that it expects. An allocator may leave holes between them, and
Triton's later passes may add or drop one, so each winner is measured and, if it disappoints, set
aside for the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from ttsolve.ir.problems.schedule import Assignment, ScheduleProblem
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule.check import Score, score
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.search import Solution, smallest_schedule, solve_schedule
from ttsolve.solver.status import Limit, Status

_EXACT_ROUNDS = 3
_MOST_ROUNDS = 12
_NEAR = 1.25
_MOST_NEIGHBOURS = 12
_SMALLER = 0.95
_WORTH_TIMING = 1.4

Measure = Callable[[Assignment], tuple[int, int] | None]
"""A schedule's shared bytes and TMEM columns; `None` if it does not compile as planned.

It raises `TimeoutError` if the answer would come too late."""


@dataclass(frozen=True)
class Scored:
    assignment: Assignment
    score: Score
    estimated: bool


@dataclass(frozen=True)
class Confirmed:
    status: Status
    """`SKIPPED` if schedules fit in the model, but none of them compiled as planned."""
    schedule: Assignment | None = None
    score: Score | None = None
    """With the measured totals."""
    bound: int | None = None
    smallest: tuple[Assignment, Score] | None = None
    """If nothing fits, what comes nearest."""


def confirmed_optimum(model: KernelModel, measure: Measure, limit: Limit) -> Confirmed:
    return _ConfirmingSearch(model, model.problem, measure, limit, []).run()


def shortlist(model: KernelModel, measure: Measure, limit: Limit, count: int) -> list[Assignment]:
    """The schedules other than Triton's own that are most worth timing.

    The optimum's nearest rivals differ from it by less than the model can tell. So the optimum is
    followed by the best for ever less shared memory, and only then by those rivals.
    """
    found, problem, slowest = [model.heuristic], model.problem, math.inf
    while len(found) <= count:
        best = _ConfirmingSearch(model, problem, measure, limit, found).run()
        if best.schedule is not None and best.score and best.score.total <= slowest:
            found.append(best.schedule)
            if problem is not model.problem or len(found) == 2:
                slowest = min(slowest, _WORTH_TIMING * best.score.total)
                problem = replace(problem, shared_limit=int(_SMALLER * best.score.shared) - 1)
        elif problem is model.problem:
            break
        else:
            problem, slowest = model.problem, math.inf
    return found[1:]


class _ConfirmingSearch:
    def __init__(
        self,
        model: KernelModel,
        problem: ScheduleProblem,
        measure: Measure,
        limit: Limit,
        excluded: list[Assignment],
    ) -> None:
        self.model, self.problem, self.measure = model, problem, measure
        self.budget = Budget(limit)
        self.unwanted, self.excluded = excluded, list(excluded)
        self.best: tuple[Assignment, Score] | None = None
        self.miscompiled = self.unconfirmed = False
        self.margin = 0
        """How much more shared memory than estimated the schedules are taken to need."""

    def run(self) -> Confirmed:
        own = self.model.heuristic
        if own not in self.excluded and (real := self._try(own)):
            self.margin = min(real.shared - score(self.problem, own).shared, 0)
        status, bound = self._rounds()
        smallest = None
        if self.best is None and status is not Status.TIMEOUT and not self.unconfirmed:
            smallest = self._smallest()
            if self.best:
                status, bound = self._rounds()
        is_late = self.best is None and (status is Status.TIMEOUT or self.unconfirmed)
        if is_late and (fallback := self._fastest_uniform()):
            return Confirmed(Status.FEASIBLE, *fallback, min(bound, fallback[1].total))
        if self.best is None:
            if status is not Status.INFEASIBLE or not self.budget.left or self.unconfirmed:
                return Confirmed(Status.TIMEOUT, bound=bound)
            return Confirmed(Status.SKIPPED if self.miscompiled else status, smallest=smallest)
        schedule, scored = self.best
        proved = status is Status.INFEASIBLE or (status is Status.OPTIMAL and scored.total <= bound)
        if proved:
            return Confirmed(Status.OPTIMAL, schedule, scored, scored.total)
        return Confirmed(Status.FEASIBLE, schedule, scored, min(bound, scored.total))

    def _rounds(self) -> tuple[Status, int]:
        """The status and bound of the last search whose limits were not tightened."""
        status, bound = Status.TIMEOUT, 0
        for round_ in range(_MOST_ROUNDS):
            start = self.best[0] if self.best else None
            problem = _with_margin(self.problem, self.margin)
            found = solve_schedule(problem, self.budget, start=start, exclude=self.excluded)
            if self.margin <= 0:
                status, bound = found.status, found.bound or 0
            if found.schedule is None or found.score is None or self._is_no_better(found):
                break
            real = self._try(found.schedule)
            if self.unconfirmed or (self.best and self.best[1].total <= found.score.total):
                break
            self.excluded.append(found.schedule)
            if real and round_ + 1 >= _EXACT_ROUNDS:
                self.margin = max(self.margin, real.shared - found.score.shared)
        return status, bound

    def _is_no_better(self, found: Solution) -> bool:
        if self.best is None or found.score is None:
            return False
        return _rank(self.best[1]) <= (found.score.total, found.score.shared + self.margin)

    def _try(self, schedule: Assignment) -> Score | None:
        """Measure a schedule, and keep it if it is the best so far."""
        if self.model.objection(schedule):
            return None
        try:
            totals = self.measure(schedule)
        except TimeoutError:
            self.unconfirmed = True
            return None
        if totals is None:
            self.miscompiled = True
            return None
        real = score(self.problem, schedule, *totals)
        if real.fits and (self.best is None or _rank(real) < _rank(self.best[1])):
            self.best = schedule, real
        return real

    def _fastest_uniform(self) -> tuple[Assignment, Score] | None:
        """One latency for all loads. If Triton cannot be asked in time, the estimate stands."""
        spaces = self.model.spaces
        deepest = max((space.max_stages for space in spaces), default=0)
        uniform = dict.fromkeys(tuple(one.uniform(n) for one in spaces) for n in range(deepest))
        scored = [(one, score(self.problem, one)) for one in uniform if one not in self.excluded]
        for schedule, estimate in sorted(scored, key=lambda pair: _rank(pair[1])):
            if estimate.allowed and not self.model.objection(schedule):
                self.unconfirmed = False
                self._try(schedule)
                if self.best or self.unconfirmed:
                    return self.best or (schedule, estimate)
        return None

    def _smallest(self) -> tuple[Assignment, Score] | None:
        """The estimate may be too high, so the smallest schedules are measured before giving up."""
        found = smallest_schedule(self.problem, self.budget).schedule
        uniform = [tuple(space.uniform(n) for space in self.model.spaces) for n in (0, 1)]
        smallest = self._least_memory([found, *uniform] if found else uniform)
        if smallest and not self.best and smallest[1].shared < _NEAR * self.problem.shared_limit:
            nearby = islice(_neighbours(self.model, smallest[0]), _MOST_NEIGHBOURS)
            smallest = self._least_memory([smallest[0], *nearby])
        if self.best:
            self.margin = min(self.best[1].shared - score(self.problem, self.best[0]).shared, 0)
        return smallest

    def _least_memory(self, schedules: list[Assignment]) -> tuple[Assignment, Score] | None:
        wanted = (each for each in schedules if each not in self.unwanted)
        legal = (each for each in wanted if not score(self.problem, each).broken)
        measured = [(each, real) for each in legal if not self.best and (real := self._try(each))]
        limit = self.problem.tmem_limit
        return min(measured, key=lambda pair: (pair[1].tmem > limit, pair[1].shared), default=None)


def _neighbours(model: KernelModel, assignment: Assignment) -> Iterator[Assignment]:
    for index, space in enumerate(model.spaces):
        for changed in space.neighbours(assignment[index]):
            yield (*assignment[:index], changed, *assignment[index + 1 :])


def _rank(scored: Score) -> tuple[int, int]:
    return scored.total, scored.shared


def _with_margin(problem: ScheduleProblem, margin: int) -> ScheduleProblem:
    levels = tuple(replace(level, shared=level.shared - margin) for level in problem.occupancies)
    return replace(problem, shared_limit=problem.shared_limit - margin, occupancies=levels)
