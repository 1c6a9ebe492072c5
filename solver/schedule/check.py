"""Score a schedule and list the rules that it breaks, without a solver.

This is the meaning of a `ScheduleProblem`. It shares no code with the CP-SAT model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ttsolve.ir.problems.schedule import (
    WEIGHT_SCALE,
    Assignment,
    Condition,
    Edge,
    LoopProblem,
    ScheduleProblem,
    Sum,
    Values,
)
from ttsolve.solver.schedule import order_check


@dataclass(frozen=True)
class LoopScore:
    interval: int
    """The least initiation interval of a block that has the SM to itself."""
    starts: tuple[int, ...]
    """The earliest time of each event at that interval."""
    critical: tuple[tuple[Edge, int], ...]
    """The cycle of edges, with their delays, that sets the interval."""
    leads: tuple[int, ...]
    busy: dict[str, int]
    alone: int
    shared: int
    tmem: int
    registers: int
    broken: tuple[str, ...]


@dataclass(frozen=True)
class Score:
    loops: tuple[LoopScore, ...]
    cycles: tuple[int, ...]
    """For one iteration of each loop."""
    total: int
    blocks: int
    shared: int
    tmem: int
    fits: bool

    @property
    def broken(self) -> list[str]:
        return [reason for loop in self.loops for reason in loop.broken]

    @property
    def allowed(self) -> bool:
        return self.fits and not self.broken


def holds(condition: Condition, values: Values) -> bool:
    return all(values[part.choice] in part.values for part in condition)


def total(terms: Sum, values: Values) -> int:
    return sum(term.amount for term in terms if not term.when or holds(term.when, values))


def score(
    problem: ScheduleProblem,
    schedule: Assignment,
    shared: int | None = None,
    tmem: int | None = None,
) -> Score:
    """`shared` and `tmem` replace the problem's own figures, where the real ones are known."""
    loops = tuple(
        _score_loop(problem, loop, values)
        for loop, values in zip(problem.loops, schedule, strict=True)
    )
    if shared is None:
        shared = max([problem.shared_outside, *(loop.shared for loop in loops)])
    if tmem is None:
        tmem = max([problem.tmem_outside, *(loop.tmem for loop in loops)])
    registers = max((loop.registers for loop in loops), default=0)
    sharing = [(1, problem.weights)] + [
        (level.blocks, level.weights)
        for level in problem.occupancies
        if shared <= level.shared and tmem <= level.tmem and registers <= level.registers
    ]
    fits = shared <= problem.shared_limit and tmem <= problem.tmem_limit
    scores = []
    for blocks, weights in sharing:
        cycles = tuple(_cycles(loop, weights) for loop in loops)
        whole = sum(each * loop.trips for each, loop in zip(cycles, problem.loops, strict=True))
        scores.append(Score(loops, cycles, whole, blocks, shared, tmem, fits))
    return min(scores, key=lambda each: (each.total, -each.blocks))


def _cycles(loop: LoopScore, weights: Sequence[tuple[int, int]]) -> int:
    busiest = max(loop.busy.values(), default=0)
    return max(-(-(a * loop.alone + b * busiest) // WEIGHT_SCALE) for a, b in weights)


def _score_loop(problem: ScheduleProblem, loop: LoopProblem, values: Values) -> LoopScore:
    leads = [0] * len(loop.steps)
    for index, step in reversed(list(enumerate(loop.steps))):
        leads[index] = total(step.latency, values) + max((leads[u] for u in step.users), default=0)
    broken = [
        f"{value} is not offered for {choice.name}"
        for choice, value in zip(loop.choices, values, strict=False)
        if value not in choice.values
    ]
    broken += [rule.reason for rule in loop.forbidden if holds(rule.when, values)]
    broken += [
        limit.reason
        for limit in loop.lead_limits
        if holds(limit.when, values)
        and leads[limit.step] - (0 if limit.ahead_of is None else leads[limit.ahead_of])
        > limit.most
    ]
    edges = [(edge, total(edge.delay, values)) for edge in loop.edges if holds(edge.when, values)]
    edges.sort(key=lambda item: item[0].target)
    registers = total(loop.registers, values)
    critical: list[tuple[Edge, int]] = []
    if loop.ordering:
        interval, *starts = values[len(loop.choices) :]
        broken += order_check.broken_rules(loop.ordering, loop.events, interval, starts)
        broken += [
            f"{loop.events[edge.target]} starts too soon after {loop.events[edge.source]}"
            for edge, delay in edges
            if starts[edge.source] + delay > starts[edge.target] + edge.distance * interval
        ]
        registers += order_check.peak_registers(loop.ordering, max(interval, 1), starts)
    else:
        interval, starts, critical = least_interval(len(loop.events), edges)
    spilt = problem.spill_cycles * max(registers - problem.register_limit, 0)
    return LoopScore(
        interval=interval,
        starts=tuple(starts),
        critical=tuple(critical),
        leads=tuple(leads),
        busy={unit: total(terms, values) for unit, terms in loop.busy.items()},
        alone=interval + total(loop.overhead, values) + spilt,
        shared=max((total(moment, values) for moment in loop.shared), default=0),
        tmem=max((total(moment, values) for moment in loop.tmem), default=0),
        registers=registers,
        broken=tuple(broken),
    )


def least_interval(
    events: int, edges: list[tuple[Edge, int]]
) -> tuple[int, list[int], list[tuple[Edge, int]]]:
    """The least interval that the edges allow, the earliest starts, and the cycle that binds."""
    interval, critical = 0, []
    # Each cycle that does not fit in the interval raises it to what that cycle needs.
    while cycle := _overlong_cycle(starts := [0] * events, edges, interval):
        critical = cycle
        interval = -(-sum(delay for _, delay in cycle) // sum(edge.distance for edge, _ in cycle))
    return interval, starts, critical


def _overlong_cycle(
    starts: list[int], edges: list[tuple[Edge, int]], interval: int
) -> list[tuple[Edge, int]]:
    """Bellman-Ford: raise `starts` until all edges hold, or give a cycle that cannot."""
    pushed_by: dict[int, tuple[Edge, int]] = {}
    while True:
        moved = None
        for edge, delay in edges:
            earliest = starts[edge.source] + delay - edge.distance * interval
            if earliest > starts[edge.target]:
                starts[edge.target], pushed_by[edge.target], moved = earliest, (edge, delay), edge
        if moved is None:
            return []
        trail: dict[int, tuple[Edge, int]] = {}
        event = moved.target
        while event in pushed_by and event not in trail:
            trail[event] = pushed_by[event]
            event = trail[event][0].source
        if event in trail:
            return list(trail.values())[list(trail).index(event) :]
