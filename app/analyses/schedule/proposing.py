"""The schedule that a user's heuristic gives a kernel, scored as the solver's own are."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.analyses.schedule.result import Proposed
from ttsolve.analyses.schedule.totals import Totals
from ttsolve.inputs.heuristic import latencies_from
from ttsolve.ir.problems.schedule import Assignment
from ttsolve.ir.target import OnChipMemory
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.confirm import Scored
from ttsolve.solver.schedule.facts import LatencyHeuristic, facts_of
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.space import describe
from ttsolve.solver.status import gap


class ProposedSchedule:
    """`scored` is `None` if the schedule is not allowed, and `refusal` then says why."""

    def __init__(self, heuristic: LatencyHeuristic, model: KernelModel, totals: Totals) -> None:
        self._model = model
        self._latencies = tuple(
            latencies_from(heuristic, facts_of(model, at)) if space.loads else ()
            for at, space in enumerate(model.spaces)
        )
        pairs = zip(model.spaces, self._latencies, strict=True)
        assignment = tuple(space.with_latencies(latencies) for space, latencies in pairs)
        self.scored: Scored | None = None
        self.refusal = next(self._broken_rules(assignment), None) or self._score(assignment, totals)

    def beside(self, best: Scored | None) -> Proposed:
        if not self.scored:
            return Proposed(load_latencies=self._latencies, refusal=self.refusal)
        total = self.scored.score.total
        return Proposed(
            load_latencies=self._latencies,
            total=total,
            gap=max(gap(total, best.score.total), 0) if best else None,
            plans=tuple(self._model.plans(self.scored.assignment)),
        )

    def _broken_rules(self, assignment: Assignment) -> Iterator[str]:
        """Only the first counts: what follows it takes it to hold."""
        model = self._model
        for space, values in zip(model.spaces, assignment, strict=True):
            for load, latency in space.latencies(values).items():
                if latency not in (options := space.options[load]):
                    why = space.held.get(load) or (
                        f"--max-stages is {space.max_stages}"
                        if latency >= space.max_stages
                        else f"it can have {', '.join(map(str, options))}"
                    )
                    yield f"{describe(load)} cannot have latency {latency}: {why}"
        yield from (f"it breaks a rule: {x}" for x in score(model.problem, assignment).broken)
        yield from filter(None, [model.objection(assignment)])

    def _score(self, assignment: Assignment, totals: Totals) -> str | None:
        problem = self._model.problem
        try:
            measured = totals(assignment)
        except TimeoutError:
            measured = self._model.footprint.totals(assignment)
        if measured is None:
            return "Triton does not compile it as planned"
        limit = OnChipMemory(problem.shared_limit, problem.tmem_limit)
        if excess := OnChipMemory(*measured).excess_over(limit):
            return f"it needs {excess}"
        scored = score(problem, assignment, *measured)
        self.scored = Scored(assignment, scored, totals.is_estimate(assignment))
        return None
