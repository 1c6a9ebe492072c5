"""Seeded packing problems that are small enough for brute force."""

import random
from itertools import combinations

from ttsolve.ir.problems.packing import Buffer, Gap, PackingProblem


def tiny_problem(seed):
    rng = random.Random(seed)
    scale = rng.choice([1, 1, 2])
    buffers = []
    for index in range(rng.randint(1, 5)):
        start, size = rng.randrange(4), rng.choice([0, 1, 1, 2, 2, 3]) * scale
        live = range(start, start + rng.choice([0, 1, 2, 3, 3, 4]))
        alignment = rng.choice([1, 1, 2, 3, 4])
        gaps = ()
        if len(live) > 1 and rng.random() < 0.3:
            moment = rng.choice(live)
            window = range(*sorted(rng.randrange(0, size + 1, scale) for _ in range(2)))
            gaps = (Gap(range(moment, moment + 1), window),)
        pinned = alignment * rng.randrange(3) if rng.random() < 0.15 else None
        hint = rng.randrange(8) if rng.random() < 0.2 else None
        half = seed % 3 == 0 and rng.random() < 0.7
        buffers.append(Buffer(f"b{index}", live, size, alignment, half, gaps, pinned, hint))
    pairs = list(combinations(range(len(buffers)), 2))
    return PackingProblem(
        tuple(buffers),
        conflicts=tuple(pair for pair in pairs if rng.random() < 0.15),
        same_half=tuple(
            (a, b) for a, b in pairs if buffers[a].half and buffers[b].half and rng.random() < 0.3
        ),
        steps=rng.choice([(), (), (4, 8)]),
        capacity=rng.choice([None, None, rng.randrange(10)]),
    )
