"""Each index and address as a polynomial in an element's position, the iterations and unknowns.

Addresses count elements, and nothing is taken to overflow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Loop, Node, Program
from ttsolve.ir.analysis.program.statements import step_of
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import pointee

_MOST_TERMS = 64
_DEEPEST_NEST = 6
_KEEPING = opcodes.COPIES | {
    "tt.splat",
    "tt.broadcast",
    "arith.extsi",
    "arith.extui",
    "arith.trunci",
}


class Symbol(NamedTuple):
    meaning: Value | Loop | tuple[str, Loop] | None
    """An unknown value, the number of an iteration, a loop's trips, or a position on an axis."""
    axes: tuple[int, ...] = ()
    loops: frozenset[Loop] = frozenset()
    """Those from one of whose iterations to the next it may change."""


Monomial = frozenset[tuple[Symbol, int]]
ONE: Monomial = frozenset()


@dataclass(frozen=True)
class Polynomial:
    terms: Mapping[Monomial, int] = field(default_factory=dict)

    @staticmethod
    def of(what: int | Symbol) -> Polynomial:
        return _sum([(ONE, what) if isinstance(what, int) else (frozenset({(what, 1)}), 1)])

    @property
    def symbols(self) -> set[Symbol]:
        return {symbol for monomial in self.terms for symbol, _ in monomial}

    @property
    def constant(self) -> int | None:
        return None if self.symbols else self.terms.get(ONE, 0)

    def __add__(self, other: Polynomial) -> Polynomial:
        return _sum([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * Polynomial.of(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return _sum(
            (_product([*left, *right]), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )

    def moved(self, to: Callable[[int], int]) -> Polynomial:
        def renamed(symbol: Symbol) -> Symbol:
            return symbol._replace(axes=tuple(map(to, symbol.axes)))

        return _sum(
            (_product((renamed(symbol), power) for symbol, power in monomial), factor)
            for monomial, factor in self.terms.items()
        )


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    totals: Counter[Monomial] = Counter()
    for monomial, factor in terms:
        totals[monomial] += factor
    return Polynomial({monomial: factor for monomial, factor in totals.items() if factor})


def _product(powers: Iterable[tuple[Symbol, int]]) -> Monomial:
    totals: Counter[Symbol] = Counter()
    for symbol, power in powers:
        totals[symbol] += power
    return frozenset(totals.items())


def position(axis: int) -> Polynomial:
    return Polynomial.of(Symbol(None, (axis,)))


class Polynomials:
    def __init__(self, program: Program) -> None:
        self._program, self._around = program, program.loops_around
        self.of: dict[Value, Polynomial] = {}
        self._negative: dict[Value, list[Polynomial]] = {}
        self._steps: dict[Value, Polynomial] = {}
        self._evaluate(program.nodes, set())

    def iteration(self, loop: Loop) -> Polynomial:
        return Polynomial.of(Symbol(loop, loops=frozenset(self._around[loop.header])))

    def negative_at(self, access: Op, mask: Value | None) -> Iterator[Polynomial]:
        """What is below 0 for each element that an access touches."""
        program, home = self._program, self._program.homes[access]
        for axis, size in enumerate(access.operands[0].type.shape):
            yield Polynomial.of(-1) - position(axis)
            yield position(axis) - Polynomial.of(size)
        yield from (Polynomial.of(-1) - self.iteration(loop) for loop in self._around[home])
        yield from self._negative.get(mask, ()) if mask else ()
        while above := program.dominators[home]:
            if above.test and above.exits[0].to is home and len(program.incoming[home]) == 1:
                yield from self._negative.get(above.test, ())
            home = above

    def _evaluate(self, nodes: Sequence[Node], done: set[Node]) -> None:
        for node in nodes:
            if node in done:
                continue
            if loop := self._program.loops.get(node):
                self._evaluate_loop(loop)
                done.update(loop.nodes)
            else:
                self.of.update((argument, self._joined(argument)) for argument in node.args)
                self._evaluate_ops(node)

    def _evaluate_loop(self, loop: Loop) -> None:
        """Once with unknown arguments, to find their steps, and then with their closed forms."""
        header, is_shallow = loop.header, len(self._around[loop.header]) <= _DEEPEST_NEST
        self.of.update((each, self._unknown(each, self._around[header])) for each in header.args)
        self._evaluate_ops(header)
        self._evaluate(loop.nodes, {header})
        if not is_shallow or len(self._program.incoming[header]) != 2:
            return
        closed = {}
        for argument in header.args:
            (_, start), (_, update) = self._program.sources(argument)
            step = self.of[update] - self.of[argument]
            # Terms of both signs, as where a pointer is wound back, may cancel unseen.
            has_one_sign = len({factor > 0 for factor in step.terms.values()}) < 2
            self._steps.pop(argument, None)
            if has_one_sign and not any(loop in symbol.loops for symbol in step.symbols):
                self._steps[argument] = step
                closed[argument] = self.of[start] + self.iteration(loop) * step
        self.of |= closed
        self._evaluate_ops(header)
        self._evaluate(loop.nodes, {header})

    def _joined(self, argument: Value) -> Polynomial:
        around = self._around[self._program.homes[argument]]
        found = []
        for before, value in self._program.sources(argument):
            form, left = self.of[value], [x for x in self._around[before] if x not in around]
            if left and value in self._steps and value in left[0].header.args:
                form += (self._trips(left[0]) - self.iteration(left[0])) * self._steps[value]
            found.append(form)
        is_known = found and all(each == found[0] for each in found)
        if is_known and all(symbol.loops <= set(around) for symbol in found[0].symbols):
            return found[0]
        return self._unknown(argument, around)

    def _trips(self, loop: Loop) -> Polynomial:
        changing = frozenset(self._around[loop.header][:-1])
        if loop.counter:
            start, stop, step = (self.of[value] for value in loop.counter.bounds)
            length = stop - start
            if length.constant is not None and step.constant:
                return Polynomial.of(max(-(-length.constant // step.constant), 0))
            changing = _changing([length, step])
            if step.constant == 1 and not changing:  # else it may be negative at times
                return length
        return Polynomial.of(Symbol(("trips", loop), loops=changing))

    def _evaluate_ops(self, node: Node) -> None:
        for op in node.ops:
            operands = [self.of[value] for value in op.operands]
            is_known = op in self._program.modelled and op.name != "tt.load"
            form = self._computed(op, operands) if is_known and op.results else None
            if form is not None and len(form.terms) <= _MOST_TERMS:
                self.of[op.result] = form
            else:
                loops = _changing(operands) if is_known else self._around[node]
                self.of.update((result, self._unknown(result, loops)) for result in op.results)
            if is_known and op.results and op.result.type.bits == 1:
                self._negative[op.result] = self._implied(op, operands)

    def _computed(self, op: Op, operands: list[Polynomial]) -> Polynomial | None:
        name = op.name
        if name == "arith.constant":
            literal = op.attrs["value"]
            numbers = set(literal.values if isinstance(literal, Dense) else [literal])
            return Polynomial.of(int(numbers.pop())) if len(numbers) == 1 else None
        if name == "tt.make_range":
            first = Polynomial.of(op.attrs["start"])
            return first + position(0) if op.result.type.elements > 1 else first
        if name in ("arith.addi", "tt.addptr"):
            return operands[0] + operands[1]
        if name == "arith.subi":
            return operands[0] - operands[1]
        if name == "arith.muli":
            return operands[0] * operands[1]
        if name == "arith.shli" and (bits := operands[1].constant) is not None and 0 <= bits < 64:
            return operands[0] * Polynomial.of(1 << bits)
        if name == "tt.bitcast" and pointee(op.result.type):
            return operands[0] if step_of(op.result.type) == step_of(op.operands[0].type) else None
        return _moved(op, operands[0]) if operands else None

    def _implied(self, op: Op, operands: list[Polynomial]) -> list[Polynomial]:
        """What is below 0 where a boolean is true."""
        if op.name == "arith.cmpi":
            predicate, (left, right) = op.attrs["predicate"], operands
            margins = [left - right] * (predicate in ("slt", "sle", "eq"))
            margins += [right - left] * (predicate in ("sgt", "sge", "eq"))
            return [margin - Polynomial.of(int("e" in predicate)) for margin in margins]
        known = [form for value in op.operands for form in self._negative.get(value, ())]
        kept = known if op.name == "arith.andi" else (_moved(op, form) for form in known)
        return [form for form in kept if form is not None][:_MOST_TERMS]

    @staticmethod
    def _unknown(value: Value, loops: Iterable[Loop]) -> Polynomial:
        axes = tuple(axis for axis, size in enumerate(value.type.shape) if size > 1)
        return Polynomial.of(Symbol(value, axes, frozenset(loops)))


def _changing(forms: Iterable[Polynomial]) -> frozenset[Loop]:
    return frozenset(loop for form in forms for symbol in form.symbols for loop in symbol.loops)


def _moved(op: Op, form: Polynomial) -> Polynomial | None:
    """`None` unless the op only passes its operand's elements on."""
    if op.name == "tt.expand_dims":
        return form.moved(lambda axis: axis + (axis >= op.attrs["axis"]))
    if op.name == "tt.trans":
        return form.moved(list(op.attrs["order"]).index)
    return form if op.name in _KEEPING else None
