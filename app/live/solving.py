"""Answer one of the program's compilations by analysing it and, if asked, improving it."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace

from ttsolve.batch.runner import analyze_kernel
from ttsolve.compiler import child
from ttsolve.compiler.hooks import CompiledKernel, Request, Unscheduled
from ttsolve.inputs.in_memory import from_compiled
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.errors import InputError
from ttsolve.live.choosing import Chooser, same_code
from ttsolve.live.deciding import Contest, settle
from ttsolve.live.journal import Journal, PlanRefused
from ttsolve.live.plans import Key, stale_because
from ttsolve.live.replay import compile_planned, key_of, salt_of
from ttsolve.reports.report import KernelReport, Report
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.races import rings_of


class Solver:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._seen: set[str] = set()
        self._undecided: dict[Key, Contest] = {}
        # Inductor compiles from several threads. A fork must not inherit a lock that one holds.
        self._locks: dict[int, threading.RLock] = {}

    def answer(self, request: Request) -> CompiledKernel:
        journal = self._journal
        if not request.target.is_nvidia:
            return request.plain()
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if journal.options.use_triton:
                child.start()
            found = None
            with suppress(Exception):  # if the kernel is at fault, Triton says so below
                found = None if request.obstacle else request.unscheduled()
            if found and key_of(found) in journal.loaded:
                return journal.replay(request)
            plain = request.plain()
            try:
                return self._solve(request, found, plain)
            except PlanRefused:
                raise
            except Exception as error:
                # The program must not fail because of its analysis.
                cause = str(error) if isinstance(error, InputError) else repr(error)
                self._add(Report(errors=(InputError(cause, plain.name),)))
                if journal.apply:
                    journal.record(plain, "fell back", "it could not be analysed")
                return plain

    def _solve(
        self, request: Request, found: Unscheduled | None, plain: CompiledKernel
    ) -> CompiledKernel:
        journal = self._journal
        contest = self._undecided.get(key_of(found)) if found else None
        if found and contest and not contest.decided:
            anew = replace(contest.chooser, request=request, found=found, plain=plain)
            return self._hold(contest.again(anew))
        plan = journal.chosen.get(key_of(found)) if found else None
        if plan and plan.changes and journal.apply:
            return compile_planned(request, {plan.key: plan}, salt_of([plan]))[0]
        if plan or plain.hash in self._seen:
            return plain
        kernel = from_compiled(plain, journal.options, found.text if found else None)
        report = self._analyze(kernel)
        chooser = found and Chooser(request, found, plain, kernel, report, journal.options)
        if chooser and journal.chooses:
            if cause := stale_because(key_of(chooser.found), journal.loaded.values()):
                print(f"ttsolve: {plain.name}: solved anew, since {cause}", file=sys.stderr)
            return self._choose(chooser)
        self._seen.add(plain.hash)
        if journal.chooses:
            reason = request.obstacle or "this Triton assigns no latencies for its target"
            journal.record(plain, "kept", f"left as it is: {reason}")
        if not journal.apply or (report.schedule and report.schedule.decided_faults):
            journal.show(report)
        if chooser and not chooser.plain_fits:
            can_fit = report.schedule and report.schedule.best is not None
            journal.explanations[plain.hash] = (
                "ttsolve has a schedule that fits: use --apply."
                if can_fit
                else chooser.why_nothing_fits()
            )
        return plain

    def _analyze(self, kernel: Kernel) -> KernelReport:
        faults = plan_check.ring_faults(rings_of(kernel.function))
        notes = (*kernel.notes, *(f"as Triton schedules it, {fault}" for fault in faults))
        journal = self._journal
        report = analyze_kernel(replace(kernel, notes=notes), journal.options, journal.only)
        self._add(Report((report,), report.errors))
        return report

    def _add(self, part: Report) -> None:
        for error in part.errors:
            print(f"ttsolve: error: {error}", file=sys.stderr)
        self._journal.results.report = Report.of([self._journal.results.report, part])

    def _choose(self, chooser: Chooser) -> CompiledKernel:
        journal = self._journal
        if journal.measure:
            baseline = chooser.baseline()
            if candidates := chooser.contenders(journal.measure, baseline):
                shown = baseline or candidates[0]
                return self._hold(Contest(journal, chooser, baseline, candidates, shown))
        chosen = chooser.recommended()
        if journal.apply and chosen.plan.changes:
            baseline = chooser.baseline()
            if not same_code(chosen, baseline):
                return self._hold(Contest(journal, chooser, baseline, [chosen], chosen))
        settle(journal, chooser, chosen)
        if not chosen.plan.changes:
            self._seen.add(chooser.plain.hash)
        return chosen.compiled if journal.apply else chooser.plain

    def _hold(self, contest: Contest) -> CompiledKernel:
        """No check of the IR sees a fault of ptxas, and no model is sure of a gain."""
        self._undecided[key_of(contest.chooser.found)] = contest
        return contest.kernel()
