"""Whether two accesses of one block may touch the same element.

A stride that is not a constant is taken to be longer than all that it steps over. So an address
has a digit for each such stride, and to compare the digits leaves linear equations for Z3.
"""

from __future__ import annotations

import math
from typing import Any

import z3

from ttsolve.ir import ops
from ttsolve.ir.analysis.program.graph import Loop, Program
from ttsolve.ir.analysis.program.polynomials import (
    ONE,
    Monomial,
    Polynomial,
    Polynomials,
    Symbol,
    position,
)
from ttsolve.ir.core import Op

_WORK = 200_000  # in Z3's resource units, for each question
_MOST_QUESTIONS = 1_000


class Overlaps:
    """Where it cannot decide, or has been asked too much, the answer is that they may."""

    def __init__(self, program: Program, forms: Polynomials) -> None:
        self._program, self._forms = program, forms
        self._context, self._asked = z3.Context(), 0

    def may_overlap(
        self, earlier: Op, later: Op, repeated: Loop | None, elsewhere: bool = False
    ) -> bool:
        """`later` is in a later iteration of `repeated`, and in the same one of the loops around.

        With `elsewhere`, an element that has the same position in both tiles does not count.
        """
        self._asked += 1
        if self._asked > _MOST_QUESTIONS:
            return True
        program, forms, accesses = self._program, self._forms, (earlier, later)
        first, second = (program.loops_around[program.homes[op]] for op in accesses)
        common = [loop for loop in first if loop in second]
        resting = common[: common.index(repeated)] if repeated else common
        unknowns = _Unknowns(self._context, {*first, *second}.difference(resting))
        conditions = [unknowns.equal(*(forms.of[op.operands[0]] for op in accesses))]
        for side, op in enumerate(accesses):
            conditions += (
                unknowns.sum(x, side) < 0 for x in forms.negative_at(op, ops.mask_of(op))
            )
        if repeated:
            conditions.append(unknowns.change(forms.iteration(repeated)) > 0)
        if elsewhere:
            axes = range(len(later.operands[0].type.shape))
            moves = [unknowns.change(position(axis)) != 0 for axis in axes]
            conditions.append(z3.Or(*moves, self._context))
        solver = z3.SimpleSolver(self._context)
        solver.set("rlimit", _WORK)
        answer = solver.check(*conditions)
        if answer == z3.unknown and "keyboard" in solver.reason_unknown():
            raise KeyboardInterrupt
        return bool(answer != z3.unsat)


class _Unknowns:
    """An integer for each monomial, or one for each side if that may differ between the two."""

    def __init__(self, context: Any, running: set[Loop]) -> None:
        self._context, self._running = context, running
        self._numbers: dict[tuple[Monomial, int], int] = {}

    def sum(self, form: Polynomial, side: int) -> Any:
        terms = (factor * self._integer(monomial, side) for monomial, factor in form.terms.items())
        return sum(terms, z3.IntVal(0, self._context))

    def change(self, form: Polynomial) -> Any:
        return self.sum(form, 1) - self.sum(form, 0)

    def equal(self, first: Polynomial, second: Polynomial) -> Any:
        units = self._strides(first, second)
        mentioned = (
            any(each <= term for term in x.terms) for x in (first, second) for each in units
        )
        if not all(mentioned):  # an index that lacks a stride may run through all its rows
            return z3.BoolVal(True, self._context)
        left, right = (self._digits(x, units, side) for side, x in enumerate((first, second)))
        # A negative digit, as in `row * size + size - 1`, borrows from the one above.
        lower = [stride for stride in units if any(stride < other for other in units)]
        borrows = z3.Or(*((left[x] < 0) != (right[x] < 0) for x in lower), self._context)
        natural = [z3.Int(number, self._context) >= 0 for number in self._numbers.values()]
        return z3.Or(z3.And(*(left[x] == right[x] for x in units)), z3.And(borrows, *natural))

    def _strides(self, *addresses: Polynomial) -> dict[Monomial, int]:
        """Each with the number that all its steps are multiples of."""
        units = {ONE: 1}
        for monomial, factor in (term for each in addresses for term in each.terms.items()):
            if (stride := self._fixed(monomial)) != monomial:
                units[stride] = math.gcd(units.get(stride, 0), factor)
        return units

    def _digits(
        self, address: Polynomial, units: dict[Monomial, int], side: int
    ) -> dict[Monomial, Any]:
        digits = dict.fromkeys(units, z3.IntVal(0, self._context))
        for monomial, factor in address.terms.items():
            dividing = [stride for stride in units if stride <= monomial]
            stride = max(dividing, key=len)
            stride = stride if all(each <= stride for each in dividing) else ONE
            within_row = factor % units[stride] if monomial == stride else 0
            digits[stride] += (factor - within_row) * self._integer(monomial - stride, side)
            if within_row:
                digits[ONE] += within_row * self._integer(monomial, side)
        return digits

    def _fixed(self, monomial: Monomial) -> Monomial:
        return frozenset(power for power in monomial if not self._may_differ(power[0]))

    def _may_differ(self, symbol: Symbol) -> bool:
        return bool(symbol.axes) or not self._running.isdisjoint(symbol.loops)

    def _integer(self, monomial: Monomial, side: int) -> Any:
        if monomial == ONE:
            return z3.IntVal(1, self._context)
        key = monomial, side * (self._fixed(monomial) != monomial)
        return z3.Int(self._numbers.setdefault(key, len(self._numbers)), self._context)
