"""The rules of elementwise binary ops, one axis at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import gcd

from ttsolve.heuristics.axis.constants import fold
from ttsolve.heuristics.axis.info import UNBOUNDED, Axis, AxisInfo
from ttsolve.heuristics.axis.versions import AxisSwitches
from ttsolve.ir.analysis.program.statements import extents, step_of
from ttsolve.ir.core import Op


@dataclass(frozen=True, slots=True)
class _Pair:
    """The two operands of an op along one axis."""

    op: Op
    switches: AxisSwitches
    size: int
    left: Axis
    right: Axis
    left_constant: int | None
    right_constant: int | None

    @property
    def constancy(self) -> int:
        return gcd(self.left.constancy, self.right.constancy)

    @property
    def divisor(self) -> int:
        return gcd(self.left.divisibility, self.right.divisibility)

    @property
    def aligned_run(self) -> int:
        """For a whole-axis run against one value: a length that never straddles its multiples."""
        whole = self.left.contiguity == self.right.constancy == self.size
        return gcd(self.size, self.divisor) if whole else 1


def _times(left: int, right: int) -> int:
    return min(left * right, UNBOUNDED)


def _add(pair: _Pair) -> Axis:
    left, right, switches = pair.left, pair.right, pair.switches
    subtracts = pair.op.name == "arith.subi"
    run = gcd(left.contiguity, right.constancy)
    if not subtracts:
        run = max(run, gcd(left.constancy, right.contiguity))
    step = step_of(pair.op.result.type) if switches.mature else 1
    divisibility = gcd(left.divisibility, _times(right.divisibility, step))
    shorter, longer = sorted((left.contiguity, right.contiguity))
    if switches.sums_mind_runs and shorter > 1:
        if not (subtracts and shorter == longer):
            divisibility = gcd(divisibility, 2)
    elif switches.sums_mind_runs and longer > 1:
        divisibility = gcd(divisibility, _times(run, step))
    return Axis(run, divisibility, pair.constancy)


def _multiply(pair: _Pair) -> Axis:
    if not pair.switches.mature:
        return Axis(1, _times(pair.left.divisibility, pair.right.divisibility), pair.constancy)
    run, product = 1, 1
    for factor, other in ((pair.left, pair.right_constant), (pair.right, pair.left_constant)):
        run = max(run, factor.contiguity if other == 1 else 1)
        product = _times(product, factor.divisibility if other == 1 else factor.common_divisor)
    return Axis(run, product, pair.constancy)


def _divide(pair: _Pair) -> Axis:
    left, by = pair.left, abs(pair.right_constant or 0)
    constancy = max(pair.constancy, pair.aligned_run)
    if pair.switches.exact_constants and pair.op.name == "arith.divui":
        by = (pair.right_constant or 0) % 2**pair.op.result.type.bits
    if pair.right_constant == 1:
        return Axis(left.contiguity, left.divisibility, constancy)
    if pair.left_constant == 0:
        return Axis(1, left.divisibility, constancy)
    return Axis(1, max(left.common_divisor // by, 1) if by.bit_count() == 1 else 1, constancy)


def _remainder(pair: _Pair) -> Axis:
    if not pair.switches.mature:
        run = gcd(pair.left.contiguity, pair.right.divisibility)
        return Axis(run, pair.divisor, pair.constancy)
    if pair.switches.sums_mind_runs:
        starts = pair.left.divisor_at(pair.aligned_run, 1)
        return Axis(pair.aligned_run, gcd(starts, pair.right.common_divisor), pair.constancy)
    varies = pair.switches.remainder_minds_divisor and pair.right.constancy == 1
    return Axis(pair.aligned_run, 1 if varies else pair.divisor, pair.constancy)


def _shift(pair: _Pair) -> Axis:
    left, amount = pair.left, pair.right_constant
    if amount == 0:
        return Axis(left.contiguity, left.divisibility, pair.constancy)
    if amount is not None and not 0 < amount < 64:
        amount = None
    if pair.op.name != "arith.shli":
        divisibility = max(left.common_divisor >> amount, 1) if amount else 1
    elif amount or pair.switches.minds_unknown_operands:
        divisibility = _times(left.common_divisor, 2 ** (amount or 0))
    else:
        divisibility = left.divisibility
    return Axis(1, divisibility, pair.constancy)


def _compare(pair: _Pair) -> Axis:
    left, right = pair.left, pair.right
    if not pair.switches.mature:
        keeps = right.constancy % left.contiguity == 0 or right.constancy % left.constancy
        return Axis(1, pair.size, pair.divisor if keeps else 1)
    # Only `run < bound` and its negation flip between aligned groups and never inside one.
    relation = pair.op.attrs["predicate"][1:]
    run, bound = (left, right) if relation in ("lt", "ge") else (right, left)
    if relation in ("lt", "ge", "gt", "le") and bound.constancy == pair.size:
        return Axis(constancy=max(pair.constancy, gcd(run.contiguity, pair.divisor)))
    return Axis(constancy=pair.constancy)


def _bitwise(pair: _Pair) -> Axis:
    return Axis(constancy=pair.constancy)


def _extremum(pair: _Pair) -> Axis:
    return pair.switches.merge(pair.left, pair.right)


_RULES: dict[str, Callable[[_Pair], Axis]] = {
    "tt.addptr": _add,
    **{
        f"arith.{name}": rule
        for rule, names in (
            (_add, "addi subi"),
            (_multiply, "muli"),
            (_divide, "divsi divui"),
            (_remainder, "remsi remui"),
            (_shift, "shli shrsi shrui"),
            (_compare, "cmpi"),
            (_bitwise, "andi ori xori"),
            (_extremum, "maxsi maxui minsi minui"),
        )
        for name in names.split()
    },
}
BINARY_OPS = tuple(_RULES)


def binary(op: Op, switches: AxisSwitches, left: AxisInfo, right: AxisInfo) -> AxisInfo | None:
    rule, shape = _RULES[op.name], extents(op.result.type)
    if rule is _compare and not (op.result.type.shape or switches.exact_constants):
        return None
    pairs = [
        _Pair(op, switches, size, one, other, left.constant, right.constant)
        for size, one, other in zip(shape, left.axes, right.axes, strict=True)
    ]
    offset = right.constant and right.constant * step_of(op.result.type)
    constant = fold(op, left.constant, offset, switches)
    if constant is None:
        return AxisInfo.from_axes(map(rule, pairs))
    return AxisInfo.from_axes((_folded(rule, pair, constant) for pair in pairs), constant)


def _folded(rule: Callable[[_Pair], Axis], pair: _Pair, constant: int) -> Axis:
    overlooked = rule is _compare and not pair.switches.exact_constants
    divisibility = 1 if overlooked else pair.switches.divisor_of(constant)
    if pair.switches.constants_fill_shape:
        return Axis(1, divisibility, pair.size)
    if rule is _extremum:
        return Axis()
    if rule is _compare:
        return Axis(constancy=pair.left.constancy)
    return Axis(1, divisibility, max(pair.left.constancy, pair.right.constancy))
