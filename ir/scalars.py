"""Evaluate scalar integer ops on known operands, without wrap-around."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from ttsolve.ir.core import Op


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


def _rules(**rules: Callable[..., int]) -> dict[str, Callable[..., int]]:
    return {f"arith.{name}": rule for name, rule in rules.items()}


_RULES = _rules(
    addi=operator.add,
    subi=operator.sub,
    muli=operator.mul,
    divsi=_quotient,
    divui=_quotient,
    ceildivsi=lambda left, right: -(-left // right),
    remsi=lambda left, right: left - _quotient(left, right) * right,
    remui=operator.mod,
    andi=operator.and_,
    ori=operator.or_,
    xori=operator.xor,
    shli=lambda left, right: left << min(right, 64),
    shrsi=operator.rshift,
    minsi=min,
    maxsi=max,
    extsi=int,
    extui=int,
    trunci=int,
    index_cast=int,
    select=lambda condition, yes, no: yes if condition else no,
)


def evaluate(op: Op, operands: Sequence[object]) -> int | None:
    """`None` for an op of another kind, or unless every operand is an integer."""
    if len(op.results) != 1 or op.result.type.shape:
        return None
    if op.name == "arith.constant":
        literal = op.attrs["value"]
        return int(literal) if isinstance(literal, int) else None
    rule = _RULES.get(op.name)
    if op.name == "arith.cmpi":
        rule = getattr(operator, op.attrs["predicate"][-2:])
    if rule is None or not all(isinstance(operand, int) for operand in operands):
        return None
    try:
        return int(rule(*operands))
    except (ZeroDivisionError, ValueError):
        return None
