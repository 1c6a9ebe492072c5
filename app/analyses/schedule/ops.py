"""Triton's schedule against the best stage, order and role of every op."""

from __future__ import annotations

from dataclasses import replace

from ttsolve.analyses.schedule.describing_ops import with_ops
from ttsolve.analyses.schedule.result import LoopReport, OpBuild, ScheduleResult
from ttsolve.analyses.schedule.totals import TritonsBuild
from ttsolve.compiler import child
from ttsolve.ir.analysis.schedule import Schedule, describe
from ttsolve.ir.analysis.tasks import why_not_scheduled
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.options import Options
from ttsolve.solver.schedule import emission
from ttsolve.solver.schedule.advice import doubt_about_ops
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.op_confirm import Emitted, Emitter, OpOutcome, best_op_schedules
from ttsolve.solver.schedule.op_search import OpSearch, SolvedKernel
from ttsolve.solver.status import Status, gap

NOT_EMITTED = "modelled, not emitted"


class OpComparison:
    """Raises `Declined` if no loop's ops can be scheduled, or Triton's own order not be scored."""

    def __init__(
        self, build: TritonsBuild, model: KernelModel, totals: tuple[int, int], options: Options
    ) -> None:
        self.build, self.model, self.options = build, model, options
        self.emitter: Emitter | None = None
        self.obstacle = _why_no_emitter(build)
        loops = self._loops_to_search()
        if build.build and not self.obstacle:
            before = build.before
            try:
                with child.limited_to(None if options.deterministic else options.time_limit):
                    self.emitter = Emitter(
                        before.module, before.function, before.rules, build.build, list(loops)
                    )
            except (Declined, child.TritonFailed) as cause:
                self.obstacle = str(cause)
        module = self.emitter.unpipelined if self.emitter else model.copies.module
        self.search = OpSearch(module, model, loops)
        own = self.search.tritons_own(*totals)
        if own is None:
            raise Declined("Triton's own order of the ops could not be scored")
        self.own = own

    def _loops_to_search(self) -> dict[int, Schedule]:
        """Those that can be emitted, if there are any."""
        model = self.model
        tritons = {model.bodies.index(space.body): space.tritons for space in model.spaces}
        for why_not in (emission.why_not_emitted, why_not_scheduled):
            reasons = {at: why_not(schedule.body.loop) for at, schedule in tritons.items()}
            if chosen := {at: tritons[at] for at, reason in reasons.items() if not reason}:
                return chosen
            cause = "; ".join(
                f"the loop at {model.bodies[at].loop.source}: {why}" for at, why in reasons.items()
            )
            self.obstacle = self.obstacle or cause
        raise Declined(cause or "it has no loop that Triton can pipeline")

    def outcome(self, must_change: bool, to_time: int = 0) -> OpOutcome:
        slowest = float("inf") if must_change else self.own.total
        roles, limit = self.options.searches("roles"), self.options.limit
        return best_op_schedules(self.search, roles, limit, self.emitter, to_time, slowest)

    def result(self, latencies: ScheduleResult) -> ScheduleResult:
        """The narrower search's answer stands where only that can cure the kernel."""
        allowed, own = latencies.heuristic_allowed, self.own
        outcome = self.outcome(must_change=not allowed)
        emitted = next(iter(outcome.emitted), None)
        best = emitted.solved if emitted else outcome.optimum
        if allowed and (best is None or best.total >= own.total):
            best = own
        obstacle = None if emitted or best is own else self._why_not_emitted(outcome)
        if best is None or (not allowed and not emitted and latencies.recommended == "best"):
            cause = f"{NOT_EMITTED}: {obstacle}" if best else f"none fits ({outcome.status.value})"
            return noting(latencies, cause)

        notes = self._limits_of_the_search()
        if best is own and latencies.recommended == "best":
            note = "no schedule of every op beats Triton's, so latencies are compared"
            return replace(latencies, notes=(*latencies.notes, note, *notes))

        doubt = obstacle and f"{NOT_EMITTED}: {obstacle}"
        if allowed and not doubt:
            doubt = doubt_about_ops(self.model.setting.gpu, gap(own.total, best.total))
        bound = min(outcome.bound, best.total)
        is_proved = outcome.status is Status.INFEASIBLE or bound == best.total
        status = Status.OPTIMAL if is_proved else Status.FEASIBLE
        template = LoopReport(
            source=self.model.bodies[0].loop.source,
            status=status,
            reason=_why_not_the_optimum(outcome, best) if emitted else None,
            recommended="heuristic" if doubt else "best",
        )
        loops = with_ops(self.search, latencies.loops, own, best, emitted, template, bound)
        rest = sum(
            (loop.trips or 0) * (loop.heuristic.cycles or 0)
            for at, loop in enumerate(latencies.loops)
            if at not in own.bodies and loop.heuristic
        )
        return replace(
            latencies,
            loops=tuple(loops),
            notes=(*latencies.notes, *notes),
            status=status,
            reason=template.reason,
            heuristic=own.total + rest,
            best=best.total + rest,
            bound=(best.total if is_proved else bound) + rest,
            recommended=template.recommended,
            doubt=doubt,
            conflict=(),
            search="roles" if self.options.searches("roles") else "ops",
            op_build=self.build_of(emitted) if emitted else None,
            not_emitted=obstacle,
            of_latencies=latencies,
        )

    def _limits_of_the_search(self) -> list[str]:
        no_producer = self.options.searches("roles") and self.search.no_producer
        notes = [f"no schedule with a producer is searched: {no_producer}"] if no_producer else []
        return notes + [
            f"no schedule of every op has Triton's ring for {describe(load)}: {reason}"
            for load, reason in self.search.left_without_rings()
        ]

    def build_of(self, emitted: Emitted) -> OpBuild:
        setup = emitted.solved.setup
        what = "a schedule of every op" + " with a producer" * setup.has_producer
        what += f" for {setup.blocks} blocks an SM" * (setup.blocks > 1)
        what += ", with buffers moved to make room" * setup.makes_room
        what += f" ({self.own.total / emitted.solved.total:.2f}x modelled)"
        return OpBuild(emitted.plan, emitted.final, what)

    def _why_not_emitted(self, outcome: OpOutcome) -> str:
        return self.obstacle or "; ".join(dict.fromkeys(outcome.refusals))


def noting(latencies: ScheduleResult, cause: str) -> ScheduleResult:
    note = f"only latencies are compared. As for a schedule of every op, {cause}"
    return replace(latencies, notes=(*latencies.notes, note), not_emitted=cause)


def _why_no_emitter(build: TritonsBuild) -> str | None:
    kernel = build.kernel
    if reason := emission.why_no_emitter(kernel.target, kernel.rules):
        return reason
    if build.is_recovered and not kernel.has_ttir:
        return "that needs the kernel's TTIR, or its IR from before pipelining"
    is_at_hand = build.build and not build.is_recovered
    return None if is_at_hand else f"that needs Triton {kernel.rules} to compile with"


def _why_not_the_optimum(outcome: OpOutcome, best: SolvedKernel) -> str | None:
    if not outcome.optimum or outcome.optimum.total >= best.total:
        return None
    faster, causes = gap(best.total, outcome.optimum.total), dict.fromkeys(outcome.refusals)
    return f"a schedule {faster:.1%} faster in the model was dropped: {'; '.join(causes)}"
