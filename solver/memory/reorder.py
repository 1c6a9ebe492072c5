"""Choose lives and offsets together: the smallest total, then the cheapest moves that give it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ttsolve.ir.problems.packing import Packing
from ttsolve.ir.problems.reorder import Positions, ReorderProblem
from ttsolve.solver.budget import Budget
from ttsolve.solver.cpsat import solve_within
from ttsolve.solver.memory.packing import pace_of, pack_kernel
from ttsolve.solver.memory.packing_bounds import lower_bound
from ttsolve.solver.memory.packing_check import check_packing
from ttsolve.solver.status import CheckFailed, Limit, Status

# Cheaper moves are only a preference, so they get a fixed, small amount of the solver's work.
_SECONDS_ON_COST = 0.15
_MAX_TRIALS = 150
_WORK_PER_TRIAL = 0.002


@dataclass(frozen=True)
class Reordering:
    choice: Positions
    packing: Packing
    value: int
    bound: int
    """No choice has a packing with a smaller total."""


def shortest_lives(problem: ReorderProblem) -> Positions:
    """Every life as short as it can be, and each brief one at the lightest time open to it."""
    choice = list(_latest_and_earliest(problem))
    load = _compulsory_load(problem)
    for index, mover in enumerate(problem.movers):
        if mover.sets != "both":
            continue
        earlier = [a for a, b in problem.precedences if b == index]
        later = [b for a, b in problem.precedences if a == index]
        first = max((problem.movers[a].times[choice[a]] for a in earlier), default=-1)
        last = min(
            (problem.movers[b].times[choice[b]] for b in later), default=max(mover.times) + 1
        )
        choice[index] = min(
            (option for option, time in enumerate(mover.times) if first < time < last),
            key=lambda option: (load(mover.times[option]), mover.costs[option]),
            default=0,
        )
    return tuple(choice) if problem.allows(tuple(choice)) else problem.unmoved


def reorder_bound(problem: ReorderProblem, enough: int | None = None) -> int:
    """Whatever is chosen, each buffer is live from its latest start to its earliest stop."""
    brief = {mover.buffer: mover for mover in problem.movers if mover.sets == "both"}
    shortest = problem.fixed(_latest_and_earliest(problem))
    load, buffers = _compulsory_load(problem), shortest.buffers
    squeezed = max(
        (min(map(load, mover.times)) + buffers[at].size for at, mover in brief.items()), default=0
    )
    if enough is not None and squeezed >= enough:
        return squeezed
    lasting = (replace(b, live=range(0)) if at in brief else b for at, b in enumerate(buffers))
    return max(squeezed, lower_bound(replace(shortest, buffers=tuple(lasting)), enough))


def reorder(problem: ReorderProblem, limit: Limit) -> Reordering:
    from ttsolve.encodings.reorder import build

    budget = Budget(limit)
    pace = pace_of(problem.packing)
    bound = reorder_bound(problem)
    choice = shortest_lives(problem)
    first = pack_kernel(problem.fixed(choice), budget.share(0.25))
    budget.charge(0.25 * limit.seconds * (first.value != first.bound))
    assert first.packing and first.value is not None
    packing, value = first.packing, first.value

    if bound < value:
        joint = build(problem, bound, value - 1)
        joint.model.minimize(joint.packing.total)
        outcome = solve_within(budget, joint.model, 0.5, pace)
        bound = (
            value if outcome.status is Status.INFEASIBLE else max(bound, min(value, outcome.bound))
        )
        if outcome.found:
            choice, packing = joint.read(outcome.value)
            value = problem.packing.total(packing)

    joint = build(problem, 0, value)
    joint.hint(choice, packing)
    joint.model.minimize(joint.cost)
    outcome = solve_within(
        budget,
        joint.model,
        pace=pace,
        max_deterministic_time=min(_SECONDS_ON_COST, limit.seconds) / pace,
        cp_model_probing_level=0,
        symmetry_level=0,
        linearization_level=0,
    )
    if outcome.status is Status.INFEASIBLE:
        raise CheckFailed("the joint model refutes a packing that exists")
    if outcome.found and outcome.value(joint.cost) < problem.cost(choice):
        choice, packing = joint.read(outcome.value)
        value = problem.packing.total(packing)

    if not problem.allows(choice) or bound > value:
        raise CheckFailed("the reordering breaks a precedence, or lies below its bound")
    check_packing(problem.fixed(choice), packing, value)
    return Reordering(choice, packing, value, bound)


def suit_allocator(
    problem: ReorderProblem,
    starts: Iterable[Positions],
    total_of: Callable[[Positions], int | None],
    goal: int,
    tolerance: int,
    limit: Limit,
) -> Positions:
    """The choice that another allocator does best with, which need not be the model's best.

    `total_of` gives its total, or `None` for a choice to avoid. While that is more than `tolerance`
    above `goal`, single changes are tried. Then every move that gains less than it is taken back.
    """
    budget = Budget(limit)
    totals: dict[Positions, float] = {}

    def total(choice: Positions) -> float:
        if choice not in totals:
            budget.charge(_WORK_PER_TRIAL)
            answer = total_of(choice) if problem.allows(choice) else None
            totals[choice] = float("inf") if answer is None else answer
        return totals[choice]

    def rank(choice: Positions) -> tuple[float, int]:
        return max(total(choice), goal + tolerance), problem.cost(choice)

    def changed(choice: Positions, index: int, option: int) -> Positions:
        return (*choice[:index], option, *choice[index + 1 :])

    best = min((problem.unmoved, *starts), key=rank)
    by_size = sorted(
        range(len(problem.movers)),
        key=lambda at: -problem.packing.buffers[problem.movers[at].buffer].size,
    )
    for index in by_size:
        for option in range(len(problem.movers[index].times)):
            if total(best) > goal + tolerance and len(totals) < _MAX_TRIALS and budget.left:
                best = min(best, changed(best, index, option), key=total)

    allowed = max(total(best), goal + tolerance)
    for index in sorted(by_size, key=lambda at: -problem.movers[at].costs[best[at]]):
        if best[index] and budget.left and total(changed(best, index, 0)) <= allowed:
            best = changed(best, index, 0)
    return best


def _latest_and_earliest(problem: ReorderProblem) -> Positions:
    ends = (min if mover.sets == "stop" else max for mover in problem.movers)
    return tuple(
        one.times.index(end(one.times)) for one, end in zip(problem.movers, ends, strict=True)
    )


def _compulsory_load(problem: ReorderProblem) -> Callable[[int], int]:
    """The full-height memory in use at a time whatever is chosen."""
    brief = {mover.buffer for mover in problem.movers if mover.sets == "both"}
    buffers = problem.packing.buffers
    lives = problem.moved_lives([one.live for one in buffers], _latest_and_earliest(problem))
    lasting = [
        (life, buffer.size)
        for at, (life, buffer) in enumerate(zip(lives, buffers, strict=True))
        if at not in brief and not buffer.half
    ]
    return lambda time: sum(size for life, size in lasting if time in life)
