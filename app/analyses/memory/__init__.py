"""Shared and tensor memory: Triton's answer, the proved optimum, and what fills them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ttsolve.analyses.memory import causes, faults, snapshots
from ttsolve.analyses.memory.result import BufferReport, MemoryResult, ProgramPoint, Space
from ttsolve.analyses.memory.survey import Survey
from ttsolve.heuristics.memory.buffers import (
    TMEM_ADDRESS_BYTES,
    OpBuffer,
    packing_problem,
    partition_warps,
)
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.problems.packing import Packing
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import known_gpus
from ttsolve.solver.machine.occupancy import occupancy
from ttsolve.solver.memory.audit import overlaps, with_true_lives
from ttsolve.solver.memory.packing import pack
from ttsolve.solver.memory.packing_check import clashes

__all__ = ["MemoryResult", "analyze_memory"]

_NOT_PIPELINED = (
    "analysed as written: if this IR is still to be pipelined, the loads' rings are not included"
)


def analyze_memory(kernel: Kernel, options: Options) -> MemoryResult:
    if kernel.form == Form.TTIR:
        return MemoryResult(skipped="TTIR has no layouts or buffers yet; give the kernel's .ttgir")
    survey = Survey(kernel, options)
    function = survey.buffers
    points = tuple(map(faults.point_of, function.liveness.ops))
    shared = _space(kernel, options, survey, points, tmem=False)
    tmem = _space(kernel, options, survey, points, tmem=True) if function.tmem else None
    if tmem:
        tmem = replace(tmem, faults=(*tmem.faults, *faults.layout_faults(function)))
        heuristic, best, bound = (
            max(total, TMEM_ADDRESS_BYTES)
            for total in (shared.heuristic, shared.best, shared.bound)
        )
        shared = replace(shared, heuristic=heuristic, best=best, bound=bound)
    if options.reorder:
        shared = _with_moves(kernel, options, survey, shared, tmem=False)
        tmem = tmem and _with_moves(kernel, options, survey, tmem, tmem=True)
    columns = tmem.heuristic if tmem else 0
    extra_warps = max(map(partition_warps, kernel.function.walk()), default=0)
    warps = kernel.function.op.num_warps + extra_warps + -extra_warps % 4
    return MemoryResult(
        shared=shared,
        tmem=tmem,
        points=points,
        gpu=kernel.gpu.name,
        occupancy=occupancy(kernel.gpu, shared.heuristic, columns, warps, kernel.smem_limit),
        fits=tuple(
            (gpu.name, shared.heuristic <= gpu.shared_per_block and columns <= gpu.tmem_columns)
            for gpu in known_gpus()
        ),
        notes=(*[_NOT_PIPELINED] * _may_lack_rings(kernel), *survey.notes),
    )


def _with_moves(
    kernel: Kernel, options: Options, survey: Survey, space: Space, *, tmem: bool
) -> Space:
    from ttsolve.analyses.reorder import analyze_reorder

    return replace(
        space, reordered=analyze_reorder(kernel, options, survey.buffers, space, tmem=tmem)
    )


def _may_lack_rings(kernel: Kernel) -> bool:
    is_known_final = kernel.before is not None or kernel.metadata.triton_version is not None
    is_early = kernel.form == Form.SCHEDULED or (kernel.form == Form.BEFORE and not is_known_final)
    return is_early and any(op.name == "scf.for" for op in kernel.function.walk())


def _space(
    kernel: Kernel, options: Options, survey: Survey, points: Sequence[ProgramPoint], *, tmem: bool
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
    best = pack(problem, options.limit, start=tritons)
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
        limit=kernel.gpu.tmem_columns if tmem else kernel.smem_limit,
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
        size_from=survey.origin_of_size(buffer),
    )
