"""Interval packing as a CP-SAT model: rectangles of fixed time and free offset."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from ttsolve.encodings.cpsat_model import Expression, Interval, IntVar, Model
from ttsolve.ir.problems.packing import Packing, PackingProblem


class PackingModel:
    """`offsets`, `halves` and `total` are what an extra constraint can speak of."""

    def __init__(self, problem: PackingProblem, lowest: int, highest: int, unit: int = 1) -> None:
        """The total lies from `lowest` to `highest`; offsets are multiples of `unit`."""
        self.problem = problem
        self.model = model = Model()
        self.unit = unit
        self.height = model.new_int_var(0, highest // unit, "height")
        self.strides = [math.lcm(buffer.alignment, unit) for buffer in problem.buffers]
        self.slots = [
            model.new_int_var(0, max(0, highest - buffer.size) // stride, f"slot {index}")
            for index, (buffer, stride) in enumerate(
                zip(problem.buffers, self.strides, strict=True)
            )
        ]
        self.offsets = [slot * step for slot, step in zip(self.slots, self.strides, strict=True)]
        self.halves = {
            index: model.new_bool_var(f"half {index}")
            for index, buffer in enumerate(problem.buffers)
            if buffer.half
        }
        self._addresses = [self._addresses_of(at, highest // unit) for at in range(len(self.slots))]
        self.total = rounded_total(model, self.height * unit, problem.steps, highest)
        model.add(self.total >= lowest)

    def extents(self, index: int, low: int = 0, high: int | None = None) -> list[Interval]:
        """The addresses that a buffer, or its part from `low` to `high`, takes."""
        length = (self.problem.buffers[index].size if high is None else high) - low
        return [
            self.model.new_fixed_size_interval_var(start + low // self.unit, length // self.unit)
            for start in self._addresses[index]
        ]

    def _addresses_of(self, index: int, half_length: int) -> list[Expression]:
        """The second half of the rows is addressed after the first; a full buffer is in both.

        Optional rectangles would say the same, but OR-Tools 9.15 can wrongly refute those.
        """
        start = self.start(index)
        if index not in self.halves:
            return [start, start + half_length] if self.halves else [start]
        address = self.model.new_int_var(0, 2 * half_length)
        self.model.add(address == start + half_length * self.halves[index])
        return [address]

    def start(self, index: int) -> Expression:
        """A buffer's offset, in units."""
        return self.slots[index] * (self.strides[index] // self.unit)

    def read(self, value: Callable[[Expression], int]) -> Packing:
        return Packing(
            tuple(map(value, self.offsets)),
            tuple(value(self.halves.get(index, 0)) for index in range(len(self.offsets))),
        )


def build(
    problem: PackingProblem,
    lowest: int,
    highest: int,
    cliques: Iterable[Sequence[int]] = (),
    unit: int = 1,
) -> PackingModel:
    packing = PackingModel(problem, lowest, highest, unit)
    buffers_lie_below_the_height(packing)
    pinned_buffers_stay(packing)
    live_buffers_lie_apart(packing)
    groups_share_a_half(packing)
    hints_are_tried_first(packing)
    # The cliques follow from the other rules, but propagate better than rectangles do.
    sets_lie_apart(packing, [*problem.conflicts, *cliques])
    packing.model.minimize(packing.total)
    return packing


def common_unit(problem: PackingProblem) -> int:
    """A unit that some optimal packing keeps to, since its buffers rest on one another."""
    amounts = []
    for buffer in problem.buffers:
        amounts += [buffer.size, buffer.pinned or 0]
        amounts += [end for gap in buffer.gaps for end in (gap.window.start, gap.window.stop)]
    unit = math.gcd(*amounts) or 1
    # Rounding a multiple of the unit up to an alignment must give a multiple of the unit again.
    alignments = {buffer.alignment for buffer in problem.buffers}
    while awkward := [step for step in alignments if step % unit and unit % step]:
        unit = math.gcd(unit, *awkward)
    return unit


def rounded_total(
    model: Model, height: Expression, steps: Sequence[int], highest: int
) -> Expression:
    """A total that is at least the height and is a step, or zero, or above every step."""
    if not steps:
        return height
    total = model.new_int_var(0, highest, "total")
    model.add(total >= height)
    choices: list[IntVar] = []
    for relation in (*(total == step for step in (0, *steps)), total > max(steps)):
        choices.append(model.new_bool_var())
        model.add(relation).only_enforce_if(choices[-1])
    model.add_bool_or(choices)
    return total


def buffers_lie_below_the_height(packing: PackingModel) -> None:
    for index, buffer in enumerate(packing.problem.buffers):
        packing.model.add(packing.start(index) + buffer.size // packing.unit <= packing.height)


def pinned_buffers_stay(packing: PackingModel) -> None:
    for offset, buffer in zip(packing.offsets, packing.problem.buffers, strict=True):
        if buffer.pinned is not None:
            packing.model.add(offset == buffer.pinned)


def live_buffers_lie_apart(packing: PackingModel) -> None:
    """No two rectangles overlap. Only the order of the times matters."""
    model = packing.model
    pieces = [
        (index, piece)
        for index, buffer in enumerate(packing.problem.buffers)
        for piece in buffer.pieces
    ]
    moments = sorted({moment for _, piece in pieces for moment in (piece.start, piece.stop)})
    rank = {moment: place for place, moment in enumerate(moments)}
    times, addresses = [], []
    for index, (start, stop, low, high) in pieces:
        for extent in packing.extents(index, low, high):
            times.append(model.new_fixed_size_interval_var(rank[start], rank[stop] - rank[start]))
            addresses.append(extent)
    model.add_no_overlap_2d(times, addresses)


def groups_share_a_half(packing: PackingModel) -> None:
    for group in packing.problem.same_half:
        for index in group[1:]:
            packing.model.add(packing.halves[index] == packing.halves[group[0]])


def hints_are_tried_first(packing: PackingModel) -> None:
    for index, buffer in enumerate(packing.problem.buffers):
        if buffer.hint is not None:
            packing.model.add_hint(packing.slots[index], buffer.hint // packing.strides[index])


def sets_lie_apart(packing: PackingModel, sets: Sequence[Sequence[int]]) -> None:
    """The members of a set have addresses of their own."""
    members = sorted({i for indices in sets for i in indices if packing.problem.buffers[i].size})
    extents = {index: packing.extents(index) for index in members}
    for indices in sets:
        packing.model.add_no_overlap(one for index in indices for one in extents.get(index, ()))
