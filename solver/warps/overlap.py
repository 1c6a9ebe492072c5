"""Whether two accesses of one block may touch the same element.

A stride that is not a constant is taken to be longer than all that it steps over. So two addresses
are equal only if they are for each such stride, which leaves linear equations for Z3.
"""

from __future__ import annotations

from collections import defaultdict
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
_MOST_QUESTIONS = 2_000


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
        forms, accesses = self._forms, (earlier, later)
        first, second = (forms.loops[self._program.homes[op]] for op in accesses)
        common = [loop for loop in first if loop in second]
        resting = common[: common.index(repeated)] if repeated else common
        unknowns = _Unknowns(self._context, {*first, *second}.difference(resting))
        conditions = unknowns.equal(*(forms.of[op.operands[0]] for op in accesses))
        if conditions is None:
            return True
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

    def equal(self, *addresses: Polynomial) -> list[Any] | None:
        """`None` if each has a stride that the other lacks, since those two may be equal."""
        first, second = map(self._strides, addresses)
        if not (first <= second or second <= first):
            return None
        differences: dict[Monomial, Any] = defaultdict(lambda: z3.IntVal(0, self._context))
        for side, address in enumerate(addresses):
            for monomial, factor in address.terms.items():
                dividing = [stride for stride in first | second if stride <= monomial]
                stride = max(dividing, key=len)
                if not all(each <= stride for each in dividing):
                    stride = ONE
                term = factor * self._integer(monomial - stride, side)
                differences[stride] += term if side else -term
        return [each == 0 for each in differences.values()]

    def _strides(self, address: Polynomial) -> set[Monomial]:
        steps = (monomial for monomial in address.terms if self._fixed(monomial) != monomial)
        return {ONE, *map(self._fixed, steps)}

    def _fixed(self, monomial: Monomial) -> Monomial:
        return frozenset(power for power in monomial if not self._may_differ(power[0]))

    def _may_differ(self, symbol: Symbol) -> bool:
        return bool(symbol.axes) or not self._running.isdisjoint(symbol.loops)

    def _integer(self, monomial: Monomial, side: int) -> Any:
        if monomial == ONE:
            return z3.IntVal(1, self._context)
        key = monomial, side * (self._fixed(monomial) != monomial)
        return z3.Int(self._numbers.setdefault(key, len(self._numbers)), self._context)
