"""An unsound rule, for `ttsolve axis --rule`."""

from ttsolve import Axis, AxisInfo


def bitwise_or(op, left, right):
    return AxisInfo.from_axes(Axis(divisibility=2 * axis.common_divisor) for axis in left.axes)


RULES = {"arith.ori": bitwise_or}
