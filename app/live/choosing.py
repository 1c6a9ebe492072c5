"""From the solver's schedules for a kernel to builds of it that have passed every check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from ttsolve.analyses.memory import MemoryResult, analyze_memory, analyze_reorder, survey_of
from ttsolve.analyses.schedule import ranked_op_builds, ranked_plans
from ttsolve.analyses.schedule.result import OpBuild
from ttsolve.compiler.hooks import CompiledKernel, Request, Unscheduled
from ttsolve.compiler.launching import spilled_bytes
from ttsolve.inputs.compilation import Compilation, kernels_from
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.core import Function
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.ir.rewrite.moves import Move
from ttsolve.ir.target import OnChipMemory
from ttsolve.live import overflow
from ttsolve.live.launches import LaunchSizer
from ttsolve.live.parallel import in_parallel
from ttsolve.live.plans import KernelPlan
from ttsolve.live.replay import (
    Rejected,
    build_of,
    compile_under,
    memory_of,
    read,
    try_plan,
)
from ttsolve.options import Options
from ttsolve.reports.report import KernelReport
from ttsolve.solver.memory.moves import safe_moves

_RESCUE_ATTEMPTS = 5
_DEFAULT_WARPS = 4
_LIMITS = (".maxnreg", ".maxntid", ".reqntid")  # PTX directives


@dataclass(frozen=True)
class Candidate:
    plan: KernelPlan
    compiled: CompiledKernel
    keeps_order: bool = True
    """Whether its arithmetic is in the order of Triton's own, so that its bits must be too."""


@dataclass
class Chooser:
    request: Request
    ground: KernelPlan
    """The facts and options under which `found`, `plain` and the rest are Triton's own."""
    found: Unscheduled
    plain: CompiledKernel
    kernel: Kernel
    report: KernelReport
    options: Options
    refusals: list[str] = field(default_factory=list)
    """Why schedules of the solver were not used."""
    remarks: list[str] = field(default_factory=list)

    @property
    def limit(self) -> OnChipMemory:
        return OnChipMemory(self.kernel.smem_limit, self.kernel.gpu.tmem_columns)

    @property
    def plain_fits(self) -> bool:
        return memory_of(self.plain).excess_over(self.limit) is None

    @property
    def fault(self) -> str | None:
        """What makes Triton's own build race or crash."""
        faults = self.report.schedule.decided_faults if self.report.schedule else ()
        return f"{faults[0].source}: {faults[0].message}" if faults else None

    @property
    def plain_is_usable(self) -> bool:
        return self.plain_fits and not self.fault

    @property
    def depends_on_launch(self) -> bool:
        """Whether a launch of another size might lead to other candidates."""
        schedule = self.report.schedule
        if self.options.search != ("latencies",) and LaunchSizer(self.plain).has_loop:
            return True
        return schedule is not None and schedule.best is not None

    @property
    def tritons_own(self) -> Candidate:
        why = "Triton's own schedule" if self.ground.is_varied else "Triton's own is kept"
        return self.candidate(self.plan(why), self.plain)

    def baseline(self) -> Candidate | None:
        """The build whose results the others must give: Triton's own, or else the plainest."""
        if self.plain_is_usable:
            return self.tritons_own
        with suppress(Rejected):
            plan = self._leanest()
            try_plan(self.found.text, build_of(self.found), plan)
            return self.compile(plan)
        return None

    def recommended(self) -> Candidate:
        """The first schedule that passes, with the moves that help it; else Triton's own."""
        schedule = self.report.schedule
        if schedule and schedule.op_build and schedule.recommended == "best":
            with suppress(Rejected):
                return self._of_ops(schedule.op_build)
        if schedule and schedule.options and schedule.options.recommended == "best":
            best = schedule.options.builds[0]
            with suppress(Rejected):
                plan = self.plan(str(best.options))
                return self.compile(replace(plan, options=best.options, loops=best.plans))
        for loops, why in self._preferences():
            try:
                return self._with_moves(loops, why)
            except Rejected as rejection:
                if loops:
                    self.refusals.append(str(rejection))
        return self.tritons_own

    def contenders(self, count: int, baseline: Candidate | None) -> list[Candidate]:
        """The best schedules that pass, and whose code is neither the baseline's nor another's."""

        def build(ranked: tuple[int, list[LoopPlan]]) -> Candidate | Rejected:
            rank, loops = ranked
            try:
                return self._with_moves(tuple(loops), f"schedule {rank} of the model", True)
            except Rejected as rejection:
                return rejection

        variants: list[Candidate] = []
        plans = ranked_plans(self.kernel, self.options, count)
        for variant in in_parallel(build, list(enumerate(plans, 1))):
            if isinstance(variant, Rejected):
                self.refusals.append(str(variant))
            elif not any(same_code(variant, other) for other in (baseline, *variants)):
                variants.append(variant)
        return variants

    def op_contenders(self, count: int, seconds: float) -> list[Candidate]:
        """The best few schedules of every op that the race checker and ptxas have passed."""

        def build(each: OpBuild) -> Candidate | None:
            try:
                return self._of_ops(each)
            except Rejected as rejection:
                self.refusals.append(str(rejection))
                return None

        must_change = not self.plain_is_usable
        options = replace(self.options, time_limit=seconds)
        builds, dropped = ranked_op_builds(self.kernel, options, count, must_change)
        if not builds:
            self.remarks += [f"no schedule of every op: {each}" for each in dropped]
        return list(filter(None, in_parallel(build, builds)))

    def rebuilt(self, candidate: Candidate) -> Candidate:
        """A candidate of another compilation with the same key, as a build of this one."""
        return self.compile(candidate.plan) if candidate.plan.changes else self.tritons_own

    def plan(
        self, why: str, loops: Sequence[LoopPlan] = (), before: Function | None = None
    ) -> KernelPlan:
        bodies = [loop.body.ops for loop in loops_of(before or self.before.function)]
        labels = {}
        for loop in loops:
            for position in {*loop.latencies, *loop.self_latencies, *loop.slots}:
                op = bodies[loop.loop][position]
                place = f"{PurePath(op.source.file).name}:{op.source.line}"
                labels[loop.loop, position] = f"{op.source.name or op.name} at {place}"
        why = ", ".join(filter(None, (why, self.ground.why)))
        return replace(self.ground, loops=tuple(loops), labels=labels, why=why)

    def compile(self, plan: KernelPlan) -> Candidate:
        compiled = compile_under(self.request, plan)
        if excess := memory_of(compiled).excess_over(self.limit):
            raise Rejected(f"{plan.why} needs {excess}")
        return self.candidate(plan, compiled)

    def candidate(self, plan: KernelPlan, compiled: CompiledKernel) -> Candidate:
        """Other layouts split a sum otherwise, and LLVM fuses other ops in other stages."""
        warps = self.request.options.get("num_warps", _DEFAULT_WARPS)
        has_other_warps = plan.options and plan.options.num_warps != warps
        return Candidate(plan, compiled, not (plan.ops or plan.facts or has_other_warps))

    def why_nothing_fits(self) -> str:
        """About the kernel at its leanest, since pipelining is not what has to go."""
        lines, how = [], ", even with the least pipelining"
        with suppress(Rejected):
            lean = try_plan(self.found.text, build_of(self.found), self._leanest()).final
            lines = list(overflow.what_must_go(self._kernel_of(lean), self.options))
        if not lines:
            lines = list(overflow.what_must_go(self.kernel, self.options))
            refusals = "; ".join(dict.fromkeys(self.refusals))
            how = f" and passes the checks ({refusals})" if refusals else ""
        return "\n".join(
            [f"ttsolve found no schedule of {self.kernel.name} that fits{how}.", *lines]
        )

    @property
    def before(self) -> Kernel:
        return self.kernel.before or self.kernel

    def _preferences(self) -> Iterator[tuple[tuple[LoopPlan, ...], str]]:
        schedule = self.report.schedule
        loops: tuple[LoopPlan, ...] = ()
        if schedule and (proposed := schedule.proposed):
            self.refusals += [
                f"the heuristic's is refused: {why}" for why in [proposed.refusal] if why
            ]
            if loops := proposed.plans:
                yield loops, "the heuristic's schedule"
        elif schedule and (loops := tuple(schedule.plans("recommended"))):
            yield loops, "the model's fastest schedule that fits"
        if schedule and not self.plain_is_usable:
            for other in map(tuple, ranked_plans(self.kernel, self.options, _RESCUE_ATTEMPTS)):
                if other != loops:
                    yield other, "the model's fastest schedule that fits and passes the checks"
        if not self.fault:
            yield (), "Triton's own schedule"
        if not self.plain_is_usable:
            leanest = self._leanest()
            yield leanest.loops, leanest.why

    def _of_ops(self, build: OpBuild) -> Candidate:
        return self.compile(replace(self.plan(build.what), ops=build.plan))

    def _leanest(self) -> KernelPlan:
        return self.plan("the least pipelining", overflow.unpipelined(self.before.function))

    def _with_moves(self, loops: Sequence[LoopPlan], why: str, timed: bool = False) -> Candidate:
        """Spills that Triton's own build lacks count against a schedule, unless it is timed."""
        plan = self.plan(why, loops)
        kernel, memory, taken = self.kernel, self.report.memory, memory_of(self.plain)
        if loops:
            trial = try_plan(self.found.text, build_of(self.found), plan)
            kernel, taken = self._kernel_of(trial.final), OnChipMemory(trial.shared, trial.tmem)
            memory = analyze_memory(kernel, self.options)
        excess = taken.excess_over(self.limit)
        unmoved = None
        if not excess:
            unmoved = self.compile(plan) if loops else self.tritons_own
            if loops and self.plain_is_usable and not timed:
                _refuse_more_spills(unmoved, self.tritons_own, why)
        for moves in _move_sets(kernel, memory, self.options) if memory else ():
            try:
                return self._moved(plan, moves, taken, unmoved)
            except Rejected as rejection:
                self.remarks.append(f"ops not moved: {rejection}")
        if unmoved is None:
            raise Rejected(f"{why} needs {excess}")
        return unmoved

    def _moved(
        self,
        plan: KernelPlan,
        moves: tuple[Move, ...],
        taken: OnChipMemory,
        unmoved: Candidate | None,
    ) -> Candidate:
        """Only if Triton's allocator bears the saving out, and ptxas spills no more."""
        plan = replace(plan, moves=moves, why=f"{plan.why}, with ops moved to save memory")
        trial = try_plan(self.found.text, build_of(self.found), plan)
        after = OnChipMemory(trial.shared, trial.tmem)
        if after == taken or after.excess_over(taken):
            raise Rejected("Triton's allocator saves nothing by it")
        variant = self.compile(plan)
        if unmoved:
            _refuse_more_spills(variant, unmoved, "that")
        return variant

    def _kernel_of(self, final: str) -> Kernel:
        module, _ = read(final, self.kernel.name)
        compilation = Compilation(self.kernel.file, final=module, metadata=self.kernel.metadata)
        return kernels_from(compilation, self.options)[0]


def same_code(one: Candidate, other: Candidate | None) -> bool:
    return other is not None and _code(one) == _code(other)


def _code(variant: Candidate) -> list[str]:
    lines = (line.strip() for line in variant.compiled.asm.get("ptx", "").splitlines())
    code = [line for line in lines if line.endswith(";") or line.startswith(_LIMITS)]
    return code or [variant.compiled.hash]


def _refuse_more_spills(variant: Candidate, other: Candidate, what: str) -> None:
    spilled, before = spilled_bytes(variant.compiled), spilled_bytes(other.compiled)
    if spilled > before:
        raise Rejected(f"{what} spills registers: {spilled} bytes a thread, up from {before}")


def _move_sets(
    kernel: Kernel, memory: MemoryResult, options: Options
) -> Iterator[tuple[Move, ...]]:
    """The moves that save the most, then those that hold no more registers."""
    spaces = {label: space for label, space in memory.spaces.items() if space.reordered}
    best = safe_moves(*(space.reordered for space in spaces.values() if space.reordered))
    if not best:
        return
    yield best
    buffers = survey_of(kernel, options).buffers
    cautious = safe_moves(
        *(
            analyze_reorder(
                kernel, options, buffers, space, tmem=label == "tmem", keep_registers=True
            )
            for label, space in spaces.items()
        )
    )
    if cautious and cautious != best:
        yield cautious
