"""Under `--apply`, a kernel's builds over its life: one for each kind of launch that it sees."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ttsolve.compiler.dispatching import dispatching
from ttsolve.compiler.entrants import GuardedBuild, LaunchCall
from ttsolve.compiler.hooks import CompiledKernel
from ttsolve.live.compiled import PlainBuild
from ttsolve.live.heats import IN_HEATS, WITHOUT_FACTS
from ttsolve.live.journal import ACTIVE, Decision, Journal, KernelOutcome
from ttsolve.live.launches import LaunchSize, SeenLaunch
from ttsolve.live.plans import KernelPlan
from ttsolve.live.remembering import KeptResults
from ttsolve.live.replay import Rejected, compile_under, key_of

if TYPE_CHECKING:
    from ttsolve.live.deciding import Contest
    from ttsolve.live.solving import Solver

MOST_SIZES = 8
"""For which one process solves one kernel."""


class AdaptiveKernel:
    """Loads no solver while the results of an earlier process will do."""

    def __init__(self, journal: Journal, plain: PlainBuild, solver: Callable[[], Solver]) -> None:
        self._journal, self._plain, self._solver = journal, plain, solver
        factors = self._hidden_factors(plain.first_launch)
        self._kept = KeptResults(plain.kernel.hash, journal.salt, factors)
        self._builds: list[tuple[LaunchSize | None, GuardedBuild]] = []
        """For the sizes that are decided; `None` stands for every size."""
        self._earlier: list[tuple[Decision, CompiledKernel]] = []
        self._pending: tuple[LaunchSize | None, Contest] | None = None
        self._sound: CompiledKernel | None = None
        """For a launch that cannot be solved for."""
        self._for_heats: GuardedBuild | None = None

    def kernel(self, call: LaunchCall | None) -> CompiledKernel:
        """`call` is the launch that is to follow, if one is."""
        self._recall()
        launch = self._plain.sizer.seen(call)
        if self._earlier and (launch is None or IN_HEATS.get()):
            largest = max((each.plan for each, _ in self._earlier), key=lambda plan: plan.work)
            shown = self._general(largest.launch)
        elif call and launch and self._is_decided(launch.size, call):
            shown = self._general(launch.size)
        elif IN_HEATS.get() and self._can_be_put_off(launch):
            shown = self._put_off(launch)
        else:
            shown = self._prepare(launch)
        if any(size is None for size, _ in self._builds):
            return shown
        others = [build for _, build in self._earlier] + [x.build for _, x in self._builds]
        others += self._pending[1].builds if self._pending else []
        others += [] if self._sound is None else [self._sound]
        return dispatching(shown, others, list(self._plain.sizer.watched.values()), self)

    def stopgap(self, call: LaunchCall) -> CompiledKernel | None:
        if not IN_HEATS.get() or (self._pending and not self._is_a_stopgap):
            return None
        if self._pending:  # but no route is laid, or later launches would keep to it
            self.pick(call)
        if WITHOUT_FACTS.get():
            return self._fallback
        best = self._for_heats or self._build_for_heats(self._plain.sizer.seen(call))
        return best.build if best.guard and best.serves(call) else self._fallback

    def pick(self, call: LaunchCall) -> list[GuardedBuild]:
        launch = self._plain.sizer.seen(call)
        assert launch
        if not self._is_decided(launch.size, call):
            self._decide(launch, call)
        known = self._known(launch.size)
        return known + [GuardedBuild(self._fallback)] * (not self._is_decided(launch.size, call))

    @property
    def _fallback(self) -> CompiledKernel:
        return self._plain.kernel if self._sound is None else self._sound

    @property
    def _is_a_stopgap(self) -> bool:
        """In the heats, a rescue need only fit. The wider searches follow if it is a finalist."""
        return IN_HEATS.get() and self._journal.options.search != ("latencies",)

    def _decide(self, launch: SeenLaunch, call: LaunchCall) -> None:
        solved_for, contest = self._pending or (None, None)
        if not (solved_for and self._alike(launch.size, solved_for)) and self._may_solve():
            anew = self._solver().contest(self._plain, launch)
            contest = anew.with_more(contest.candidates) if anew and contest else anew or contest
            if contest is None:
                self._builds.append((launch.size, GuardedBuild(self._fallback)))
        if contest:
            self._settle(launch.size, *contest.at(launch).decide(call), contest)

    def _prepare(self, launch: SeenLaunch | None) -> CompiledKernel:
        """Solve now, so that a program that only compiles gets the better build too."""
        size, contest = launch.size if launch else None, self._solver().contest(self._plain, launch)
        if contest is None:
            self._builds.append((None, GuardedBuild(self._plain.kernel)))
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

    def _can_be_put_off(self, launch: SeenLaunch | None) -> bool:
        """One of Inductor's that has no loop is decided at once, and so keeps its launcher."""
        may_gain = launch is not None or self._plain.sizer.has_loop
        return may_gain and self._plain.can_be_timed(self._journal)

    def _put_off(self, launch: SeenLaunch | None) -> CompiledKernel:
        journal, plain = self._journal, self._plain
        message = "kept as Triton compiles it, since it is not among its autotuner's finalists"
        outcome = KernelOutcome(plain.kernel.name, "kept", message, plain.kernel.metadata.shared)
        journal.note_silently(plain.kernel.hash, outcome)
        if "axis" in journal.only:
            self._solver().report_on(plain, None, show=True)
        # A configuration that a plan lacks would look stale.
        if journal.keeper and plain.found and not journal.has_chosen_for(key_of(plain.found)):
            journal.choose(KernelPlan(key_of(plain.found), why="not an autotuner's finalist"))
        if launch:
            self._build_for_heats(launch)  # while the others are compiled too
        else:
            self._sound = plain.kernel
        return plain.kernel

    def _build_for_heats(self, launch: SeenLaunch | None) -> GuardedBuild:
        plain = self._plain
        self._for_heats = GuardedBuild(plain.kernel)
        may_gain = self._hidden_factors(launch)
        if launch and may_gain and self._fallback is plain.kernel and self._may_solve():
            found = self._solver().for_heats(plain, launch)
            self._for_heats = (
                plain.sizer.guarded(found.compiled, found.plan.facts) if found else self._for_heats
            )
        return self._for_heats

    def _hidden_factors(self, launch: SeenLaunch | None) -> dict[int, int]:
        is_sought = self._journal.options.searches("facts")
        return self._plain.sizer.hidden_factors(launch) if launch and is_sought else {}

    def _may_solve(self) -> bool:
        """Loading a build may wait for the whole GPU, and so for ever if a kernel waits for us."""
        is_unsolved = self._sound is None and not self._pending
        is_safe = is_unsolved or not self._journal.has_waiting_kernel
        is_followed = any(each is self._journal for each in ACTIVE)
        return is_followed and is_safe and len(self._builds) < MOST_SIZES

    def _is_decided(self, size: LaunchSize, call: LaunchCall) -> bool:
        return any(each.serves(call) for each in self._known(size))

    def _general(self, size: LaunchSize | None) -> CompiledKernel:
        return next((each.build for each in self._known(size) if not each.guard), self._fallback)

    def _known(self, size: LaunchSize | None) -> list[GuardedBuild]:
        """The builds for launches of this size, those with facts first."""
        for entry in [each for each in self._earlier if self._alike(size, each[0].plan.launch)]:
            self._earlier.remove(entry)
            self._adopt(*entry)
        alike = (build for other, build in self._builds if self._alike(size, other))
        return sorted(alike, key=lambda each: not each.guard)

    def _alike(self, size: LaunchSize | None, other: LaunchSize | None) -> bool:
        sms = self._journal.gpu_of(self._plain.request).sms
        return other is None or (size is not None and size.is_like(other, sms))

    def _recall(self) -> None:
        plain = self._plain
        for decision in self._kept.decisions():
            plan = decision.plan
            with suppress(Rejected):
                build = compile_under(plain.request, plan) if plan.changes else plain.kernel
                self._earlier.append((decision, build))
                self._sound = plain.kernel if decision.plain_is_usable else build

    def _adopt(self, decision: Decision, build: CompiledKernel) -> None:
        journal, plain, size = self._journal, self._plain, decision.plan.launch
        if (plain.kernel.hash, decision.plan.scope) not in journal.settled:
            outcome = decision.outcome
            if outcome.action != "does not fit":
                outcome = replace(outcome, message=f"{outcome.message} (from an earlier run)")
            if journal.verbosity > 1 or "axis" in journal.only:
                self._solver().report_on(plain, size, show=True)
            else:
                journal.results.postpone(lambda: self._solver().report_on(plain, size, show=False))
            journal.enter(self._label(size), replace(decision, outcome=outcome), None)
        self._use(decision.plan, build)

    def _settle(
        self, size: LaunchSize | None, decision: Decision, build: CompiledKernel, contest: Contest
    ) -> None:
        journal, plain = self._journal, self._plain.kernel
        is_for_ever = not (contest.candidates or contest.chooser.depends_on_launch)
        if self._is_a_stopgap and not is_for_ever:
            journal.enter(self._label(size), decision, contest.report, provisional=True)
            self._sound, self._pending = build, None
            return
        size = None if is_for_ever and not self._builds else size
        shown = decision = replace(decision, plan=replace(decision.plan, launch=size))
        if self._builds:
            message = f"for a launch of {size}, {decision.outcome.message}"
            shown = replace(decision, outcome=replace(decision.outcome, message=message))
        journal.enter(self._label(size), shown, contest.report)
        self._use(decision.plan, build)
        self._sound, self._pending = plain if decision.plain_is_usable else build, None
        if decision.lasting:
            self._kept.keep(decision)

    def _use(self, plan: KernelPlan, build: CompiledKernel) -> None:
        self._journal.settled.add((self._plain.kernel.hash, plan.scope))
        self._builds.append((plan.launch, self._plain.sizer.guarded(build, plan.facts)))

    def _label(self, size: LaunchSize | None) -> str:
        """The first decision revises the kernel's outcome, and each later one adds its own."""
        later = len(self._builds)
        return f"{self._plain.kernel.hash}{f' {size} {later}' * bool(later)}"
