"""A CP-SAT model, with the method names of OR-Tools' `CpModel`.

Importing `CpModel` imports pandas and takes six times as long as loading the solver itself, longer
than most of our searches. This class fills in the same protocol buffer with the same variables and
expressions, so `CpModel(model.proto)` can go on from it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ortools.sat.python.cp_model_helper import (
    BoundedLinearExpression,
    CpModelProto,
    FlatFloatExpr,
    FlatIntExpr,
    IntVar,
    LinearExpr,
    Literal,
)
from ortools.util.python.sorted_interval_list import Domain

__all__ = ["Constraint", "Expression", "IntVar", "Interval", "LinearExpr", "Literal", "Model"]

Expression = LinearExpr | int
_UNBOUNDED = (-(2**63), 2**63 - 1)
_NINE_DIGITS = 10**8


@dataclass(frozen=True)
class Interval:
    index: int


@dataclass(frozen=True)
class Constraint:
    proto: Any
    model: Model

    def only_enforce_if(self, *literals: Literal | bool | Iterable[Literal | bool]) -> Constraint:
        for each in literals:
            if isinstance(each, Iterable):
                self.only_enforce_if(*each)
            elif each is False:
                self.proto.enforcement_literal.append(self.model.new_int_var(0, 0).index)
            elif each is not True:
                self.proto.enforcement_literal.append(each.index)
        return self


class Model:
    def __init__(self) -> None:
        self.proto = CpModelProto()

    def new_int_var(self, lowest: int, highest: int, name: str = "") -> IntVar:
        return IntVar(self.proto).with_name(name).with_domain(Domain(lowest, highest))

    def new_int_var_from_values(self, values: Iterable[int], name: str = "") -> IntVar:
        return IntVar(self.proto).with_name(name).with_domain(Domain.from_values(list(values)))

    def new_bool_var(self, name: str = "") -> IntVar:
        return self.new_int_var(0, 1, name)

    def new_interval_var(
        self, start: Expression, size: Expression, end: Expression, present: Literal | None = None
    ) -> Interval:
        """Each of the three is a constant or `a * variable + b`."""
        constraint = self._new().only_enforce_if(*([] if present is None else [present]))
        interval = constraint.proto.interval
        _write(interval.start, start)
        _write(interval.size, size)
        _write(interval.end, end)
        return Interval(len(self.proto.constraints) - 1)

    def new_fixed_size_interval_var(
        self, start: Expression, size: int, present: Literal | None = None
    ) -> Interval:
        return self.new_interval_var(start, size, start + size, present)

    def add(self, relation: BoundedLinearExpression | bool) -> Constraint:
        if isinstance(relation, bool):
            return self.add_bool_and([]) if relation else self.add_bool_or([])
        if not relation.ok:
            raise TypeError("a constraint needs integer coefficients")
        constraint = self._new()
        linear = constraint.proto.linear
        linear.vars.extend(_indices(relation.vars))
        linear.coeffs.extend(relation.coeffs)
        ends = relation.bounds.flattened_intervals()
        linear.domain.extend([end if end in _UNBOUNDED else end - relation.offset for end in ends])
        return constraint

    def add_bool_or(self, literals: Iterable[Literal]) -> Constraint:
        return self._of_literals("bool_or", literals)

    def add_bool_and(self, literals: Iterable[Literal]) -> Constraint:
        return self._of_literals("bool_and", literals)

    def add_exactly_one(self, literals: Iterable[Literal]) -> Constraint:
        return self._of_literals("exactly_one", literals)

    def add_implication(self, premise: Literal, conclusion: Literal) -> Constraint:
        return self.add_bool_and([conclusion]).only_enforce_if(premise)

    def add_max_equality(self, target: Expression, terms: Iterable[Expression]) -> Constraint:
        return self._of_terms("lin_max", target, terms)

    def add_min_equality(self, target: Expression, terms: Iterable[Expression]) -> Constraint:
        return self._of_terms("lin_max", -target, (-term for term in terms))

    def add_multiplication_equality(
        self, target: Expression, factors: Iterable[Expression]
    ) -> Constraint:
        return self._of_terms("int_prod", target, factors)

    def add_no_overlap(self, intervals: Iterable[Interval]) -> None:
        self._new().proto.no_overlap.intervals.extend(_indices(intervals))

    def add_no_overlap_2d(self, across: Iterable[Interval], up: Iterable[Interval]) -> None:
        boxes = self._new().proto.no_overlap_2d
        boxes.x_intervals.extend(_indices(across))
        boxes.y_intervals.extend(_indices(up))

    def add_cumulative(
        self, intervals: Iterable[Interval], demands: Iterable[Expression], capacity: Expression
    ) -> None:
        cumulative = self._new().proto.cumulative
        cumulative.intervals.extend(_indices(intervals))
        for demand in demands:
            _write(cumulative.demands.add(), demand)
        _write(cumulative.capacity, capacity)

    def add_hint(self, variable: IntVar, value: int) -> None:
        self.proto.solution_hint.vars.append(variable.index)
        self.proto.solution_hint.values.append(value)

    def clear_hints(self) -> None:
        self.proto.clear_solution_hint()

    def minimize(self, objective: Expression) -> None:
        """Replaces any earlier objective."""
        self.proto.clear_objective()
        _write(self.proto.objective, objective)
        self.proto.objective.scaling_factor = 1.0

    def _new(self) -> Constraint:
        return Constraint(self.proto.constraints.add(), self)

    def _of_literals(self, kind: str, literals: Iterable[Literal]) -> Constraint:
        constraint = self._new()
        getattr(constraint.proto, kind).literals.extend(_indices(literals))
        return constraint

    def _of_terms(self, kind: str, target: Expression, terms: Iterable[Expression]) -> Constraint:
        constraint = self._new()
        arguments = getattr(constraint.proto, kind)
        _write(arguments.target, target)
        for term in terms:
            _write(arguments.exprs.add(), term)
        return constraint


def in_whole_numbers(objective: Expression | float) -> tuple[Expression, float, float]:
    """`whole`, `scale` and `offset`, where the objective is `whole / scale + offset`.

    Factors are rounded to nine digits of the largest.
    """
    if isinstance(objective, float):
        return 0, 1, objective
    if not isinstance(objective, int | LinearExpr):
        raise TypeError(f"an objective must return a linear expression, not {objective!r}")
    if isinstance(objective, int) or objective.is_integer():
        return objective, 1, 0
    flat = FlatFloatExpr(objective)
    factors, scale = list(flat.coeffs), 1.0
    if not all(map(math.isfinite, factors)):
        raise ValueError("an objective needs finite factors")
    while max(map(abs, factors), default=0) * scale >= 10 * _NINE_DIGITS:
        scale /= 10
    while not all(math.isclose(each * scale, round(each * scale)) for each in factors):
        if max(map(abs, factors)) * scale >= _NINE_DIGITS:
            break
        scale *= 10
    terms = zip(factors, flat.vars, strict=True)
    return sum(round(factor * scale) * variable for factor, variable in terms), scale, flat.offset


def _indices(items: Iterable[Literal | Interval]) -> list[int]:
    return [item.index for item in items]


def _write(message: Any, expression: Expression) -> None:
    if isinstance(expression, int):
        message.offset = expression
        return
    flat = FlatIntExpr(expression)
    if not flat.ok:
        raise TypeError("an expression needs integer coefficients")
    message.vars.extend(_indices(flat.vars))
    message.coeffs.extend(flat.coeffs)
    message.offset = flat.offset
