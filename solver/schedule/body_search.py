"""Solve one loop's `BodyModel`: freely, or with the order of Triton's own schedule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.analysis.tasks import Task, TaskKind
from ttsolve.ir.problems.schedule import ScheduleProblem, Values
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule.body_model import BodyModel
from ttsolve.solver.schedule.check import Score
from ttsolve.solver.schedule.search import Solution, minimise
from ttsolve.solver.status import Limit

if TYPE_CHECKING:
    from ttsolve.encodings.cpsat_model import Expression
    from ttsolve.encodings.schedule import ScheduleModel

# Bounded by work, so that the choice among equally fast schedules is the same on every machine.
_TIE_BREAK = Limit(0.5, deterministic=True)
_REGISTERS_FOR_A_STAGE = 64
_FEW_TASKS = 16
_FIXED_ORDER = Limit(2, deterministic=True)


@dataclass(frozen=True)
class SolvedBody:
    model: BodyModel
    problem: ScheduleProblem
    values: Values
    score: Score

    @property
    def interval(self) -> int:
        return self.score.loops[0].interval

    def start(self, event: int) -> int:
        return self.score.loops[0].starts[event]

    @property
    def slots(self) -> dict[Task, int]:
        return dict(zip(self.model.rings, self.values, strict=False))

    @property
    def order(self) -> list[tuple[Task, int]]:
        """The body: each task with its stage, counted from the first that is used."""
        model = self.model
        body = [task for task, at in model.event.items() if model.reservations[at].issue]
        places = {task: divmod(self.start(model.event[task]), self.interval) for task in body}
        first = min(stage for stage, _ in places.values())
        body.sort(key=lambda task: places[task][1])
        return [(task, places[task][0] - first) for task in body]

    @property
    def schedule(self) -> Schedule:
        slots = {task.ops[0]: count for task, count in self.slots.items()}
        return self.model.tasks.schedule(self.order, slots, self.model.inputs.has_producer)


def best_body(
    model: BodyModel,
    problem: ScheduleProblem,
    budget: Budget,
    most_registers: int | None,
    unlike: Sequence[SolvedBody] = (),
    in_one_stage: bool = False,
) -> tuple[Solution, SolvedBody | None]:
    """`unlike` are schedules whose dots the answer must stage or order in another way.

    With `in_one_stage`, only fetches run ahead, so no further register crosses the back edge.
    """
    encoded = _encoded(problem)
    (loop,) = encoded.loops
    if most_registers is not None:
        encoded.model.add(loop.registers <= most_registers)
    _use_the_last_stage(encoded, model)
    if in_one_stage:
        encoded.model.add(_stages_spanned(encoded, model) == 0)
    for other in unlike:
        _exclude(encoded, other)
    if len(model.tasks.all) > _FEW_TASKS and (plain := in_program_order(model, problem)):
        encoded.hint((plain.values,))
    found = minimise(encoded, [encoded.total], budget, exact=True)
    if found.score is None or found.schedule is None:
        return found, None
    encoded.model.add(encoded.total <= found.score.total)
    settled = found
    for goal in (_weight(encoded, model), -_slack(encoded, model)):
        assert settled.schedule
        encoded.hint(settled.schedule)
        better = minimise(encoded, [goal], Budget(_TIE_BREAK), exact=False)
        settled = better if better.score else settled
    return found, _solved(model, problem, settled)


def timed(
    model: BodyModel,
    problem: ScheduleProblem,
    order: Sequence[Task],
    stages: Mapping[Task, int],
) -> SolvedBody | None:
    """The least interval for a given order and given stages. Other tasks may go anywhere."""
    encoded = _encoded(problem)
    placed = encoded.loops[0].order
    assert placed
    for one, other in pairwise(model.event[task] for task in order):
        encoded.model.add_bool_and([placed.before(one, other)])
    for task, stage in stages.items():
        encoded.model.add(placed.stages[model.event[task]] == stage)
    return _solved(model, problem, minimise(encoded, [encoded.total], Budget(_FIXED_ORDER), True))


def with_all_consumers(body: SolvedBody) -> SolvedBody:
    """The same body, timed so that all the consumers of a block have their turns on the units."""
    (loop,), model = body.problem.loops, body.model
    assert loop.ordering
    if model.consumers == 1:
        return body
    chosen = zip(loop.choices, body.values, strict=False)
    loop = replace(
        loop,
        choices=tuple(replace(choice, values=(value,)) for choice, value in chosen),
        ordering=replace(loop.ordering, consumers=model.consumers),
    )
    stages = {task: body.start(model.event[task]) // body.interval for task, _ in body.order}
    return timed(model, replace(body.problem, loops=(loop,)), list(stages), stages) or body


def in_program_order(model: BodyModel, problem: ScheduleProblem) -> SolvedBody | None:
    """It holds the fewest registers, and is a first answer where others are long in coming."""
    computing = [x for x in model.tasks.in_program_order() if x.kind is not TaskKind.FETCH]
    return timed(model, problem, computing, dict.fromkeys(computing, model.inputs.max_stages - 1))


def _encoded(problem: ScheduleProblem) -> ScheduleModel:
    from ttsolve.encodings.schedule import ScheduleModel

    return ScheduleModel(problem)


def _solved(model: BodyModel, problem: ScheduleProblem, found: Solution) -> SolvedBody | None:
    if found.schedule is None or found.score is None:
        return None
    return SolvedBody(model, problem, found.schedule[0], found.score)


def _weight(encoded: ScheduleModel, model: BodyModel) -> Expression:
    return _REGISTERS_FOR_A_STAGE * _stages_spanned(encoded, model) + encoded.loops[0].registers


def _stages_spanned(encoded: ScheduleModel, model: BodyModel) -> Expression:
    """From the first task that computes to the last."""
    (loop,) = encoded.loops
    assert loop.order
    computing = (at for task, at in model.event.items() if task.kind is not TaskKind.FETCH)
    stages = [loop.order.stages[event] for event in computing]
    first = encoded.model.new_int_var(0, loop.order.stage_count)
    last = encoded.model.new_int_var(0, loop.order.stage_count)
    for stage in stages:
        encoded.model.add(first <= stage)
        encoded.model.add(last >= stage)
    return last - first


def _slack(encoded: ScheduleModel, model: BodyModel) -> Expression:
    """The time from issuing asynchronous work to needing it, which absorbs the model's error."""
    (loop,), total = encoded.loops, list["Expression"]()
    assert loop.order
    for task in model.tasks.all:
        if task.kind in (TaskKind.DOT, TaskKind.LOAD, TaskKind.FETCH):
            own, needs = model.event[task], model.tasks.dependences
            slack = encoded.model.new_int_var(0, loop.horizon)
            for need in (need for need in needs if need.source is task):
                if need.target.kind is not TaskKind.DOT or task.kind is not TaskKind.DOT:
                    needed = loop.starts[model.event[need.target]] + need.distance * loop.interval
                    encoded.model.add(slack <= needed - loop.starts[own])
            total += [slack] if own in loop.order.body else []
    return sum(total)


def _use_the_last_stage(encoded: ScheduleModel, model: BodyModel) -> None:
    """A schedule that ends sooner is the same as one of these, shifted."""
    placed = encoded.loops[0].order
    assert placed
    working = (at for task, at in model.event.items() if task.kind is not TaskKind.WAIT)
    stages = [placed.stages[event] for event in working if event in placed.stages]
    encoded.model.add_max_equality(model.inputs.max_stages - 1, stages)


def _exclude(encoded: ScheduleModel, other: SolvedBody) -> None:
    placed, model = encoded.loops[0].order, encoded.model
    assert placed
    dots = [(other.model.event[task], at) for task, at in other.order if task.kind is TaskKind.DOT]
    differences = []
    for (one, first), (following, second) in pairwise(dots):
        differences += [~placed.before(one, following), restaged := model.new_bool_var()]
        gap = placed.stages[following] - placed.stages[one]
        model.add(gap != second - first).only_enforce_if(restaged)
    model.add_bool_or(differences)
