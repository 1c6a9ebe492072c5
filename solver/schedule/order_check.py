"""Hold an interval and the starts of a loop's events against its `Ordering`, without a solver.

It lays iterations out one after another in time, and shares no code with the CP-SAT model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ttsolve.ir.problems.ordering import Ordering


def broken_rules(
    ordering: Ordering, names: Sequence[str], interval: int, starts: Sequence[int]
) -> Iterator[str]:
    if interval < 1 or interval % ordering.consumers:
        yield "the interval is not a positive multiple of the number of consumers"
        return
    yield from _stages(ordering, names, interval, starts)
    yield from _body(ordering, names, interval, starts)
    yield from _units(ordering, names, interval, starts)


def peak_registers(ordering: Ordering, interval: int, starts: Sequence[int]) -> int:
    def copies(born: int, freed: int, moment: int) -> int:
        """The iterations i for which born <= moment - i * interval < freed."""
        return max((moment - born) // interval - (moment - freed) // interval, 0)

    return max(
        (
            sum(
                life.registers * copies(starts[life.born], max(ends), starts[event])
                for life in ordering.lifetimes
                if (ends := [starts[use] + distance * interval for use, distance in life.uses])
            )
            for event in ordering.body
        ),
        default=0,
    )


def _stages(
    ordering: Ordering, names: Sequence[str], interval: int, starts: Sequence[int]
) -> Iterator[str]:
    stages = [start // interval for start in starts]
    for name, stage, each in zip(names, stages, ordering.reservations, strict=True):
        if each.first_stage is not None and stage < each.first_stage:
            yield f"{name} is before stage {each.first_stage}"
        if each.first_stage is not None and stage >= (ordering.max_stages or stage + 1):
            yield f"{name} is past the limit of {ordering.max_stages} stages"
        if each.last_stage is not None and stage > each.last_stage:
            yield f"{name} is past stage {each.last_stage}"
    for gap in ordering.gaps:
        if stages[gap.later] - stages[gap.earlier] > gap.most:
            yield f"{names[gap.later]} is too many stages after {names[gap.earlier]}"


def _body(
    ordering: Ordering, names: Sequence[str], interval: int, starts: Sequence[int]
) -> Iterator[str]:
    lengths = {event: ordering.reservations[event].issue for event in ordering.body}
    for event, each in enumerate(ordering.reservations):
        if each.issued_by is not None:
            queued_for = starts[event] - starts[each.issued_by]
            if queued_for < 0:
                yield f"{names[event]} starts before it is issued"
            if each.stalls:
                lengths[each.issued_by] = max(lengths[each.issued_by], queued_for + each.stalls)
    free_from = 0
    for event in sorted(lengths, key=lambda event: starts[event] % interval):
        if starts[event] % interval < free_from:
            yield f"the warps are still busy when {names[event]} starts"
        free_from = starts[event] % interval + lengths[event]
    if free_from > interval:
        yield "the body is longer than the interval"


def _units(
    ordering: Ordering, names: Sequence[str], interval: int, starts: Sequence[int]
) -> Iterator[str]:
    turns: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    for event, each in enumerate(ordering.reservations):
        for unit, cycles in each.units.items():
            turns[unit] += [(starts[event], cycles, event)] if cycles else []
    period = interval // ordering.consumers
    for unit, taken in turns.items():
        ring = sorted((start % period, cycles, event) for start, cycles, event in taken)
        again = [(start + period, cycles, event) for start, cycles, event in ring[:1]]
        for (start, cycles, one), (following, _, other) in pairwise([*ring, *again]):
            if start + cycles > following:
                yield f"{names[one]} still holds {unit} when {names[other]} starts"
        queue = []
        for start, _, event in taken if ordering.body else ():
            issuer = ordering.reservations[event].issued_by
            issued = starts[event if issuer is None else issuer]
            queue.append((issued % interval, issued % interval + start - issued))
        begun = [start for _, start in sorted(queue)]
        if any(a > b for a, b in pairwise([*begun, *(start + interval for start in begun[:1])])):
            yield f"{unit} does not take its work in the order of issue"
