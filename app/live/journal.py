"""What a session was asked to do, and what it has done so far."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ttsolve.ir.target import OnChipMemory
from ttsolve.live.plans import KernelPlan, Key, stale_because
from ttsolve.live.replay import Rejected, compile_planned, memory_of, salt_of
from ttsolve.options import Options
from ttsolve.reports.report import Report
from ttsolve.solver.machine.gpu import find_gpu, gpu_for_capability

if TYPE_CHECKING:
    from ttsolve.compiler.hooks import CompiledKernel, Request

_FALL_BACKS = ("fell back", "stale")


class PlanRefused(Exception):
    """Raised in a strict session, in place of falling back to Triton's own schedule."""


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
    """Of each build that was timed."""


@dataclass
class Session:
    """The results so far."""

    outcomes: list[KernelOutcome] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    """The analysis of each kernel as Triton alone compiles it."""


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
    loaded: dict[Key, KernelPlan]
    chosen: dict[Key, KernelPlan] = field(default_factory=dict)
    explanations: dict[str, str] = field(default_factory=dict)
    """By a build's hash: what to add to its `OutOfResources`."""
    results: Session = field(default_factory=Session)
    _recorded: set[tuple[str, str]] = field(default_factory=set)

    @property
    def salt(self) -> str:
        """Stands for all that decides which builds the program gets; empty if they are plain."""
        if not self.apply and self.plan_file is None:
            return ""
        decisive = (self.apply, self.measure, self.options, salt_of(self.loaded.values()))
        return hashlib.sha256(repr(decisive).encode()).hexdigest()[:16]

    def record(
        self,
        kernel: CompiledKernel,
        action: str,
        message: str,
        milliseconds: tuple[tuple[str, float], ...] = (),
    ) -> None:
        if action in _FALL_BACKS:
            if self.strict:
                raise PlanRefused(f"{kernel.name}: {message}")
            message += "; Triton's own schedule is used"
        if (kernel.hash, action) in self._recorded:
            return
        self._recorded.add((kernel.hash, action))
        outcome = KernelOutcome(kernel.name, action, message, kernel.metadata.shared, milliseconds)
        self.results.outcomes.append(outcome)
        if self.verbosity or action in _FALL_BACKS:
            print(f"ttsolve: {kernel.name}: {message}", file=sys.stderr)

    def replay(self, request: Request) -> CompiledKernel:
        """The kernel under the loaded plan, and as Triton makes it where that has none."""
        if request.obstacle:
            return request.plain()
        try:
            kernel, key = compile_planned(request, self.loaded, self.salt)
            plan = self.loaded.get(key) if key else None
            if plan and plan.changes:
                if excess := memory_of(kernel).excess_over(self._limit(request)):
                    raise Rejected(f"it needs {excess}")
                self.record(kernel, "replayed", f"compiled as planned: {plan.why}")
        except Rejected as rejection:
            kernel = request.plain()
            self.record(
                kernel, "fell back", f"its plan in {self.plan_file} is refused: {rejection}"
            )
            return kernel
        if key and not plan and (cause := stale_because(key, self.loaded.values())):
            self.record(kernel, "stale", f"its plan in {self.plan_file} is stale: {cause}")
        return kernel

    def _limit(self, request: Request) -> OnChipMemory:
        options, capability = self.options, request.target.capability
        gpu = find_gpu(options.gpu) if options.gpu else gpu_for_capability(capability)
        shared = gpu.shared_per_block if options.smem_limit is None else options.smem_limit
        return OnChipMemory(shared, gpu.tmem_columns)


ACTIVE: list[Journal] = []
"""The sessions in progress, innermost last."""
