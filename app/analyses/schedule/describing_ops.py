"""From solved bodies to the reports of their loops: each op by Python line, and a timeline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ttsolve.analyses.schedule.describing import mii_of
from ttsolve.analyses.schedule.result import Bar, LoopReport, LoopSchedule, ScheduledOp
from ttsolve.ir import ops
from ttsolve.ir.analysis.schedule import Role
from ttsolve.ir.analysis.tasks import Task, TaskKind
from ttsolve.ir.core import Op
from ttsolve.solver.machine.costs import Work
from ttsolve.solver.schedule.body_search import SolvedBody, with_all_consumers
from ttsolve.solver.schedule.bounds import bounds_of, what_binds
from ttsolve.solver.schedule.op_confirm import Emitted
from ttsolve.solver.schedule.op_search import OpSearch, SolvedKernel
from ttsolve.solver.schedule.timing import ISSUE, MEMORY, SFU, TENSOR

_FROM_MEMORY = (TaskKind.FETCH, TaskKind.LOAD)


def with_ops(
    search: OpSearch,
    reports: Sequence[LoopReport],
    own: SolvedKernel,
    best: SolvedKernel,
    emitted: Emitted | None,
    template: LoopReport,
    bound: int,
) -> Iterator[LoopReport]:
    """Loops that were not searched keep Triton's schedule."""
    for loop, report in enumerate(reports):
        if loop not in own.bodies or not report.heuristic:
            kept = report.best and report.heuristic
            yield replace(report, best=kept, recommended="heuristic")
            continue
        chosen = tritons = _timed(report.heuristic, own, loop)
        if best is not own:
            chosen = _timed(_as_chosen(search, tritons, best, loop, emitted), best, loop)
        yield replace(
            report,
            status=template.status,
            reason=template.reason,
            recommended=template.recommended,
            heuristic=tritons,
            best=chosen,
            bound=(chosen.cycles or 0) * bound // best.total,
            mii=mii_of(*(bounds_of(each.bodies[loop].model) for each in (own, best))),
        )


def _as_chosen(
    search: OpSearch, tritons: LoopSchedule, best: SolvedKernel, loop: int, emitted: Emitted | None
) -> LoopSchedule:
    schedule, body = best.bodies[loop].schedule, best.bodies[loop]
    slots, ahead = {}, {}
    for load, theirs in search.loads_of(best.setup, loop).items():
        slots[theirs] = schedule.slots(load)
        if schedule.role(load) is Role.PRODUCER:
            ahead[theirs] = max(slots[theirs] - 1, 0)
        elif task := body.model.tasks.of.get(load):
            uses = (schedule.stage[each.ops[0]] for each in body.model.tasks.readers(task))
            ahead[theirs] = max(min(uses, default=0) - schedule.stage[load], 0)
    loads = search.tritons[loop].body.all_loads
    return LoopSchedule(
        latencies=tuple((load.name, ahead[load]) for load in loads if ahead.get(load)),
        load_latencies=tuple(ahead.get(load, 0) for load in loads),
        slots=tuple(slots.get(load, 0) for load in loads),
        stages=schedule.stages,
        op_stages=(),
        shared=emitted.shared if emitted else best.shared,
        tmem=max(tritons.tmem, *(each.score.tmem for each in best.bodies.values())),
        blocks=best.setup.blocks,
        fits=True,
        estimated=not emitted,
    )


def _timed(schedule: LoopSchedule, kernel: SolvedKernel, loop: int) -> LoopSchedule:
    cycles, body = kernel.bodies[loop].score.cycles[0], with_all_consumers(kernel.bodies[loop])
    return replace(
        schedule,
        cycles=cycles,
        interval=body.interval,
        blocks=kernel.setup.blocks,
        limited_by=what_binds(body.model, body.score.loops[0], cycles),
        consumers=body.model.consumers if kernel.setup.has_producer else 0,
        ops=tuple(sorted(_ops(body), key=lambda op: (op.role != Role.PRODUCER, op.start))),
        timeline=tuple(_bars(body)),
    )


def _ops(body: SolvedBody) -> Iterator[ScheduledOp]:
    """Each role counts its own stages: a producer runs as far ahead as the slots allow."""
    model, interval = body.model, body.interval
    first = min(body.start(model.event[task]) for task, _ in body.order) // interval * interval
    for task in model.tasks.all:
        role, start = _role(body, task), body.start(model.event[task]) - first
        if role is Role.PRODUCER:
            start = (start + first - body.start(model.event[model.rings[0]])) % interval
        wait = model.tasks.wait_of.get(task.ops[0])
        for op, unit in _lines(body, task) if task is not wait else ():
            yield ScheduledOp(
                name=op.source.name or op.name,
                op=op.name,
                source=op.source,
                unit=unit,
                stage=start // interval,
                start=start,
                role=role.value,
                wait=body.start(model.event[wait]) - first if wait else None,
            )


def _lines(body: SolvedBody, task: Task) -> Iterator[tuple[Op, str]]:
    """For each Python line of a task, its dearest op and the unit that the line needs most."""
    if task.kind in _FROM_MEMORY or task.ops[0].name in ops.DOTS:
        yield task.ops[0], MEMORY if task.kind in _FROM_MEMORY else TENSOR
        return
    costs, by_line = body.model.costs, defaultdict(list)
    for op in task.ops:
        by_line[op.source.file, op.source.line].append(op)
    for line in by_line.values():
        work = sum(map(costs.of, line), Work())
        dearest = max(line, key=lambda op: costs.alone(costs.of(op)))
        if costs.alone(work) or len(by_line) == 1:
            yield dearest, SFU if work.sfu > work.issue else ISSUE


def _role(body: SolvedBody, task: Task) -> Role:
    if not body.model.inputs.has_producer:
        return Role.ALL
    return Role.PRODUCER if task.kind is TaskKind.FETCH else Role.CONSUMER


def _bars(body: SolvedBody) -> Iterator[Bar]:
    model, interval = body.model, body.interval
    spans = list(_spans(body))
    first = min(start for *_, start, _ in spans) // interval
    for task, op, unit, start, cycles in spans:
        role, name = _role(body, task), f"{op.name} {op.source.name or ''}".strip()
        turns = model.consumers if role is Role.CONSUMER else 1
        for turn in range(turns):
            stage, offset = divmod(start + turn * interval // turns, interval)
            label = f"{role.value} {turn + 1}" if turns > 1 else role.value
            yield Bar(name, op.source, unit, stage - first, offset, cycles, label)


def _spans(body: SolvedBody) -> Iterator[tuple[Task, Op, str, int, int]]:
    model = body.model
    for task in model.tasks.all:
        event = model.event[task]
        op, start, begins = task.ops[0], body.start(event), model.queued.get(task, event)
        if task.kind is TaskKind.DOT:
            yield task, op, TENSOR, body.start(begins), model.reservations[begins].units[TENSOR]
        elif task.kind in _FROM_MEMORY:
            yield task, op, MEMORY, body.start(begins), round(model.flight_of(task))
        if task.kind not in (TaskKind.DOT, TaskKind.WAIT):
            unit = TENSOR if op.name in ops.DOTS else ISSUE
            yield task, model.leader(task), unit, start, model.issue_of(task)
