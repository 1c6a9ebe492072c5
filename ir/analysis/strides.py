"""How far apart neighbouring elements of an index or an address usually are.

Axis info says what is certain. This says what is likely, for costs alone: an index is taken not to
wrap or be clamped, and a stride that Triton does not know is taken to be large.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from ttsolve.ir import ops
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Function, Op, Value

Stride = Mapping[int, float]
"""The jump that a value makes after every so many elements; infinite where it is not known.

That of `i // 64 * 4096 + i % 64` is `{64: 4096, 1: 1}`.
"""
Strides = tuple[Stride, ...]
"""Along each axis."""

_SUMS = ("arith.addi", "arith.subi", "tt.addptr")
_KEEPING = frozenset(
    "arith.extsi arith.extui arith.trunci arith.remsi arith.remui arith.minsi arith.minui "
    "arith.maxsi arith.maxui arith.andi arith.ori arith.xori arith.select tt.broadcast tt.bitcast "
    "ttg.convert_layout".split()
)
_QUOTIENTS = ("arith.divsi", "arith.divui")
_SCALING: dict[str, Callable[[float], float]] = {
    "arith.muli": abs,
    "arith.shli": lambda bits: 2.0 ** min(abs(bits), 64),
    **dict.fromkeys(_QUOTIENTS, lambda divisor: 1 / max(abs(divisor), 1)),
    **dict.fromkeys(("arith.shrsi", "arith.shrui"), lambda bits: 2.0 ** -min(abs(bits), 64)),
}


def distance(stride: Stride, elements: int) -> float:
    return sum(elements // period * jump for period, jump in stride.items() if elements >= period)


def usual_strides(function: Function) -> dict[Value, Strides]:
    """A value that a loop carries keeps those that it starts with."""
    known: dict[Value, Strides] = {}

    def of(value: Value) -> Strides:
        return known.get(value) or tuple({1: math.inf} if n > 1 else {} for n in value.type.shape)

    for op in function.walk():
        if op.name == "scf.for":
            for carried in (op.body.args[1:], op.results):
                known.update(zip(carried, map(of, op.operands[3:]), strict=True))
        elif op.name == "scf.while":
            known.update(zip(op.regions[0].blocks[0].args, map(of, op.operands), strict=True))
        elif op.name == "scf.condition" and (loop := next(op.ancestors())).name == "scf.while":
            for carried in (loop.regions[1].blocks[0].args, loop.results):
                known.update(zip(carried, map(of, op.operands[1:]), strict=True))
        elif len(op.results) == 1 and (found := _of_result(op, list(map(of, op.operands)))):
            sized = zip(found, op.result.type.shape, strict=True)
            known[op.result] = tuple(stride if size > 1 else {} for stride, size in sized)
    return known


def _of_result(op: Op, operands: list[Strides]) -> Strides | None:
    name, rank = op.name, len(op.result.type.shape)
    if name == "tt.splat" or _uniform(op.result) is not None:
        return ({},) * rank
    if name == "tt.make_range":
        return ({1: 1},)
    if name == "tt.expand_dims":
        return (*operands[0][: op.attrs["axis"]], {}, *operands[0][op.attrs["axis"] :])
    if name == "tt.trans":
        return tuple(operands[0][axis] for axis in op.attrs["order"])
    values = (
        operands[1:] if name == "arith.select" else operands[:1] if name == "tt.load" else operands
    )
    if op.regions or name in ops.DOTS or {len(each) for each in values} != {rank}:
        return None
    axes = list(zip(*values, strict=True))
    if name in _SUMS:
        return tuple(_merged(sum, each) for each in axes)
    if name in _KEEPING:
        return tuple(_merged(max, each) for each in axes)
    if name in _SCALING and (number := _uniform(op.operands[1])):
        return tuple(_scaled(stride, _SCALING[name](number)) for stride in operands[0])
    is_known = all(math.inf not in stride.values() for stride in values[0])
    if name in _QUOTIENTS and not any(operands[1]) and is_known:
        return ({},) * rank  # as the remainder does not wrap
    is_elementwise = all(value.type.shape in ((), op.result.type.shape) for value in op.operands)
    if not is_elementwise:
        return None
    return tuple(dict.fromkeys(_merged(max, each), math.inf) for each in axes)


def _merged(join: Callable[[Iterable[float]], float], strides: Iterable[Stride]) -> Stride:
    jumps: dict[int, list[float]] = {}
    for stride in strides:
        for period, jump in stride.items():
            jumps.setdefault(period, []).append(jump)
    return {period: join(each) for period, each in jumps.items()}


def _scaled(stride: Stride, factor: float) -> Stride:
    """Jumps of less than 1 add up to one of 1 after a longer period."""
    parts = ((period, jump * factor) for period, jump in stride.items())
    return _merged(sum, ({round(n / min(jump, 1)): max(jump, 1)} for n, jump in parts))


def _uniform(value: Value) -> float | None:
    literal = (
        value.op.attrs.get("value") if value.op and value.op.name == "arith.constant" else None
    )
    return literal.values[0] if isinstance(literal, Dense) and literal.is_splat else None
