"""The fewest cycles for each amount of shared memory, and Triton's own for each `num_stages`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ttsolve.analyses.schedule.reading import Loops
from ttsolve.analyses.schedule.result import CurvePoint, pareto_front
from ttsolve.analyses.schedule.totals import Totals, TritonsBuild
from ttsolve.compiler.child import TritonFailed
from ttsolve.compiler.trial import trial_compile
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.core import Op
from ttsolve.ir.problems.schedule import Assignment
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.text.printer import print_module
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.confirm import Scored
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.search import trade_off
from ttsolve.solver.status import Limit

_OWN_STAGES = "tt.num_stages"


class TradeOff:
    """Each point's bytes are Triton's where it can be asked in time, and else marked estimated."""

    def __init__(
        self, kernel: Kernel, loops: Loops, model: KernelModel, totals: Totals, limit: Limit
    ) -> None:
        self._kernel, self._loops, self._model, self._limit = kernel, loops, model, limit
        self._totals = totals
        self._num_stages = loops.likely_num_stages or model.setting.num_stages
        deepest = max([self._num_stages, *(space.max_stages for space in model.spaces)])
        self._counts = sorted({self._num_stages, *range(1, deepest + 1)})

    def optima(self, best: Scored | None) -> list[CurvePoint]:
        """From the largest to the smallest."""
        model, problem = self._model, self._model.problem
        # Where the model's bytes are too high, schedules that it takes to overflow may fit.
        excess = score(problem, best.assignment).shared - best.score.shared if best else 0
        roomier = replace(problem, shared_limit=problem.shared_limit + max(excess, 0))
        found = [point.schedule for point in trade_off(roomier, self._limit)]
        totals = Totals(self._fresh_build(), model)
        points = [_point(model, best)] if best else []
        for schedule in (each for each in found if each is not None):
            try:
                measured = None if model.objection(schedule) else totals(schedule)
            except TimeoutError:
                measured = totals.estimate(schedule)
            if measured:
                scored = score(problem, schedule, *measured)
                points.append(_point(model, Scored(schedule, scored, totals.is_estimate(schedule))))
        return pareto_front(points)[::-1]

    def by_num_stages(self, own: Scored) -> Iterator[CurvePoint]:
        """The kernel's option, which a loop's own `num_stages` overrides."""
        build = self._fresh_build()
        for count in self._counts:
            if count == self._num_stages:
                yield replace(_point(self._model, own), num_stages=count, as_compiled=True)
            else:
                yield replace(self._mark(build, count), num_stages=count)

    def by_loops_num_stages(self) -> Iterator[CurvePoint]:
        """With this `num_stages` in each loop that has its own, as `tl.range` gives it."""
        loops = [loop for loop in loops_of(self._model.function) if _OWN_STAGES in loop.attrs]
        own, build = {loop.attrs[_OWN_STAGES] for loop in loops}, self._fresh_build()
        for count in self._counts if loops else ():
            with _given_stages(loops, count):
                mark = self._mark(build, self._num_stages)
            yield replace(mark, num_stages=count, as_compiled=own == {count})

    def _fresh_build(self) -> TritonsBuild:
        """Its trials have the time limit to themselves."""
        return TritonsBuild(self._kernel, self._loops, Budget(self._limit))

    def _mark(self, build: TritonsBuild, num_stages: int) -> CurvePoint:
        model, asked = self._model, None
        other = KernelModel(
            model.function, model.copies, replace(model.setting, num_stages=num_stages)
        )
        if build.build:
            told = replace(build.build, num_stages=num_stages)
            with suppress(TritonFailed, TimeoutError):
                text = print_module(build.before.module)
                asked = build.trial(text, lambda text, _: trial_compile(text, told))
        if asked:
            taken = asked.shared, asked.tmem
        else:
            taken = self._totals.corrected(*other.footprint.totals(other.heuristic))
        scored = score(other.problem, other.heuristic, *taken)
        return _point(other, Scored(other.heuristic, scored, estimated=not asked))


@contextmanager
def _given_stages(loops: Sequence[Op], count: int) -> Iterator[None]:
    counts = [loop.attrs[_OWN_STAGES] for loop in loops]
    try:
        for loop in loops:
            loop.set_attr(_OWN_STAGES, count)
        yield
    finally:
        for loop, own in zip(loops, counts, strict=True):
            loop.set_attr(_OWN_STAGES, own)


def _point(model: KernelModel, scored: Scored) -> CurvePoint:
    found = scored.score
    latencies = _latencies(model, scored.assignment)
    return CurvePoint(found.shared, found.total, latencies, found.fits, estimated=scored.estimated)


def _latencies(model: KernelModel, assignment: Assignment) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(map(each.latency, each.body.loads)) for each in model.schedules(assignment))
