"""The tensors that ops give, with what must be true for them to be defined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ttsolve.encodings.axis import moves
from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.encodings.axis.tensors import Element, Evaluator, Index, holds, number_of, rebuilt
from ttsolve.encodings.axis.terms import Term, Terms
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Node, Stride
from ttsolve.ir.analysis.program.slices import Slice
from ttsolve.ir.analysis.program.statements import GRID_LIMITS, Property, Table
from ttsolve.ir.core import Op, Value


class RunPoint(NamedTuple):
    """A point of a run."""

    reached: Term
    exact: Term
    """That the way here skipped no iteration whose values are unknown."""
    iterations: tuple[tuple[Node, Term], ...] = ()
    """Of the loops around it, by header, outermost first."""

    def given(self, condition: Term) -> RunPoint:
        return self._replace(reached=self.reached & condition)

    @property
    def numbers(self) -> list[Term]:
        return [number for _, number in self.iterations]


class Values:
    """A premise about a whole tensor is stated for each element that is asked for."""

    def __init__(self, terms: Terms, part: Slice, no_overflow: bool) -> None:
        self.terms = terms
        self.premises: dict[Term, None] = {}
        self.guarded: dict[Op, list[Element]] = defaultdict(list)
        """The tensors of each op that has a premise: asking for an element states it there."""
        self._slice = part
        self._no_overflow = no_overflow
        self.tensor = Evaluator().tensor

    def assume(self, place: RunPoint, condition: Term) -> None:
        """Nothing is assumed where the condition is poison."""
        premise = place.reached.implies(condition.is_true_or_poison)
        if premise is not self.terms.true:
            self.premises[premise] = None

    def of_op(self, op: Op, operands: Sequence[Element], place: RunPoint) -> list[Element]:
        """`operands` is empty for an op that is not modelled."""
        if op not in self._slice.program.modelled:
            kind = "arbitrary" if opcodes.reads_memory(op) else "unmodelled"
            return [self.unknown(Table(kind, result), result, place) for result in op.results]
        if op.name in opcodes.MOVES:
            return [self._moved(op, which, operands[0]) for which in range(len(op.results))]
        tensor = self.tensor(self._computed(op, operands, place))
        if op in self._slice.premises or self._checks_overflow(op):
            self.guarded[op].append(tensor)
        return [tensor] * len(op.results)

    def unknown(self, table: Table, value: Value, place: RunPoint, divisor: int = 1) -> Element:
        def element(index: Index) -> Term:
            lanes = [number_of(self.terms, bits) for bits in index] if value.type.shape else []
            return self.terms.unknown(table, value.type.bits, [*place.numbers, *lanes], divisor)

        return self.tensor(element)

    def some(self, value: Value, known: Sequence[Property], place: RunPoint) -> Element:
        """Any value with these properties, or poison if the value can be."""
        free, poison = self.unknown(Table("carried", value), value, place), self._slice.poison

        def maybe_poison(index: Index) -> Term:
            term = rebuilt(known, free, index, value.type)
            if value not in poison.possible:
                return term
            lanes = [number_of(self.terms, bits) for bits in index if value in poison.partial]
            flag = self.terms.unknown(Table("poison", (value,)), 1, [*place.numbers, *lanes])
            return self.terms.poisoned(term, flag)

        shaped = self.tensor(maybe_poison)

        def element(index: Index) -> Term:
            for statement in known:
                if statement.name not in ("contiguity", "constancy"):
                    self.assume(place, holds(statement, shaped, index, value.type))
            return shaped(index)

        return self.tensor(element)

    def strided(
        self, stride: Stride, start: Element, increment: Element, count: Term, place: RunPoint
    ) -> Element:
        """A carried value after `count` iterations."""
        operation, checks = ElementOp.of(stride.update), self._checks_overflow(stride.update)

        def total(index: Index, bits: int, keep_sign: bool) -> Term:
            step = increment(index).resized(bits, keep_sign) * operation.step
            distance = step * count.resized(bits)
            if step.op == "poisoned":
                distance = count.equals(0).choose(distance.plain, distance)
            way = "add" if stride.sign > 0 else "sub"
            return start(index).resized(bits, keep_sign).apply(way, distance)

        def element(index: Index) -> Term:
            result, wide = total(index, operation.bits, True), operation.bits + count.bits + 1

            def fits(keep_sign: bool) -> Term:
                # The values move one way, so none has overflowed if the last has not.
                return total(index, wide, keep_sign).equals(result.resized(wide, keep_sign))

            wraps = self.terms.any(~fits(flag == "nsw").plain for flag in sorted(operation.flags))
            if checks:
                self.assume(place, self.terms.poisoned(fits(True), wraps))
            return self.terms.poisoned(result, wraps)

        tensor = self.tensor(element)
        if checks:
            self.guarded[stride.update].append(tensor)
        return tensor

    def _checks_overflow(self, op: Op) -> bool:
        return self._no_overflow and op.name in opcodes.WRAPPING and op in self._slice.for_targets

    def _moved(self, op: Op, which: int, source: Element) -> Element:
        return self.tensor(lambda index: source(moves.source_index(op, which, index)))

    def _computed(self, op: Op, operands: Sequence[Element], place: RunPoint) -> Element:
        terms, is_premise = self.terms, op in self._slice.premises
        assume = partial(self.assume, place)
        if op.name in opcodes.ELEMENTWISE:
            operation, checks = ElementOp.of(op), self._checks_overflow(op)

            def elementwise(index: Index) -> Term:
                # A scalar condition selects between whole tensors.
                pairs = zip(operands, op.operands, strict=True)
                inputs = [each(index if value.type.shape else ((),)) for each, value in pairs]
                if is_premise:
                    assume(operation.defined(inputs))
                if checks:
                    assume(operation.fits(True, *inputs))
                if op in self._slice.poison.sources:
                    return terms.poisoned(operation.result(inputs), operation.poisons(inputs))
                return operation.result(inputs)

            return elementwise

        def other(index: Index) -> Term:
            if op.name == opcodes.ASSUME:
                assume(operands[0](index).is_true)
                return terms.true
            if op.name == opcodes.HINT and is_premise:
                promised, type_ = op.attrs["properties"], op.result.type
                for statement in promised:
                    assume(holds(statement, operands[0], index, type_))
                if op.result in self._slice.poison.partial:
                    return operands[0](index)
                shaped = rebuilt(promised, operands[0], index, type_)
                assume(operands[0](index).equals(shaped))
                return shaped
            if op.name in opcodes.COPIES:
                return operands[0](index)
            if op.name == "tt.load":
                return self._loaded(op, [operand(index) for operand in operands], place)
            if op.name in opcodes.GRID:
                return self._grid(op)
            if op.name == "ub.poison":
                return terms.poison(op.result.type.bits)
            if op.name == "tt.gather" and is_premise:
                size = op.operands[0].type.shape[op.attrs["axis"]]
                assume(operands[1](index).resized(64).apply("ult", size).is_true)
            return moves.assembled(terms, op, operands, index)

        return other

    def _loaded(self, op: Op, inputs: list[Term], place: RunPoint) -> Term:
        address, *masking = inputs
        bits, own_cell = op.result.type.bits, [*place.numbers, address]
        if op.attrs.get("settled"):
            content = self.terms.unknown(Table("memory", bits), bits, [address])
        else:
            content = self.terms.unknown(Table("loaded", op.result), bits, own_cell)
        if len(masking) == 1:
            masking.append(self.terms.unknown(Table("masked", op.result), bits, own_cell).plain)
        return masking[0].choose(content, masking[1]) if masking else content

    def _grid(self, op: Op) -> Term:
        axis, always = op.attrs["axis"], RunPoint(self.terms.true, self.terms.true)
        position = self.terms.unknown(Table("program_id", axis), 32)
        self.assume(always, position.apply("ult", GRID_LIMITS[axis]))
        if op.name == "tt.get_program_id":
            return position.resized(op.result.type.bits)
        count = self.terms.unknown(Table("num_programs", axis), 32)
        self.assume(always, position.apply("ult", count) & count.within(1, GRID_LIMITS[axis]))
        return count.resized(op.result.type.bits)
