"""Replace products and quotients by unknown functions that obey a few laws of arithmetic.

Bit-blasting proves little about two multipliers or dividers side by side. The real operations are
among the functions allowed here, so "impossible" carries over, and a solution means nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.encodings.axis.terms import Term, in_order


def is_hard(term: Term) -> bool:
    return term.op in ("udiv", "urem", "smulo") or (term.op == "mul" and term.args[1].op != "const")


def abstracted(conditions: Sequence[Term]) -> list[Term]:
    new: dict[Term, Term] = {}
    laws: list[Term] = []
    for term in in_order(conditions):
        terms, args = term.terms, [new[arg] for arg in term.args]
        if is_hard(term):
            new[term] = _STAND_INS[term.op](args[0], args[1], laws)
        elif not args:
            new[term] = term
        elif term.op == "unknown":
            new[term] = terms.unknown(term.value, term.bits, args, 1 << term.zeros)
        else:
            new[term] = terms.make(term.op, term.bits, *args)
    return [*(new[condition] for condition in conditions), *laws]


def _product(left: Term, right: Term, laws: list[Term]) -> Term:
    zeros = left.zeros + right.zeros
    product = left.terms.unknown(("mul", zeros), left.bits, (left, right), 1 << zeros)
    for factor, other in ((left, right), (right, left)):
        laws.append(factor.equals(0).implies(product.equals(0)))
        laws.append(factor.equals(1).implies(product.equals(other)))
    return product


def _overflows(left: Term, right: Term, laws: list[Term]) -> Term:
    overflows = left.terms.unknown("smulo", 1, (left, right))
    same_sign = left.negative().equals(right.negative())
    laws.append((same_sign & ~overflows).implies(~_product(left, right, laws).negative()))
    return overflows


def _high_parts(op: str, dividend: Term, divisor: Term) -> Term:
    """Where 2^k divides the divisor, the low k bits of the dividend only join the remainder."""
    parts = [term.apply("lshr", divisor.zeros) for term in (dividend, divisor)]
    return dividend.terms.unknown(op, dividend.bits, parts)


def _quotient(dividend: Term, divisor: Term, laws: list[Term]) -> Term:
    quotient = _high_parts("udiv", dividend, divisor)
    bounded = ~dividend.apply("lshr", divisor.zeros).apply("ult", quotient)
    vanishes = quotient.equals(0).equals(dividend.apply("ult", divisor))
    laws.append(divisor.equals(0) | (bounded & vanishes))
    return quotient


def _remainder(dividend: Term, divisor: Term, laws: list[Term]) -> Term:
    low = dividend & ((1 << divisor.zeros) - 1)
    remainder = _high_parts("urem", dividend, divisor).apply("shl", divisor.zeros) | low
    laws.append(divisor.equals(0) | remainder.apply("ult", divisor))
    laws.append(~dividend.apply("ult", remainder))
    laws.append(dividend.apply("ult", divisor).implies(remainder.equals(dividend)))
    return remainder


_STAND_INS = {"mul": _product, "smulo": _overflows, "udiv": _quotient, "urem": _remainder}
