"""From claims to the width of a memory access."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ttsolve.heuristics.axis.info import AxisInfo, step_of
from ttsolve.heuristics.axis.versions import SWITCHES
from ttsolve.ir.core import Value
from ttsolve.ir.types import Type


def _fastest(type_: Type) -> tuple[int, int]:
    encoding, kept = type_.encoding, None
    dims = []
    while encoding and encoding.kind == "ttg.slice":
        dims.append(encoding["dim"])
        encoding = encoding["parent"]
    if not encoding or encoding.kind != "ttg.blocked":
        return len(type_.shape) - 1, 2
    kept = list(range(len(encoding["order"])))
    for dim in reversed(dims):
        del kept[dim]
    order = [d for d in encoding["order"] if d in kept]
    axis = next((d for d in order if encoding["sizePerThread"][d] > 1), order[0])
    return kept.index(axis), min(encoding["sizePerThread"][axis], type_.shape[kept.index(axis)])


@dataclass(frozen=True)
class AxisClaims:
    """The axis info of a module's values. Widths are in elements, along the fastest axis."""

    known: Mapping[Value, AxisInfo]
    rules: str

    def of(self, value: Value) -> AxisInfo:
        return self.known.get(value) or AxisInfo.nothing(value.type)

    def pointer_alignment(self, pointer: Value) -> int:
        """How many elements are both consecutive and aligned as one block."""
        if not pointer.type.shape:
            return 1
        axis = self.of(pointer).axes[_fastest(pointer.type)[0]]
        step = step_of(pointer.type) if SWITCHES[self.rules].mature else 1
        return min(axis.contiguity, max(axis.divisibility // step, 1))

    def pointer_vector_size(self, pointer: Value) -> int:
        """The alignment, as far as one thread holds that many consecutive elements."""
        if not pointer.type.shape:
            return 1
        return min(self.pointer_alignment(pointer), _fastest(pointer.type)[1])

    def mask_alignment(self, mask: Value) -> int:
        """How many elements share one mask bit."""
        return self.of(mask).constancy[_fastest(mask.type)[0]] if mask.type.shape else 1
