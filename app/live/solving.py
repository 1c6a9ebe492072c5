"""Answer one of the program's compilations by analysing it and, if asked, improving it."""

from __future__ import annotations

import re
import sys
import threading
from contextlib import suppress
from dataclasses import replace

from ttsolve.batch.runner import analyze_kernel
from ttsolve.compiler import child
from ttsolve.compiler.first_launch import Findings, try_at_first_launch
from ttsolve.compiler.hooks import CompiledKernel, Request, Unscheduled
from ttsolve.inputs.in_memory import from_compiled
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.rings import rings_of
from ttsolve.ir.errors import InputError
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.text.printer import print_op
from ttsolve.ir.types import pointee
from ttsolve.live.choosing import Candidate, Chooser
from ttsolve.live.journal import Journal, PlanRefused
from ttsolve.live.plans import stale_because
from ttsolve.live.replay import compile_planned, key_of, memory_of, salt_of
from ttsolve.reports import terminal
from ttsolve.reports.report import KernelReport, Report
from ttsolve.solver.schedule import plan_check

_WRONG = "gives other results than the build it was compared with"


class Solver:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._seen: set[str] = set()
        self._lock = threading.RLock()  # Inductor compiles from several threads

    def answer(self, request: Request) -> CompiledKernel:
        journal = self._journal
        if not request.target.is_nvidia:
            return request.plain()
        with self._lock:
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
        if journal.verbosity:
            terminal.print_kernel(report, journal.verbosity > 1, stderr=True)
        self._add(Report((report,), report.errors))
        return report

    def _add(self, part: Report) -> None:
        for error in part.errors:
            print(f"ttsolve: error: {error}", file=sys.stderr)
        self._journal.results.report = Report.of([self._journal.results.report, part])

    def _choose(self, chooser: Chooser) -> CompiledKernel:
        journal = self._journal
        obstacle = _obstacle_to_launching(chooser.kernel)
        if journal.measure and not obstacle:
            contenders = chooser.contenders(journal.measure)
            if len(contenders) > 1:
                return self._race(chooser, contenders)
        variant = chooser.recommended()
        remark = f" (not timed: {obstacle})" if journal.measure and obstacle else ""
        self._settle(chooser, variant, remark)
        if not journal.apply:
            return chooser.plain
        if variant.plan.changes and not obstacle and (baseline := chooser.baseline()):
            self._compare(chooser, variant, baseline)
        return variant.compiled

    def _compare(self, chooser: Chooser, variant: Candidate, baseline: Candidate) -> None:
        """No check of the IR can see a fault in what comes after it, such as in ptxas."""

        def choose(findings: Findings) -> int:
            if not findings.wrong:
                return 1
            chooser.refusals = [f"{variant.plan.why} {_WRONG}"]
            self._settle(chooser, baseline, "")
            return 0

        try_at_first_launch([baseline.compiled, variant.compiled], 1, False, choose)

    def _race(self, chooser: Chooser, contenders: list[Candidate]) -> CompiledKernel:
        def choose(findings: Findings) -> int:
            chooser.refusals = [f"{contenders[at].plan.why} {_WRONG}" for at in findings.wrong]
            times = findings.milliseconds
            if findings.obstacle:
                self._settle(chooser, contenders[0], f" (not timed: {findings.obstacle})")
                return 0
            best = min(times, key=times.__getitem__)
            remark = f"; measured {times[best]:.4f} ms, the fastest of {len(times)} builds"
            if best and not contenders[0].plan.changes:
                remark += f" and {times[0] / times[best]:.2f}x as fast as Triton's own"
            table = tuple((contenders[at].plan.why, time) for at, time in times.items())
            winner = contenders[best]
            plan = replace(winner.plan, why=f"{winner.plan.why}, fastest when timed")
            self._settle(chooser, replace(winner, plan=plan), remark, table)
            return best

        try_at_first_launch([each.compiled for each in contenders], 0, True, choose)
        return contenders[0].compiled

    def _settle(
        self,
        chooser: Chooser,
        variant: Candidate,
        remark: str,
        milliseconds: tuple[tuple[str, float], ...] = (),
    ) -> None:
        journal, plain, plan = self._journal, chooser.plain, variant.plan
        refusals = "; ".join(dict.fromkeys(chooser.refusals))
        remark += "".join(f" ({each})" for each in dict.fromkeys(chooser.remarks))
        if plan.changes:
            action = "applied" if journal.apply else "planned"
            message = f"{action} {plan.why}: {_memory_change(plain, variant.compiled)}{remark}"
            message += f" (passed over: {refusals})" if refusals else ""
        elif not chooser.plain_fits:
            action, message = "does not fit", chooser.why_nothing_fits()
            journal.explanations[plain.hash] = message
        elif refusals or chooser.report.schedule is None:
            action, message = "fell back", refusals or "its loops could not be analysed"
        else:
            action, message = "kept", f"kept as Triton compiles it{remark}"
        journal.record(variant.compiled, action, message, milliseconds)
        if plan.changes or loops_of((chooser.kernel.before or chooser.kernel).function):
            journal.chosen[plan.key] = plan
        else:  # nothing to plan, and its other configurations would look stale
            self._seen.add(plain.hash)


def _memory_change(plain: CompiledKernel, changed: CompiledKernel) -> str:
    before, after = memory_of(plain), memory_of(changed)
    text = f"shared memory {before.shared:,} -> {after.shared:,} bytes"
    return text + f", tensor memory {before.tmem} -> {after.tmem} columns" * (before.tmem > 0)


def _obstacle_to_launching(kernel: Kernel) -> str | None:
    """Trial launches are possible only if all that they do can be undone."""
    for op in kernel.module.op.walk():
        loads_pointers = op.name == "tt.load" and pointee(op.result.type)
        if op.name == "tt.int_to_ptr" or loads_pointers:
            return "it may write through pointers that are not among its arguments"
        if op.name == "tt.print":
            return "it prints"
        opaque = effects.of(op).opaque and op.name != "tt.call"  # the callee is walked too
        system_wide = op.name in ops.ATOMICS and re.search(r"\bsys,", print_op(op))
        if opaque or system_wide or op.attrs.get("isVolatile"):
            return "it may signal to, or wait for, another device"
    return None
