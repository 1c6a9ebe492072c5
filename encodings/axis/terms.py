"""Bit-vector terms. Equal terms are one object, and a truth value is one bit.

Queries are built here and not in Z3, whose Python objects cost tens of microseconds each. It also
lets a query be evaluated on a guess, abstracted and exported without a solver.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from functools import reduce
from typing import Any


def signed(number: int, bits: int) -> int:
    return number - ((number >> (bits - 1)) << bits)


def _product_overflows(bits: int, left: int, right: int) -> int:
    return not -(1 << (bits - 1)) <= signed(left, bits) * signed(right, bits) < 1 << (bits - 1)


# As SMT-LIB defines them, on unsigned numbers of the first operand's width, before wrapping.
MEANINGS: dict[str, Callable[..., int]] = {
    "add": lambda bits, a, b: a + b,
    "sub": lambda bits, a, b: a - b,
    "mul": lambda bits, a, b: a * b,
    "udiv": lambda bits, a, b: a // b if b else -1,
    "urem": lambda bits, a, b: a % b if b else a,
    "and": lambda bits, a, b: a & b,
    "or": lambda bits, a, b: a | b,
    "xor": lambda bits, a, b: a ^ b,
    "shl": lambda bits, a, b: a << min(b, bits),
    "lshr": lambda bits, a, b: a >> min(b, bits),
    "ashr": lambda bits, a, b: signed(a, bits) >> min(b, bits),
    "eq": lambda bits, a, b: a == b,
    "ult": lambda bits, a, b: a < b,
    "slt": lambda bits, a, b: signed(a, bits) < signed(b, bits),
    "smulo": _product_overflows,
    "ite": lambda bits, test, a, b: a if test else b,
    "zext": lambda bits, a: a,
    "sext": lambda bits, a: signed(a, bits),
    "trunc": lambda bits, a: a,
}
PREDICATES = frozenset({"eq", "ult", "slt", "smulo"})
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "smulo"})


class Term:
    """Besides the operations of `MEANINGS` there are three kinds of term.

    A "const" has its `value`. An "unknown" is the cell `args` of the table `value`. A "poisoned"
    term is its second argument, or poison if its first holds. Poison spreads to whatever uses it,
    except from the side that a choice does not take. It is always outermost, and a query holds
    none: see `is_true` and `is_true_or_poison`.
    """

    __slots__ = ("args", "bits", "op", "serial", "terms", "value", "zeros")

    def __init__(
        self, terms: Terms, op: str, bits: int, args: tuple[Term, ...], value: Any, zeros: int
    ) -> None:
        self.terms, self.op, self.bits, self.args, self.value = terms, op, bits, args, value
        self.zeros = min(zeros, bits)
        """How many of the lowest bits are sure to be zero."""
        self.serial = len(terms.known)

    @property
    def is_poison(self) -> Term:
        return self.args[0] if self.op == "poisoned" else self.terms.false

    @property
    def plain(self) -> Term:
        """What this is whenever it is not poison."""
        return self.args[1] if self.op == "poisoned" else self

    @property
    def is_true(self) -> Term:
        return self.plain & ~self.is_poison if self.op == "poisoned" else self

    @property
    def is_true_or_poison(self) -> Term:
        return self.plain | self.is_poison if self.op == "poisoned" else self

    def apply(self, op: str, other: Term | int) -> Term:
        other = other if isinstance(other, Term) else self.terms.const(other, self.bits)
        return self.terms.make(op, 1 if op in PREDICATES else self.bits, self, other)

    def __add__(self, other: Term | int) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | int) -> Term:
        return self.apply("sub", other)

    def __mul__(self, other: Term | int) -> Term:
        return self.apply("mul", other)

    def __and__(self, other: Term | int) -> Term:
        return self.apply("and", other)

    def __or__(self, other: Term | int) -> Term:
        return self.apply("or", other)

    def __xor__(self, other: Term | int) -> Term:
        return self.apply("xor", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __neg__(self) -> Term:
        return self.like(0) - self

    def like(self, number: int) -> Term:
        return self.terms.const(number, self.bits)

    def equals(self, other: Term | int) -> Term:
        return self.apply("eq", other)

    def negative(self) -> Term:
        return self.apply("slt", 0)

    def implies(self, other: Term) -> Term:
        return ~self | other

    def choose(self, yes: Term, no: Term) -> Term:
        return self.terms.make("ite", yes.bits, self, yes, no)

    def resized(self, bits: int, keep_sign: bool = False) -> Term:
        if bits == self.bits:
            return self
        grow = "sext" if keep_sign else "zext"
        return self.terms.make(grow if bits > self.bits else "trunc", bits, self)

    def within(self, low: int, high: int) -> Term:
        """Signed, with both ends included."""
        return ~self.apply("slt", low) & ~self.like(high).apply("slt", self)


class Terms:
    """Makes the terms of related queries."""

    def __init__(self) -> None:
        self.known: dict[tuple[Any, ...], Term] = {}
        self.false, self.true = self.const(0, 1), self.const(1, 1)

    def _term(self, op: str, bits: int, args: tuple[Term, ...], value: Any, zeros: int) -> Term:
        key = (op, bits, args, value, zeros)
        term = self.known.get(key)
        if term is None:
            term = self.known[key] = Term(self, op, bits, args, value, zeros)
        return term

    def const(self, number: int, bits: int) -> Term:
        number &= (1 << bits) - 1
        zeros = (number & -number).bit_length() - 1 if number else bits
        return self._term("const", bits, (), number, zeros)

    def unknown(self, table: Any, bits: int, cell: Iterable[Term] = (), divisor: int = 1) -> Term:
        zeros, args = divisor.bit_length() - 1, tuple(cell)
        if any(arg.op == "poisoned" for arg in args):
            plain = self.unknown(table, bits, (arg.plain for arg in args), divisor)
            return self.poisoned(plain, self.any(arg.is_poison for arg in args))
        return (
            self._term("unknown", bits, args, table, zeros) if zeros < bits else self.const(0, bits)
        )

    def poison(self, bits: int) -> Term:
        return self.poisoned(self.const(0, bits), self.true)

    def poisoned(self, term: Term, condition: Term) -> Term:
        """The term, made poison where the condition holds."""
        if condition is self.false:
            return term
        return self._term("poisoned", term.bits, (condition | term.is_poison, term.plain), None, 0)

    def all(self, conditions: Iterable[Term]) -> Term:
        return reduce(Term.__and__, conditions, self.true)

    def any(self, conditions: Iterable[Term]) -> Term:
        return reduce(Term.__or__, conditions, self.false)

    def make(self, op: str, bits: int, *args: Term) -> Term:
        if op == "ite":
            test, yes, no = args
            if test.op == "const":
                return yes if test.value else no
            if yes is no and test.op != "poisoned":
                return yes
        kinds = {arg.op for arg in args}
        if "poisoned" in kinds:
            return self._spreading(op, bits, args)
        if kinds == {"const"}:
            return self.const(MEANINGS[op](args[0].bits, *(arg.value for arg in args)), bits)
        if op in _COMMUTATIVE and args[0].op == "const":
            args = args[::-1]
        if len(args) == 2 and (simpler := _simplified(op, *args)):
            return simpler
        zeros = _zeros(op, args)
        return self._term(op, bits, args, None, zeros) if zeros < bits else self.const(0, bits)

    def _spreading(self, op: str, bits: int, args: tuple[Term, ...]) -> Term:
        if op != "ite":
            plain = self.make(op, bits, *(arg.plain for arg in args))
            return self.poisoned(plain, self.any(arg.is_poison for arg in args))
        test, yes, no = args
        sides = [side.plain for side in (yes, no) if side.is_poison is not self.true] or [yes.plain]
        taken = test.plain.choose(yes.is_poison, no.is_poison)
        return self.poisoned(test.plain.choose(sides[0], sides[-1]), test.is_poison | taken)


def _simplified(op: str, left: Term, right: Term) -> Term | None:
    terms = left.terms
    if left is right and op in ("eq", "ult", "slt"):
        return terms.const(op == "eq", 1)
    if right.op != "const":
        return left if left is right and op in ("and", "or") else None
    number, ones = right.value, (1 << left.bits) - 1
    if number == 0 and op in ("add", "sub", "or", "xor", "shl", "lshr", "ashr"):
        return left
    if op == "and" and number | ((1 << left.zeros) - 1) == ones:
        return left
    if op == "and" and number >> left.zeros == 0:
        return left.like(0)
    if op == "or" and number == ones:
        return right
    if op == "xor" and left.op == "xor" and left.args[1] is right:
        return left.args[0]
    if op in ("mul", "udiv", "urem") and number.bit_count() == 1:
        shift = {"mul": "shl", "udiv": "lshr"}.get(op)
        return left.apply(shift, right.zeros) if shift else left & (number - 1)
    if op == "ult" and number == 0:
        return terms.false
    if op == "slt" and number == 1 << (left.bits - 1):
        return terms.false
    return None


def _zeros(op: str, args: tuple[Term, ...]) -> int:
    first, last = args[0], args[-1]
    if op in ("add", "sub", "or", "xor", "urem", "ite"):
        return min(args[-2].zeros, last.zeros)
    if op == "and":
        return max(first.zeros, last.zeros)
    if op == "mul":
        return first.zeros + last.zeros
    if op == "shl":
        return first.zeros + (last.value if last.op == "const" else 0)
    if op in ("lshr", "ashr") and last.op == "const":
        return max(first.zeros - int(last.value), 0)
    return first.zeros if op in ("zext", "sext", "trunc") else 0


def in_order(roots: Iterable[Term], done: Container[Term] = ()) -> list[Term]:
    """These terms and all their parts that are not `done`, each after its arguments."""
    seen: set[Term] = set()
    pending = list(roots)
    while pending:
        if (term := pending.pop()) not in seen and term not in done:
            seen.add(term)
            pending += term.args
    return sorted(seen, key=lambda term: term.serial)
