"""What a session was asked to do, and what it has done so far."""

from __future__ import annotations

import hashlib
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ttsolve.ir.target import OnChipMemory
from ttsolve.live.plan_keeper import PlanKeeper
from ttsolve.live.plans import KernelPlan, Key, Scope
from ttsolve.live.replay import salt_of
from ttsolve.options import Options
from ttsolve.reports.report import KernelReport, Report
from ttsolve.solver.machine.gpu import Gpu, dump_gpu, find_gpu, gpu_for_capability

if TYPE_CHECKING:
    from ttsolve.compiler.hooks import CompiledKernel, Request

_FALL_BACKS = ("fell back", "stale")


class PlanRefused(Exception):
    """Raised in a strict session, in place of falling back or of launching an uncompared build."""


@dataclass(frozen=True)
class KernelOutcome:
    """What became of one compiled kernel."""

    name: str
    action: str
    """"applied", "planned", "replayed", "kept", "fell back", "stale" or "does not fit"."""
    message: str
    shared: int
    """Bytes, in the build that the message is about."""
    milliseconds: tuple[tuple[str, float], ...] = ()
    """Of each build that was timed, the baseline first. All gave the same results."""


@dataclass(frozen=True)
class Decision:
    """The choice among a kernel's builds, for one size of launch."""

    plan: KernelPlan
    outcome: KernelOutcome
    has_entry: bool
    """In a saved plan."""
    plain_is_usable: bool
    uncompared: bool = False
    lasting: bool = True
    """Whether another process would find the same: nothing passing stood in its way."""


class Session:
    """The results so far."""

    def __init__(self) -> None:
        self.outcomes: list[KernelOutcome] = []
        self._report = Report()
        self._postponed: list[Callable[[], object]] = []

    @property
    def report(self) -> Report:
        """The analysis of each kernel as Triton alone compiles it."""
        while self._postponed:
            self._postponed.pop(0)()
        return self._report

    def add(self, part: Report) -> None:
        self._report = Report.of([self._report, part])

    def postpone(self, analyze: Callable[[], object]) -> None:
        """A kernel that an earlier process decided is analysed only if the report is read."""
        self._postponed.append(analyze)


@dataclass(kw_only=True)
class Journal:
    options: Options
    only: frozenset[str]
    apply: bool
    chooses: bool
    """Whether schedules are chosen, be it only for saving them."""
    measure: int
    strict: bool
    verbosity: int
    plan_file: str | None
    loaded: tuple[KernelPlan, ...]
    keeper: PlanKeeper | None
    process: int = field(default_factory=os.getpid)
    chosen: dict[Scope, KernelPlan] = field(default_factory=dict)
    explanations: dict[str, str] = field(default_factory=dict)
    """By a build's hash: what to add to its `OutOfResources`."""
    results: Session = field(default_factory=Session)
    settled: set[tuple[str, Scope]] = field(default_factory=set)
    """The kernels and launches whose decision has been entered."""
    has_waiting_kernel: bool = False
    """Whether the program has a kernel that may run until a later one is launched."""
    _locks: dict[int, threading.RLock] = field(default_factory=dict)
    _places: dict[str, int] = field(default_factory=dict)
    """By kernel, its place among the outcomes."""
    _unsaid: dict[str, tuple[KernelOutcome, KernelReport | None]] = field(default_factory=dict)

    @property
    def lock(self) -> threading.RLock:
        """Threads compile side by side. A fork must not inherit a lock that one of them holds."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @cached_property
    def salt(self) -> str:
        """Stands for all that decides which builds the program gets; empty if they are plain."""
        if not self.apply and self.plan_file is None:
            return ""
        gpu = self.options.gpu and dump_gpu(find_gpu(self.options.gpu))
        decisive = (self.apply, self.measure, self.options, gpu, salt_of(self.loaded))
        return hashlib.sha256(repr(decisive).encode()).hexdigest()[:16]

    def record(self, kernel: CompiledKernel, action: str, message: str) -> None:
        outcome = KernelOutcome(kernel.name, action, message, kernel.metadata.shared)
        with self.lock:
            self.note(f"{kernel.hash} {action}", outcome)

    def enter(
        self,
        label: str,
        decision: Decision,
        report: KernelReport | None,
        *,
        provisional: bool = False,
    ) -> None:
        """Raises `PlanRefused` where a strict session does not accept it."""
        with self.lock:
            if decision.outcome.action == "does not fit":
                self.explanations[label] = decision.outcome.message
            if decision.has_entry:
                self.choose(decision.plan)
            self.note(label, decision.outcome, report, provisional, decision.uncompared)

    def note_silently(self, kernel: str, outcome: KernelOutcome) -> None:
        with self.lock:
            if kernel not in self._places:
                self._places[kernel] = len(self.results.outcomes)
                self.results.outcomes.append(outcome)

    def say(self, name: str, message: str) -> None:
        if self.verbosity:
            print(f"ttsolve: {name}: {message}", file=sys.stderr)

    def note(
        self,
        kernel: str,
        outcome: KernelOutcome,
        report: KernelReport | None = None,
        provisional: bool = False,
        warn: bool = False,
    ) -> None:
        """A kernel has one outcome. A provisional one is printed only if no other follows."""
        falls_back = outcome.action in _FALL_BACKS
        if self.strict and (warn or falls_back):
            self._unsaid.pop(kernel, None)
            refusal = replace(outcome, action="fell back", message=f"refused: {outcome.message}")
            if kernel in self._places:
                self.results.outcomes[self._places[kernel]] = refusal
            raise PlanRefused(f"{outcome.name}: {outcome.message}")
        if falls_back:
            outcome = replace(outcome, message=f"{outcome.message}; Triton's own schedule is used")
        outcomes = self.results.outcomes
        place = self._places.setdefault(kernel, len(outcomes))
        if outcomes[place : place + 1] == [outcome]:
            return
        outcomes[place : place + 1] = [outcome]
        self._unsaid.pop(kernel, None)
        if provisional:
            self._unsaid[kernel] = outcome, report
        elif self.verbosity or warn or falls_back:
            self._say(outcome, report)

    def say_the_rest(self) -> None:
        while self._unsaid and self.verbosity:
            self._say(*self._unsaid.pop(next(iter(self._unsaid))))

    def show(self, report: KernelReport) -> None:
        if self.verbosity:
            from ttsolve.reports import terminal  # a replay loads no solver

            terminal.print_kernel(report, self.verbosity > 1, stderr=True)

    def _say(self, outcome: KernelOutcome, report: KernelReport | None) -> None:
        is_dealt_with = self.apply and outcome.action != "does not fit"
        if report and (not is_dealt_with or self.verbosity > 1 or "axis" in self.only):
            self.show(report)
        print(f"ttsolve: {outcome.name}: {outcome.message}", file=sys.stderr)

    def choose(self, plan: KernelPlan) -> None:
        with self.lock:
            self.chosen[plan.scope] = plan
            if self.keeper:
                self.keeper.add(plan, self.loaded)

    def has_chosen_for(self, key: Key) -> bool:
        with self.lock:
            return any(each.key == key for each in self.chosen.values())

    def loaded_for(self, key: Key | None) -> list[KernelPlan]:
        return [each for each in self.loaded if each.key == key]

    def gpu_of(self, request: Request) -> Gpu:
        name = self.options.gpu
        return find_gpu(name) if name else gpu_for_capability(request.target.capability)

    def limit_of(self, request: Request) -> OnChipMemory:
        options, gpu = self.options, self.gpu_of(request)
        shared = gpu.shared_per_block if options.smem_limit is None else options.smem_limit
        return OnChipMemory(shared, gpu.tmem_columns)


ACTIVE: list[Journal] = []
"""The sessions in progress, innermost last."""
