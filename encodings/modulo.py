"""Modulo scheduling as CP-SAT rules: a start for every event, under an interval that is free too.

A start is `stage * interval + offset`. Whatever takes turns is ordered by its offsets, with one
Boolean for each pair, so the rules stay linear although the interval is a variable.
"""

from __future__ import annotations

from itertools import combinations, combinations_with_replacement

from ttsolve.encodings.cpsat_model import Expression, IntVar, Literal, Model
from ttsolve.ir.problems.ordering import Ordering


class OrderModel:
    def __init__(self, model: Model, ordering: Ordering, delays: int) -> None:
        """`delays` is the sum over all edges, so one event after another always fits in that."""
        self.model, self.ordering, self.events = model, ordering, ordering.reservations
        self.body = ordering.body
        self.holders: dict[str, list[tuple[int, int]]] = {}
        for event, each in enumerate(self.events):
            for unit, cycles in each.units.items():
                self.holders.setdefault(unit, []).extend([(event, cycles)] if cycles else [])
        work = [sum(cycles for _, cycles in held) for held in self.holders.values()]
        issue = sum(each.issue + each.stalls for each in self.events)
        self.lengths = {event: self.events[event].issue for event in self.body}
        """The least time for which each event of the body keeps the warps."""
        for each in self.events:
            if each.issued_by is not None:
                self.lengths[each.issued_by] = max(self.lengths[each.issued_by], each.stalls)
        least = max(1, sum(self.lengths.values()), *work)
        self.horizon = ordering.consumers * max(delays + issue + sum(work), 1)
        self.interval = model.new_int_var(least, self.horizon, "initiation interval")
        # Without a limit, no event need wait longer than its delays and one turn of each other.
        self.stage_count = ordering.max_stages or len(self.events) + delays // least + 1

        self.stages: dict[int, Expression] = {}
        self.offsets: dict[int, IntVar] = {}
        self.starts: list[Expression] = []
        self._before: dict[tuple[int, int], IntVar] = {}
        self._digits: dict[int, list[IntVar]] = {}
        self.starts_are_stages_and_offsets()
        self.the_body_runs_in_order()
        self.units_take_turns_modulo_the_interval()
        self.consumers_take_turns_too()
        self.some_events_stay_in_near_stages()
        self.registers = self.registers_hold_what_is_live()

    def before(self, one: int, other: int) -> Literal:
        """Whether one event comes first within the interval."""
        if one > other:
            return ~self.before(other, one)
        if (one, other) not in self._before:
            self._before[one, other] = self.model.new_bool_var(f"{one} before {other}")
        return self._before[one, other]

    def hint(self, interval: int, *starts: int) -> None:
        self.model.add_hint(self.interval, interval)
        stages = [starts[self._issuer(event)] // interval for event in range(len(starts))]
        offsets = [start - stage * interval for start, stage in zip(starts, stages, strict=True)]
        for event, offset in self.offsets.items():
            self.model.add_hint(offset, offsets[event])
        for (one, other), first in self._before.items():
            self.model.add_hint(first, offsets[one] < offsets[other])
        for event, digits in self._digits.items():
            later = stages[event] - (self.events[event].first_stage or 0)
            for place, digit in enumerate(digits):
                self.model.add_hint(digit, later >> place & 1)

    def starts_are_stages_and_offsets(self) -> None:
        """A queued event counts its offset from its issuer's stage, and may run into the next."""
        model, bases = self.model, {}
        for event, each in enumerate(self.events):
            if each.first_stage is not None:
                self.offsets[event] = model.new_int_var(0, self.horizon, f"offset of {event}")
                model.add(self.offsets[event] + max(each.issue, 1) <= self.interval)
                self.stages[event], bases[event] = self._stage(event, each.first_stage)
        reach = self.horizon * (self.stage_count + 1)
        for event, each in enumerate(self.events):
            if each.issued_by is not None:
                self.offsets[event] = model.new_int_var(0, 2 * self.horizon, f"offset of {event}")
                model.add(self.offsets[event] >= self.offsets[each.issued_by])
                self.starts.append(bases[each.issued_by] + self.offsets[event])
            elif each.first_stage is None:
                self.starts.append(model.new_int_var(-reach, reach, f"start of {event}"))
            else:
                self.starts.append(bases[event] + self.offsets[event])
        if self.ordering.max_stages is None and self.offsets:
            model.add(next(iter(self.offsets.values())) == 0)  # any schedule can be shifted

    def _stage(self, event: int, first: int) -> tuple[Expression, Expression]:
        """A stage, and its product with the interval, both from the stage's binary digits."""
        model, last = self.model, self.events[event].last_stage
        last = self.stage_count - 1 if last is None else min(last, self.stage_count - 1)
        stage: Expression = first
        base: Expression = first * self.interval
        for place in range(max(last - first, 0).bit_length()):
            digit, part = model.new_bool_var(), model.new_int_var(0, self.horizon)
            self._digits.setdefault(event, []).append(digit)
            model.add(part == self.interval).only_enforce_if(digit)
            model.add(part == 0).only_enforce_if(~digit)
            model.add(part <= self.interval)
            stage, base = stage + 2**place * digit, base + 2**place * part
        model.add(stage <= last)
        return stage, base

    def the_body_runs_in_order(self) -> None:
        """The warps go on when an event is issued and its queue no longer stalls them."""
        ends = {event: [self.offsets[event] + self.events[event].issue] for event in self.body}
        for event, each in enumerate(self.events):
            if each.issued_by is not None and each.stalls:
                ends[each.issued_by].append(self.offsets[event] + each.stalls)
                self.model.add(ends[each.issued_by][-1] <= self.interval)
        # The pairs imply this, but cannot see that several events together leave no room.
        turns = [
            self.model.new_fixed_size_interval_var(self.offsets[x], n)
            for x, n in self.lengths.items()
        ]
        beyond = self.model.new_fixed_size_interval_var(self.interval, self.horizon)
        self.model.add_no_overlap([*turns, beyond])
        for pair in combinations(self.body, 2):
            for one, other in (pair, pair[::-1]):
                for end in ends[one]:
                    rule = self.model.add(end <= self.offsets[other])
                    rule.only_enforce_if(self.before(one, other))

    def units_take_turns_modulo_the_interval(self) -> None:
        """The second of two ends before the first comes round again. Queues keep their order."""
        for held in self.holders.values():
            for pair in combinations(held, 2):
                if all(cycles <= self.events[event].issue for event, cycles in pair):
                    continue  # the body's order already parts them
                for (one, first), (other, second) in (pair, pair[::-1]):
                    turn = self.before(self._issuer(one), self._issuer(other))
                    gap = self.offsets[other] - self.offsets[one]
                    self.model.add(gap >= first).only_enforce_if(turn)
                    self.model.add(gap + second <= self.interval).only_enforce_if(turn)

    def consumers_take_turns_too(self) -> None:
        """With n consumers, a unit's turns come round n times in each interval."""
        model, consumers = self.model, self.ordering.consumers
        if consumers == 1:
            return
        period = model.new_int_var(1, self.horizon, "period")
        model.add(self.interval == consumers * period)
        for held in self.holders.values():
            model.add(period >= sum(cycles for _, cycles in held))
            for (one, first), (other, second) in combinations_with_replacement(held, 2):
                rounds = range(-2 * consumers, 2 * consumers) if one != other else ()
                picks = [model.new_bool_var() for _ in rounds]
                for count, picked in zip(rounds, picks, strict=True):
                    gap = self.offsets[other] - self.offsets[one] - count * period
                    model.add(gap >= first).only_enforce_if(picked)
                    model.add(gap + second <= period).only_enforce_if(picked)
                if picks:
                    model.add_exactly_one(picks)

    def some_events_stay_in_near_stages(self) -> None:
        for gap in self.ordering.gaps:
            self.model.add(self.stages[gap.later] - self.stages[gap.earlier] <= gap.most)

    def registers_hold_what_is_live(self) -> IntVar:
        """At each event of the body, a value has a copy for each iteration that is born and not
        yet used."""
        model, lifetimes = self.model, self.ordering.lifetimes
        most_copies = self.stage_count + max((d for x in lifetimes for _, d in x.uses), default=0)
        self.most_registers = most_copies * sum(life.registers for life in lifetimes)
        peak = model.new_int_var(0, self.most_registers, "registers")
        for moment in self.body if lifetimes else ():
            held = []
            for life in lifetimes:
                copies = model.new_int_var(0, most_copies)
                for use, distance in life.uses:
                    span = self.stages[use] + distance - self.stages[life.born]
                    born, used = (self._has_begun(event, moment) for event in (life.born, use))
                    model.add(copies >= span + born - used)
                held.append(life.registers * copies)
            model.add(peak >= sum(held))
        return peak

    def follows(self, source: int, target: int, distance: int) -> None:
        """Implied by an edge that takes time, but it lets the search reason on order alone."""
        if source in self.body and target in self.body and source != target:
            span = self.stages[target] + distance - self.stages[source]
            self.model.add(span + self._has_begun(source, target) >= 1)

    def _has_begun(self, event: int, moment: int) -> Expression:
        if event == moment:
            return 1
        low, high = sorted((event, moment))
        self.before(low, high)
        return self._before[low, high] if low == event else 1 - self._before[low, high]

    def _issuer(self, event: int) -> int:
        issuer = self.events[event].issued_by
        return event if issuer is None else issuer
