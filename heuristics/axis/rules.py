"""The rule of each op: from the axis info of its operands to that of its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import gcd, prod

from ttsolve.heuristics.axis.arithmetic import BINARY_OPS, binary
from ttsolve.heuristics.axis.constants import as_stored
from ttsolve.heuristics.axis.info import UNBOUNDED, Axis, AxisInfo
from ttsolve.heuristics.axis.versions import SWITCHES, AxisSwitches
from ttsolve.ir.analysis.program.statements import extents, step_of
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op
from ttsolve.ir.types import OpaqueType, Type, is_integer

_Rule = Callable[..., AxisInfo | None]


def _filled(op: Op, divisibility: int, constant: int | None) -> AxisInfo:
    axes = (Axis(1, divisibility, size) for size in extents(op.result.type))
    return AxisInfo.from_axes(axes, constant)


def _constant(op: Op, switches: AxisSwitches) -> AxisInfo | None:
    literal, type_ = op.attrs["value"], op.result.type
    if isinstance(literal, Dense) and literal.is_splat and (switches.mature or type_.bits == 32):
        literal = literal.values[0]
    if not (is_integer(type_) and isinstance(literal, int)):
        return None
    number = as_stored(literal, type_.bits, switches)
    return _filled(op, switches.divisor_of(number), number if switches.mature else None)


def _range(op: Op, switches: AxisSwitches) -> AxisInfo:
    start = op.attrs["start"]
    divisibility = min(switches.divisor_of(start), 2**30)  # the start is a 32-bit number
    return AxisInfo.from_axes([Axis(op.result.type.elements, divisibility)])


def unbounded(rank: int) -> AxisInfo:
    return AxisInfo.from_axes([Axis(UNBOUNDED, UNBOUNDED, UNBOUNDED)] * rank)


def _poison(op: Op, switches: AxisSwitches) -> AxisInfo:
    return unbounded(len(extents(op.result.type)))


def _unchanged(op: Op, switches: AxisSwitches, source: AxisInfo, *_: AxisInfo) -> AxisInfo:
    return source


def _bitcast(op: Op, switches: AxisSwitches, source: AxisInfo) -> AxisInfo:
    step = step_of(op.operands[0].type)
    if not switches.minds_unknown_operands or step == step_of(op.result.type):
        return source
    return AxisInfo.from_axes(Axis(1, a.divisor_at(1, step), a.constancy) for a in source.axes)


def _resize(op: Op, switches: AxisSwitches, source: AxisInfo) -> AxisInfo:
    if source.constant is None or not switches.exact_constants:
        return source
    bits = op.operands[0].type.bits
    number = source.constant % 2**bits
    if op.name == "arith.extsi" and number >> (bits - 1):
        number -= 2**bits
    number = as_stored(number, op.result.type.bits, switches)
    return _filled(op, switches.divisor_of(number), number)


def _splat(op: Op, switches: AxisSwitches, source: AxisInfo) -> AxisInfo:
    return _filled(op, source.divisibility[0], source.constant)


def _expand_dims(op: Op, switches: AxisSwitches, source: AxisInfo) -> AxisInfo:
    axes = source.axes
    if source.constant is not None:
        divisibility = switches.divisor_of(source.constant)
    else:
        divisibility = gcd(*(axis.common_divisor for axis in axes)) if switches.mature else 1
    axes.insert(op.attrs["axis"], Axis(1, divisibility))
    return AxisInfo.from_axes(axes, source.constant)


def _broadcast(op: Op, switches: AxisSwitches, source: AxisInfo) -> AxisInfo:
    sizes = zip(source.axes, extents(op.operands[0].type), extents(op.result.type), strict=False)
    axes = (Axis(1, axis.divisibility, new) if old == 1 else axis for axis, old, new in sizes)
    return AxisInfo.from_axes(axes, source.constant)


def _transpose(op: Op, switches: AxisSwitches, source: AxisInfo) -> AxisInfo:
    return AxisInfo.from_axes((source.axes[old] for old in op.attrs["order"]), source.constant)


def _reshape(op: Op, switches: AxisSwitches, source: AxisInfo) -> AxisInfo:
    if source.constant is not None:
        return _filled(op, switches.divisor_of(source.constant), source.constant)
    old_shape, new_shape = extents(op.operands[0].type), extents(op.result.type)
    old_axes = source.axes
    everywhere = max(axis.common_divisor for axis in old_axes)
    axes = []
    for position, size in enumerate(new_shape):
        # The old axis that a step along the new one moves along, and by how many elements.
        stride = prod(new_shape[position + 1 :])
        home = max((n for n in range(len(old_shape)) if prod(old_shape[n:]) > stride), default=0)
        old, pace = old_axes[home], max(stride // prod(old_shape[home + 1 :]), 1)
        if old.contiguity == 1:
            equal = max(old.constancy // pace, 1)
            while home and old_axes[home].constancy == old_shape[home]:
                home -= 1
                equal *= old_axes[home].constancy
            axes.append(Axis(1, everywhere, min(equal, size)))
        elif pace == 1:
            run = min(old.contiguity, size)
            start = old.divisibility if run == old.contiguity else min(old.divisibility, run)
            axes.append(Axis(run, max(everywhere, start)))
        else:
            axes.append(Axis(1, everywhere))
    return AxisInfo.from_axes(axes)


def _load(op: Op, switches: AxisSwitches, *operands: AxisInfo) -> AxisInfo:
    deciding = operands[: 3 if switches.minds_unknown_operands else 2]
    per_axis = zip(*(info.constancy for info in deciding), strict=False)
    return AxisInfo.from_axes(Axis(constancy=gcd(*figures)) for figures in per_axis)


def _select(
    op: Op, switches: AxisSwitches, test: AxisInfo, yes: AxisInfo, no: AxisInfo
) -> AxisInfo:
    if test.constant is not None:
        return yes if test.constant else no
    constant = yes.constant if yes.constant == no.constant else None
    if constant is not None and switches.exact_constants:
        return _filled(op, switches.divisor_of(constant), constant)
    axes = []
    for position, size in enumerate(extents(op.result.type)):
        one, other = yes.axes[position], no.axes[position]
        run, divisibility, constancy = switches.merge(one, other)
        if op.operands[0].type.shape:
            run, constancy = (gcd(n, test.constancy[position]) for n in (run, constancy))
            shortened = not run == one.contiguity == other.contiguity
            if switches.sums_mind_runs or (shortened and not switches.merges_mind_runs):
                divisibility = gcd(divisibility, run)
        if constant is not None and switches.constants_fill_shape:
            constancy = size
        axes.append(Axis(run, divisibility, constancy))
    return AxisInfo.from_axes(axes, constant)


@cache
def rules_of(rule_set: str) -> dict[str, _Rule]:
    """The ops that have a rule in a rule set."""
    switches = SWITCHES[rule_set]
    rules: dict[str, _Rule] = {
        "arith.constant": _constant,
        "tt.make_range": _range,
        "tt.splat": _splat,
        "tt.expand_dims": _expand_dims,
        "tt.broadcast": _broadcast,
        "ttg.convert_layout": _unchanged,
        "builtin.unrealized_conversion_cast": _unchanged,
        **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci"), _resize),
    }
    if not switches.mature:
        early = (f"arith.{name}" for name in "addi muli remsi remui andi ori cmpi".split())
        rules |= dict.fromkeys(("tt.addptr", *early), binary)
        return rules | dict.fromkeys(("tt.ptr_to_int", "tt.int_to_ptr"), _unchanged)
    rules |= dict.fromkeys(BINARY_OPS, binary)
    rules |= {"tt.bitcast": _bitcast, "gluon.set_auto_layout": _unchanged}
    rules |= {"ub.poison": _poison, "tt.load": _load, "arith.select": _select}
    if switches.transposes:
        rules["tt.trans"] = _transpose
    if switches.reshapes:
        rules["tt.reshape"] = _reshape
    return rules


def fits(info: AxisInfo, type_: Type) -> bool:
    """Lowering packs a tensor into an opaque struct, which keeps its axes."""
    return isinstance(type_, OpaqueType) or info.rank == len(extents(type_))


def apply_rule(
    op: Op, operands: list[AxisInfo], rule_set: str, instead: _Rule | None = None
) -> AxisInfo:
    """What a rule set says of an op's first result, the op's own hints included."""
    switches, rule = SWITCHES[rule_set], rules_of(rule_set).get(op.name)
    nothing = AxisInfo.nothing(op.result.type)
    info = instead(op, *operands) if instead else rule(op, switches, *operands) if rule else None
    if info is None or not fits(info, op.result.type):
        info = nothing
    if not switches.mature:
        return replace(info, constant=None)
    return switches.settle(switches.settle(info).with_hints(op.attrs))
