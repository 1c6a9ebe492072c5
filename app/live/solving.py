"""Analyse one of the program's kernels for a launch, and find the builds that may be better."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ttsolve.batch.runner import analyze_kernel
from ttsolve.compiler.first_launch import why_never_tried
from ttsolve.compiler.hooks import CompiledKernel, Unscheduled
from ttsolve.inputs.in_memory import from_compiled
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.errors import InputError
from ttsolve.live import varying
from ttsolve.live.choosing import Candidate, Chooser, same_code
from ttsolve.live.compiled import PlainBuild
from ttsolve.live.deciding import Contest
from ttsolve.live.heats import IN_HEATS, seconds_left
from ttsolve.live.journal import Journal, PlanRefused
from ttsolve.live.launches import LaunchSize, SeenLaunch, for_launch
from ttsolve.live.plans import KernelPlan, stale_because
from ttsolve.live.replay import Rejected, key_of, memory_of, read
from ttsolve.options import Options
from ttsolve.reports.report import KernelReport, Report
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.races import rings_of

_OP_SCHEDULES_RACED = 4
_LEAST_SECONDS_FOR_OPS = 1.0  # for the search, and again for each schedule that is built


class Solver:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._described: set[str] = set()
        self._reported: set[str] = set()
        self._advised: set[str] = set()
        self._contests: dict[tuple[object, ...], Contest] = {}

    def contest(self, plain: PlainBuild, launch: SeenLaunch | None) -> Contest | None:
        """The builds to try at this launch. `None` if Triton's own has to do."""
        size = launch.size if launch else None
        if not (found := plain.found):
            self.describe(plain, size)
            return None
        with self._never_failing(plain.kernel):
            options = for_launch(self._journal.options, size)
            asked: tuple[object, ...] = key_of(found), options.grid, options.trip_count
            if options.search != ("latencies",):
                asked += IN_HEATS.get(), launch and (launch.trips, *launch.integers.values())
            if known := self._contests.get(asked):
                anew = replace(
                    known.chooser, request=plain.request, found=found, plain=plain.kernel
                )
                return known.again(anew)
            self._contests[asked] = self._field(plain, self._chooser(plain, size), launch)
            return self._contests[asked]
        return None

    def for_heats(self, plain: PlainBuild, launch: SeenLaunch) -> Candidate | None:
        """With facts, which change an autotuner's ranking too much to be left for its finalists."""
        with suppress(Exception):  # it is said if the configuration becomes a finalist
            if not why_never_tried(plain.kernel) and (ground := self._with_facts(plain, launch)):
                _, build = varying.tritons_build(plain, ground)
                if not memory_of(build).excess_over(self._journal.limit_of(plain.request)):
                    return Candidate(ground, build, keeps_order=False)
        return None

    def describe(self, plain: PlainBuild, size: LaunchSize | None) -> None:
        """Report on a kernel that the program gets as it is, and plan for it if that is asked."""
        journal, kernel = self._journal, plain.kernel
        with journal.lock, self._never_failing(kernel):
            if kernel.hash in self._described:
                return
            self._described.add(kernel.hash)
            if plain.found and journal.chooses:
                if not journal.has_chosen_for(key_of(plain.found)):
                    chooser = self._chooser(plain, size)
                    alone = Contest(chooser, None, [], chooser.recommended(), applies=False)
                    journal.enter(kernel.hash, alone.unopposed(), chooser.report)
            elif plain.found:
                chooser = self._chooser(plain, size)
                journal.show(chooser.report)
                if not chooser.plain_fits:
                    journal.explanations[kernel.hash] = _way_out(chooser)
            else:
                _, report = self._analysis(plain, size, None)
                if journal.chooses:
                    lacking = "this Triton assigns no latencies for its target"
                    reason = plain.request.obstacle or lacking
                    journal.record(kernel, "kept", f"left as it is: {reason}")
                if not journal.apply or (report.schedule and report.schedule.decided_faults):
                    journal.show(report)

    def report_on(self, plain: PlainBuild, size: LaunchSize | None, show: bool) -> None:
        """Compiles nothing in this process, so the session may be over."""
        try:
            _, report = self._analysis(plain, size, None)
        except Exception as error:
            self._add_error(error, plain.kernel)
        else:
            if show:
                self._journal.show(report)

    def _analysis(
        self, plain: PlainBuild, size: LaunchSize | None, found: Unscheduled | None
    ) -> tuple[Kernel, KernelReport]:
        journal = self._journal
        options = self._to_analyse(size)
        with journal.lock:  # Z3 is not for threads
            kernel = _kernel_of(plain.kernel, options, found, journal.options)
            faults = plan_check.ring_faults(rings_of(kernel.function))
            notes = (*kernel.notes, *(f"as Triton schedules it, {fault}" for fault in faults))
            notes += (f"solved for a launch of {size}",) if size else ()
            if plain.first_launch:
                kernel = replace(kernel, launched_with=plain.first_launch.integers)
            if journal.apply or kernel.name in self._advised:
                kernel = replace(kernel, recipe=None)  # an autotuner has many that do not fit
            report = analyze_kernel(replace(kernel, notes=notes), options, journal.only)
            self._advised.update([kernel.name] * bool(report.memory and report.memory.advice))
            kernel = replace(kernel, recipe=None)
            if plain.kernel.hash not in self._reported:
                self._reported.add(plain.kernel.hash)
                self._add(Report((report,), report.errors))
        return kernel, report

    def _chooser(self, plain: PlainBuild, size: LaunchSize | None) -> Chooser:
        journal, found = self._journal, plain.found
        assert found
        if cause := stale_because(key_of(found), journal.loaded):
            print(f"ttsolve: {found.name}: solved anew, since {cause}", file=sys.stderr)
        options = for_launch(journal.options, size)
        kernel, report = self._analysis(plain, size, found)
        ground = KernelPlan(key_of(found))
        return Chooser(plain.request, ground, found, plain.kernel, kernel, report, options)

    def _to_analyse(self, size: LaunchSize | None) -> Options:
        """Under `--apply`, a trial chooses among the builds of the wider searches."""
        options = for_launch(self._journal.options, size)
        return replace(options, search=("latencies",)) if self._journal.apply else options

    def _field(self, plain: PlainBuild, chooser: Chooser, launch: SeenLaunch | None) -> Contest:
        """Each search gives its candidates here. None is used unless it wins a trial."""
        if not chooser.plain_is_usable:
            return self._of_rescues(plain, chooser, launch)
        if not (launch and self._is_worth_more(plain, chooser)):
            return self._of_latencies(chooser)
        own, ground = chooser.tritons_own, chooser
        try:
            if facts := self._with_facts(plain, launch):
                ground = self._chooser_on(plain, chooser, facts)
        except Rejected as rejection:
            chooser.remarks.append(f"no build with facts: {rejection}")
        latencies = self._of_latencies(ground)
        more = [*filter(None, [latencies.baseline]), *latencies.candidates]
        more += self._of_wider_searches(plain, ground, launch)
        return Contest(chooser, own, [], own).with_more(more)

    def _of_rescues(
        self, plain: PlainBuild, chooser: Chooser, launch: SeenLaunch | None
    ) -> Contest:
        """They have no facts, since a launch that fails the guard would have no build."""
        contest = self._of_latencies(chooser)
        if contest.shown.plan.changes:
            is_worth_more = launch and self._is_worth_more(plain, chooser)
            more = self._of_wider_searches(plain, chooser, launch) if is_worth_more else []
            return contest.with_more(more)
        if IN_HEATS.get() and chooser.options.searches("all"):
            return contest
        more = self._of_wider_searches(plain, chooser, launch)
        return Contest(chooser, None, more, more[0]) if more else contest

    def _is_worth_more(self, plain: PlainBuild, chooser: Chooser) -> bool:
        if IN_HEATS.get() or chooser.options.search == ("latencies",) or plain.sizer.is_elementwise:
            return False
        if obstacle := why_never_tried(plain.kernel):
            chooser.remarks.append(f"no wider search, since no trial is possible: {obstacle}")
        return not obstacle

    def _with_facts(self, plain: PlainBuild, launch: SeenLaunch) -> KernelPlan | None:
        if not (plain.found and self._journal.options.searches("facts")):
            return None
        with self._journal.lock:
            facts = varying.facts_at(plain, launch)
        if not facts:
            return None
        return KernelPlan(key_of(plain.found), why=varying.in_words(facts), facts=facts)

    def _chooser_on(self, plain: PlainBuild, chooser: Chooser, ground: KernelPlan) -> Chooser:
        """What it has to say is said with the first chooser's."""
        found, build = varying.tritons_build(plain, ground)
        options = replace(chooser.options, search=("latencies",))
        kernel = replace(_kernel_of(build, options, found, chooser.options), recipe=None)
        with self._journal.lock:
            report = analyze_kernel(kernel, options, ("schedule", "memory"))
        return replace(
            chooser, ground=ground, found=found, plain=build, kernel=kernel, report=report
        )

    def _of_wider_searches(
        self, plain: PlainBuild, chooser: Chooser, launch: SeenLaunch | None
    ) -> list[Candidate]:
        more: list[Candidate] = []
        options, better = chooser.options, None
        if options.searches("options"):
            is_given = launch is None or self._journal.options.trip_count
            trips = launch.trips if launch and not is_given else ()
            more, result = varying.option_contenders(chooser, trips)
            # Roles need warp groups to share out, so they go with more warps where those gain.
            if result.to_paste and result.to_paste.options.num_warps > result.own.num_warps:
                better = result.to_paste.options._replace(maxnreg=result.own.maxnreg)
        count = self._journal.measure or _OP_SCHEDULES_RACED
        if seconds := _seconds_for_ops(chooser, count):
            if better:
                why = ", ".join(filter(None, (f"with {better}", chooser.ground.why)))
                with suppress(Rejected):
                    ground = replace(chooser.ground, options=better, why=why)
                    chooser = self._chooser_on(plain, chooser, ground)
            more += chooser.op_contenders(count, seconds)
        return more

    def _of_latencies(self, chooser: Chooser) -> Contest:
        if chooser.plain_is_usable and not chooser.options.searches("latencies"):
            return Contest(chooser, chooser.tritons_own, [], chooser.tritons_own)
        if count := self._journal.measure:
            baseline = chooser.baseline()
            if candidates := chooser.contenders(count, baseline):
                return Contest(chooser, baseline, candidates, baseline or candidates[0])
        chosen = chooser.recommended()
        baseline = chooser.baseline() if chosen.plan.changes else chosen
        candidates = [] if same_code(chosen, baseline) else [chosen]
        return Contest(chooser, baseline, candidates, chosen)

    @contextmanager
    def _never_failing(self, kernel: CompiledKernel) -> Iterator[None]:
        """The program must not fail because of its analysis."""
        try:
            yield
        except PlanRefused:
            self._described.discard(kernel.hash)
            raise
        except Exception as error:
            self._add_error(error, kernel)
            if self._journal.apply:
                self._journal.record(kernel, "fell back", "it could not be analysed")

    def _add_error(self, error: Exception, kernel: CompiledKernel) -> None:
        cause = str(error) if isinstance(error, InputError) else repr(error)
        self._add(Report(errors=(InputError(cause, kernel.name),)))

    def _add(self, part: Report) -> None:
        for error in part.errors:
            print(f"ttsolve: error: {error}", file=sys.stderr)
        with self._journal.lock:
            self._journal.results.add(part)


def _kernel_of(
    build: CompiledKernel, options: Options, found: Unscheduled | None, asked: Options
) -> Kernel:
    kernel = from_compiled(build, options, found.text if found else None)
    if found and asked.searches("options") and "ttir" in build.asm:  # other warps start from it
        return replace(kernel, ttir=read(build.asm["ttir"], build.name)[0])
    return kernel


def _seconds_for_ops(chooser: Chooser, count: int) -> float:
    """0 for no search. Under `all`, it must have room to gain, and time within a tuning."""
    options, schedule = chooser.options, chooser.report.schedule
    if not options.searches("all"):
        return options.time_limit if options.searches("ops") else 0
    if not schedule or (chooser.plain_is_usable and not schedule.room):
        return 0
    seconds = seconds_left() / (count + 2)  # the search, each build, and the trial
    if seconds < _LEAST_SECONDS_FOR_OPS:
        chooser.remarks.append("the tuning left no time to schedule every op; --search roles does")
        return 0
    return min(seconds, options.time_limit)


def _way_out(chooser: Chooser) -> str:
    schedule = chooser.report.schedule
    if schedule and schedule.best is not None:
        return "ttsolve has a schedule that fits: use --apply."
    return chooser.why_nothing_fits()
