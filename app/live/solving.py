"""Analyse one of the program's kernels for a launch, and find the builds that may be better."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ttsolve.batch.runner import analyze_kernel
from ttsolve.compiler.hooks import CompiledKernel, Unscheduled
from ttsolve.inputs.in_memory import from_compiled
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.errors import InputError
from ttsolve.live.choosing import Chooser, same_code
from ttsolve.live.compiled import PlainBuild
from ttsolve.live.deciding import Contest
from ttsolve.live.journal import Journal, PlanRefused
from ttsolve.live.launches import LaunchSize, for_launch
from ttsolve.live.plans import Key, stale_because
from ttsolve.live.replay import key_of
from ttsolve.reports.report import KernelReport, Report
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.races import rings_of

_OP_SCHEDULES_RACED = 4


class Solver:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._described: set[str] = set()
        self._reported: set[str] = set()
        self._advised: set[str] = set()
        self._contests: dict[tuple[Key, int | None, int | None, bool], Contest] = {}

    def contest(self, plain: PlainBuild, size: LaunchSize | None, quick: bool) -> Contest | None:
        """The builds to try at a launch of this size. `None` if Triton's own has to do."""
        if not (found := plain.found):
            self.describe(plain, size)
            return None
        with self._never_failing(plain.kernel):
            options = for_launch(self._journal.options, size)
            asked = key_of(found), options.grid, options.trip_count, quick
            if known := self._contests.get(asked):
                anew = replace(
                    known.chooser, request=plain.request, found=found, plain=plain.kernel
                )
                return known.again(anew)
            self._contests[asked] = self._field(self._chooser(plain, size), quick)
            return self._contests[asked]
        return None

    def describe(self, plain: PlainBuild, size: LaunchSize | None) -> None:
        """Report on a kernel that the program gets as it is, and plan for it if that is asked."""
        journal, kernel = self._journal, plain.kernel
        with journal.lock, self._never_failing(kernel):
            if kernel.hash in self._described:
                return
            self._described.add(kernel.hash)
            if plain.found and journal.chooses:
                if key_of(plain.found) not in journal.chosen:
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
        options = for_launch(journal.options, size)
        if journal.apply:
            options = options.without_ops  # a trial chooses among those
        with journal.lock:  # Z3 is not for threads
            kernel = from_compiled(plain.kernel, options, found.text if found else None)
            faults = plan_check.ring_faults(rings_of(kernel.function))
            notes = (*kernel.notes, *(f"as Triton schedules it, {fault}" for fault in faults))
            notes += (f"solved for a launch of {size}",) if size else ()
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
        if cause := stale_because(key_of(found), journal.loaded.values()):
            print(f"ttsolve: {found.name}: solved anew, since {cause}", file=sys.stderr)
        options = for_launch(journal.options, size)
        kernel, report = self._analysis(plain, size, found)
        return Chooser(plain.request, found, plain.kernel, kernel, report, options)

    def _field(self, chooser: Chooser, quick: bool) -> Contest:
        """Each search gives its candidates here. None is used unless it wins a trial."""
        contest = self._of_latencies(chooser)
        is_stuck = not (chooser.plain_is_usable or contest.shown.plan.changes)
        if not chooser.options.searches("ops") or (quick and not is_stuck):
            return contest
        more = chooser.op_contenders(self._journal.measure or _OP_SCHEDULES_RACED)
        return Contest(
            chooser,
            chooser.baseline(),
            [*contest.candidates, *more],
            more[0] if more and is_stuck else contest.shown,
        )

    def _of_latencies(self, chooser: Chooser) -> Contest:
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


def _way_out(chooser: Chooser) -> str:
    schedule = chooser.report.schedule
    if schedule and schedule.best is not None:
        return "ttsolve has a schedule that fits: use --apply."
    return chooser.why_nothing_fits()
