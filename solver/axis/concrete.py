"""What ops compute on whole tensors. Shares no code with the encoding.

An element is held as its signed value: as a machine word while all are small, so that no product
can overflow, and else as a Python integer. An axis along which a tensor is known to repeat keeps
length one, as NumPy broadcasts it. Where a result is poison or undefined, it is some number.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttsolve.ir.analysis.program.opcodes import combiner
from ttsolve.ir.analysis.program.statements import Property, extents, step_of
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op
from ttsolve.ir.types import Type

Array = Any
_SMALL = 2**31


class Excluded(Exception):
    """The inputs break a hint or an assumption, or give undefined behaviour."""

    def __init__(self, op: Op, coordinates: tuple[int, ...] = ()) -> None:
        super().__init__(f"{op.name} at line {op.line}")
        self.op, self.coordinates = op, coordinates


def tensor(numbers: Any, shape: Sequence[int]) -> Array:
    return np.array(numbers, dtype=object).reshape(shape)


def whole(array: Array, type_: Type) -> Array:
    return np.broadcast_to(array, extents(type_))


def wrap(array: Array, bits: int) -> Array:
    half = 1 << (bits - 1)
    low, high = (array.item(),) * 2 if array.size == 1 else (int(array.min()), int(array.max()))
    if low < -half or high >= half:
        return wrap((array.astype(object) + half) % (2 * half) - half, bits)
    return array.astype(np.int64 if low >= -_SMALL and high < _SMALL else object, copy=False)


def unsigned(array: Array, bits: int) -> Array:
    return array.astype(object) % 2**bits if array.min() < 0 else array


def require(op: Op, allowed: Array) -> None:
    if not allowed.all():
        raise Excluded(op, tuple(map(int, np.argwhere(~allowed)[0])))


def first_breach(
    array: Array, type_: Type, statement: Property, poison: Array | None = None
) -> tuple[int, ...] | None:
    """The first element at which a property is false, whatever stands for those that are poison."""
    name, axis, amount, group = statement
    if name == "divisibility" and array.size == 1 and array.item() % amount == 0:
        return None
    if name in ("contiguity", "constancy", "steady"):
        group = amount
    sizes = list(array.shape if poison is None else extents(type_))
    if name == "constancy" and sizes[axis] == 1:
        return None
    sizes[axis] = extents(type_)[axis]
    lines = np.moveaxis(np.broadcast_to(array, sizes), axis, -1)
    groups = lines.reshape(*lines.shape[:-1], -1, group)
    # Of small numbers, only zero is a multiple of anything larger than this.
    widest = 2**type_.bits if array.dtype == object else min(2**type_.bits, _SMALL << 16)
    if name == "contiguity":
        groups = groups - np.arange(group) * step_of(type_)
    first = groups[..., :1]
    if poison is not None:
        defined = ~np.moveaxis(np.broadcast_to(poison, sizes), axis, -1).reshape(groups.shape)
        first = np.take_along_axis(groups, defined.argmax(-1)[..., None], -1)
    wrong = np.zeros(groups.shape, dtype=bool)
    if name == "divisibility":
        wrong[..., 0] = groups[..., 0] & (min(amount, widest) - 1) != 0
    elif name in ("constant", "at_least", "at_most"):
        relation = {"constant": operator.ne, "at_least": operator.lt, "at_most": operator.gt}[name]
        wrong[...] = relation(groups, amount)
    elif name == "steady":
        wrong[...] = groups < first
    else:
        wrong[...] = (groups - first) & (widest - 1) != 0
    if poison is not None:
        wrong &= defined
    if not wrong.any():
        return None
    return tuple(map(int, np.argwhere(np.moveaxis(wrong.reshape(lines.shape), -1, axis))[0]))


def _toward_zero(left: Array, right: Array) -> Array:
    size = abs(left) // abs(right)
    return np.where((left < 0) == (right < 0), size, -size)


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _toward_zero,
    "rem": lambda left, right: left - right * _toward_zero(left, right),
    "ceildiv": lambda left, right: -(-left // right),
    "floordiv": operator.floordiv,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": np.minimum,
    "max": np.maximum,
}


def unwrapped(name: str, left: Array, right: Array, bits: int) -> Array:
    """The result of a binary op among the integers."""
    stem = name.removeprefix("arith.")[:-1]
    if stem not in _BINARY:
        if stem[-1] == "u":
            left, right = unsigned(left, bits), unsigned(right, bits)
        stem = stem[:-1]
    if stem in ("shl", "shr"):
        right = np.minimum(unsigned(right, bits), bits)
        if right.max() > 30:
            left, right = left.astype(object), right.astype(object)
    elif stem.endswith(("div", "rem")):
        right = np.where(right == 0, 1, right)
    return _BINARY[stem](left, right)


def _fold(op: Op, source: Array) -> Array:
    """Reductions and scans."""
    name, axis, bits = combiner(op) or "", op.attrs["axis"], op.result.type.bits
    order = slice(None, None, -1 if op.attrs.get("reverse") else 1)
    totals: list[Array] = []
    for part in np.split(source, source.shape[axis], axis)[order]:
        totals.append(wrap(unwrapped(name, totals[-1], part, bits), bits) if totals else part)
    if op.name == "tt.scan":
        return np.concatenate(totals[order], axis)
    return totals[-1].reshape(extents(op.result.type))


def evaluate(op: Op, operands: Sequence[Array]) -> list[Array]:
    """The results of a modelled op that reads nothing but its operands."""
    name, type_ = op.name, op.result.type
    rank, bits = len(extents(type_)), type_.bits
    if name == "arith.constant":
        literal = op.attrs["value"]
        numbers = [int(n) for n in (literal.values if isinstance(literal, Dense) else [literal])]
        return [wrap(tensor(numbers, extents(type_) if len(numbers) > 1 else [1] * rank), bits)]
    if name == "tt.make_range":
        return [wrap(np.arange(op.attrs["start"], op.attrs["end"]).reshape(type_.shape), bits)]
    first, last, first_type = operands[0], operands[-1], op.operands[0].type
    if name in ("tt.splat", "tt.unsplat"):
        return [first.reshape([1] * rank)]
    if name == "tt.broadcast":
        return [first]
    if name == "tt.expand_dims":
        return [np.expand_dims(first, op.attrs["axis"]) if first_type.shape else first]
    if name == "tt.trans":
        return [first.transpose(op.attrs["order"])]
    if name == "tt.reshape":
        return [whole(first, first_type).reshape(extents(type_))]
    if name == "tt.split":
        return [whole(first, first_type)[..., half].reshape(extents(type_)) for half in (0, 1)]
    if name == "tt.join":
        halves = [whole(half, first_type) for half in operands]
        return [np.stack(halves, -1).reshape(type_.shape)]
    if name == "tt.gather":
        places = unsigned(whole(last, type_), op.operands[1].type.bits)
        places = places % first_type.shape[op.attrs["axis"]]
        return [np.take_along_axis(whole(first, first_type), places.astype(int), op.attrs["axis"])]
    if name in ("tt.reduce", "tt.scan"):
        return [_fold(op, whole(first, first_type))]
    if name == "arith.select":
        return [np.where(first != 0, operands[1], last)]
    if name == "arith.cmpi":
        predicate = op.attrs["predicate"]
        if predicate.startswith("u"):
            first, last = unsigned(first, first_type.bits), unsigned(last, first_type.bits)
        return [-getattr(operator, predicate[-2:])(first, last).astype(np.int64)]
    if name == "tt.addptr":
        return [wrap(first + last * step_of(type_), bits)]
    if name == "tt.mulhiui":
        return [wrap(unsigned(first, bits).astype(object) * unsigned(last, bits) >> bits, bits)]
    if name == "math.absi":
        return [wrap(abs(first), bits)]
    if len(operands) == 2:
        return [wrap(unwrapped(name, first, last, bits), bits)]
    keeps_sign = name in ("arith.extsi", "arith.index_cast") or bits <= first_type.bits
    return [wrap(first if keeps_sign else unsigned(first, first_type.bits), bits)]
