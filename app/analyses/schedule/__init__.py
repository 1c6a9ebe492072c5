"""Triton's schedule of a kernel's loops, against the best one that fits."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from ttsolve.analyses.schedule.describing import loop_reports
from ttsolve.analyses.schedule.result import CurvePoint, LoopReport, ScheduleResult
from ttsolve.analyses.schedule.totals import Totals
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.versions import SWITCHES
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.problems.schedule import Assignment
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.options import Options
from ttsolve.solver.schedule.advice import doubt_about
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.confirm import Scored, confirmed_optimum, shortlist
from ttsolve.solver.schedule.explain import conflict
from ttsolve.solver.schedule.kernel_model import KernelModel, ModelInputs
from ttsolve.solver.schedule.search import trade_off
from ttsolve.solver.status import Status

__all__ = ["ScheduleResult", "analyze_schedule", "model_of", "ranked_plans", "why_no_schedule"]

_MISCOMPILED = "some schedules fit in the model, but Triton compiled none of them as planned"
_PIPELINED = (
    "this IR is already pipelined; give its folder in Triton's cache, with that Triton installed, "
    "or an MLIR_ENABLE_DUMP log"
)
_NOT_SCHEDULABLE = {
    Form.TTIR: "TTIR has no layouts yet; with Triton installed, it is compiled first",
    Form.FINAL: _PIPELINED,
    Form.ALLOCATED: _PIPELINED,
}


def why_no_schedule(kernel: Kernel) -> str | None:
    if kernel.rules not in SWITCHES:
        return f"the rule set {kernel.rules} covers only axis info"
    if kernel.target and not kernel.target.is_nvidia:
        return f"only NVIDIA's pipeliner is modelled, and the target is {kernel.target}"
    return _NOT_SCHEDULABLE.get((kernel.before or kernel).form)


def model_of(kernel: Kernel, options: Options) -> KernelModel:
    before = kernel.before or kernel
    if reason := why_no_schedule(kernel):
        raise before.function.op.error(f"{kernel.name} cannot be scheduled: {reason}")
    several_mmas = os.environ.get("ENABLE_MMA_V5_ATT_PIPELINE", "").lower() in ("1", "on", "true")
    setting = ModelInputs(
        gpu=kernel.gpu,
        shared_limit=kernel.smem_limit,
        num_stages=kernel.num_stages,
        max_stages=options.max_stages,
        trip_count=options.trip_count,
        grid=options.grid,
    )
    return KernelModel(before.function, Copies(before.module, kernel.rules, several_mmas), setting)


def analyze_schedule(kernel: Kernel, options: Options) -> ScheduleResult:
    loops = loops_of((kernel.before or kernel).function)
    if reason := why_no_schedule(kernel) or (None if loops else "the kernel has no scf.for loop"):
        skipped = (
            LoopReport(source=op.source, status=Status.SKIPPED, reason=reason) for op in loops
        )
        return ScheduleResult(loops=tuple(skipped), status=Status.SKIPPED, reason=reason)

    model = model_of(kernel, options)
    totals = Totals(kernel, model)
    own_score = score(model.problem, model.heuristic, *totals.of_heuristic())
    found = confirmed_optimum(model, totals, options.limit)
    own = Scored(model.heuristic, own_score, totals.is_estimate(model.heuristic))
    best = None
    if found.schedule is not None and found.score:
        best = Scored(found.schedule, found.score, totals.is_estimate(found.schedule))

    allowed = own_score.fits and not model.objection(model.heuristic)
    doubt = doubt_about(model, own, best) if best and allowed else None
    recommended = "best" if best and not doubt else "heuristic"
    blamed = (
        conflict(model, found.smallest, options.limit) if found.status is Status.INFEASIBLE else []
    )
    reason = _MISCOMPILED if found.status is Status.SKIPPED else "; ".join(blamed) or None
    template = LoopReport(
        source=loops[0].source,
        status=found.status,
        reason=reason,
        recommended=recommended,
    )
    reports = tuple(loop_reports(model, own, best, template, found.bound))
    if not model.spaces and own_score.fits:
        return ScheduleResult(loops=reports, status=Status.SKIPPED, reason=reports[0].reason)
    return ScheduleResult(
        loops=reports,
        status=found.status,
        reason=reason,
        heuristic=own_score.total,
        heuristic_allowed=allowed,
        best=best.score.total if best else None,
        bound=found.bound,
        recommended=recommended,
        doubt=doubt,
        conflict=tuple(blamed),
        curve=tuple(_curve(model, options)) if options.curve else (),
        notes=tuple(totals.notes),
        best_plans=tuple(model.plans(best.assignment)) if best else (),
    )


def ranked_plans(kernel: Kernel, options: Options, count: int) -> list[list[LoopPlan]]:
    """The schedules most worth timing against Triton's own, the best first. Each fits."""
    if why_no_schedule(kernel):
        return []
    model = model_of(kernel, options)
    return list(map(model.plans, shortlist(model, Totals(kernel, model), options.limit, count)))


def _curve(model: KernelModel, options: Options) -> Iterator[CurvePoint]:
    """The model's optimum for each amount of shared memory, then Triton's for each num_stages."""
    for point in trade_off(model.problem, options.limit):
        if point.schedule is not None and point.score:
            yield CurvePoint(
                point.score.shared, point.score.total, _latencies(model, point.schedule)
            )
    deepest = max(space.max_stages for space in model.spaces) if model.spaces else 0
    for num_stages in range(1, max(deepest, model.setting.num_stages) + 1):
        setting = replace(model.setting, num_stages=num_stages, overrides_loops=True)
        other = KernelModel(model.function, model.copies, setting)
        scored = score(other.problem, other.heuristic)
        latencies = _latencies(other, other.heuristic)
        yield CurvePoint(scored.shared, scored.total, latencies, scored.fits, num_stages)


def _latencies(model: KernelModel, assignment: Assignment) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(map(each.latency, each.body.loads)) for each in model.schedules(assignment))
