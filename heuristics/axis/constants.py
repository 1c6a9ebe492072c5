"""Constant folding as Triton's axis info does it, which before 3.9 is not as the GPU does."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ttsolve.heuristics.axis.versions import AxisSwitches
from ttsolve.ir.analysis.scalars import quotient
from ttsolve.ir.core import Op

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": quotient,
    "rem": lambda left, right: left - quotient(left, right) * right,
    "and": operator.and_,
    "ori": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "max": max,
    "min": min,
}


def _signed(number: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (number + half) % (2 * half) - half


def as_stored(number: int, bits: int, switches: AxisSwitches) -> int:
    """The number that the analysis holds for a bit pattern."""
    if switches.exact_constants and bits > 1:
        return _signed(number, bits)
    return _signed(number % 2**bits, 64)


def fold(op: Op, left: int | None, right: int | None, switches: AxisSwitches) -> int | None:
    """The constant that a binary op gives, if the analysis sees that it gives one."""
    kind = op.name.partition(".")[2][:3]
    if kind == "mul" and switches.constants_fill_shape and 0 in (left, right):
        return 0
    if kind == "rem" and (right == 1 or (right == -1 and op.name == "arith.remsi")):
        return 0
    if left is None or right is None:
        return None
    bits = op.operands[0].type.bits if switches.exact_constants else 64
    if op.name == "arith.cmpi":
        predicate = op.attrs["predicate"]
        if predicate[0] == "u":
            left, right = left % 2**bits, right % 2**bits
        elif switches.exact_constants:
            left, right = _signed(left, bits), _signed(right, bits)
        return int(getattr(operator, predicate[-2:])(left, right))
    if switches.exact_constants and op.name.endswith("ui"):
        left, right = left % 2**bits, right % 2**bits
    if (kind in ("div", "rem") and right == 0) or (kind[:2] == "sh" and not 0 <= right < bits):
        return None
    return as_stored(_FOLDS[kind](left, right), bits, switches)
