"""The query for one elementwise op on its own: do facts about its operands give one about it?"""

from __future__ import annotations

from typing import NamedTuple

from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.encodings.axis.terms import Term, Terms


class Side(NamedTuple):
    """What is known of one operand within one group of elements."""

    bits: int
    pattern: str = "any"
    """"run" if contiguous, "same" if constant."""
    step: int = 1
    divisor: int = 1
    """Of the first element."""
    constant: int | None = None
    nonnegative: bool = False
    steady: bool = False
    """A run does not pass from the largest signed number to the smallest."""


class Lemma(NamedTuple):
    """Lemmas name no value or shape, so one proof serves many ops."""

    operation: ElementOp
    sides: tuple[Side, ...]
    field: str
    amount: int


def counterexample_to(lemma: Lemma) -> list[Term]:
    """Conditions that can all hold only if the lemma is false."""
    terms, operation = Terms(), lemma.operation
    group = 1 if lemma.field == "divisibility" else lemma.amount
    lane = terms.unknown("lane", 32) & (group - 1)
    conditions, firsts, others = [], [], []
    for position, side in enumerate(lemma.sides):
        first = terms.unknown(("first", position), side.bits, divisor=side.divisor)
        if side.constant is not None:
            first = first.like(side.constant)
        other = first
        if side.pattern == "run":
            other = first + lane.resized(side.bits) * side.step
        elif side.pattern == "any" and group > 1:
            other = terms.unknown(("other", position), side.bits)
        if side.nonnegative:
            conditions += [~first.negative(), ~other.negative()]
        if side.steady and side.pattern == "run":
            conditions.append(~other.apply("slt", first))
        firsts.append(first)
        others.append(other)
    first, other = operation.result(firsts), operation.result(others)
    if lemma.field == "divisibility":
        claim = (first & (lemma.amount - 1)).equals(0)
    else:
        rise = lane.resized(operation.bits) * operation.step if lemma.field == "contiguity" else 0
        claim = other.equals(first + rise)
    return [~claim, operation.defined(firsts), operation.defined(others), *conditions]
