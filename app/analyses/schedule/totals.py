"""A schedule's shared and tensor memory: asked of Triton where that may be, or else estimated."""

from __future__ import annotations

from ttsolve.compiler import child
from ttsolve.compiler.trial import trial_compile
from ttsolve.heuristics.memory.buffers import TMEM_ADDRESS_BYTES, FunctionBuffers
from ttsolve.heuristics.rules import rules_for_version
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.core import Function
from ttsolve.ir.problems.schedule import Assignment
from ttsolve.ir.rewrite.loop_plan import LoopPlan, annotated_text
from ttsolve.ir.text.parser import parse_module
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.kernel_model import KernelModel


class Totals:
    def __init__(self, kernel: Kernel, model: KernelModel) -> None:
        self._kernel, self._model = kernel, model
        self._before = kernel.before or kernel
        self._known: dict[Assignment, tuple[int, int] | None] = {}
        self.notes: list[str] = []
        self.build = kernel.build
        self._has_final = kernel.before is not None and _is_as_compiled(kernel)
        if self.build and not self._has_final:
            child.start()

    def is_estimate(self, assignment: Assignment) -> bool:
        return not (self.build or (self._has_final and assignment == self._model.heuristic))

    def of_heuristic(self) -> tuple[int, int]:
        own = self._model.heuristic
        return self(own) or self._model.footprint.totals(own)

    def __call__(self, assignment: Assignment) -> tuple[int, int] | None:
        if assignment not in self._known:
            self._known[assignment] = self._measure(assignment)
        return self._known[assignment]

    def _measure(self, assignment: Assignment) -> tuple[int, int] | None:
        is_own = assignment == self._model.heuristic
        if is_own and self._has_final:
            return _allocated(self._kernel)
        if self.build:
            try:
                return self._compiled(assignment)
            except child.TritonFailed as failure:
                if not is_own and self._compiles_at_all():
                    return None
                self.build = None
                cause = str(failure).strip().splitlines()[0]
                self.notes.append(f"the installed Triton cannot compile this IR: {cause}")
        return self._model.footprint.totals(assignment)

    def _compiles_at_all(self) -> bool:
        try:
            self._compiled(self._model.heuristic)
        except child.TritonFailed:
            return False
        return True

    def _compiled(self, assignment: Assignment) -> tuple[int, int] | None:
        assert self.build
        before, plans = self._before, self._plans(assignment)
        trial = trial_compile(annotated_text(before.module, before.function, plans), self.build)
        if assignment != self._model.heuristic:
            faults = set(
                plan_check.problems(before.function, plans, self._function_in(trial.final))
            )
            if faults and not faults <= self._faults_of_tritons_own():
                return None
        return trial.shared, trial.tmem

    def _plans(self, assignment: Assignment) -> list[LoopPlan]:
        # A file's stages are overwritten, so they too must be given as latencies.
        return self._model.plans(assignment, unchanged_too=self._before.form is Form.SCHEDULED)

    def _faults_of_tritons_own(self) -> set[str]:
        assert self.build
        before, plans = self._before, self._plans(self._model.heuristic)
        trial = trial_compile(annotated_text(before.module, before.function, plans), self.build)
        return set(plan_check.problems(before.function, [], self._function_in(trial.final)))

    def _function_in(self, text: str) -> Function:
        functions = parse_module(text).functions
        return next(each for each in functions if each.name == self._before.name)


def _is_as_compiled(kernel: Kernel) -> bool:
    """Whether the final IR is what Triton's heuristic makes under the options in force."""
    recorded = kernel.metadata
    version = recorded.triton_version
    same_rules = (
        rules_for_version(version) == kernel.rules if version else kernel.rules_from != "option"
    )
    return same_rules and recorded.num_stages == kernel.num_stages and not recorded.optimised


def _allocated(final: Kernel) -> tuple[int, int]:
    buffers = FunctionBuffers(final.function, final.rules)
    columns = buffers.tmem_total
    return max(buffers.shared_total, TMEM_ADDRESS_BYTES if columns else 0), columns
