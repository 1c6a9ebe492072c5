"""Triton's schedule of a kernel's loops, against the best one that fits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from ttsolve.analyses.schedule.curve import TradeOff
from ttsolve.analyses.schedule.describing import loop_reports, room_in, with_causes
from ttsolve.analyses.schedule.faults import faults_in, with_faults
from ttsolve.analyses.schedule.launch_options import best_options
from ttsolve.analyses.schedule.ops import OpComparison, noting
from ttsolve.analyses.schedule.proposing import ProposedSchedule
from ttsolve.analyses.schedule.reading import (
    Loops,
    called_loops,
    has_unscheduled_form,
    loops_to_schedule,
    why_no_schedule,
)
from ttsolve.analyses.schedule.result import LoopReport, OpBuild, ScheduleResult
from ttsolve.analyses.schedule.totals import Totals, TritonsBuild
from ttsolve.compiler import child
from ttsolve.heuristics.schedule.versions import SWITCHES
from ttsolve.inputs.heuristic import heuristic_of
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.analysis.schedule import ScheduleFault
from ttsolve.ir.ops import LOADS, TMA_LOADS
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.ir.rewrite.unlower import Unrecoverable
from ttsolve.options import Options
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule.advice import doubt_about
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.confirm import Scored, confirmed_optimum, shortlist
from ttsolve.solver.schedule.explain import conflict
from ttsolve.solver.schedule.kernel_model import KernelModel, ModelInputs
from ttsolve.solver.status import Status

__all__ = [
    "ScheduleResult",
    "analyze_schedule",
    "analyze_schedule_and_options",
    "best_options",
    "cycles_of_final",
    "model_of",
    "op_comparison",
    "ranked_op_builds",
    "ranked_plans",
    "why_no_schedule",
]

_MISCOMPILED = "some schedules fit in the model, but Triton compiled none of them as planned"


def model_of(kernel: Kernel, options: Options) -> KernelModel:
    """Triton is not asked, and the final IR is read but not checked for faults."""
    try:
        if reason := why_no_schedule(kernel):
            raise Unrecoverable(reason)
        return _model(kernel, loops_to_schedule(kernel), options)
    except Unrecoverable as cause:
        function = (kernel.before or kernel).function
        raise function.op.error(f"{kernel.name} cannot be scheduled: {cause}") from None


def cycles_of_final(kernel: Kernel, options: Options, result: ScheduleResult) -> int | None:
    """`result.heuristic` as the final IR alone gives it; `None` if its loops cannot be read."""
    own = next(loop.heuristic for loop in result.loops if loop.heuristic)
    alone = replace(kernel, before=None, has_ttir=True)
    try:
        model = _model(alone, loops_to_schedule(alone), replace(options, max_stages=1))
    except Unrecoverable:
        return None
    if not alone.is_final or not model.spaces:
        return None
    return score(model.problem, model.heuristic, own.shared, own.tmem).total


def _model(kernel: Kernel, loops: Loops, options: Options) -> KernelModel:
    setting = ModelInputs(
        gpu=kernel.gpu,
        shared_limit=kernel.smem_limit,
        num_stages=kernel.num_stages,
        max_stages=options.max_stages,
        trip_count=options.trip_count,
        grid=options.grid,
    )
    return KernelModel(loops.function, loops.copies, setting, loops.built)


class _Comparison:
    """A kernel's model, in which Triton's own build has been read and checked."""

    def __init__(self, kernel: Kernel, options: Options) -> None:
        self.budget = Budget(options.limit)
        if kernel.outlasts_triton:  # one limit is spent already
            self.budget = self.budget.part(0.5)
        if kernel.build and has_unscheduled_form(kernel) and not kernel.is_final:
            child.start()
        loops = loops_to_schedule(kernel)
        self.own = TritonsBuild(kernel, loops, self.budget)
        found = faults_in(self.own.final, kernel.rules) if self.own.final else {}
        self.loops = with_faults(loops, self.own.final, found) if self.own.final else loops
        self.model = _model(kernel, self.loops, options)
        self.totals = Totals(self.own, self.model)
        of_loops = [fault for space in self.model.spaces for fault in space.faults]
        self.faults = tuple(dict.fromkeys([*of_loops, *found]))
        self.is_curable = all(fault in of_loops for fault in found if fault.decided)

    def proposed(self, options: Options) -> ProposedSchedule | None:
        if not options.heuristic:
            return None
        return ProposedSchedule(heuristic_of(options.heuristic), self.model, self.totals)

    def of_ops(self, options: Options) -> OpComparison:
        return OpComparison(self.own, self.model, self.totals.of_heuristic(), options)


def analyze_schedule(kernel: Kernel, options: Options) -> ScheduleResult:
    if reason := why_no_schedule(kernel) or _why_no_loop(kernel):
        return _skipped(kernel, reason)
    try:
        comparison = _Comparison(kernel, options)
    except Unrecoverable as cause:
        return _skipped(kernel, f"its loops could not be read from the final IR: {cause}")
    result = replace(
        _searched(comparison, options),
        faults=comparison.faults,
        notes=(*comparison.own.notes, *_while_loops(kernel), *called_loops(kernel)),
        while_loops=tuple(_while_loops(kernel)),
        likely_num_stages=comparison.loops.likely_num_stages,
        may_be_gluon=kernel.may_be_gluon,
        counted_shared=comparison.own.counted_shared,
    )
    if result.status is Status.SKIPPED and not comparison.model.spaces:
        return result
    if not options.searches("ops"):
        return replace(result, room=room_in(result.loops))
    try:
        return with_causes(comparison.of_ops(options).result(result))
    except Declined as cause:
        return noting(result, str(cause))


def op_comparison(kernel: Kernel, options: Options) -> OpComparison:
    return _Comparison(kernel, options).of_ops(options)


def ranked_op_builds(
    kernel: Kernel, options: Options, count: int, must_change: bool
) -> tuple[list[OpBuild], list[str]]:
    """The schedules of every op most worth timing, and why others, or all, were dropped."""
    if why_no_schedule(kernel) or _why_no_loop(kernel) or not has_unscheduled_form(kernel):
        return [], []
    try:
        ops = op_comparison(kernel, options)
    except Declined as cause:
        return [], [str(cause)]
    if ops.obstacle:
        return [], [ops.obstacle]
    outcome = ops.outcome(must_change, count)
    return list(map(ops.build_of, outcome.emitted)), outcome.refusals


def analyze_schedule_and_options(kernel: Kernel, options: Options) -> ScheduleResult:
    result = analyze_schedule(kernel, options)
    if not options.searches("options"):
        return result
    return replace(result, options=best_options(kernel, options))


def _why_no_loop(kernel: Kernel) -> str | None:
    if loops_of((kernel.before or kernel).function):
        return None
    causes = [*_while_loops(kernel), *called_loops(kernel)]
    return "; ".join(causes) or "the kernel has no scf.for loop"


def _while_loops(kernel: Kernel) -> Iterator[str]:
    for loop in (op for op in kernel.function.walk() if op.name == "scf.while"):
        inside = {op.name for op in loop.walk()}
        if "scf.for" not in inside and inside & (LOADS | TMA_LOADS):
            yield (
                f"the loop at {loop.source} is a `while`, which Triton never pipelines; "
                "write it as `for ... in range(...)`"
            )


def _skipped(kernel: Kernel, reason: str) -> ScheduleResult:
    loops = loops_of((kernel.before or kernel).function)
    skipped = (LoopReport(source=op.source, status=Status.SKIPPED, reason=reason) for op in loops)
    faults: tuple[ScheduleFault, ...] = ()
    is_modelled = not why_no_schedule(kernel)
    is_nvidia = not kernel.target or kernel.target.is_nvidia
    if kernel.form is Form.FINAL and kernel.rules in SWITCHES and is_nvidia:
        faults = tuple(faults_in(kernel.function, kernel.rules))
    return ScheduleResult(
        loops=tuple(skipped),
        status=Status.SKIPPED,
        reason=reason,
        while_loops=tuple(_while_loops(kernel)) if is_modelled else (),
        faults=faults,
        heuristic_allowed=not any(fault.decided for fault in faults),
    )


def _searched(comparison: _Comparison, options: Options) -> ScheduleResult:
    model, totals = comparison.model, comparison.totals
    own_score = score(model.problem, model.heuristic, *totals.of_heuristic())
    answer = comparison.proposed(options)
    found = confirmed_optimum(model, totals, comparison.budget.share())
    own = Scored(model.heuristic, own_score, totals.is_estimate(model.heuristic))
    best = None
    if found.schedule is not None and found.score:
        best = Scored(found.schedule, found.score, totals.is_estimate(found.schedule))

    allowed = own_score.fits and not model.objection(model.heuristic)
    doubt = doubt_about(model, own, best) if best and allowed else None
    if not comparison.is_curable and best and (best.estimated or best.assignment == own.assignment):
        doubt = "no schedule is known to remove the fault"
    recommended = "best" if best and not doubt else "heuristic"
    blamed = (
        conflict(model, found.smallest, options.limit) if found.status is Status.INFEASIBLE else []
    )
    reason = _MISCOMPILED if found.status is Status.SKIPPED else "; ".join(blamed) or None
    template = LoopReport(
        source=model.bodies[0].loop.source,
        status=found.status,
        reason=reason,
        recommended=recommended,
    )
    reports = tuple(
        loop_reports(model, own, best, template, found.bound, answer.scored if answer else None)
    )
    if not model.spaces and own_score.fits:
        return ScheduleResult(
            loops=reports,
            status=Status.SKIPPED,
            reason=reports[0].reason,
            heuristic_allowed=comparison.is_curable,
        )
    can_be_written = best and not comparison.loops.is_recovered
    result = ScheduleResult(
        loops=reports,
        status=found.status,
        reason=reason,
        heuristic=own_score.total,
        heuristic_allowed=allowed and comparison.is_curable,
        best=best.score.total if best else None,
        bound=found.bound,
        recommended=recommended,
        doubt=doubt,
        conflict=tuple(blamed),
        best_plans=tuple(model.plans(best.assignment)) if best and can_be_written else (),
        proposed=answer.beside(best) if answer else None,
    )
    if not options.curve:
        return result
    curve = TradeOff(comparison.own.kernel, comparison.loops, model, totals, options.limit)
    return replace(
        result,
        curve=(*curve.optima(best), *curve.by_num_stages(own)),
        curve_of_loops=tuple(curve.by_loops_num_stages()),
    )


def ranked_plans(kernel: Kernel, options: Options, count: int) -> list[list[LoopPlan]]:
    """The schedules most worth timing against Triton's own, the best first. Each fits."""
    if why_no_schedule(kernel) or not has_unscheduled_form(kernel):
        return []
    # Each search has the limit to itself, so the trials between them have none.
    comparison = _Comparison(kernel, replace(options, time_limit=math.inf))
    model = comparison.model
    ranked = shortlist(model, comparison.totals, options.limit, count)
    if (proposed := comparison.proposed(options)) and (scored := proposed.scored):
        ranked += {scored.assignment}.difference([model.heuristic, *ranked])
    return list(map(model.plans, ranked))
