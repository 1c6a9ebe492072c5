"""How the rule sets differ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import gcd

from ttsolve.heuristics.axis.info import UNBOUNDED, Axis, AxisInfo


@dataclass(frozen=True)
class AxisSwitches:
    """Each switch is off in the oldest rule set."""

    mature: bool = False
    """The rewrite of 2023: constants are tracked, and most integer ops have a rule."""
    optimistic_regions: bool = False
    """A result of control flow that is read before it is known counts as unbounded."""
    constants_fill_shape: bool = False
    """Whatever folds to a constant is constant along whole axes; so is a product with zero."""
    merges_mind_runs: bool = False
    """Merging runs of different lengths limits divisibility to the shorter length."""
    remainder_minds_divisor: bool = False
    """A remainder keeps divisibility only where the divisor is constant over some elements."""
    transposes: bool = False
    reshapes: bool = False
    sums_mind_runs: bool = False
    """A sum, remainder or select whose runs are shorter than an operand's loses divisibility."""
    shares_divisors: bool = False
    """What divides every element along one axis is credited to all axes."""
    exact_constants: bool = False
    """Constants are folded at their own width and sign, not as 64-bit unsigned patterns."""
    minds_unknown_operands: bool = False
    """A load's `other`, a shift's unknown amount and a cast's new pointee are considered."""

    def divisor_of(self, number: int) -> int:
        """The largest power of two that divides a number."""
        return min(number & -number or (UNBOUNDED if self.mature else 2**16), UNBOUNDED)

    def merge(self, left: Axis, right: Axis) -> Axis:
        """What holds of a value that is either one."""
        divisibility = gcd(left.divisibility, right.divisibility)
        runs = (left.contiguity, right.contiguity)
        if self.merges_mind_runs and runs[0] != runs[1] and UNBOUNDED not in runs:
            divisibility = gcd(divisibility, *runs)
        return Axis(gcd(*runs), divisibility, gcd(left.constancy, right.constancy))

    def join(self, left: AxisInfo, right: AxisInfo) -> AxisInfo:
        constant = left.constant if left.constant == right.constant else None
        return self.settle(AxisInfo.from_axes(map(self.merge, left.axes, right.axes), constant))

    def settle(self, info: AxisInfo) -> AxisInfo:
        if not self.shares_divisors or info.rank == 1:
            return info
        shared = max(axis.common_divisor for axis in info.axes)
        return replace(info, divisibility=tuple(max(own, shared) for own in info.divisibility))


_2025 = AxisSwitches(mature=True, optimistic_regions=True)
_3_6 = AxisSwitches(
    mature=True,
    optimistic_regions=True,
    constants_fill_shape=True,
    merges_mind_runs=True,
    remainder_minds_divisor=True,
    transposes=True,
)
SWITCHES = {
    "2022": AxisSwitches(),
    "2025-05": _2025,
    "3.4": _2025,
    "3.6": _3_6,
    "3.9": replace(
        _3_6,
        optimistic_regions=False,
        reshapes=True,
        sums_mind_runs=True,
        shares_divisors=True,
        exact_constants=True,
        minds_unknown_operands=True,
    ),
}
