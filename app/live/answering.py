"""Answer the program's compilations: from a plan, from earlier results, or from the solver."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ttsolve.compiler import child
from ttsolve.compiler.hooks import CompiledKernel, Request
from ttsolve.live.adapting import AdaptiveKernel
from ttsolve.live.compiled import PlainBuild, unscheduled
from ttsolve.live.journal import Journal
from ttsolve.live.launches import may_wait_for_a_later_launch
from ttsolve.live.replay import key_of
from ttsolve.live.replaying import replayed

if TYPE_CHECKING:
    from ttsolve.live.solving import Solver


class Answerer:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._solver: Solver | None = None

    def answer(self, request: Request) -> CompiledKernel:
        journal = self._journal
        # A request is kept as long as its kernel, and the launch's tensors must not be.
        launch, request = request.launch, replace(request, launch=None)
        if request.target.is_amd:
            plain = PlainBuild(request, request.plain())
            self.solver().describe(plain, None)
            return plain.kernel
        if not request.target.is_nvidia:
            return request.plain()
        found = unscheduled(request) if journal.loaded and journal.chooses else None
        if (journal.plan_file and not journal.chooses) or (
            found and journal.loaded_for(key_of(found))
        ):
            return self._watched(replayed(journal, request))
        plain = PlainBuild(request, self._watched(request.plain()))
        seen = plain.first_launch = plain.sizer.seen(launch)
        if journal.apply and not request.obstacle:
            return AdaptiveKernel(journal, plain, self.solver).kernel(launch)
        self.solver().describe(plain, seen.size if seen else None)
        return plain.kernel

    def solver(self) -> Solver:
        if self._journal.options.use_triton:
            child.start()
        from ttsolve.live.solving import Solver

        with self._journal.lock:
            self._solver = self._solver or Solver(self._journal)
            return self._solver

    def _watched(self, kernel: CompiledKernel) -> CompiledKernel:
        if self._journal.apply and may_wait_for_a_later_launch(kernel):
            self._journal.has_waiting_kernel = True
        return kernel
