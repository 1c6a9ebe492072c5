"""Tensors as functions from a symbolic index to a term.

Sizes are powers of two, so a position along an axis is a tuple of bits, lowest first. Finding the
start of a group, broadcasting and reshaping then only rearrange bits, and two elements that must
be equal usually come out as the same term.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

from ttsolve.encodings.axis.terms import Term, Terms
from ttsolve.ir.analysis.program.statements import Property, Table, extents, step_of
from ttsolve.ir.layouts.linear import log2
from ttsolve.ir.types import Type

Bit = int | tuple[Term, int]
"""0, 1, or the n-th bit of a 32-bit term."""
Position = tuple[Bit, ...]
Index = tuple[Position, ...]
Element = Callable[[Index], Term]

_INDEX_BITS = 32
_DEEPEST = 60


def bits_of(number: Term | int, size: int) -> Position:
    if isinstance(number, int):
        return tuple(number >> n & 1 for n in range(log2(size)))
    return tuple((number.resized(_INDEX_BITS), n) for n in range(log2(size)))


def any_index(terms: Terms, type_: Type, name: str = "") -> Index:
    """Indices of different names are independent."""
    return tuple(
        bits_of(terms.unknown(Table("lane", (name, axis, size)), _INDEX_BITS), size)
        for axis, size in enumerate(extents(type_))
    )


def index_at(coordinates: Sequence[int], type_: Type) -> Index:
    return tuple(map(bits_of, coordinates, extents(type_)))


def number_of(terms: Terms, position: Position) -> Term:
    fixed = 0
    masks: dict[tuple[Term, int], int] = defaultdict(int)
    for place, bit in enumerate(position):
        if isinstance(bit, int):
            fixed |= bit << place
        else:
            masks[bit[0], place - bit[1]] |= 1 << place
    number = terms.const(fixed, _INDEX_BITS)
    for (source, shift), mask in masks.items():
        number |= source.apply("shl" if shift > 0 else "lshr", abs(shift)) & mask
    return number


def flattened(index: Index) -> Position:
    """The row-major position."""
    return tuple(itertools.chain.from_iterable(reversed(index)))


def along(index: Index, axis: int, position: Position) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])


def group_start(index: Index, axis: int, group: int) -> Index:
    return along(index, axis, (0,) * log2(group) + index[axis][log2(group) :])


def _distance(terms: Terms, index: Index, run: Property, type_: Type) -> Term:
    """What contiguity adds between the start of its group and an element."""
    steps = number_of(terms, index[run.axis][: log2(run.amount)])
    return steps.resized(type_.bits) * step_of(type_)


def holds(statement: Property, tensor: Element, index: Index, type_: Type) -> Term:
    """That a property holds at one element."""
    name, axis, amount, group = statement
    if name == "constant":
        return tensor(index).equals(amount)
    if name in ("at_least", "at_most"):
        pair = (tensor(index), tensor(index).like(amount))
        smaller, larger = pair if name == "at_most" else pair[::-1]
        return ~larger.apply("slt", smaller)
    if name == "divisibility":
        return (tensor(group_start(index, axis, group)) & (amount - 1)).equals(0)
    first = tensor(group_start(index, axis, amount))
    if name == "steady":
        return ~tensor(index).apply("slt", first)
    if name == "contiguity":
        first += _distance(first.terms, index, statement, type_)
    return tensor(index).equals(first)


def holds_between(
    statement: Property, tensor: Element, index: Index, other: Index, type_: Type
) -> Term:
    """As `holds`, but against any element of the group, since its first may be poison."""
    name, axis, amount, _ = statement
    if name not in ("contiguity", "constancy"):
        return holds(statement, tensor, index, type_)
    partner = along(index, axis, other[axis][: log2(amount)] + index[axis][log2(amount) :])
    one, two = tensor(index), tensor(partner)
    if name == "contiguity":
        one -= _distance(one.terms, index, statement, type_)
        two -= _distance(one.terms, partner, statement, type_)
    return one.equals(two)


def rebuilt(statements: Sequence[Property], tensor: Element, index: Index, type_: Type) -> Term:
    """An element, given that the properties hold, in a form that shows them."""
    start, distances = index, []
    for statement in statements:
        if statement.name in ("contiguity", "constancy"):
            if statement.name == "contiguity":
                distances.append((start, statement))
            start = group_start(start, statement.axis, statement.amount)
    element = tensor(start)
    for name, axis, amount, group in statements:
        if name == "divisibility" and start == group_start(start, axis, group):
            element &= -amount
    for place, run in distances:
        element += _distance(element.terms, place, run, type_)
    return element


class Evaluator:
    """Makes tensors that remember their elements and can be chained to any depth."""

    def __init__(self) -> None:
        self._depth = 0

    def tensor(self, compute: Element) -> Element:
        known: dict[Index, Term] = {}

        def element(index: Index) -> Term:
            if index not in known:
                if self._depth == 0:
                    self._drive(fill, index)
                else:
                    fill(index)
            return known[index]

        def fill(index: Index) -> None:
            if self._depth > _DEEPEST:
                raise _TooDeep(fill, index)
            self._depth += 1
            try:
                known[index] = compute(index)
            finally:
                self._depth -= 1

        return element

    def _drive(self, fill: Callable[[Index], None], index: Index) -> None:
        pending = [(fill, index)]
        while pending:
            fill, index = pending[-1]
            try:
                fill(index)
                pending.pop()
            except _TooDeep as deep:
                pending.append((deep.args[0], deep.args[1]))


class _TooDeep(Exception):
    """Unwinds Python's stack, so that the element it names is computed first."""
