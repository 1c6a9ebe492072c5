"""An estimate of the registers that a thread needs in a loop."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.ir import ops
from ttsolve.ir.core import Value
from ttsolve.ir.schedule_problem import Sum, Term
from ttsolve.ir.types import MemDescType
from ttsolve.solver.pipeline.costs import Costs
from ttsolve.solver.pipeline.space import LoopSpace

_REGISTER_BITS = 32
_VIEWS = ("tt.splat", "tt.broadcast", "tt.expand_dims", "arith.constant", "tt.make_range")


def registers(space: LoopSpace, costs: Costs) -> Sum:
    gpu = costs.gpu
    base = gpu.registers_base + gpu.registers_per_live * peak_live(space, costs)
    return (Term(round(base)), *_for_loads(space, costs))


def _for_loads(space: LoopSpace, costs: Costs) -> Iterator[Term]:
    """A load without a ring holds its whole tile while it is in flight."""
    for load in space.loads:
        if load.name == "tt.load":
            held = round(costs.gpu.registers_per_loaded * _size(load.result, costs))
            yield Term(held, space.has(load, 0) if space.can_have_ring(load) else ())


def peak_live(space: LoopSpace, costs: Costs) -> float:
    """The most registers that the values of the loop fill at once."""
    body = space.body
    invariant = {value for op in body.ops for value in body.operands[op] if body.is_outside(value)}
    live = {*body.block.terminator.operands, *invariant}
    now = peak = sum(_weight(value, costs) for value in live)
    for op in reversed(body.ops):
        dead, born = live.intersection(op.results), set(body.operands[op]) - live
        now += sum(_weight(value, costs) for value in born)
        now -= sum(_weight(value, costs) for value in dead)
        live = (live - dead) | born
        peak = max(peak, now)
    return peak


def _size(value: Value, costs: Costs) -> float:
    return costs.per_thread(value.type) * value.type.bits / _REGISTER_BITS


def _weight(value: Value, costs: Costs) -> float:
    """What is read from memory or repeated from a smaller value is made only as it is needed."""
    maker = value.op
    if isinstance(value.type, MemDescType) or (maker and maker.name in (*_VIEWS, *ops.LOADS)):
        return 0
    if not value.type.shape:
        return 0
    if costs.is_address(value):
        return _size(value, costs) / costs.gpu.elements_per_address
    if maker and maker.name in ("ttg.convert_layout", "ttg.local_load"):
        source = maker.operands[0]
        if isinstance(source.type, MemDescType) or (source.op and source.op.name in ops.LOADS):
            return _size(value, costs) / 2
    return _size(value, costs)
