"""Triton's schedule of a loop, as an order of the tasks of the same loop in another form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ttsolve.heuristics.schedule import wgmma
from ttsolve.ir import ops
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.analysis.tasks import Task, TaskKind, Tasks
from ttsolve.ir.core import Op


def matching_loads(loads: Sequence[Op], schedule: Schedule) -> dict[int, Op]:
    """For each position in `loads`, the schedule's load. Passes may repeat one in other layouts."""
    theirs = schedule.body.loads
    if [load.result.type.shape for load in loads] == [load.result.type.shape for load in theirs]:
        return dict(enumerate(theirs))
    by_source = {load.source: load for load in theirs}
    return {at: by_source[load.source] for at, load in enumerate(loads) if load.source in by_source}


def order_of(
    tasks: Tasks, schedule: Schedule, loads: Mapping[Op, Op]
) -> tuple[list[Task], dict[Task, int]]:
    """The body and its stages. A wait that Triton puts off is left out, to go where it costs least.

    As in Triton, a task without a stage of its own joins its first user, and later stages lead.
    """
    body, last = schedule.body, schedule.stages - 1
    theirs = {**loads, **dict(zip(tasks.body.named(ops.DOTS), body.named(ops.DOTS), strict=False))}
    put_off = {*schedule.waits, *wgmma.asynchronous_dots(body)}
    placed = [
        task
        for task in tasks.in_program_order()
        if not (task.kind is TaskKind.WAIT and theirs.get(task.ops[0]) in put_off)
        and not (task.kind is TaskKind.FETCH and schedule.roles)
    ]
    stages = {
        task: schedule.stage.get(theirs.get(task.ops[0], body.loop), last) for task in tasks.all
    }
    free = {task for task in placed if task.ops[0] not in theirs or task.kind is TaskKind.LOAD}
    for _ in free:
        for need in tasks.dependences:
            if need.source in free and not need.is_ignored_by_triton:
                stages[need.source] = min(stages[need.source], stages[need.target] + need.distance)
    return sorted(placed, key=lambda task: -stages[task]), {task: stages[task] for task in placed}
