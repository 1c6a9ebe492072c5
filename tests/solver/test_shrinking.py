import math
import random
from itertools import product

import pytest

from ttsolve.ir.target import OnChipMemory
from ttsolve.solver.memory.shrinking import least_changes


@pytest.mark.parametrize("seed", range(60))
def test_answers_are_minimal_and_miss_no_single_change(seed):
    rng = random.Random(seed)
    ranges = [rng.randint(0, 3) for _ in range(rng.randint(1, 4))]
    knobs = range(len(ranges))
    buffers = [
        (2 ** rng.randint(8, 11), rng.sample(knobs, rng.randint(1, len(knobs)))) for _ in "abc"
    ]

    def shared(steps):
        return sum(size // math.prod(2 ** steps[at] for at in spans) for size, spans in buffers)

    limit = shared([0] * len(ranges)) // rng.choice([2, 3, 8])
    fitting = {one for one in product(*(range(n + 1) for n in ranges)) if shared(one) <= limit}
    minimal = {
        one
        for one in fitting
        if not any(other != one and all(map(int.__le__, other, one)) for other in fitting)
    }
    found = set(
        least_changes(ranges, lambda steps: OnChipMemory(shared(steps)), OnChipMemory(limit))
    )
    assert bool(found) == bool(fitting)
    assert {one for one in minimal if sum(map(bool, one)) == 1} <= found <= minimal


def test_a_setting_that_does_not_compile_or_gains_nothing_is_stepped_over():
    columns = {(0,): 600, (1,): None, (2,): 512, (3,): 256}

    def memory_of(steps):
        return columns[steps] and OnChipMemory(0, columns[steps])

    assert least_changes([3], memory_of, OnChipMemory(1, 512), lambda: False) == [(2,)]
