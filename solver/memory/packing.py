"""Find the smallest packing: by a bound where that is enough, else by search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.packing import MAX_SIZE, Packing, PackingProblem
from ttsolve.solver.budget import Budget
from ttsolve.solver.cpsat import solve_within
from ttsolve.solver.memory.packing_bounds import heavy_cliques, lower_bound
from ttsolve.solver.memory.packing_check import check_packing, clashes, packing_faults
from ttsolve.solver.memory.packing_greedy import FirstFit
from ttsolve.solver.status import CheckFailed, Limit, Status, gap

if TYPE_CHECKING:
    from ttsolve.encodings.packing import PackingModel

DEFAULT_LIMIT = Limit()
# Below this CP-SAT is quick on its own; above it the library needs gigabytes.
LIBRARY_BUFFERS = range(30, 1501)
MAX_CPSAT_BUFFERS = 1500
_LIBRARY_SHARE = 0.75


@dataclass(frozen=True)
class PackingResult:
    status: Status
    packing: Packing | None
    value: int | None
    """The packing's total."""
    bound: int
    """No packing has a smaller total."""
    found_by: str | None = None
    """One of "start", "hints", "first fit", "omnimalloc" and "CP-SAT"."""


@dataclass(frozen=True)
class PackingComparison:
    heuristic: int
    """The total of the heuristic's packing."""
    best: PackingResult

    @property
    def gap(self) -> float:
        """Against the best packing found, which is the optimum only if its status says so."""
        return gap(self.heuristic, self.best.value or 0)


def pack(
    problem: PackingProblem,
    limit: Limit = DEFAULT_LIMIT,
    *,
    start: Packing | None = None,
    minimize: bool = True,
    constrain: Callable[[PackingModel], object] | None = None,
) -> PackingResult:
    """The smallest packing or, without `minimize`, the first that fits the capacity.

    The result is never worse than `start`, which is ignored if it breaks a rule. `constrain` adds
    constraints to the CP-SAT model; only CP-SAT knows those, so it then searches alone. A
    deterministic limit does not bind OmniMalloc, so with 30 buffers or more answers may vary.
    """
    search = Search(problem, limit, minimize)
    if constrain:
        search.run_constrained(constrain)
    else:
        search.run(start)
    return search.result()


def pack_kernel(
    problem: PackingProblem, limit: Limit, start: Packing | None = None
) -> PackingResult:
    """As `pack`, but under a limit on work the answer is the same on every machine.

    OmniMalloc counts only time, so it is then left out. Otherwise a gap that a slow machine wrote
    into a baseline would fail on a quicker one, which finds a tighter packing.
    """
    search = Search(problem, limit)
    search.run(start, with_library=not limit.deterministic)
    return search.result()


def compare_packing(
    problem: PackingProblem,
    heuristic: Callable[[PackingProblem], Packing | Sequence[int]],
    limit: Limit = DEFAULT_LIMIT,
) -> PackingComparison:
    """Run a heuristic, which gives a packing or just offsets, and measure it against the best."""
    answer = heuristic(problem)
    packing = answer if isinstance(answer, Packing) else Packing(tuple(answer))
    for fault in packing_faults(replace(problem, capacity=None), packing):
        raise InputError(f"the heuristic's packing is invalid: {fault}")
    return PackingComparison(problem.total(packing), pack(problem, limit, start=packing))


def packing_model(problem: PackingProblem) -> PackingModel:
    """The CP-SAT model that minimises the total, to export or to change."""
    from ttsolve.encodings.packing import build

    highest = MAX_SIZE if problem.capacity is None else problem.capacity
    return build(problem, lower_bound(problem), highest, heavy_cliques(problem))


def pace_of(problem: PackingProblem) -> float:
    """CP-SAT counts little of its work on rectangles: a unit takes about this many seconds."""
    return max(1.0, len(problem.buffers) / 4)


def pinned_clash(problem: PackingProblem) -> tuple[int, int] | None:
    """Two pinned buffers that overlap whichever halves they take."""
    buffers = problem.buffers
    if all(buffer.pinned is None for buffer in buffers):
        return None
    only_pinned = tuple(
        replace(buffer, size=0, gaps=()) if buffer.pinned is None else buffer for buffer in buffers
    )
    places = Packing(tuple(buffer.pinned or 0 for buffer in buffers))
    pairs = clashes(replace(problem, buffers=only_pinned), places)
    return next(((a, b) for a, b in pairs if not (buffers[a].half and buffers[b].half)), None)


class Search:
    """The best packing and bound so far, which can be read after an interruption too."""

    def __init__(self, problem: PackingProblem, limit: Limit, minimize: bool = True) -> None:
        self.notes: list[str] = []
        self._problem = problem
        self._budget = Budget(limit)
        self._minimize = minimize
        self._bound = 0
        self._best: tuple[Packing, int, str] | None = None
        self._ceiling = problem.rounded(problem.ceiling)

    def run(self, start: Packing | None = None, with_library: bool = True) -> None:
        if start is not None and not any(packing_faults(self._problem, start)):
            self._best = (start, self._problem.total(start), "start")
        self._bound = lower_bound(self._problem, self._wanted + 1)
        library = [self._ask_library] if with_library else []
        for step in (self._try_first_fits, *library, self._ask_cpsat):
            if not self._finished:
                step()

    def run_constrained(self, constrain: Callable[[PackingModel], object]) -> None:
        self._ceiling = MAX_SIZE
        self._bound = lower_bound(self._problem)
        model = packing_model(self._problem)
        constrain(model)
        self._solve(model)

    def result(self) -> PackingResult:
        if self._best is None:
            status = Status.INFEASIBLE if self._bound > self._wanted else Status.TIMEOUT
            return PackingResult(status, None, None, self._bound)
        packing, value, found_by = self._best
        check_packing(self._problem, packing, value)
        if self._bound > value:
            raise CheckFailed(f"the bound {self._bound} is above a valid packing of {value}")
        status = Status.OPTIMAL if self._bound == value else Status.FEASIBLE
        return PackingResult(status, packing, value, self._bound, found_by)

    @property
    def _wanted(self) -> int:
        """The largest total that would be progress."""
        if self._best:
            return self._best[1] - 1
        capacity = self._problem.capacity
        return self._ceiling if capacity is None else min(capacity, self._ceiling)

    @property
    def _finished(self) -> bool:
        return self._bound > self._wanted or (self._best is not None and not self._minimize)

    @cached_property
    def _first_fit(self) -> FirstFit:
        return FirstFit(self._problem, self._budget)

    def _offer(self, packing: Packing | None, found_by: str) -> None:
        if packing and (total := self._problem.total(packing)) <= self._wanted:
            self._best = (packing, total, found_by)

    def _try_first_fits(self) -> None:
        buffers = self._problem.buffers
        if pinned_clash(self._problem):
            self._bound = self._wanted + 1
            return
        if any(buffer.hint is not None for buffer in buffers):
            self._offer(self._first_fit.place(next(self._first_fit.orders()), True), "hints")
        for tried, order in enumerate(self._first_fit.orders()):
            if self._finished or (tried and not self._budget.left):
                return
            self._offer(self._first_fit.place(order), "first fit")

    def _ask_library(self) -> None:
        problem = self._problem
        if problem.conflicts or any(buffer.half for buffer in problem.buffers):
            return
        if sum(bool(b.size and b.live) for b in problem.buffers) not in LIBRARY_BUFFERS:
            return
        if find_spec("omnimalloc") is None:
            self.notes.append("omnimalloc is not installed, so a tight packing may be missed")
            return
        from ttsolve.solver.memory.packing_library import orders

        enough = self._bound if self._minimize else self._wanted
        for order in orders(problem, enough, self._wanted, self._budget.part(_LIBRARY_SHARE)):
            self._offer(self._first_fit.place(order), "omnimalloc")
            if self._finished:
                return

    def _ask_cpsat(self) -> None:
        problem = self._problem
        if len(problem.buffers) > MAX_CPSAT_BUFFERS or not self._budget.left:
            return
        from ttsolve.encodings.packing import build, common_unit

        cliques = heavy_cliques(problem)
        self._solve(build(problem, self._bound, self._wanted, cliques, common_unit(problem)))

    def _solve(self, model: PackingModel) -> None:
        outcome = solve_within(
            self._budget,
            model.model,
            pace=pace_of(self._problem),
            stop_after_first_solution=not self._minimize,
        )
        if outcome.status is Status.INFEASIBLE:
            self._bound = max(self._bound, self._wanted + 1)
            return
        # The model holds only improvements, so its bound says nothing beyond them.
        self._bound = max(self._bound, min(outcome.bound, self._wanted + 1))
        if outcome.found:
            self._offer(model.read(outcome.value), "CP-SAT")
