"""All runs of a slice at once, as terms.

A loop is followed for `depth` iterations, and the rest stand as one iteration in which carried
values are known only by their invariants. That covers every run, so "no violation" is a proof by
induction. A violation on an `exact` path is a real run. Where every carried value is a counter or
grows by a fixed amount, any iteration is exact at once. docs/axis.md gives the argument.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ttsolve.encodings.axis.tensors import Element, Index, any_index, holds, holds_between, index_at
from ttsolve.encodings.axis.terms import Term, Terms
from ttsolve.encodings.axis.values import RunPoint, Values
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Loop, Node
from ttsolve.ir.analysis.program.slices import Slice
from ttsolve.ir.analysis.program.statements import Property, Table, extents
from ttsolve.ir.core import Op, Value

MAX_STEPS = 20_000
_SCALAR: Index = ((),)
Known = Callable[[Value], Sequence[Property] | None]
"""What always holds of a value; `None` if it is always poison."""


class TooLarge(Exception):
    """Unrolling this deep takes more than `MAX_STEPS` ops."""


class Sighting(NamedTuple):
    place: RunPoint
    tensor: Element


class _Arrival(NamedTuple):
    place: RunPoint
    passed: dict[Value, Element]


_Pending = dict[Node, list[_Arrival]]


class Execution:
    def __init__(
        self,
        terms: Terms,
        part: Slice,
        invariants: Known,
        given: Mapping[Value, Sequence[Property]],
        *,
        depth: int,
        no_overflow: bool,
        tentative: bool = False,
    ) -> None:
        """`given` is assumed of scalars, on top of the program's own premises.

        `tentative` invariants are yet to be proved, so a run may stop short of each use of them.
        """
        self.terms = terms
        self.values = Values(terms, part, no_overflow)
        self.sightings: dict[Value, list[Sighting]] = defaultdict(list)
        self.arrivals: dict[Value, list[Sighting]] = defaultdict(list)
        """What each edge into a loop's header passes to an argument."""
        self.visits: dict[Node, list[RunPoint]] = defaultdict(list)
        self.summarised: dict[Value, None] = {}
        """The carried values that were replaced by their invariants."""
        self.cut_short: list[Term] = []
        """For each entry into a loop without a closed form, that it goes on past `depth`."""
        self.depends_on_depth = False
        self._slice, self._invariants, self._given, self._depth = part, invariants, given, depth
        self._now: dict[Value, Element] = {}
        self._steps, self._tentative = 0, tentative
        entry, start = part.program.nodes[0], RunPoint(terms.true, terms.true)
        arguments = {each: self._argument(each, start) for each in entry.args if each in part.parts}
        self._run(part.program.nodes, {entry: [_Arrival(start, arguments)]})
        for op in [op for op in self.values.guarded if op in part.premises]:
            shape = extents(op.operands[0].type if op.name == opcodes.ASSUME else op.result.type)
            for corner in (0, 1, -1):
                self.state_premise(op, [corner % size for size in shape])

    def state_premise(self, op: Op, coordinates: Sequence[int]) -> None:
        type_ = op.results[0].type if op.results else op.operands[0].type
        for tensor in self.values.guarded[op]:
            tensor(index_at(coordinates, type_))

    def breaches(
        self, seen: Sequence[Sighting], value: Value, statements: Sequence[Property]
    ) -> list[tuple[RunPoint, Term]]:
        """For each sighting, that it is reached and breaks one of the statements."""
        index, check = any_index(self.terms, value.type), holds
        if value in self._slice.poison.partial:
            check = partial(holds_between, other=any_index(self.terms, value.type, "other"))
        found = []
        for place, tensor in seen:
            checks = (check(each, tensor, index, type_=value.type) for each in statements)
            broken = self.terms.any(~each.is_true_or_poison for each in checks)
            found.append((place, place.reached & broken))
        return found

    def _require(self, node: Node, place: RunPoint, condition: Term) -> None:
        """The premise of a loop or a branch."""
        if node.origin not in self._slice.ignored:
            self.values.assume(place, condition)

    def _argument(self, argument: Value, place: RunPoint) -> Element:
        hints = (op for op in self._slice.premises if op.name == opcodes.HINT)
        promised = [p for op in hints if argument in op.operands for p in op.attrs["properties"]]
        divisors = (p.amount for p in promised if p.name == "divisibility" and p.group == 1)
        table = Table("argument", argument)
        return self.values.unknown(table, argument, place, max(divisors, default=1))

    def _bind(self, value: Value, tensor: Element, place: RunPoint) -> None:
        self._now[value] = tensor
        self.sightings[value].append(Sighting(place, tensor))
        for statement in () if value.type.shape else self._given.get(value, ()):
            self.values.assume(place, holds(statement, tensor, _SCALAR, value.type))

    def _run(self, nodes: Sequence[Node], pending: _Pending) -> None:
        """Arrivals at nodes outside `nodes`, or around a loop, stay in `pending`."""
        for node in nodes:
            if node in pending:
                arrival = self._merged(pending.pop(node))
                if node in self._slice.loops:
                    self._loop(self._slice.loops[node], arrival, pending)
                else:
                    for argument, tensor in arrival.passed.items():
                        self._bind(argument, tensor, arrival.place)
                    self._node(node, arrival.place, pending)

    def _merged(self, arrivals: list[_Arrival]) -> _Arrival:
        (place, passed), *others = arrivals
        if not others:
            return arrivals[0]
        exact = place.exact
        for other, _ in others:
            exact = other.reached.choose(other.exact, exact)
        reached = self.terms.any(arrival.place.reached for arrival in arrivals)
        merged = {value: self._either(arrivals, value) for value in passed}
        return _Arrival(RunPoint(reached, exact, place.iterations), merged)

    def _either(self, arrivals: list[_Arrival], value: Value) -> Element:
        def element(index: Index) -> Term:
            (_, result), *others = ((place, passed[value](index)) for place, passed in arrivals)
            for place, term in others:
                result = place.reached.choose(term, result)
            return result

        return self.values.tensor(element)

    def _node(
        self, node: Node, place: RunPoint, pending: _Pending, test: Term | None = None
    ) -> None:
        parts, program = self._slice.parts, self._slice.program
        self.visits[node].append(place)
        chosen = [op for op in node.ops if op in parts]
        self._steps += len(chosen) + 1
        if self._steps > MAX_STEPS and self._depth:
            raise TooLarge
        for op in chosen:
            operands = [self._now[value] for value in op.operands] if op in program.modelled else []
            for result, tensor in zip(
                op.results, self.values.of_op(op, operands, place), strict=True
            ):
                self._bind(result, tensor, place)
        exits = self._slice.exits(node)
        conditions = [self.terms.true]
        if len(exits) == 2 and node.test:
            test = test or self._now[node.test](_SCALAR)
            self._require(node, place, ~test.is_poison)
            conditions = [test.plain, ~test.plain]
        for way, condition in zip(exits, conditions, strict=False):
            if (there := place.given(condition)).reached is self.terms.false:
                continue
            loop = self._slice.loops.get(way.to)
            counter = loop.counter.value if loop and loop.counter else None
            pairs = zip(way.to.args, way.values, strict=False)
            passed = {a: self._now[v] for a, v in pairs if a in parts and a is not counter}
            pending.setdefault(way.to, []).append(_Arrival(there, passed))
            for argument, tensor in passed.items() if loop else ():
                self.arrivals[argument].append(Sighting(there, tensor))

    def _loop(self, loop: Loop, entry: _Arrival, pending: _Pending) -> None:
        run = _LoopRun(self, loop, entry)
        if self._slice.is_closed_form(loop):
            if self._slice.has_premises(loop):
                self.depends_on_depth = True
                for number in range(self._depth):
                    run.iterate(run.count(number), entry.place, leaves=False)
            run.iterate(run.any_count("iteration"), entry.place, leaves=False)
            run.finish(entry.place)
        else:
            self.depends_on_depth = True
            arrival: _Arrival | None = entry
            for number in range(self._depth):
                if arrival:
                    arrival = run.iterate(run.count(number), *arrival, leaves=True)
            if arrival:
                self.cut_short.append(arrival.place.reached)
                place = arrival.place._replace(exact=self.terms.false)
                count = run.any_count("iteration")
                late = self._trusting(loop, "late", place).given(~count.apply("ult", self._depth))
                run.iterate(count, late, leaves=False)
                run.finish(self._trusting(loop, "last", place))
        for node, arrival in run.exits:
            pending.setdefault(node, []).append(arrival)
        if run.escapes:
            self._now |= self._merged(run.escapes).passed

    def _trusting(self, loop: Loop, iteration: str, place: RunPoint) -> RunPoint:
        """The start of an iteration that is known only by its invariants.

        Once a run has broken a tentative invariant, it may never again be in a state that keeps
        it. So each such iteration has a switch of its own, which turns off all that follows from
        it, premises included. Else they could contradict the invariant, and so prove it.
        """
        if not self._tentative:
            return place
        switch = Table("invariant", (loop.header, iteration))
        return place.given(self.terms.unknown(switch, 1, place.numbers))


class _LoopRun:
    """The iterations that follow one entry into a loop."""

    def __init__(self, execution: Execution, loop: Loop, entry: _Arrival) -> None:
        self.exits: list[tuple[Node, _Arrival]] = []
        self.escapes: list[_Arrival] = []
        self._execution, self._loop, self._entry = execution, loop, entry
        self._terms, self._values = execution.terms, execution.values
        self._bits = loop.counter.value.type.bits if loop.counter else 32
        self._trips: Term | None = None
        if loop.counter:
            bounds = [execution._now[value](_SCALAR) for value in loop.counter.bounds]
            self._start, self._stop, self._step = (bound.plain for bound in bounds)
            self._less = "ult" if loop.counter.unsigned else "slt"
            self._entered = self._start.apply(self._less, self._stop)
            rises = self._step.like(0).apply(self._less, self._step)
            poison = self._terms.any(bound.is_poison for bound in bounds)
            execution._require(loop.header, entry.place, self._entered.implies(rises) & ~poison)
            span = self._stop - self._start - 1
            self._trips = self._entered.choose(span.apply("udiv", self._step) + 1, span.like(0))

    def count(self, number: int) -> Term:
        return self._terms.const(min(number, 2**self._bits - 1), self._bits)

    def any_count(self, kind: str) -> Term:
        table = Table(kind, self._loop.header)
        return self._terms.unknown(table, self._bits, self._entry.place.numbers)

    def finish(self, place: RunPoint) -> None:
        """The pass through the header, and perhaps more, with which the loop ends."""
        if self._trips:
            self.iterate(self._trips, place, leaves=True)
        elif again := self.iterate(self.any_count("last"), place, leaves=True):
            self._execution._require(self._loop.header, again.place, self._terms.false)

    def iterate(
        self,
        count: Term,
        place: RunPoint,
        passed: dict[Value, Element] | None = None,
        *,
        leaves: bool,
    ) -> _Arrival | None:
        """Run one iteration and give the start of the next. Without `passed`, it is a late one."""
        execution, loop, outer = self._execution, self._loop, self._entry.place.iterations
        place = place._replace(iterations=(*outer, (loop.header, count)))
        if self._trips and passed is None:
            place = place.given(~self._trips.apply("ult", count))
        test, now = None, dict(passed) if passed is not None else self._late(count, place)
        if loop.counter and self._trips:
            test = self._entered if count is self.count(0) else count.apply("ult", self._trips)
            counter = self._start + count * self._step
            now[loop.counter.value] = lambda index: counter
            if count.op == "unknown":
                # Implied by the test, but hard to derive through a division.
                before, inside = (counter.apply(self._less, n) for n in (self._start, self._stop))
                execution._require(loop.header, place.given(test), ~before & inside)
        for argument, tensor in now.items():
            unseen = test is not None and loop.ends_unseen(argument)
            execution._bind(argument, tensor, place.given(test) if test and unseen else place)
        pending: _Pending = {}
        execution._node(loop.header, place, pending, test)
        execution._run(loop.nodes[1:], pending)
        again = pending.pop(loop.header, None)
        ways_out = [(node, arrival) for node in pending for arrival in pending[node]]
        for node, arrival in ways_out if leaves else ():
            left = arrival.place._replace(iterations=outer)
            self.exits.append((node, _Arrival(left, arrival.passed)))
            self.escapes.append(_Arrival(left, self._escaping()))
        return execution._merged(again) if again else None

    def _late(self, count: Term, place: RunPoint) -> dict[Value, Element]:
        execution, carried = self._execution, {}
        for argument, start in self._entry.passed.items():
            if stride := self._loop.strides.get(argument) if self._loop.counter else None:
                increment = execution._now[stride.increment]
                carried[argument] = self._values.strided(stride, start, increment, count, place)
            else:
                execution.summarised[argument] = None
                known = execution._invariants(argument)
                carried[argument] = (
                    self._poison(argument)
                    if known is None
                    else self._values.some(argument, known, place)
                )
        return carried

    def _escaping(self) -> dict[Value, Element]:
        now, parts = self._execution._now, self._execution._slice.parts
        return {v: now.get(v) or self._poison(v) for v in self._loop.escaping if v in parts}

    def _poison(self, value: Value) -> Element:
        return lambda index: self._terms.poison(value.type.bits)
