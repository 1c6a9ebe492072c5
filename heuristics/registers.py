"""An estimate of the registers that values hold in each thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ttsolve.ir.analysis.liveness import Liveness
from ttsolve.ir.core import Op, Value
from ttsolve.ir.layouts import LayoutError, elements_per_thread
from ttsolve.ir.types import TensorType

_REGISTER_BITS = 32
_WARP_THREADS = 32
_REMADE_AT_EACH_USE = ("arith.constant", "tt.splat")


def registers_of(value: Value) -> int:
    tensor = value.type
    if not isinstance(tensor, TensorType) or (value.op and value.op.name in _REMADE_AT_EACH_USE):
        return 0
    try:
        elements = elements_per_thread(tensor)
    except LayoutError:
        elements = -(-tensor.elements // (_WARP_THREADS * value.home.region.op.num_warps))
    return -(-elements * tensor.bits // _REGISTER_BITS)


def registers_at_ops(liveness: Liveness, values: Iterable[Value]) -> Counter[Op]:
    """The registers that the values hold at each op."""
    held: Counter[Op] = Counter()
    for value in values:
        if registers := registers_of(value):
            points = {point for span in liveness.live_ranges(value) for point in span}
            held.update(dict.fromkeys({liveness.ops[point] for point in points}, registers))
    return held
