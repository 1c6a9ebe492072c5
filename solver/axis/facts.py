"""What can be proved one op at a time, around loops too.

Triton's newest rules propose a fact for each elementwise op, and Z3 keeps what follows from the
facts about the operands. Once nothing changes, the facts hold by induction over any run. This
decides most true claims without ever building a query for the whole kernel.

A fact holds of a value unless all of it is poison. There is none about a value that can be poison
in some elements only.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.encodings.axis.terms import Terms, signed
from ttsolve.heuristics.axis import Axis, AxisInfo
from ttsolve.heuristics.axis.rules import rules_of
from ttsolve.heuristics.axis.versions import SWITCHES
from ttsolve.heuristics.rules import NEWEST
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Counter, Node
from ttsolve.ir.analysis.program.slices import Part, Slicer
from ttsolve.ir.analysis.program.statements import (
    GRID_LIMITS,
    Property,
    extents,
    is_valid_shape,
    step_of,
)
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import Type
from ttsolve.solver.axis.lemmas import Operand, proved_part
from ttsolve.solver.axis.ranges import SignedRange, bounds

# These only move elements about. The audit and the tests prove their rules.
_TRUSTED = frozenset(f"tt.{name}" for name in "splat broadcast expand_dims trans reshape".split())
_CASTS = opcodes.SIGNED_CASTS | opcodes.UNSIGNED_CASTS


class Fact(NamedTuple):
    axes: tuple[Axis, ...]
    range: SignedRange
    steady: bool = False
    """No run passes from the largest signed number to the smallest."""

    @property
    def constant(self) -> int | None:
        return self.range.low if self.range.low == self.range.high else None

    @property
    def info(self) -> AxisInfo:
        return AxisInfo.from_axes(self.axes, self.constant)

    def implies(self, statement: Property, type_: Type) -> bool:
        name, position, amount, group = statement
        axis = self.axes[position]
        if name == "divisibility":
            return axis.divisor_at(group, step_of(type_)) >= amount
        if name == "steady":
            return self.steady and axis.contiguity >= amount
        if name == "constant":
            return self.constant == amount
        if name in ("at_least", "at_most"):
            return self.range.low >= amount if name == "at_least" else self.range.high <= amount
        return bool(getattr(axis, name) >= amount)

    def properties(self, type_: Type) -> list[Property]:
        found = list(self.info.properties(type_))
        if self.steady:
            found += [p._replace(name="steady") for p in found if p.name == "contiguity"]
        ends = zip(
            ("at_least", "at_most"), self.range, SignedRange.of_width(type_.bits), strict=True
        )
        return found + [Property(name, 0, end) for name, end, widest in ends if end != widest]


def _fact(
    type_: Type, axes: Sequence[Axis], range_: SignedRange | None = None, steady: bool = False
) -> Fact:
    """Cut to the type, with what its parts say about each other filled in."""
    whole, step, shape = SignedRange.of_width(type_.bits), step_of(type_), extents(type_)
    low, high = range_ or whole
    axes = [
        Axis(gcd(run, size), axis.divisor_at(gcd(run, size), step), gcd(axis.constancy, size))
        for axis, size in zip(axes, shape, strict=True)
        for run in [axis.contiguity]
    ]
    everywhere = gcd(max(axis.divisor_at(1, step) for axis in axes), 2**type_.bits)
    if low + -low % everywhere <= high:
        low, high = low + -low % everywhere, high - high % everywhere
    if low == high:
        axes = [Axis(1, gcd(low, 2**type_.bits), size) for size in shape]
    axes = [
        Axis(run, max(gcd(divisor, 2**type_.bits), everywhere), constancy)
        for run, divisor, constancy in axes
    ]
    aligned = all(
        a.contiguity == 1 or a.contiguity * step <= min(a.divisibility, -whole.low) for a in axes
    )
    steady = steady or aligned or high <= whole.high - step or low >= whole.low + step
    return Fact(tuple(axes), SignedRange(low, high), steady)


def _nothing(type_: Type, range_: SignedRange | None = None) -> Fact:
    return _fact(type_, [Axis()] * len(extents(type_)), range_)


def _join(one: Fact, other: Fact, type_: Type) -> Fact:
    axes = []
    for left, right in zip(one.axes, other.axes, strict=True):
        run = gcd(left.contiguity, right.contiguity)
        divisor = gcd(*(side.divisor_at(run, step_of(type_)) for side in (left, right)))
        axes.append(Axis(run, divisor, gcd(left.constancy, right.constancy)))
    return Fact(
        tuple(axes), SignedRange.around(*one.range, *other.range), one.steady and other.steady
    )


def _assuming(fact: Fact, statements: Sequence[Property], type_: Type) -> Fact:
    axes, range_, steady = list(fact.axes), fact.range, fact.steady
    for name, position, amount, group in statements:
        axis = axes[position]
        if name == "at_least":
            range_ = range_.cut_to(SignedRange(amount, max(amount, range_.high)))
        elif name == "at_most":
            range_ = range_.cut_to(SignedRange(min(amount, range_.low), amount))
        elif name == "steady":
            steady = steady or (len(axes) == 1 and amount >= axis.contiguity)
        elif amount > getattr(axis, name) and group <= axis.contiguity:
            axes[position] = axis._replace(**{name: amount})
            steady = steady and name != "contiguity"
    return _fact(type_, axes, range_, steady)


class Facts:
    def __init__(
        self,
        slicer: Slicer,
        parts: Collection[Part],
        no_overflow: bool,
        given: Mapping[Value, Sequence[Property]],
    ) -> None:
        """`parts` holds all that its values depend on."""
        self._program, self._premises = slicer.program, set(slicer.premises)
        self._no_overflow, self._given, self._poison = no_overflow, given, slicer.poison
        self._known: dict[Value, Fact] = {}
        self._last_operands: dict[Op, list[Fact | None]] = {}
        self._changed = True
        work = [
            (node, [a for a in node.args if a in parts], [op for op in node.ops if op in parts])
            for node in self._program.nodes
        ]
        while self._changed:
            self._changed = False
            for node, arguments, chosen in work:
                for argument in arguments:
                    self._merge(argument, self._passed(node, argument), node in self._program.loops)
                for op in chosen:
                    self._visit(op)

    def of(self, value: Value) -> Fact | None:
        """`None` if the value is always poison."""
        return self._known.get(value)

    def _merge(self, value: Value, fact: Fact | None, widen: bool = False) -> None:
        if value in self._poison.partial:
            fact = _nothing(value.type)
        elif fact is None:
            return
        elif value in self._given:
            fact = _assuming(fact, self._given[value], value.type)
        old = self._known.get(value)
        if old:
            fact = _join(old, fact, value.type)
        if old and widen and fact.range != old.range:
            (low, high), whole = fact.range, SignedRange.of_width(value.type.bits)
            low = low if low == old.range.low else 0 if low >= 0 else whole.low
            wide = SignedRange(low, high if high == old.range.high else whole.high)
            fact = _fact(value.type, fact.axes, wide, fact.steady)
        if fact != old:
            self._known[value], self._changed = fact, True

    def _passed(self, node: Node, argument: Value) -> Fact | None:
        loop = self._program.loops.get(node)
        if loop and loop.counter and argument is loop.counter.value:
            return self._counted(loop.counter)
        if node is self._program.nodes[0]:
            return _nothing(argument.type)
        facts = [self._known[v] for _, v in self._program.sources(argument) if v in self._known]
        while len(facts) > 1:
            facts.append(_join(facts.pop(), facts.pop(), argument.type))
        return facts[0] if facts else None

    def _counted(self, counter: Counter) -> Fact | None:
        start, stop, step = (self._known.get(value) for value in counter.bounds)
        if not (start and stop and step):
            return None
        divisor = gcd(start.axes[0].divisibility, step.axes[0].divisibility)
        span = SignedRange(start.range.low, max(stop.range.high - 1, start.range.low))
        signs_differ = counter.unsigned and min(start.range.low, stop.range.low) < 0
        return _fact(counter.value.type, [Axis(1, divisor)], None if signs_differ else span)

    def _visit(self, op: Op) -> None:
        modelled = op in self._program.modelled
        operands = [self._known.get(value) for value in op.operands] if modelled else []
        if self._last_operands.get(op) == operands:
            return
        self._last_operands[op] = operands
        for result in op.results:
            if result.type.bits and is_valid_shape(result.type):
                self._merge(
                    result, self._result(op, operands) if modelled else _nothing(result.type)
                )

    def _result(self, op: Op, maybe_poison: list[Fact | None]) -> Fact | None:
        type_ = op.result.type
        operands = [fact for fact in maybe_poison if fact]
        if op.name == "ub.poison":
            return None
        if len(operands) < len(maybe_poison):
            if op.name == "arith.select":
                return maybe_poison[1] or maybe_poison[2]
            return _nothing(type_) if op.name in ("tt.load", "tt.join") else None
        if op.name in opcodes.ELEMENTWISE:
            return _elementwise(op, operands, self._no_overflow)
        if op.name == opcodes.HINT and op in self._premises:
            return _assuming(operands[0], op.attrs["properties"], type_)
        if op.name in opcodes.COPIES:
            return operands[0]
        if op.name in _TRUSTED:
            moved = _proposal(op, operands)
            return _fact(type_, moved.axes, operands[0].range, operands[0].steady)
        if op.name == "tt.load":
            per_axis = zip(*(fact.axes for fact in operands), strict=True)
            return _fact(
                type_, [Axis(1, 1, gcd(*(a.constancy for a in each))) for each in per_axis]
            )
        return _source(op)


def _source(op: Op) -> Fact:
    type_ = op.result.type
    if op.name == "arith.constant":
        literal = op.attrs["value"]
        listed = literal.values if isinstance(literal, Dense) else (literal,)
        return _nothing(
            type_, SignedRange.around(*(signed(n % 2**type_.bits, type_.bits) for n in listed))
        )
    if op.name == "tt.make_range":
        span = SignedRange(op.attrs["start"], op.attrs["end"] - 1)
        if SignedRange.of_width(type_.bits).covers(span):
            return _fact(type_, [Axis(type_.elements, gcd(span.low, 2**type_.bits))], span)
    if op.name in opcodes.GRID and type_.bits >= 32:
        least = int(op.name == "tt.get_num_programs")
        return _nothing(type_, SignedRange(least, GRID_LIMITS[op.attrs["axis"]] - 1 + least))
    return _nothing(type_)


def _proposal(op: Op, operands: Sequence[Fact]) -> AxisInfo:
    infos = [fact.info for fact in operands]
    if op.name in _CASTS:
        return replace(infos[0], constant=None)
    rule = rules_of(NEWEST).get(op.name)
    proposed = rule(op, SWITCHES[NEWEST], *infos) if rule else None
    return proposed or AxisInfo.nothing(op.result.type)


def _elementwise(op: Op, operands: Sequence[Fact], no_overflow: bool) -> Fact:
    type_, operation = op.result.type, ElementOp.of(op, no_overflow)
    pairs = tuple(zip((value.type for value in op.operands), operands, strict=True))
    if all(fact.constant is not None for fact in operands):
        terms = Terms()
        number = operation.result([terms.const(f.range.low, t.bits) for t, f in pairs]).value
        return _nothing(type_, SignedRange.around(signed(number, type_.bits)))
    return _proved_of(operation, type_, pairs, _proposal(op, operands))


@lru_cache(maxsize=16384)
def _proved_of(
    operation: ElementOp, type_: Type, pairs: tuple[tuple[Type, Fact], ...], proposal: AxisInfo
) -> Fact:
    operands = [fact for _, fact in pairs]
    axes = []
    for position, (wish, size) in enumerate(zip(proposal.axes, extents(type_), strict=True)):
        sides = tuple(
            Operand(
                kind.bits,
                step_of(kind),
                fact.axes[position] if kind.shape else fact.axes[0]._replace(constancy=size),
                fact.constant,
                fact.range.low >= 0,
                fact.steady,
            )
            for kind, fact in pairs
        )
        wish = Axis(
            gcd(wish.contiguity, size),
            gcd(wish.divisibility, 2**type_.bits),
            gcd(wish.constancy, size),
        )
        axes.append(proved_part(operation, sides, wish))
    range_, exact = bounds(operation, [fact.range for fact in operands], pairs[0][0].bits)
    # Each of these passes a run on whole, at most moved by one amount.
    keeps_runs = exact and operation.name in ("arith.addi", "arith.subi", "arith.select")
    return _fact(type_, axes, range_, keeps_runs and all(fact.steady for fact in operands))
