"""Lives and offsets in one CP-SAT model: rectangles whose ends in time can move too."""

from __future__ import annotations

from collections.abc import Callable

from ttsolve.encodings.cpsat_model import Expression, Interval, LinearExpr
from ttsolve.encodings.packing import (
    PackingModel,
    buffers_lie_below_the_height,
    common_unit,
    groups_share_a_half,
    sets_lie_apart,
)
from ttsolve.ir.problems.packing import Packing
from ttsolve.ir.problems.reorder import Positions, ReorderProblem


class ReorderModel:
    def __init__(self, problem: ReorderProblem, lowest: int, highest: int) -> None:
        self.problem = problem
        self.packing = PackingModel(problem.packing, lowest, highest, common_unit(problem.packing))
        self.model = model = self.packing.model
        self.takes = [[model.new_bool_var() for _ in mover.times] for mover in problem.movers]
        self.times = [model.new_int_var_from_values(mover.times) for mover in problem.movers]
        self.cost = LinearExpr.weighted_sum(
            [taken for options in self.takes for taken in options],
            [cost for mover in problem.movers for cost in mover.costs],
        )

    def hint(self, choice: Positions, packing: Packing) -> None:
        self.model.clear_hints()
        for options, option in zip(self.takes, choice, strict=True):
            for at, taken in enumerate(options):
                self.model.add_hint(taken, at == option)
        slots = zip(self.packing.slots, self.packing.strides, packing.offsets, strict=True)
        for slot, stride, offset in slots:
            self.model.add_hint(slot, offset // stride)
        for index, half in self.packing.halves.items():
            self.model.add_hint(half, packing.half_of(index))

    def read(self, value: Callable[[Expression], int]) -> tuple[Positions, Packing]:
        choice = tuple([*map(value, options)].index(1) for options in self.takes)
        return choice, self.packing.read(value)


def build(problem: ReorderProblem, lowest: int, highest: int) -> ReorderModel:
    joint = ReorderModel(problem, lowest, highest)
    each_mover_takes_one_option(joint)
    operands_come_first(joint)
    live_buffers_lie_apart(joint)
    buffers_lie_below_the_height(joint.packing)
    groups_share_a_half(joint.packing)
    sets_lie_apart(joint.packing, problem.packing.conflicts)
    return joint


def each_mover_takes_one_option(joint: ReorderModel) -> None:
    for mover, options, time in zip(joint.problem.movers, joint.takes, joint.times, strict=True):
        joint.model.add_exactly_one(options)
        for taken, at in zip(options, mover.times, strict=True):
            joint.model.add(time == at).only_enforce_if(taken)
            joint.model.add(time != at).only_enforce_if(~taken)


def operands_come_first(joint: ReorderModel) -> None:
    for first, second in joint.problem.precedences:
        joint.model.add(joint.times[first] < joint.times[second])


def live_buffers_lie_apart(joint: ReorderModel) -> None:
    """No rectangles overlap. It follows that the load never exceeds the height."""
    packing, buffers = joint.packing, joint.problem.packing.buffers
    present = [index for index, buffer in enumerate(buffers) if buffer.size and buffer.live]
    lives = [_life(joint, index) for index in present]
    boxes = [
        (life, extent)
        for index, life in zip(present, lives, strict=True)
        for extent in packing.extents(index)
    ]
    joint.model.add_no_overlap_2d((life for life, _ in boxes), (extent for _, extent in boxes))
    lanes = 2 if packing.halves else 1
    loads = [buffers[i].size // packing.unit * (1 if buffers[i].half else lanes) for i in present]
    joint.model.add_cumulative(lives, loads, packing.height * lanes)


def _life(joint: ReorderModel, index: int) -> Interval:
    life = joint.problem.packing.buffers[index].live
    start: Expression = life.start
    stop: Expression = life.stop
    ends = [life.start, life.stop]
    for mover, time in zip(joint.problem.movers, joint.times, strict=True):
        if mover.buffer != index:
            continue
        if mover.sets == "both":
            return joint.model.new_fixed_size_interval_var(time, 1)
        ends += mover.times
        start, stop = (time, stop) if mover.sets == "start" else (start, time + 1)
    length = joint.model.new_int_var(1, max(ends) + 1 - min(ends))
    return joint.model.new_interval_var(start, length, stop)
