"""The most trips that a loop can make, whatever the inputs, where its bounds show that."""

from __future__ import annotations

import math

from ttsolve.ir.core import Op, Value
from ttsolve.ir.ops import constant_int
from ttsolve.solver.schedule.races.outline import Outline

_Sum = dict[Value, int]
"""Each term with its factor."""
_SAME = ("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast")
_MOST_CASES = 2000


def most_trips(outline: Outline, loop: Op) -> float:
    if loop.name != "scf.for":
        return math.inf
    start, stop, step = loop.operands[:3]
    bounds = _Bounds(outline)
    span = bounds.largest([(stop, 1), (start, -1)])
    return span if span == math.inf else max(0, math.ceil(span / (bounds.constant(step) or 1)))


class _Bounds:
    """Sums are taken not to overflow."""

    def __init__(self, outline: Outline) -> None:
        self._outline, self._cases = outline, 0

    def constant(self, value: Value) -> int | None:
        value = self._outline.flow.captured(value)
        if value.op and value.op.name in _SAME:
            return self.constant(value.op.operands[0])
        return constant_int(value)

    def largest(self, terms: list[tuple[Value, int]]) -> float:
        self._cases += 1
        if self._cases > _MOST_CASES:
            return math.inf
        total, constant = self._expanded(terms)
        if not total:
            return constant
        # The latest term may be made of earlier ones, which then cancel.
        term = max(total, key=lambda value: (value.op or value.home.region.op).line)
        factor = total.pop(term)
        return constant + self._without(term, factor, list(total.items()))

    def _without(self, term: Value, factor: int, rest: list[tuple[Value, int]]) -> float:
        op, owner = term.op, term.home.region.op
        if op is None:
            if owner.name != "scf.for" or term.index:
                return math.inf
            bound = owner.operands[1 if factor > 0 else 0]
            return self.largest([*rest, (bound, factor)]) - max(factor, 0)
        if op.name.startswith(("arith.min", "arith.max", "arith.select")):
            cases = [self.largest([*rest, (each, factor)]) for each in op.operands[-2:]]
            is_below_both = op.name.startswith("arith.min" if factor > 0 else "arith.max")
            return min(cases) if is_below_both else max(cases)
        if op.name == "tt.get_program_id" and factor < 0:
            return self.largest(rest)
        divisor = self.constant(op.operands[1]) if len(op.operands) == 2 else None
        if not divisor or divisor < 0:
            return math.inf
        if op.name.startswith("arith.rem"):
            return self.largest(rest) + max(factor, 0) * (divisor - 1)
        if op.name.startswith(("arith.div", "arith.ceildiv")):
            scaled = [(value, each * divisor) for value, each in rest]
            rounds_away = (factor > 0) == ("ceil" in op.name)
            top = self.largest([*scaled, (op.operands[0], factor)])
            top += abs(factor) * (divisor - 1) * rounds_away
            return top if top == math.inf else top // divisor
        return math.inf

    def _expanded(self, terms: list[tuple[Value, int]]) -> tuple[_Sum, int]:
        total: _Sum = {}
        constant, pending = 0, list(terms)
        while pending:
            value, factor = pending.pop()
            value = self._outline.variable(value)
            name, operands = (value.op.name, value.op.operands) if value.op else ("", [])
            known = [self.constant(each) for each in operands] if name == "arith.muli" else []
            if (literal := constant_int(value)) is not None:
                constant += factor * literal
            elif name in ("arith.addi", "arith.subi"):
                sign = 1 if name == "arith.addi" else -1
                pending += [(operands[0], factor), (operands[1], sign * factor)]
            elif name in _SAME and operands[0].type.bits > 1:
                pending.append((operands[0], factor))
            elif exact := self._exact_quotient(value):
                pending += [(term, factor * each) for term, each in exact[0].items()]
                constant += factor * exact[1]
            elif any(known):
                pending.append(
                    (operands[0 if known[1] else 1], factor * (known[1] or known[0] or 0))
                )
            else:
                total[value] = total.get(value, 0) + factor
        return {value: factor for value, factor in total.items() if factor}, constant

    def _exact_quotient(self, value: Value) -> tuple[_Sum, int] | None:
        """As when the first row of a block is divided by the size of a tile."""
        op = value.op
        if not op or not op.name.startswith(("arith.divsi", "arith.divui")):
            return None
        divisor = self.constant(op.operands[1])
        total, constant = self._expanded([(op.operands[0], 1)])
        if not divisor or any(each % divisor for each in (constant, *total.values())):
            return None
        return {term: each // divisor for term, each in total.items()}, constant // divisor
