import random
from itertools import product

from ttsolve.encodings.reorder import build
from ttsolve.ir.problems.packing import Buffer, PackingProblem
from ttsolve.ir.problems.reorder import Mover, ReorderProblem
from ttsolve.solver import cpsat
from ttsolve.solver.memory.packing import pack
from ttsolve.solver.memory.reorder import reorder, reorder_bound, suit_allocator
from ttsolve.solver.status import Limit


def tiny_problem(seed):
    rng = random.Random(seed)
    buffers, movers = [], []

    def mover(sets, stands, others):
        times = (stands, *rng.sample(others, min(2, len(others))))
        movers.append(
            Mover(len(buffers), sets, times, (0, *(rng.randint(1, 9) for _ in times[1:])))
        )

    for index in range(rng.randint(2, 5)):
        start = rng.randrange(10)
        stop = start + rng.choice([1, 4, 7])
        if len(movers) < 3 and stop == start + 1:
            mover("both", start, [time for time in range(14) if time != start])
        elif len(movers) < 3:
            mover("start", start, range(start + 1, start + 3))
            if rng.random() < 0.5:
                mover("stop", stop - 1, range(start + 3, stop - 1))
        size, alignment = rng.randint(1, 5), rng.choice([1, 2, 4])
        buffers.append(Buffer(str(index), range(start, stop), size, alignment, seed % 4 == 0))
    precedences = tuple(
        (a, b)
        for a, b in product(range(len(movers)), repeat=2)
        if a < b and movers[a].sets == "both" and movers[a].times[0] < movers[b].times[0]
    )
    conflicts = ((0, 1),) if seed % 5 == 0 else ()
    return ReorderProblem(PackingProblem(tuple(buffers), conflicts), tuple(movers), precedences)


def test_the_joint_model_agrees_with_packing_every_choice():
    gains = 0
    for seed in range(40):
        problem = tiny_problem(seed)
        choices = product(*(range(len(mover.times)) for mover in problem.movers))
        totals = {one: pack(problem.fixed(one)).value for one in choices if problem.allows(one)}
        best = min(totals.values())
        result = reorder(problem, Limit())
        assert (result.value, result.bound) == (best, best), seed
        cheapest = min(problem.cost(one) for one in totals if totals[one] == best)
        assert problem.cost(result.choice) == cheapest, seed
        assert reorder_bound(problem) <= best, seed

        joint = build(problem, 0, problem.packing.ceiling)
        joint.model.minimize(joint.packing.total)
        assert cpsat.solve(joint.model, Limit()).bound == best, seed
        gains += best < totals[problem.unmoved]
    assert gains > 5


def test_moves_are_fitted_to_the_allocator_that_will_run():
    buffers = tuple(Buffer(name, range(9), 4) for name in "abc")
    movers = tuple(Mover(at, "start", (0, 1, 2), (0, 5, 6)) for at in range(3))
    problem = ReorderProblem(PackingProblem(buffers), movers)

    def total_of(choice):
        """Only the middle option of the second mover helps, and the third must not move."""
        return None if choice[2] else 8 if choice[1] == 1 else 12

    assert suit_allocator(problem, [(2, 1, 0)], total_of, 8, 0, Limit()) == (0, 1, 0)
    assert suit_allocator(problem, [(2, 1, 2)], total_of, 8, 0, Limit()) == (0, 1, 0)
    assert suit_allocator(problem, [(2, 1, 0)], total_of, 8, 4, Limit()) == (0, 0, 0)
