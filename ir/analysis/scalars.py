"""Evaluate scalar integer ops on known operands, without wrap-around."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence

from ttsolve.ir.core import Function, Op, Value


def quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


def _rules(**rules: Callable[..., int]) -> dict[str, Callable[..., int]]:
    return {f"arith.{name}": rule for name, rule in rules.items()}


_RULES = _rules(
    addi=operator.add,
    subi=operator.sub,
    muli=operator.mul,
    divsi=quotient,
    divui=quotient,
    ceildivsi=lambda left, right: -(-left // right),
    remsi=lambda left, right: left - quotient(left, right) * right,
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


def trip_counts(
    function: Function, arguments: Mapping[Value, int], grid: Sequence[int]
) -> dict[Op, int | None]:
    """Each loop's trips in the middle block of a launch, and the middle trip of outer loops."""
    known: dict[Value, int | None] = dict(arguments)
    sizes = [*grid, 1, 1, 1] if grid else None
    trips: dict[Op, int | None] = {}
    for op in function.walk():
        operands = [known.get(value) for value in op.operands]
        if op.name == "scf.for":
            start, stop, step = operands[:3]
            trips[op] = None
            if start is not None and stop is not None and step:
                count = trips[op] = max(0, -((start - stop) // step))
                known[op.body.args[0]] = start + count // 2 * step
        elif op.name == "tt.get_program_id" and sizes:
            known[op.result] = sizes[op.attrs["axis"]] // 2
        elif op.name == "tt.get_num_programs" and sizes:
            known[op.result] = sizes[op.attrs["axis"]]
        elif op.results:
            known[op.result] = evaluate(op, operands)
    return trips
