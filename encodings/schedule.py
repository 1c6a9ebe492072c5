"""A `ScheduleProblem` as one CP-SAT model: a modulo schedule for each loop, under shared limits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ttsolve.encodings.cpsat_model import Expression, IntVar, Literal, Model
from ttsolve.encodings.modulo import OrderModel
from ttsolve.ir.problems.schedule import (
    WEIGHT_SCALE,
    Assignment,
    Condition,
    Is,
    LoopProblem,
    ScheduleProblem,
    Sum,
)


def _most(terms: Sum) -> int:
    return sum(term.amount for term in terms)


class LoopModel:
    """The variables of one loop. An extra constraint or objective may use any of them."""

    def __init__(self, model: Model, loop: LoopProblem, problem: ScheduleProblem) -> None:
        self.model, self.loop, self.problem = model, loop, problem
        self.picks = [
            {value: model.new_bool_var(f"{choice.name} = {value}") for value in choice.values}
            for choice in loop.choices
        ]
        self._flags: dict[Condition, IntVar] = {}
        self.horizon = sum(_most(edge.delay) for edge in loop.edges)
        self.order = OrderModel(model, loop.ordering, self.horizon) if loop.ordering else None
        self.starts: Sequence[Expression]
        if self.order:
            self.horizon, self.interval = self.order.horizon, self.order.interval
            self.starts = self.order.starts
        else:
            self.interval = model.new_int_var(0, self.horizon, "initiation interval")
            self.starts = [model.new_int_var(0, self.horizon, event) for event in loop.events]
        deepest = sum(_most(step.latency) for step in loop.steps)
        self.leads = [model.new_int_var(0, deepest, f"lead of {step.name}") for step in loop.steps]
        self.registers = self.sum(loop.registers) + (self.order.registers if self.order else 0)

        self.each_choice_has_one_value()
        self.stages_follow_from_latencies()
        self.events_wait_for_their_edges()
        self.longest = 0
        """A bound on `busy` and `alone`."""
        self.busy = self.the_busiest_unit_bounds_the_cycles()
        self.alone = self.overheads_and_spills_add_to_the_interval()

    def value_of(self, choice: int) -> Expression:
        return sum(value * picked for value, picked in self.picks[choice].items())

    def values(self) -> list[Expression]:
        times = [self.interval, *self.starts] if self.order else []
        return [*map(self.value_of, range(len(self.picks))), *times]

    def literals(self, condition: Condition) -> list[Literal]:
        """All true exactly when the condition holds."""
        return [self._flag((part,)) for part in condition if not self._always(part)]

    def sum(self, terms: Sum) -> Expression:
        return sum(term.amount * self._indicator(term.when) for term in terms)

    def _always(self, part: Is) -> bool:
        return all(value in part.values for value in self.picks[part.choice])

    def _picked(self, part: Is) -> list[IntVar]:
        return [picked for value, picked in self.picks[part.choice].items() if value in part.values]

    def _indicator(self, condition: Condition) -> Expression:
        open_parts = tuple(part for part in condition if not self._always(part))
        return self._flag(open_parts) if open_parts else 1

    def _flag(self, condition: Condition) -> IntVar:
        if len(condition) == 1 and len(picked := self._picked(condition[0])) == 1:
            return picked[0]
        if condition not in self._flags:
            flag = self._flags[condition] = self.model.new_bool_var()
            if len(condition) == 1:
                self.model.add(flag == sum(self._picked(condition[0])))
            else:
                parts = self.literals(condition)
                self.model.add_bool_and(parts).only_enforce_if(flag)
                self.model.add_bool_or([flag, *(~part for part in parts)])
        return self._flags[condition]

    def each_choice_has_one_value(self) -> None:
        for picks in self.picks:
            self.model.add_exactly_one(picks.values())
        for rule in self.loop.forbidden:
            self.model.add_bool_or([~literal for literal in self.literals(rule.when)])

    def stages_follow_from_latencies(self) -> None:
        """A step leads its earliest user by its own latency, as Triton will place it."""
        for step, lead in zip(self.loop.steps, self.leads, strict=True):
            latency = self.sum(step.latency)
            ends: list[Expression] = [self.leads[user] + latency for user in step.users]
            self.model.add_max_equality(lead, ends or [latency])
        for limit in self.loop.lead_limits:
            base = 0 if limit.ahead_of is None else self.leads[limit.ahead_of]
            self._when(limit.when, self.leads[limit.step] - base, limit.most)

    def events_wait_for_their_edges(self) -> None:
        """The modulo constraint: an edge across d iterations has d intervals to spare."""
        for edge in self.loop.edges:
            ready = self.starts[edge.source] + self.sum(edge.delay)
            self._when(edge.when, ready - self.starts[edge.target] - edge.distance * self.interval)
            if self.order and not edge.when and any(x.amount for x in edge.delay if not x.when):
                self.order.follows(edge.source, edge.target, edge.distance)

    def the_busiest_unit_bounds_the_cycles(self) -> IntVar:
        most = max(map(_most, self.loop.busy.values()), default=0)
        busiest = self.model.new_int_var(0, most, "busiest unit")
        for terms in self.loop.busy.values():
            self.model.add(busiest >= self.sum(terms))
        self.longest = most
        return busiest

    def overheads_and_spills_add_to_the_interval(self) -> IntVar:
        problem, loop = self.problem, self.loop
        most_held = _most(loop.registers) + (self.order.most_registers if self.order else 0)
        most_spilt = max(most_held - problem.register_limit, 0)
        spilt = self.model.new_int_var(0, most_spilt, "spilt registers")
        self.model.add(spilt >= self.registers - problem.register_limit)
        most = self.horizon + _most(loop.overhead) + problem.spill_cycles * most_spilt
        alone = self.model.new_int_var(0, most, "time alone")
        self.model.add(
            alone == self.interval + self.sum(loop.overhead) + problem.spill_cycles * spilt
        )
        self.longest = max(self.longest, most)
        return alone

    def _when(self, condition: Condition, left: Expression, most: int = 0) -> None:
        self.model.add(left <= most).only_enforce_if(*self.literals(condition))


class ScheduleModel:
    """`total` is the sum of cycles times trips; nothing is minimised yet."""

    def __init__(self, problem: ScheduleProblem) -> None:
        self.problem = problem
        self.model = model = Model()
        self.loops = [LoopModel(model, loop, problem) for loop in problem.loops]
        self.shared = self.memory_fits(
            "shared", problem.shared_outside, problem.shared_limit, lambda loop: loop.shared
        )
        self.tmem = self.memory_fits(
            "tmem", problem.tmem_outside, problem.tmem_limit, lambda loop: loop.tmem
        )
        self.cycles = self.blocks_share_the_sm()
        self.total = sum(
            cycles * loop.trips for cycles, loop in zip(self.cycles, problem.loops, strict=True)
        )

    def memory_fits(
        self, name: str, outside: int, limit: int, moments: Callable[[LoopProblem], Iterable[Sum]]
    ) -> IntVar:
        """The loops of a kernel use the same memory, one after another."""
        peak = self.model.new_int_var(0, max(limit, 0), name)
        self.model.add(peak >= outside)
        for loop in self.loops:
            for moment in moments(loop.loop):
                self.model.add(peak >= loop.sum(moment))
        return peak

    def blocks_share_the_sm(self) -> list[IntVar]:
        """More blocks hide each other's waits, if memory and registers leave room for them."""
        model, problem = self.model, self.problem
        levels = [(model.new_bool_var("1 block"), problem.weights)]
        for level in problem.occupancies:
            chosen = model.new_bool_var(f"{level.blocks} blocks")
            levels.append((chosen, level.weights))
            model.add(self.shared <= level.shared).only_enforce_if(chosen)
            model.add(self.tmem <= level.tmem).only_enforce_if(chosen)
            for loop in self.loops:
                model.add(loop.registers <= level.registers).only_enforce_if(chosen)
        model.add_exactly_one(chosen for chosen, _ in levels)
        heaviest = max(a + b for _, weights in levels for a, b in weights)
        cycles = []
        for loop in self.loops:
            cost = model.new_int_var(0, heaviest * loop.longest // WEIGHT_SCALE + 1, "cycles")
            cycles.append(cost)
            for chosen, weights in levels:
                for a, b in weights:
                    blend = a * loop.alone + b * loop.busy
                    model.add(WEIGHT_SCALE * cost >= blend).only_enforce_if(chosen)
        return cycles

    def exclude(self, schedule: Assignment) -> None:
        self.model.add_bool_or([~picked for picked in self._picks(schedule)])

    def hint(self, schedule: Assignment) -> None:
        self.model.clear_hints()
        for picked in self._picks(schedule):
            self.model.add_hint(picked, 1)
        for loop, values in zip(self.loops, schedule, strict=True):
            if loop.order:
                loop.order.hint(*values[len(loop.picks) :])

    def _picks(self, schedule: Assignment) -> list[IntVar]:
        return [
            picks[value]
            for loop, values in zip(self.loops, schedule, strict=True)
            for picks, value in zip(loop.picks, values, strict=False)
        ]

    def schedule(self, value: Callable[[Expression], int]) -> Assignment:
        return tuple(tuple(map(value, loop.values())) for loop in self.loops)
