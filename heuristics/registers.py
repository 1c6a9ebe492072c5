"""An estimate of the registers that values hold in each thread."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from ttsolve.ir.analysis.liveness import Liveness
from ttsolve.ir.core import Op, Value
from ttsolve.ir.layouts import LayoutError, layout_of
from ttsolve.ir.target import threads_per_warp
from ttsolve.ir.types import TensorType, Type

_REGISTER_BITS = 32
_REMADE_AT_EACH_USE = ("arith.constant", "tt.splat")


def elements_held(type_: Type, threads: int) -> int:
    """The different elements that one thread holds."""
    if not type_.shape:
        return 1
    try:
        return layout_of(type_).without_register_copies().size("register")
    except LayoutError:
        return max(type_.elements // threads, 1)


def exact_registers(value: Value) -> float:
    """Narrow elements share a register, so this may be a fraction."""
    tensor = value.type
    if not isinstance(tensor, TensorType) or (value.op and value.op.name in _REMADE_AT_EACH_USE):
        return 0
    owner = value.home.region.op
    threads = threads_per_warp(owner) * owner.num_warps
    return elements_held(tensor, threads) * tensor.bits / _REGISTER_BITS


def registers_of(value: Value) -> int:
    return math.ceil(exact_registers(value))


def registers_at_ops(liveness: Liveness, values: Iterable[Value]) -> Counter[Op]:
    """The registers that the values hold at each op."""
    held: Counter[Op] = Counter()
    for value in values:
        if registers := registers_of(value):
            points = {point for span in liveness.live_ranges(value) for point in span}
            held.update(dict.fromkeys({liveness.ops[point] for point in points}, registers))
    return held
