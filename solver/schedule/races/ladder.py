"""Find the size at which a count, such as a loop's trips, first reaches a number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from ttsolve.ir.core import Value
from ttsolve.solver.schedule.races.tracing import Inputs

_LADDER = (0, 1, 8, 64, 512, 4096, 1 << 16, 1 << 20)


def with_size(base: Inputs, group: Sequence[Value], size: int) -> Inputs:
    return {**base, **dict.fromkeys(group, size)}


def reaching(
    count: Callable[[Inputs], int], wanted: int, base: Inputs, group: Sequence[Value]
) -> Inputs | None:
    """The variables of the group all get one value."""
    at = partial(with_size, base, group)

    def has_enough(number: int) -> bool:
        return count(at(number)) >= wanted

    enough = has_enough(0)
    for low, high in pairwise(_LADDER):
        if count(at(low)) == wanted:
            return at(low)
        if has_enough(high) != enough:
            while high - low > 1:
                middle = (low + high) // 2
                if count(at(middle)) == wanted:
                    return at(middle)
                low, high = (middle, high) if has_enough(middle) == enough else (low, middle)
            return at(low if enough else high)
    return None


def last_with(
    count: Callable[[Inputs], int], most: int, base: Inputs, group: Sequence[Value]
) -> int | None:
    """The value beyond which the count is above `most`."""
    # Never being equal to what is wanted, this is followed to where it changes.
    found = reaching(lambda inputs: 2 * (count(inputs) <= most), 1, base, group)
    return found[group[0]] if found else None
