import random
from dataclasses import replace
from itertools import combinations, permutations, product

import pytest
from packing_random import tiny_problem

from ttsolve.encodings.packing import build, common_unit
from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.packing import Buffer, Gap, Packing, PackingProblem
from ttsolve.solver import cpsat
from ttsolve.solver.budget import Budget
from ttsolve.solver.memory import packing_bounds, packing_greedy
from ttsolve.solver.memory.packing import pack
from ttsolve.solver.memory.packing_bounds import lower_bound, stack_height
from ttsolve.solver.memory.packing_check import check_packing, packing_faults
from ttsolve.solver.status import CheckFailed, Limit, Status


def cells(problem, index, offset, half):
    """Each (time, address, half) that a buffer fills. A declared conflict is a time of its own."""
    buffer = problem.buffers[index]
    used = {time: range(buffer.size) for time in buffer.live}
    used |= {time: gap.window for gap in buffer.gaps for time in gap.live}
    used |= {pair: range(buffer.size) for pair in problem.conflicts if index in pair}
    rows = [half] if buffer.half else [0, 1]
    return {(time, offset + unit, row) for time in used for unit in used[time] for row in rows}


def brute_force(problem):
    buffers = problem.buffers
    best = problem.ceiling + 1

    def extend(index, halves, filled, height):
        nonlocal best
        if index == len(buffers):
            best = height
            return
        buffer = buffers[index]
        for offset in range(0, best, buffer.alignment):
            top = max(height, offset + buffer.size)
            if top < best and buffer.pinned in (None, offset):
                wanted = cells(problem, index, offset, halves[index])
                if not wanted & filled:
                    extend(index + 1, halves, filled | wanted, top)

    for halves in product(*(range(1 + buffer.half) for buffer in buffers)):
        if all(halves[a] == halves[b] for a, b in problem.same_half):
            extend(0, halves, set(), 0)
    total = problem.rounded(best)
    over = problem.capacity is not None and total > problem.capacity
    return None if best > problem.ceiling or over else total


@pytest.mark.parametrize("first", (0, 100))
def test_pack_the_model_and_the_bound_agree_with_brute_force(first):
    for seed in range(first, first + 100):
        problem = tiny_problem(seed)
        expected = brute_force(problem)
        result = pack(problem)
        assert result.value == expected, seed
        assert result.status is (Status.INFEASIBLE if expected is None else Status.OPTIMAL), seed

        # The model alone, without the bounds and first fits that usually spare it the work.
        highest = problem.rounded(problem.ceiling) if problem.capacity is None else problem.capacity
        model = build(problem, 0, highest, unit=common_unit(problem))
        outcome = cpsat.solve(model.model, Limit())
        assert (outcome.bound if outcome.found else None) == expected, seed
        if expected is not None:
            check_packing(problem, model.read(outcome.value), expected)
            assert lower_bound(problem) <= expected, seed


def test_packings_finished_in_a_hurry_are_valid(monkeypatch):
    monkeypatch.setattr(packing_greedy, "_ALWAYS_PLACED", 1)
    placed = 0
    for seed in range(400):
        problem = replace(tiny_problem(seed), capacity=None)
        first_fit = packing_greedy.FirstFit(problem, Budget(Limit(0)))
        for packing in filter(None, map(first_fit.place, first_fit.orders())):
            assert not list(packing_faults(problem, packing)), seed
            placed += 1
    assert placed > 2000


def test_the_checker_agrees_with_counting_cells():
    verdicts = set()
    for seed in range(600):
        problem = tiny_problem(seed)
        buffers = tuple(replace(buffer, pinned=None) for buffer in problem.buffers)
        problem = replace(problem, buffers=buffers, capacity=None, same_half=())
        rng = random.Random(seed)
        offsets = tuple(rng.randrange(3) * buffer.alignment for buffer in buffers)
        halves = tuple(rng.randrange(2) for _ in buffers)
        filled = [cells(problem, i, offsets[i], halves[i]) for i in range(len(buffers))]
        clash = any(a & b for a, b in combinations(filled, 2))
        assert any(packing_faults(problem, Packing(offsets, halves))) == clash, seed
        verdicts.add(clash)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("packing", "total", "message"),
    [
        (Packing((0, 4, 4)), 8, "one place to each"),
        (Packing((0, 6, 12, 8)), 16, "alignment 4"),
        (Packing((-4, 4, 12, 8)), 16, "lies at -4"),
        (Packing((0, 4, 12, 9)), 16, "pinned to 8"),
        (Packing((0, 4, 4, 8), (0, 0, 1, 0)), 16, "not in one half"),
        (Packing((0, 4, 4, 8)), 16, "b and c overlap"),
        (Packing((8, 4, 0, 8)), 16, "a and d overlap"),
        (Packing((0, 4, 16, 8)), 20, "over the capacity"),
        (Packing((0, 4, 12, 8)), 15, "needs 16, not 15"),
    ],
)
def test_the_checker_refuses_wrong_answers(packing, total, message):
    problem = PackingProblem(
        (
            Buffer("a", range(0, 2), 4),
            Buffer("b", range(1, 3), 4, alignment=4, half=True),
            Buffer("c", range(2, 4), 3, half=True),
            Buffer("d", range(7, 9), 1, pinned=8),
        ),
        conflicts=((3, 0),),
        same_half=((1, 2),),
        steps=(8, 16),
        capacity=16,
    )
    check_packing(problem, Packing((0, 4, 12, 8)), 16)
    with pytest.raises(CheckFailed, match=message):
        check_packing(problem, packing, total)


def test_stack_height_is_that_of_the_best_order(monkeypatch):
    def height(order):
        top = 0
        for buffer in order:
            top += -top % buffer.alignment + buffer.size
        return top

    rng = random.Random(0)
    for _ in range(150):
        buffers = [
            Buffer("b", range(1), rng.randint(1, 40), rng.choice([1, 3, 4, 8, 16]))
            for _ in range(rng.randint(1, 5))
        ]
        lowest = min(map(height, permutations(buffers)))
        assert stack_height(buffers) == lowest
        with monkeypatch.context() as patch:
            patch.setattr(packing_bounds, "MAX_STACK_STATES", 0)
            assert sum(buffer.size for buffer in buffers) <= stack_height(buffers) <= lowest


def test_padding_is_proved_without_search():
    barriers = [Buffer(f"barrier {i}", range(9), 8, 16) for i in range(10)]
    result = pack(PackingProblem((*barriers, Buffer("ring", range(9), 4096, 1024))))
    assert (result.status, result.value, result.found_by) == (Status.OPTIMAL, 4248, "first fit")


def test_a_start_is_kept_only_if_it_is_valid():
    problem = PackingProblem((Buffer("a", range(2), 4), Buffer("b", range(2), 4)))
    assert pack(problem, start=Packing((4, 0))).packing == Packing((4, 0))
    assert pack(problem, start=Packing((0, 0))).value == 8


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"live": range(3, 1)}, "before it starts"),
        ({"size": -1}, "size is negative"),
        ({"alignment": 0}, "1 or more"),
        ({"alignment": 4, "pinned": 2}, "not a multiple"),
        ({"gaps": (Gap(range(2, 9)),)}, "outside its life"),
        ({"gaps": (Gap(range(1, 3)), Gap(range(2, 4)))}, "overlaps another"),
        ({"gaps": (Gap(range(1, 3), range(2, 9)),)}, "outside its size"),
    ],
)
def test_nonsense_is_refused_when_built(fields, message):
    with pytest.raises(InputError, match=message):
        Buffer(**{"name": "a", "live": range(4), "size": 4} | fields)
