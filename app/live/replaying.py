"""Answer a compilation from the loaded plan, and with Triton's own build where that has none."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ttsolve.compiler.dispatching import dispatching
from ttsolve.compiler.entrants import GuardedBuild, LaunchCall
from ttsolve.compiler.hooks import CompiledKernel, Request
from ttsolve.live.journal import Journal
from ttsolve.live.launches import LaunchSize, LaunchSizer
from ttsolve.live.plans import KernelPlan, stale_because
from ttsolve.live.replay import Rejected, compile_planned, compile_under, memory_of


def replayed(journal: Journal, request: Request) -> CompiledKernel:
    if request.obstacle:
        return request.plain()
    try:
        return _as_planned(journal, request)
    except Rejected as rejection:
        kernel = request.plain()
        message = f"its plan in {journal.plan_file} is refused: {rejection}"
        journal.record(kernel, "fell back", message)
        return kernel


def _as_planned(journal: Journal, request: Request) -> CompiledKernel:
    """A kernel's key shows only while it is compiled, which is in time for a mere schedule."""
    entries = Counter(each.key for each in journal.loaded)
    direct = {x.key: x for x in journal.loaded if entries[x.key] == 1 and not x.is_varied}
    first, key = compile_planned(request, direct, journal.salt)
    if not (plans := journal.loaded_for(key)):
        if key and (cause := stale_because(key, journal.loaded)):
            journal.record(first, "stale", f"its plan in {journal.plan_file} is stale: {cause}")
        return first
    sizer, builds = LaunchSizer(first), []
    for plan in plans:
        for fact in (each for each in plan.facts if each.position not in sizer.places):
            raise Rejected(f"there is no integer argument to guard at position {fact.position}")
        build = compile_under(request, plan) if plan.changes and key not in direct else first
        if plan.changes and (excess := memory_of(build).excess_over(journal.limit_of(request))):
            raise Rejected(f"it needs {excess}")
        builds.append((plan, sizer.guarded(build, plan.facts)))
    for plan, (build, _) in builds:
        if plan.changes:
            at = f" for a launch of {plan.launch}" * bool(plan.launch and len(plans) > 1)
            message = f"compiled as planned{at}, and not compared in this run: {plan.why}"
            journal.record(build, "replayed", message)
    general = [(plan, each.build) for plan, each in builds if not each.guard]
    _, shown = max(general, key=lambda each: each[0].work, default=(None, first))
    if len(general) == len(builds) == 1:
        return shown
    picker = _NearestEntry(builds, shown, sizer, journal.gpu_of(request).sms)
    others = [each.build for _, each in builds]
    return dispatching(shown, others, list(sizer.watched.values()), picker)


@dataclass(frozen=True)
class _NearestEntry:
    builds: list[tuple[KernelPlan, GuardedBuild]]
    general: CompiledKernel
    sizer: LaunchSizer
    sms: int

    def stopgap(self, call: LaunchCall) -> None:
        return None

    def pick(self, call: LaunchCall) -> list[GuardedBuild]:
        launch = self.sizer.seen(call)
        assert launch
        nearest = sorted(self.builds, key=lambda each: self._rank(each[0], launch.size))
        return [*(build for _, build in nearest), GuardedBuild(self.general)]

    def _rank(self, plan: KernelPlan, size: LaunchSize) -> tuple[bool, bool, float]:
        planned = plan.launch or size
        return not size.is_like(planned, self.sms), not plan.facts, size.distance_to(planned)
