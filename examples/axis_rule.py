"""Two proposed rules. Check them with `ttsolve axis --rule examples/axis_rule.py`.

A rule takes the op and the axis info of each operand, and gives that of the result.
"""

from math import gcd

from ttsolve import Axis, AxisInfo


def bitwise_and(op, left, right):
    """Sound, and stronger than Triton's: low zero bits of either operand survive."""
    return AxisInfo.from_axes(
        Axis(1, max(a.common_divisor, b.common_divisor), gcd(a.constancy, b.constancy))
        for a, b in zip(left.axes, right.axes, strict=True)
    )


def bitwise_or(op, left, right):
    """Unsound: divisibility speaks only of the first element of a run."""
    return AxisInfo.from_axes(
        Axis(1, gcd(a.divisibility, b.divisibility), gcd(a.constancy, b.constancy))
        for a, b in zip(left.axes, right.axes, strict=True)
    )


RULES = {"arith.andi": bitwise_and, "arith.ori": bitwise_or}
