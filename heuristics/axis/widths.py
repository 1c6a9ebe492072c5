"""From claims to the width of a memory access."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ttsolve.heuristics.axis.info import AxisInfo
from ttsolve.heuristics.axis.versions import SWITCHES
from ttsolve.ir import layouts
from ttsolve.ir.analysis.program.statements import step_of
from ttsolve.ir.core import Value


@dataclass(frozen=True)
class AxisClaims:
    """The axis info of a module's values. Widths are in elements, along the fastest axis."""

    known: Mapping[Value, AxisInfo]
    rules: str

    def of(self, value: Value) -> AxisInfo:
        return self.known.get(value) or AxisInfo.nothing(value.type)

    def fastest_axis(self, value: Value) -> int:
        """By the layout; without one, the axis that Triton's coalescing would put first."""
        if value.type.encoding:
            return layouts.order(value.type)[0]
        runs = self.of(value).contiguity
        return max(range(len(runs)), key=lambda axis: (runs[axis], axis))

    def pointer_alignment(self, pointer: Value) -> int:
        """How many elements are both consecutive and aligned as one block."""
        if not pointer.type.shape:
            return 1
        axis = self.of(pointer).axes[self.fastest_axis(pointer)]
        step = step_of(pointer.type) if SWITCHES[self.rules].mature else 1
        return min(axis.contiguity, max(axis.divisibility // step, 1))

    def pointer_vector_size(self, pointer: Value) -> int:
        """The alignment, as far as one thread holds that many consecutive elements."""
        alignment = self.pointer_alignment(pointer)
        if alignment == 1 or not pointer.type.encoding:
            return alignment
        return min(
            alignment, layouts.contiguous_per_thread(pointer.type)[self.fastest_axis(pointer)]
        )

    def mask_alignment(self, mask: Value) -> int:
        """How many elements share one mask bit."""
        return self.of(mask).constancy[self.fastest_axis(mask)] if mask.type.shape else 1
