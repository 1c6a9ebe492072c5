"""From a kernel's model and its schedules to the reports of its loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ttsolve.analyses.schedule.result import (
    COMPILED,
    RULES,
    Bar,
    LoadReport,
    LoopReport,
    LoopSchedule,
    Mii,
    ScheduleResult,
)
from ttsolve.heuristics.schedule.latencies import Latencies
from ttsolve.heuristics.schedule.stages import why_no_stages, written_stages
from ttsolve.ir.analysis.dependences import LoopBody, trip_count
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.core import Op
from ttsolve.solver.schedule.bounds import IntervalBounds, as_written, bounds_of
from ttsolve.solver.schedule.causes import LOST_BLOCK, ORDER, ROLES, cause_of_gap
from ttsolve.solver.schedule.check import holds, total
from ttsolve.solver.schedule.confirm import Scored
from ttsolve.solver.schedule.explain import bottleneck
from ttsolve.solver.schedule.facts import facts_of
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.space import LoopSpace
from ttsolve.solver.schedule.timing import TENSOR
from ttsolve.solver.status import Status, gap

_ROOM_WORTH_A_SEARCH = 0.5


def loop_reports(
    model: KernelModel,
    own: Scored,
    best: Scored | None,
    template: LoopReport,
    bound: int | None,
    proposed: Scored | None = None,
) -> Iterator[LoopReport]:
    """`template` has what all loops share. The kernel's bound is shared out as its cycles are."""
    index_of = {space.body: index for index, space in enumerate(model.spaces)}
    for body, built in model.built.items():
        index, latencies = index_of.get(body), built.latencies
        read_from = COMPILED if built.is_read else RULES
        if index is None:
            yield LoopReport(
                source=body.loop.source,
                status=Status.SKIPPED,
                reason=why_no_stages(body, model.copies.switches),
                loads=_loads(body, latencies, None),
                heuristic=replace(
                    _described(_unpipelined(body, latencies), own), read_from=read_from
                ),
            )
            continue
        space, reference = model.spaces[index], (best or own).score
        has_gap = own.score.fits and not model.objection(own.assignment)
        yield replace(
            template,
            source=body.loop.source,
            trips=model.problem.loops[index].trips,
            trips_assumed=_has_assumed_trips(body, model),
            max_stages=space.max_stages,
            loads=_loads(body, latencies, space),
            heuristic=replace(_schedule(model, index, own), read_from=read_from),
            best=_schedule(model, index, best) if best else None,
            bound=bound and reference.cycles[index] * bound // max(reference.total, 1),
            mii=mii_of(bounds_of(written)) if (written := as_written(model, body)) else None,
            warnings=tuple(_warnings(space)),
            unexpanded=built.unexpanded,
            differences=built.differences,
            cause=cause_of_gap(model, index, own, best) if best and has_gap else None,
            proposed=_schedule(model, index, proposed) if proposed else None,
            proposed_cause=cause_of_gap(model, index, proposed, best)
            if best and proposed
            else None,
            facts=facts_of(model, index),
        )


def with_causes(result: ScheduleResult) -> ScheduleResult:
    """After a search of ops. The latencies keep the blame where they make up half of the gap."""
    if not result.of_latencies:
        return result
    loops = []
    for loop, narrower in zip(result.loops, result.of_latencies.loops, strict=True):
        cause = None
        if result.heuristic_allowed and loop.heuristic and loop.best and loop.gap:
            if narrower.cause and 2 * (narrower.gap or 0) >= loop.gap:
                cause = narrower.cause
            elif loop.best.consumers:
                cause = ROLES
            else:
                cause = LOST_BLOCK if loop.best.blocks > loop.heuristic.blocks else ORDER
        loops.append(replace(loop, cause=cause))
    return replace(result, loops=tuple(loops))


def mii_of(*bounds: IntervalBounds) -> Mii:
    """The least, since each holds for one way to share the work between warps."""
    resource = min(bounds, key=lambda each: each.resource)
    cycle = min(bounds, key=lambda each: each.recurrence)
    return Mii(resource.resource, cycle.recurrence, resource.unit, cycle.through)


def room_in(reports: Sequence[LoopReport]) -> float | None:
    """Where dots wait for other ops, and not for memory, only another order can help."""
    taken = least = 0
    for loop in reports:
        own = loop.best or loop.heuristic
        if own and own.cycles and loop.trips:
            has_dots = any(bar.unit == TENSOR for bar in own.timeline)
            is_waiting = has_dots and "bandwidth" not in (own.limited_by or "")
            taken += loop.trips * own.cycles
            least += loop.trips * (loop.mii.least if loop.mii and is_waiting else own.cycles)
    return room if (room := gap(taken, least)) >= _ROOM_WORTH_A_SEARCH else None


def _has_assumed_trips(body: LoopBody, model: KernelModel) -> bool:
    """A trip count that is given is that of innermost loops."""
    around = [op for op in body.loop.ancestors() if op.name == "scf.for"]
    loops = around if model.setting.trip_count else [body.loop, *around]
    return any(trip_count(loop) is None for loop in loops)


def _loads(body: LoopBody, latencies: Latencies, space: LoopSpace | None) -> tuple[LoadReport, ...]:
    held, choices = (space.held, space.choice_of) if space else ({}, {})
    return tuple(
        LoadReport(op.name, op.source, op.result.type.bytes, why, held.get(op), choices.get(op))
        for op, why in ((op, latencies.reasons[op]) for op in body.all_loads)
    )


def _named(body: LoopBody, values: Mapping[Op, int]) -> tuple[tuple[str, int], ...]:
    return tuple((op.name, values[op]) for op in body.ops if op in values)


def _unpipelined(body: LoopBody, latencies: Latencies) -> Schedule:
    schedule = written_stages(body) or Schedule.single_stage(body)
    return replace(schedule, latencies=latencies.of, self_latencies=latencies.self_of)


def _described(schedule: Schedule, kernel: Scored) -> LoopSchedule:
    body = schedule.body
    return LoopSchedule(
        latencies=_named(body, schedule.latencies),
        self_latencies=_named(body, schedule.self_latencies),
        load_latencies=tuple(map(schedule.latency, body.all_loads)),
        slots=tuple(map(schedule.slots, body.all_loads)),
        stages=schedule.stages,
        op_stages=tuple(schedule.stage[op] for op in body.ops),
        op_order=tuple(body.position[op] for op in schedule.order),
        num_stages=schedule.producer_slots,
        shared=kernel.score.shared,
        tmem=kernel.score.tmem,
        blocks=kernel.score.blocks,
        fits=kernel.score.fits,
        estimated=kernel.estimated,
    )


def _schedule(model: KernelModel, index: int, kernel: Scored) -> LoopSchedule:
    space, values = model.spaces[index], kernel.assignment[index]
    return replace(
        _described(space.schedule(values), kernel),
        cycles=kernel.score.cycles[index],
        interval=kernel.score.loops[index].interval,
        limited_by=bottleneck(model, index, values, kernel.score),
        timeline=tuple(_timeline(model, index, kernel)),
    )


def _timeline(model: KernelModel, index: int, kernel: Scored) -> Iterator[Bar]:
    values, starts = kernel.assignment[index], kernel.score.loops[index].starts
    stage = model.spaces[index].schedule(values).stage
    for activity in model.timings[index].activities:
        if holds(activity.edge.when, values):
            op, edge = activity.op, activity.edge
            name = f"{op.name} {op.source.name or ''}".strip()
            start = starts[edge.source if activity.since is None else activity.since]
            cycles = starts[edge.source] + total(edge.delay, values) - start
            yield Bar(name, op.source, activity.unit, stage.get(op, 0), start, cycles)


def _warnings(space: LoopSpace) -> Iterator[str]:
    yield from (fault.message for fault in space.faults if fault.decided)
    if cause := space.built.unexpanded:
        yield f"Triton does not expand the loop, so each copy is waited for at once: {cause}"
