"""Triton's placement of one memory's buffers against the best packing of the same lives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ttsolve.heuristics.memory.buffers import OpBuffer, packing_problem
from ttsolve.ir.problems.packing import Packing
from ttsolve.solver.memory import causes, faults, snapshots
from ttsolve.solver.memory.audit import overlaps, with_true_lives
from ttsolve.solver.memory.packing import pack_kernel
from ttsolve.solver.memory.packing_check import clashes
from ttsolve.solver.memory.results import BufferReport, ProgramPoint, Space
from ttsolve.solver.memory.survey import Survey
from ttsolve.solver.status import Limit


def compare_space(
    survey: Survey, points: Sequence[ProgramPoint], capacity: int, limit: Limit, *, tmem: bool
) -> Space:
    function = survey.buffers
    seen_by_triton = function.tmem if tmem else function.shared
    allocation, origin = survey.answer(tmem=tmem)
    tritons = Packing(allocation.offsets, allocation.halves)
    overlapping = list(overlaps(function, seen_by_triton, tritons, tmem=tmem))
    # The best packing honours the aliases that Triton overlooks, unless that would only close up a
    # hole in a life of which Triton makes safe use.
    buffers = with_true_lives(function, seen_by_triton)
    if not overlapping and any(clashes(packing_problem(buffers, tmem=tmem), tritons)):
        buffers = seen_by_triton
    problem = packing_problem(buffers, tmem=tmem, steps=function.tmem_steps)
    best = pack_kernel(problem, limit, start=tritons)
    assert best.packing and best.value is not None
    reports = [
        _report(survey, buffer, at, tritons, best.packing, tmem)
        for at, buffer in enumerate(buffers)
    ]
    named = (
        replace(buffer, name=f"{at} {report.cause} {report.source}")
        for at, (buffer, report) in enumerate(zip(problem.buffers, reports, strict=True))
    )
    return Space(
        heuristic=allocation.total,
        heuristic_from=origin,
        best=best.value,
        bound=best.bound,
        status=best.status,
        limit=capacity,
        buffers=tuple(reports),
        peak=snapshots.peak(reports, points, problem.conflicts),
        faults=(
            *(faults.overlap_fault(overlap, reports) for overlap in overlapping),
            *faults.placement_faults(reports, allocation.total),
        ),
        problem=replace(problem, buffers=tuple(named)),
    )


def _report(
    survey: Survey, buffer: OpBuffer, at: int, tritons: Packing, best: Packing, tmem: bool
) -> BufferReport:
    cause, slots, tile = causes.describe(buffer, survey.buffers, tmem=tmem)
    return BufferReport(
        kind=buffer.kind,
        size=buffer.size,
        alignment=buffer.alignment,
        live=buffer.live,
        offset=tritons.offsets[at],
        best_offset=best.offsets[at],
        rows=buffer.rows if tmem else None,
        half=tritons.half_of(at),
        best_half=best.half_of(at) if buffer.rows == 64 else 0,
        half_group=buffer.half_group,
        slots=slots,
        tile=tile,
        cause=cause,
        owner=faults.point_of(buffer.op),
        filled_by=faults.point_of(op) if (op := causes.computing(buffer, survey.buffers)) else None,
        size_from=survey.origin_of_size(buffer),
    )
