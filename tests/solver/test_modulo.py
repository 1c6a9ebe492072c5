"""The modulo scheduler on plain data, against brute force over all stages and orders."""

import itertools
import random
from dataclasses import replace

import pytest
import z3

import ttsolve
from ttsolve import InputError, Operation, Status, loop_problem, solve_schedule
from ttsolve.ir.problems.ordering import Lifetime, Ordering, Reservation, StageGap
from ttsolve.ir.problems.schedule import Edge, LoopProblem, ScheduleProblem, Summand
from ttsolve.solver.schedule.check import score

ATTENTION = [
    Operation("scores", "tensor", 100),
    Operation("softmax", "alu", 200, needs=["scores"]),
    Operation("values", "tensor", 100, needs=["softmax"]),
]


def cycles(operations, **more):
    solution = solve_schedule(loop_problem(operations, **{"shared_limit": 0, **more}))
    assert solution.status is Status.OPTIMAL
    return solution.score.cycles[0]


def test_a_free_order_overlaps_softmax_with_both_dots():
    assert cycles(ATTENTION) == 400
    assert cycles(ATTENTION, search="ops") == 200


@pytest.mark.parametrize(("max_stages", "expected"), [(1, 400), (2, 200)])
def test_a_stage_limit_holds_only_if_it_is_given(max_stages, expected):
    assert cycles(ATTENTION, search="ops", max_stages=max_stages) == expected
    far = [
        Operation("load", "copy", 10, latency=100_000),
        Operation("use", "alu", 10, needs=["load"]),
    ]
    assert cycles(far, search="ops") == 10


def test_a_need_on_a_later_op_of_an_earlier_iteration_is_a_recurrence():
    loop = [replace(ATTENTION[0], needs=[("values", 1)]), *ATTENTION[1:]]
    assert cycles(loop, search="ops") == 400
    loop[0] = replace(loop[0], needs=[("values", 2)])
    assert cycles(loop, search="ops") == 200


def test_rings_get_the_slots_that_the_overlap_needs_and_no_more():
    loop = [replace(ATTENTION[0], bytes=10, slots=(1, 2, 3, 4)), *ATTENTION[1:]]
    roomy = solve_schedule(loop_problem(loop, shared_limit=100, search="ops"))
    assert (roomy.score.cycles, roomy.schedule[0][0], roomy.score.shared) == ((200,), 2, 20)
    assert cycles(loop, search="ops", shared_limit=10) == 300
    assert (
        solve_schedule(loop_problem(loop, shared_limit=9, search="ops")).status is Status.INFEASIBLE
    )


def test_such_problems_are_saved_exported_and_compared_like_any_other(tmp_path):
    problem = loop_problem(ATTENTION, shared_limit=0, search="ops")
    ttsolve.save_problem(tmp_path / "p.json", problem)
    assert ttsolve.load_problem(tmp_path / "p.json") == problem
    optimiser = z3.Optimize()
    optimiser.from_string(ttsolve.export_model(problem, "smtlib"))
    assert optimiser.check() == z3.sat
    assert optimiser.model().eval(optimiser.objectives()[0]).as_long() == 200
    assert ttsolve.compare_schedule(problem, [[400, 0, 100, 300]]).gap == 1
    clash = ttsolve.compare_schedule(problem, [[300, 0, 100, 300]])
    assert (clash.gap, clash.heuristic.broken) == (
        None,
        ["scores still holds tensor when values starts"],
    )


@pytest.mark.parametrize(
    "more", [{"search": "roles"}, {"max_stages": 2}, {"search": "ops", "max_stages": 0}]
)
def test_nonsense_is_refused(more):
    with pytest.raises(InputError):
        loop_problem(ATTENTION, shared_limit=0, **more)


def brute_force(problem, most_interval):
    """The best total over every interval, every start within the stages, and every choice."""
    (loop,), best = problem.loops, None
    ordering = loop.ordering
    for interval in range(1, most_interval + 1):
        if best and interval >= best:
            break
        spans = [
            range(2 * interval)
            if each.issued_by is not None
            else range(ordering.max_stages * interval)
            for each in ordering.reservations
        ]
        for times in itertools.product(*spans):
            if min(times) and not ordering.body:
                continue  # another of these, shifted
            starts = [
                time
                + (0 if each.issued_by is None else times[each.issued_by] // interval * interval)
                for time, each in zip(times, ordering.reservations, strict=True)
            ]
            fixed = (edge for edge in loop.edges if not edge.when)
            if any(
                starts[e.source] + e.delay[0].amount > starts[e.target] + e.distance * interval
                for e in fixed
            ):
                continue
            for picks in itertools.product(*(choice.values for choice in loop.choices)):
                scored = score(problem, ((*picks, interval, *starts),))
                if scored.allowed:
                    best = min(best or scored.total, scored.total)
    return best


@pytest.mark.parametrize("seed", range(40))
def test_operations_on_units_equal_brute_force(seed):
    rng, operations = random.Random(seed), []
    for at in range(3):
        needs = [f"op{other}" for other in range(at) if rng.random() < 0.6]
        needs += [(f"op{rng.randrange(3)}", rng.randint(1, 2))] * (rng.random() < 0.4)
        ring = {"bytes": 1, "slots": (1, 2)} if rng.random() < 0.3 else {}
        operations.append(
            Operation(
                f"op{at}",
                rng.choice("ab"),
                rng.randint(1, 2),
                latency=rng.randint(0, 1),
                needs=needs,
                **ring,
            )
        )
    problem = loop_problem(
        operations, shared_limit=rng.randint(2, 4), search="ops", max_stages=rng.randint(1, 3)
    )
    found = solve_schedule(problem)
    assert found.status in (Status.OPTIMAL, Status.INFEASIBLE)
    assert (found.score and found.score.total) == brute_force(problem, 9)


def random_body(seed):
    """Three events in order on the warps, one of which queues a fourth on a unit."""
    rng = random.Random(seed)
    units = [{"unit": rng.randint(1, 2)} if rng.random() < 0.5 else {} for _ in range(2)]
    queued = Reservation(
        units={"unit": rng.randint(1, 2)}, issued_by=0, stalls=rng.randint(0, 1), first_stage=None
    )
    ordering = Ordering(
        reservations=(
            Reservation(issue=1),
            queued,
            *(Reservation(issue=1, units=each) for each in units),
        ),
        max_stages=rng.randint(1, 2),
        gaps=(StageGap(0, 2),) * (rng.random() < 0.3),
        lifetimes=(
            Lifetime(2, 0, ((2, 0), (3, 0))),
            Lifetime(1, 2, ((3, 0),)),
            Lifetime(1, 3, ((2, 1),)),
        ),
        consumers=rng.choice([1, 1, 2]) if not any(units) else 1,
    )
    edges = [Edge(1, 2, (Summand(rng.randint(1, 3)),)), Edge(2, 3, (Summand(rng.randint(1, 2)),))]
    edges += [Edge(3, rng.choice([0, 2]), (Summand(1),), rng.randint(1, 2))]
    loop = LoopProblem(events=tuple("abcd"), edges=tuple(edges), ordering=ordering)
    return ScheduleProblem(
        loops=(loop,), shared_limit=0, register_limit=rng.randint(3, 5), spill_cycles=1
    )


@pytest.mark.parametrize("seed", range(25))
def test_a_body_with_queues_and_registers_equals_brute_force(seed):
    problem = random_body(seed)
    found = solve_schedule(problem)
    assert found.status is Status.OPTIMAL
    assert found.score.total == brute_force(problem, found.score.total)


@pytest.mark.parametrize(
    ("times", "fault"),
    [
        ((6, 0, 0, 0, 5), "the warps are still busy"),
        ((6, 1, 0, 4, 5), "before it is issued"),
        ((6, 0, 0, 4, 17), "past the limit"),
        ((6, 0, 3, 2, 5), "too soon"),
        ((6, 0, 0, 10, 11), "too many stages"),
    ],
)
def test_the_checker_names_each_broken_rule(times, fault):
    queued = Reservation(units={"unit": 2}, issued_by=0, first_stage=None)
    body = Reservation(issue=1)
    ordering = Ordering(
        reservations=(body, queued, body, body), max_stages=2, gaps=(StageGap(0, 2),)
    )
    loop = LoopProblem(events=tuple("abcd"), edges=(Edge(1, 2, (Summand(2),)),), ordering=ordering)
    problem = ScheduleProblem(loops=(loop,), shared_limit=0)
    assert score(problem, ((6, 0, 0, 4, 5),)).allowed
    assert fault in " ".join(score(problem, (times,)).broken)
