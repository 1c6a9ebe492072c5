"""Evaluate scalar integer ops on known operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence

from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.types import is_integer


def quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


Rule = Callable[..., int]

_SIGNED: dict[str, Rule] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": quotient,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda left, right: -(-left // right),
    "remsi": lambda left, right: left - quotient(left, right) * right,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": lambda left, right: left << min(right, 64),
    "shrsi": operator.rshift,
    "minsi": min,
    "maxsi": max,
    "trunci": int,
    "index_cast": int,
    "select": lambda condition, yes, no: yes if condition else no,
}
_UNSIGNED: dict[str, Rule] = {
    "divui": operator.floordiv,
    "ceildivui": _SIGNED["ceildivsi"],
    "remui": operator.mod,
    "shrui": operator.rshift,
    "minui": min,
    "maxui": max,
    "extui": int,
    "index_castui": int,
}


def wrapped(number: int, bits: int) -> int:
    """As a signed integer of that width holds it; a boolean is 0 or 1."""
    half = (1 << bits - 1) * (bits > 1)
    return (number + half) % (1 << bits) - half


def rule_of(op: Op) -> Rule | None:
    """What a scalar integer op computes. It raises `ArithmeticError` or `ValueError` on poison."""
    dialect, _, name = op.name.partition(".")
    if dialect != "arith" or len(op.results) != 1 or op.result.type.shape:
        return None
    if not all(is_integer(value.type) for value in (op.result, *op.operands)):
        return None
    bits = op.result.type.bits
    if name == "constant":
        literal = op.attrs["value"]
        return (lambda: wrapped(literal, bits)) if isinstance(literal, int) else None
    width = op.operands[0].type.bits if op.operands else 0
    rule, is_unsigned = _SIGNED.get(name) or _UNSIGNED.get(name), name in _UNSIGNED
    if name == "cmpi":
        predicate = op.attrs["predicate"]
        rule, is_unsigned = getattr(operator, predicate[-2:]), predicate[0] == "u"
    elif name == "extsi":
        rule = operator.neg if width == 1 else int
    if rule is None:
        return None
    if is_unsigned:
        return lambda *operands: wrapped(rule(*(each % (1 << width) for each in operands)), bits)
    return lambda *operands: wrapped(rule(*operands), bits)


def evaluate(op: Op, operands: Sequence[object]) -> int | None:
    """`None` for an op of another kind, or unless every operand is an integer."""
    rule = rule_of(op) if all(isinstance(operand, int) for operand in operands) else None
    try:
        return rule(*operands) if rule else None
    except (ArithmeticError, ValueError):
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
