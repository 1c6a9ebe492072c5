"""Under `--apply`, a kernel's builds over its life: one for each size of launch that it sees."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING

from ttsolve.compiler.dispatching import dispatching
from ttsolve.compiler.entrants import LaunchCall
from ttsolve.compiler.hooks import CompiledKernel
from ttsolve.live.compiled import PlainBuild
from ttsolve.live.journal import ACTIVE, Decision, Journal, KernelOutcome
from ttsolve.live.launches import LaunchSize
from ttsolve.live.plans import KernelPlan
from ttsolve.live.remembering import KeptResults
from ttsolve.live.replay import Rejected, compile_planned, key_of, salt_of

if TYPE_CHECKING:
    from ttsolve.live.deciding import Contest
    from ttsolve.live.solving import Solver

MOST_SIZES = 8
"""For which one process solves one kernel."""
IN_HEATS = ContextVar("heats", default=False)
"""Whether an autotuner is timing all its configurations, most of which will never run again."""


class AdaptiveKernel:
    """Loads no solver while the results of an earlier process will do."""

    def __init__(self, journal: Journal, plain: PlainBuild, solver: Callable[[], Solver]) -> None:
        self._journal, self._plain, self._solver = journal, plain, solver
        self._kept = KeptResults(plain.kernel.hash, journal.salt)
        self._builds: dict[LaunchSize | None, CompiledKernel] = {}
        """For the sizes that are decided; `None` stands for every size."""
        self._earlier: dict[LaunchSize | None, tuple[Decision, CompiledKernel]] = {}
        self._pending: tuple[LaunchSize | None, Contest] | None = None
        self._sound: CompiledKernel | None = None
        """For a launch that cannot be solved for."""

    def kernel(self, size: LaunchSize | None) -> CompiledKernel:
        """`size` is that of the launch that is to follow, if one is."""
        self._recall()
        if self._earlier and (size is None or IN_HEATS.get()):
            size = max(self._earlier, key=lambda each: each.work if each else 0)
        if (shown := self._known(size)) is None:
            is_put_off = IN_HEATS.get() and self._plain.can_be_timed(self._journal)
            shown = self._put_off() if is_put_off else self._prepare(size)
        if None in self._builds:
            return shown
        others = [build for _, build in self._earlier.values()]
        others += self._pending[1].builds if self._pending else []
        others += [] if self._sound is None else [self._sound]
        return dispatching(shown, others, list(self._plain.sizer.watched.values()), self)

    def stopgap(self) -> CompiledKernel | None:
        return self._fallback if IN_HEATS.get() and not self._pending else None

    def pick(self, call: LaunchCall) -> CompiledKernel:
        size = self._plain.sizer.size(call)
        assert size
        if (build := self._known(size)) is not None:
            return build
        solved_for, contest = self._pending or (None, None)
        if not (solved_for and self._alike(size, solved_for)) and self._may_solve():
            anew = self._solver().contest(self._plain, size, self._is_a_stopgap)
            contest = anew.joined_by(contest) if anew and contest else anew or contest
            if contest is None:
                self._builds[size] = self._fallback
        if contest is None:
            return self._fallback
        decision, build = contest.decide(call)
        self._settle(size, decision, build, contest)
        return build

    @property
    def _fallback(self) -> CompiledKernel:
        return self._plain.kernel if self._sound is None else self._sound

    @property
    def _is_a_stopgap(self) -> bool:
        """In the heats, a rescue need only fit. Its ops are scheduled if it becomes a finalist."""
        return IN_HEATS.get() and self._journal.options.searches("ops")

    def _prepare(self, size: LaunchSize | None) -> CompiledKernel:
        """Solve now, so that a program that only compiles gets the better build too."""
        contest = self._solver().contest(self._plain, size, self._is_a_stopgap)
        if contest is None:
            self._builds[None] = self._plain.kernel
            return self._plain.kernel
        if contest.candidates:
            self._pending = size, contest
            if contest.shown.plan.changes:
                unlaunched = contest.before_any_launch()
                self._journal.enter(self._label(size), unlaunched, contest.report, provisional=True)
        elif size or not contest.chooser.depends_on_launch:
            self._settle(size, contest.unopposed(), contest.shown.compiled, contest)
        else:
            self._journal.enter(self._label(size), contest.unopposed(), contest.report)
            self._sound = contest.shown.compiled
        return contest.shown.compiled

    def _put_off(self) -> CompiledKernel:
        journal, plain = self._journal, self._plain
        message = "kept as Triton compiles it, since it is not among its autotuner's finalists"
        outcome = KernelOutcome(plain.kernel.name, "kept", message, plain.kernel.metadata.shared)
        journal.note_silently(plain.kernel.hash, outcome)
        if "axis" in journal.only:
            self._solver().report_on(plain, None, show=True)
        # A configuration that a plan lacks would look stale.
        if journal.keeper and plain.found and key_of(plain.found) not in journal.chosen:
            journal.choose(KernelPlan(key_of(plain.found), why="not an autotuner's finalist"))
        return plain.kernel

    def _may_solve(self) -> bool:
        """Loading a build may wait for the whole GPU, and so for ever if a kernel waits for us."""
        is_unsolved = self._sound is None and not self._pending
        is_safe = is_unsolved or not self._journal.has_waiting_kernel
        is_followed = any(each is self._journal for each in ACTIVE)
        return is_followed and is_safe and len(self._builds) < MOST_SIZES

    def _known(self, size: LaunchSize | None) -> CompiledKernel | None:
        for other, build in self._builds.items():
            if other is None or (size and self._alike(size, other)):
                return build
        for other, (decision, build) in self._earlier.items():
            if other is None or (size and self._alike(size, other)):
                self._adopt(other, decision, build)
                return build
        return None

    def _alike(self, size: LaunchSize, other: LaunchSize) -> bool:
        return size.is_like(other, self._journal.gpu_of(self._plain.request).sms)

    def _recall(self) -> None:
        for size, decision in self._kept.decisions().items():
            plan, build = decision.plan, self._plain.kernel
            with suppress(Rejected):
                if plan.changes:
                    build, key = compile_planned(
                        self._plain.request, {plan.key: plan}, salt_of([plan])
                    )
                    if key != plan.key:
                        continue
                self._earlier[size] = decision, build
                self._sound = self._plain.kernel if decision.plain_is_usable else build

    def _adopt(self, size: LaunchSize | None, decision: Decision, build: CompiledKernel) -> None:
        journal, plain = self._journal, self._plain
        if (plain.kernel.hash, size) not in journal.settled:
            outcome = decision.outcome
            if outcome.action != "does not fit":
                outcome = replace(outcome, message=f"{outcome.message} (from an earlier run)")
            if journal.verbosity > 1 or "axis" in journal.only:
                self._solver().report_on(plain, size, show=True)
            else:
                journal.results.postpone(lambda: self._solver().report_on(plain, size, show=False))
            journal.enter(self._label(size), replace(decision, outcome=outcome), None, size=size)
            journal.settled.add((plain.kernel.hash, size))
        self._builds[size] = build

    def _settle(
        self, size: LaunchSize | None, decision: Decision, build: CompiledKernel, contest: Contest
    ) -> None:
        journal, plain = self._journal, self._plain.kernel
        if self._is_a_stopgap:
            journal.enter(self._label(size), decision, contest.report, provisional=True)
            self._sound, self._pending = build, None
            return
        size = size if contest.candidates or contest.chooser.depends_on_launch else None
        shown = decision
        if self._builds:
            message = f"for a launch of {size}, {decision.outcome.message}"
            shown = replace(decision, outcome=replace(decision.outcome, message=message))
        journal.enter(self._label(size), shown, contest.report, size=size)
        journal.settled.add((plain.hash, size))
        self._builds[size], self._pending = build, None
        self._sound = plain if decision.plain_is_usable else build
        if decision.lasting:
            self._kept.keep(size, decision)

    def _label(self, size: LaunchSize | None) -> str:
        """The first decision revises the kernel's outcome, and each later one adds its own."""
        return f"{self._plain.kernel.hash}{f' {size}' * bool(self._builds)}"
