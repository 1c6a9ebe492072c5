"""What each elementwise op computes from one element of each operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ttsolve.encodings.axis.terms import Term, signed
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.statements import step_of
from ttsolve.ir.core import Op

_DIRECT = {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "divui": "udiv",
    "remui": "urem",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
    "shli": "shl",
    "shrui": "lshr",
    "shrsi": "ashr",
}


class ElementOp(NamedTuple):
    """An elementwise op, apart from its shape."""

    name: str
    bits: int
    step: int = 1
    predicate: str = ""
    flags: frozenset[str] = frozenset()

    @staticmethod
    def of(op: Op, no_overflow: bool = False) -> ElementOp:
        """With `no_overflow`, a signed add, subtract or multiply is taken not to wrap."""
        flags = frozenset(op.attrs.get("overflowFlags", ()))
        if no_overflow and op.name in opcodes.WRAPPING:
            flags |= {"nsw"}
        type_ = op.result.type
        return ElementOp(op.name, type_.bits, step_of(type_), op.attrs.get("predicate", ""), flags)

    def result(self, operands: Sequence[Term]) -> Term:
        name, first, last = self.name.partition(".")[2], operands[0], operands[-1]
        if name in _DIRECT:
            return first.apply(_DIRECT[name], last)
        if self.name in opcodes.SIGNED_CASTS | opcodes.UNSIGNED_CASTS:
            return first.resized(self.bits, self.name in opcodes.SIGNED_CASTS)
        if name == "addptr":
            return first + last.resized(self.bits, keep_sign=True) * self.step
        if name == "select":
            return first.choose(operands[1], last)
        if name == "cmpi":
            return _compare(self.predicate, first, last)
        if name[:3] in ("min", "max"):
            relation = name[3] + ("lt" if name[:3] == "min" else "gt")
            return _compare(relation, first, last).choose(first, last)
        if name == "mulhiui":
            wide = first.resized(2 * self.bits) * last.resized(2 * self.bits)
            return wide.apply("lshr", self.bits).resized(self.bits)
        return _magnitude(first) if name == "absi" else _divide(name, first, last)

    def defined(self, operands: Sequence[Term]) -> Term:
        """That computing the result is not undefined behaviour."""
        first, last = operands[0], operands[-1]
        if self.name not in opcodes.DIVISIONS:
            return first.terms.true
        allowed = (~last.equals(0)).is_true
        if self.name.endswith("si"):
            smallest = first.equals(1 << (self.bits - 1)).is_true_or_poison
            allowed &= ~(smallest & last.plain.equals(-1))
        return allowed

    def poisons(self, operands: Sequence[Term]) -> Term:
        """That the op makes poison of its own."""
        first, last = operands[0].plain, operands[-1].plain
        conditions = [self.fits(flag == "nsw", first, last) for flag in sorted(self.flags)]
        if self.name in opcodes.SHIFTS:
            conditions.append(last.resized(max(self.bits, 8)).apply("ult", self.bits))
        return ~first.terms.all(conditions)

    def fits(self, keep_sign: bool, first: Term, last: Term) -> Term:
        """That the result does not wrap, as a signed number or else as an unsigned one."""
        result = self.result((first, last))
        if self.name == "arith.trunci":
            return result.resized(first.bits, keep_sign).equals(first)
        if self.name == "arith.shli":
            return result.apply("ashr" if keep_sign else "lshr", last).equals(first)
        if keep_sign and self.name == "arith.muli":
            fits = _product_fits(first.plain, last.plain)
            return first.terms.poisoned(fits, result.is_poison)
        if keep_sign:
            opposed = last ^ result if self.name == "arith.addi" else first ^ last
            return ~((first ^ result) & opposed).negative()
        wide = 2 * self.bits
        exact = self._replace(bits=wide).result((first.resized(wide), last.resized(wide)))
        return exact.equals(result.resized(wide))


def _product_fits(left: Term, right: Term) -> Term:
    if left.op == "const":
        left, right = right, left
    factor, half = (
        signed(right.value, right.bits) if right.op == "const" else -1,
        2 ** (left.bits - 1),
    )
    if factor < 0:
        return ~left.apply("smulo", right)
    return left.within(-(half // factor), (half - 1) // factor) if factor else left.terms.true


def _compare(predicate: str, left: Term, right: Term) -> Term:
    if predicate in ("eq", "ne"):
        return left.equals(right) if predicate == "eq" else ~left.equals(right)
    relation = predicate[1:]
    if relation in ("gt", "le"):
        left, right = right, left
    less = left.apply(f"{predicate[0]}lt", right)
    return less if relation in ("lt", "gt") else ~less


def _magnitude(term: Term) -> Term:
    return term.negative().choose(-term, term)


def _divide(name: str, dividend: Term, divisor: Term) -> Term:
    if name == "ceildivui":
        inexact = ~dividend.apply("urem", divisor).equals(0)
        return dividend.apply("udiv", divisor) + inexact.resized(dividend.bits)
    top, bottom = _magnitude(dividend), _magnitude(divisor)
    rest = top.apply("urem", bottom)
    if name == "remsi":
        return dividend.negative().choose(-rest, rest)
    negative = dividend.negative() ^ divisor.negative()
    size = top.apply("udiv", bottom)
    if name != "divsi":
        away_from_zero = negative if name == "floordivsi" else ~negative
        size += (away_from_zero & ~rest.equals(0)).resized(size.bits)
    return negative.choose(-size, size)
