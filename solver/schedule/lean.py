"""Schedules with which an SM might hold one more block. Only ptxas can tell if it does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ttsolve.ir.problems.schedule import Assignment, Forbidden, ScheduleProblem
from ttsolve.solver.budget import Budget
from ttsolve.solver.machine import sharing
from ttsolve.solver.machine.occupancy import shared_for_blocks
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.search import solve_schedule

_MOST_LOADS = 3


def lean_schedules(model: KernelModel, blocks: int, budget: Budget) -> list[Assignment]:
    """The best within the shared memory of that many blocks, and with all rings but a large one.

    Which loads have a ring changes the registers far more than how deep the rings are.
    """
    gpu = model.setting.gpu
    problem = replace(
        model.problem,
        shared_limit=min(shared_for_blocks(gpu, blocks), model.problem.shared_limit),
        weights=sharing.weights_of(gpu, blocks),
        occupancies=(),
    )
    found = (solve_schedule(each, budget).schedule for each in _with_a_ring_less(model, problem))
    return [each for each in dict.fromkeys(found) if each and not model.objection(each)]


def _with_a_ring_less(model: KernelModel, whole: ScheduleProblem) -> Iterator[ScheduleProblem]:
    yield whole
    able = [x for space in model.spaces for x in space.loads if {0} < set(space.usable(x))]
    for left_out in sorted(able, key=lambda load: -load.result.type.bytes)[:_MOST_LOADS]:
        loops = []
        for loop, space in zip(whole.loops, model.spaces, strict=True):
            own = (load for load in space.loads if load in able)
            unwanted = (space.ahead(x) if x is left_out else space.has(x, 0) for x in own)
            rules = (Forbidden(each, "other rings are asked for") for each in unwanted)
            loops.append(replace(loop, forbidden=(*loop.forbidden, *rules)))
        yield replace(whole, loops=tuple(loops))
