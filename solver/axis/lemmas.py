"""Facts about the result of one elementwise op, each proved by Z3 from facts about its operands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.encodings.axis.lemmas import Lemma, Side, counterexample_to
from ttsolve.heuristics.axis import Axis
from ttsolve.ir.analysis.program import opcodes
from ttsolve.solver.axis.smt import rules_out
from ttsolve.solver.budget import Budget
from ttsolve.solver.status import Limit

_LIMIT = Limit(0.3, deterministic=True)
_MINDS_CONSTANTS = opcodes.DIVISIONS | opcodes.SHIFTS | {"arith.muli", "arith.andi", "arith.select"}
_MINDS_SIGNS = opcodes.DIVISIONS | {"arith.extui", "arith.minui", "arith.maxui"}
_IGNORES_STEADINESS = opcodes.WRAPPING | opcodes.SHIFTS | {"arith.select", "arith.trunci"}


class Operand(NamedTuple):
    """What is known of an operand along one axis."""

    bits: int
    step: int
    axis: Axis
    constant: int | None = None
    nonnegative: bool = False
    steady: bool = False


@lru_cache(maxsize=65536)
def proved_part(operation: ElementOp, operands: tuple[Operand, ...], wish: Axis) -> Axis:
    """As much of `wish` as can be proved."""
    # Runs most often fail where they are longer than their alignment.
    aligned = gcd(
        wish.contiguity, *(o.axis.divisibility for o in operands if o.axis.contiguity > 1)
    )
    runs = (n for n in (wish.contiguity, aligned) if follows(operation, operands, "contiguity", n))
    run = next(runs, 1)
    divisors = (wish.divisor_at(run, operation.step), wish.divisor_at(1, operation.step))
    divisors_proved = (n for n in divisors if follows(operation, operands, "divisibility", n, run))
    constancy = gcd(*(operand.axis.constancy for operand in operands))
    if wish.constancy > constancy and follows(operation, operands, "constancy", wish.constancy):
        constancy = wish.constancy
    return Axis(run, next(divisors_proved, 1), constancy)


def follows(
    operation: ElementOp, operands: Sequence[Operand], field: str, amount: int, group: int = 1
) -> bool:
    """`False` means only that no proof was found."""
    if amount == 1:
        return True
    span = group if field == "divisibility" else amount
    sides = tuple(_side(operation, operand, field, span, amount) for operand in operands)
    cases = [sides]
    if operation.name == "arith.select" and sides[0].constant is None:
        cases = [(sides[0]._replace(constant=bit), *sides[1:]) for bit in (0, 1)]
    plain = operation._replace(flags=frozenset())
    return all(_is_true(Lemma(plain, case, field, amount)) for case in cases)


def _side(operation: ElementOp, operand: Operand, field: str, group: int, amount: int) -> Side:
    """Leaves out what cannot help, so that more ops share a lemma."""
    axis, name = operand.axis, operation.name
    divisor = axis.divisor_at(group, operand.step)
    constant = operand.constant if name in _MINDS_CONSTANTS else None
    if field == "divisibility":
        return Side(operand.bits, divisor=divisor, constant=constant)
    pattern = "run" if axis.contiguity >= group else "same" if axis.constancy >= group else "any"
    alignment_helps = name not in _IGNORES_STEADINESS and operand.step == 1
    alignment_helps = alignment_helps and not (name == "tt.addptr" and pattern == "same")
    return Side(
        operand.bits,
        pattern,
        operand.step,
        gcd(divisor, amount) if alignment_helps else 1,
        constant,
        operand.nonnegative and name in _MINDS_SIGNS,
        operand.steady and alignment_helps and pattern == "run" and divisor < amount,
    )


@lru_cache(maxsize=65536)
def _is_true(lemma: Lemma) -> bool:
    return rules_out(counterexample_to(lemma), Budget(_LIMIT), small=True)
