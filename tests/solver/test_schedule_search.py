import itertools
import random
from dataclasses import replace

import pytest

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.schedule import (
    Choice,
    Edge,
    Forbidden,
    Is,
    LeadLimit,
    LoopProblem,
    OccupancyLevel,
    ScheduleProblem,
    Step,
    Summand,
)
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.search import smallest_schedule, solve_schedule, trade_off
from ttsolve.solver.status import CheckFailed, Limit, Status


def random_loop(rng):
    choices = tuple(
        Choice(f"c{i}", tuple(range(rng.randint(2, 3)))) for i in range(rng.randint(1, 3))
    )

    def when(most=2):
        picked = rng.sample(range(len(choices)), min(rng.randint(0, most), len(choices)))
        return tuple(
            Is(at, tuple(rng.sample(choices[at].values, rng.randint(1, 2)))) for at in picked
        )

    def amounts(most):
        return tuple(Summand(rng.randint(0, most), when()) for _ in range(rng.randint(1, 3)))

    events = rng.randint(2, 5)
    edges = [Edge(at, at + 1, amounts(9)) for at in range(events - 1)]
    for _ in range(rng.randint(1, 5)):
        source, target = rng.randrange(events), rng.randrange(events)
        edges.append(Edge(source, target, amounts(30), rng.randint(source >= target, 3), when(1)))
    steps = tuple(
        Step(f"s{at}", amounts(1), tuple(later for later in range(at + 1, 3) if rng.random() < 0.6))
        for at in range(3)
    )
    return LoopProblem(
        trips=rng.randint(1, 5),
        choices=choices,
        forbidden=tuple(Forbidden(rule, "no") for rule in [when()] if rule),
        steps=steps,
        lead_limits=(LeadLimit(0, rng.randint(1, 4), "deep", rng.choice([None, 2]), when(1)),),
        events=tuple(map(str, range(events))),
        edges=tuple(edges),
        busy={"one": amounts(20), "other": amounts(20)},
        overhead=amounts(5),
        shared=(amounts(40), amounts(40)),
        tmem=(amounts(10),),
        registers=amounts(10),
    )


def random_problem(seed):
    rng = random.Random(seed)
    two = OccupancyLevel(
        blocks=2, shared=rng.randint(20, 60), tmem=12, registers=12, weights=((512, 0), (300, 800))
    )
    return ScheduleProblem(
        loops=tuple(random_loop(rng) for _ in range(rng.randint(1, 2))),
        shared_limit=rng.randint(40, 90),
        tmem_limit=18,
        shared_outside=rng.randint(0, 30),
        register_limit=10,
        spill_cycles=2,
        occupancies=(two,),
    )


def all_scores(problem):
    each = (
        itertools.product(*(choice.values for choice in loop.choices)) for loop in problem.loops
    )
    return [score(problem, schedule) for schedule in itertools.product(*each)]


def simulated_interval(loop, values, iterations=240):
    """Run the loop with every event as early as can be, and see how fast it goes in the end."""

    def holds(condition):
        return all(values[part.choice] in part.values for part in condition)

    times = {}
    for iteration, event in itertools.product(range(iterations + 1), range(len(loop.events))):
        times[iteration, event] = max(
            (
                times[iteration - edge.distance, edge.source]
                + sum(term.amount for term in edge.delay if holds(term.when))
                for edge in loop.edges
                if edge.target == event and edge.distance <= iteration and holds(edge.when)
            ),
            default=0,
        )
    half = iterations // 2
    gains = (times[iterations, event] - times[half, event] for event in range(len(loop.events)))
    return -(-max(gains) // half)


def test_the_optimum_equals_brute_force():
    statuses = set()
    for seed in range(120):
        problem = random_problem(seed)
        allowed = [(each.total, each.shared) for each in all_scores(problem) if each.allowed]
        found = solve_schedule(problem)
        statuses.add(found.status)
        if allowed:
            assert (found.score.total, found.score.shared) == min(allowed), seed
            assert (found.status, found.bound) == (Status.OPTIMAL, found.score.total), seed
        else:
            assert found.status is Status.INFEASIBLE, seed
    assert statuses == {Status.OPTIMAL, Status.INFEASIBLE}


def test_the_checkers_interval_is_the_rate_of_a_simulation():
    for seed in range(60):
        problem = random_problem(seed)
        schedule = tuple(
            tuple(seed % len(c.values) for c in loop.choices) for loop in problem.loops
        )
        for loop, values, scored in zip(
            problem.loops, schedule, score(problem, schedule).loops, strict=True
        ):
            assert scored.interval == simulated_interval(loop, values), seed


def test_the_smallest_schedule_and_the_curve_equal_brute_force():
    for seed in range(15):
        problem = replace(random_problem(seed), tmem_limit=99)
        legal = [each for each in all_scores(problem) if not each.broken]
        if legal:
            assert smallest_schedule(problem, Limit()).score.shared == min(s.shared for s in legal)
        for point in trade_off(problem, Limit()):
            assert point.score.total == min(
                s.total for s in legal if s.shared <= point.score.shared
            )


PREFETCH = ScheduleProblem(
    shared_limit=30,
    loops=(
        LoopProblem(
            choices=(Choice("ahead", (1, 2, 3, 4)),),
            events=("use", "issue"),
            edges=(
                Edge(0, 1, (Summand(10),)),
                Edge(1, 0, distance=1),
                *(Edge(1, 0, (Summand(110),), n, (Is(0, (n,)),)) for n in (1, 2, 3, 4)),
            ),
            shared=(tuple(Summand(10 * n, (Is(0, (n,)),)) for n in (1, 2, 3, 4)),),
        ),
    ),
)


def test_prefetching_goes_as_deep_as_memory_allows():
    found = solve_schedule(PREFETCH)
    assert (found.schedule, found.score.cycles) == (((3,),), (40,))
    assert solve_schedule(PREFETCH, exclude=[((3,),)]).schedule == ((2,),)


def test_running_out_of_time_is_not_a_proof():
    limit = Limit(1e-9, deterministic=True)
    problem = next(
        p
        for p in map(random_problem, range(99))
        if solve_schedule(p).score and not solve_schedule(p, limit).score
    )
    assert solve_schedule(problem, limit).status is Status.TIMEOUT
    start = solve_schedule(problem).schedule
    assert solve_schedule(problem, limit, start=start).status is Status.FEASIBLE


@pytest.mark.parametrize("rule", ["events_wait_for_their_edges", "stages_follow_from_latencies"])
def test_the_checker_catches_a_model_that_forgets_a_rule(monkeypatch, rule):
    monkeypatch.setattr(f"ttsolve.encodings.schedule.LoopModel.{rule}", lambda self: None)
    with pytest.raises(CheckFailed):
        for seed in range(60):
            solve_schedule(random_problem(seed))


@pytest.mark.parametrize(
    "fields",
    [
        {"events": ("a", "b"), "edges": (Edge(1, 0),)},
        {"events": ("a",), "edges": (Edge(0, 3, distance=1),)},
        {"overhead": (Summand(1, (Is(0, (1,)),)),)},
        {"overhead": (Summand(-1),)},
        {"choices": (Choice("none", ()),)},
    ],
)
def test_nonsense_is_refused_when_the_problem_is_built(fields):
    with pytest.raises(InputError):
        LoopProblem(**fields)
