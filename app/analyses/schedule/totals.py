"""A schedule's shared and tensor memory: read, or asked of Triton, or else estimated."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from ttsolve.analyses.schedule.reading import Loops, is_as_compiled
from ttsolve.compiler import child
from ttsolve.compiler.trial import Build, Trial, trial_compile, trial_expand, work_of
from ttsolve.heuristics.memory.buffers import TMEM_ADDRESS_BYTES, FunctionBuffers
from ttsolve.heuristics.memory.versions import memory_rules
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.core import Function
from ttsolve.ir.problems.schedule import Assignment
from ttsolve.ir.rewrite.loop_plan import LoopPlan, annotated_text
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.kernel_model import KernelModel


class TritonsBuild:
    """Triton's own final IR and totals, as far as they can be had; and trials of other builds."""

    def __init__(self, kernel: Kernel, loops: Loops, budget: Budget) -> None:
        self.kernel, self.before = kernel, kernel.before or kernel
        self.is_recovered = loops.is_recovered
        self.build = None if loops.is_recovered else kernel.build
        self.notes: list[str] = []
        self._budget, self._is_out_of_time = budget, False
        self._work_left = budget.left + child.GRACE_SECONDS
        self.final: Function | None = None
        self.totals: tuple[int, int] | None = None
        self.counted_shared: int | None = None
        if is_as_compiled(kernel):
            self.final, self.totals = kernel.function, self._read_totals()
        elif self.build and not any(each.faults for each in loops.built.values()):
            self._compile_own()

    def _read_totals(self) -> tuple[int, int]:
        kernel = self.kernel
        self.counted_shared, columns = _allocated(kernel)
        return kernel.recorded_shared or self.counted_shared, columns

    def _compile_own(self) -> None:
        compile_ = (
            trial_expand if self.before.is_scheduled and not self._specialises else trial_compile
        )
        try:
            trial = self.trial(print_module(self.before.module), compile_)
        except child.TritonFailed as failure:
            self.give_up(failure)
        except TimeoutError:
            pass
        else:
            self.final, self.totals = self.function_in(trial.final), (trial.shared, trial.tmem)

    @property
    def _specialises(self) -> bool:
        """That pass comes between the two that give and that expand stages."""
        return any("tt.warp_specialize" in op.attrs for op in self.before.function.walk())

    def trial(self, text: str, compile_: Callable[[str, Build], Trial] = trial_compile) -> Trial:
        """Raises `TimeoutError`. A deterministic limit charges a trial by its size, in advance."""
        assert self.build
        budget = self._budget
        work = work_of(self.before.module) if budget.deterministic else 0
        if not self._is_out_of_time and work <= self._work_left:
            self._work_left -= work
            self._is_out_of_time = not (budget.deterministic or budget.left)
            try:
                with child.limited_to(
                    None if budget.deterministic else budget.left + child.GRACE_SECONDS
                ):
                    return compile_(text, self.build)
            except child.OutOfTime:
                self._is_out_of_time = True
        note = "the time limit came before Triton had compiled every schedule worth trying"
        self.notes += [note] * (note not in self.notes)
        raise TimeoutError

    def give_up(self, failure: child.TritonFailed) -> None:
        self.build = None
        cause = str(failure).strip().splitlines()[0]
        self.notes.append(f"the installed Triton cannot compile this IR: {cause}")

    def function_in(self, text: str) -> Function:
        return parse_module(text).function(self.before.name)


class Totals:
    """A `Measure` for the schedules of a model."""

    def __init__(self, own: TritonsBuild, model: KernelModel) -> None:
        self._own, self._model = own, model
        self._known: dict[Assignment, tuple[int, int] | None] = {}
        self._exact = {model.heuristic} if own.totals else set()

    def is_estimate(self, assignment: Assignment) -> bool:
        return assignment not in self._exact

    def of_heuristic(self) -> tuple[int, int]:
        return self._own.totals or self.estimate(self._model.heuristic)

    def __call__(self, assignment: Assignment) -> tuple[int, int] | None:
        if assignment == self._model.heuristic:
            return self.of_heuristic()
        if assignment not in self._known:
            self._known[assignment] = self._measure(assignment)
        return self._known[assignment]

    def estimate(self, assignment: Assignment) -> tuple[int, int]:
        return self.corrected(*self._model.footprint.totals(assignment))

    def corrected(self, shared: int, tmem: int) -> tuple[int, int]:
        return max(shared + self._error[0], 0), max(tmem + self._error[1], 0)

    @cached_property
    def _error(self) -> tuple[int, int]:
        """What the estimate from recovered IR misses of Triton's build, it misses of any."""
        if not (self._own.is_recovered and self._own.totals):
            return 0, 0
        shared, tmem = self._model.footprint.totals(self._model.heuristic)
        return self._own.totals[0] - shared, self._own.totals[1] - tmem

    def _measure(self, assignment: Assignment) -> tuple[int, int] | None:
        own = self._own
        if own.build:
            try:
                return self._compiled(assignment)
            except child.TritonFailed as failure:
                if self._compiles_at_all():
                    return None
                own.give_up(failure)
        return self.estimate(assignment)

    def _compiles_at_all(self) -> bool:
        try:
            self._own.trial(print_module(self._own.before.module))
        except child.TritonFailed:
            return False
        return True

    def _compiled(self, assignment: Assignment) -> tuple[int, int] | None:
        own, plans = self._own, self._plans(assignment)
        function = own.before.function
        trial = own.trial(annotated_text(own.before.module, function, plans))
        final = own.function_in(trial.final)
        if any(plan_check.problems(function, plans, final, lambda: own.final, own.kernel.rules)):
            return None
        self._exact.add(assignment)
        return trial.shared, trial.tmem

    def _plans(self, assignment: Assignment) -> list[LoopPlan]:
        # Triton overwrites a file's stages, and may not do again what another compiler did.
        differs = any(each.differences for each in self._model.built.values())
        return self._model.plans(assignment, unchanged_too=differs or self._own.before.is_scheduled)


def _allocated(final: Kernel) -> tuple[int, int]:
    buffers = FunctionBuffers(
        final.function, memory_rules(final.rules, final.metadata.triton_version)
    )
    columns = buffers.tmem_total
    return max(buffers.shared_total, TMEM_ADDRESS_BYTES if columns else 0), columns
