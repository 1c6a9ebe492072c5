"""What ops compute on whole tensors of Python integers. Shares no code with the encoding.

An element is held as its signed value. An axis along which a tensor is known to repeat keeps
length one, as NumPy broadcasts it.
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


class Excluded(Exception):
    """The inputs break a hint or an assumption, or give poison or undefined behaviour."""

    def __init__(self, op: Op, coordinates: tuple[int, ...] = ()) -> None:
        super().__init__(f"{op.name} at line {op.line}")
        self.op, self.coordinates = op, coordinates


def tensor(numbers: Any, shape: Sequence[int]) -> Array:
    return np.array(numbers, dtype=object).reshape(shape)


def whole(array: Array, type_: Type) -> Array:
    return np.broadcast_to(array, extents(type_))


def wrap(array: Array, bits: int) -> Array:
    half = 1 << (bits - 1)
    return (array + half) % (2 * half) - half


def require(op: Op, allowed: Array) -> None:
    if not allowed.all():
        raise Excluded(op, tuple(map(int, np.argwhere(~allowed)[0])))


def first_breach(array: Array, type_: Type, statement: Property) -> tuple[int, ...] | None:
    """The first element at which a property is false."""
    name, axis, amount, group = statement
    if name in ("contiguity", "constancy", "steady"):
        group = amount
    sizes = list(array.shape)
    sizes[axis] = extents(type_)[axis]
    lines = np.moveaxis(np.broadcast_to(array, sizes), axis, -1)
    groups = lines.reshape(*lines.shape[:-1], -1, group)
    wrong = np.zeros(groups.shape, dtype=bool)
    if name == "divisibility":
        wrong[..., 0] = groups[..., 0] % amount != 0
    elif name in ("constant", "at_least", "at_most"):
        relation = {"constant": operator.ne, "at_least": operator.lt, "at_most": operator.gt}[name]
        wrong[...] = relation(groups, amount)
    elif name == "steady":
        wrong[...] = groups < groups[..., :1]
    else:
        rise = step_of(type_) if name == "contiguity" else 0
        wrong[..., 1:] = (groups[..., 1:] - groups[..., :-1] - rise) % 2**type_.bits != 0
    places = np.argwhere(np.moveaxis(wrong.reshape(lines.shape), -1, axis))
    return tuple(map(int, places[0])) if len(places) else None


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


def _binary(op: Op, name: str, left: Array, right: Array, flags: Sequence[str]) -> Array:
    bits = op.result.type.bits
    stem = name.removeprefix("arith.")[:-1]
    unsigned = stem not in _BINARY and stem[-1] == "u"
    stem = stem if stem in _BINARY else stem[:-1]
    if stem in ("shl", "shr"):
        right = right % 2**bits
        require(op, right < bits)
    elif stem.endswith(("div", "rem")):
        require(op, right != 0)
        require(op, (left != -(2 ** (bits - 1))) | (right != -1) | unsigned)
    compute = _BINARY[stem]
    exact = compute(left % 2**bits, right % 2**bits) if unsigned else compute(left, right)
    result = wrap(exact, bits)
    if "nsw" in flags:
        require(op, exact == result)
    if "nuw" in flags:
        require(op, compute(left % 2**bits, right % 2**bits) == result % 2**bits)
    return result


def _cast(op: Op, source: Array, flags: Sequence[str]) -> Array:
    old, new = op.operands[0].type.bits, op.result.type.bits
    result = wrap(
        source if op.name in ("arith.extsi", "arith.index_cast") else source % 2**old, new
    )
    if "nsw" in flags:
        require(op, result == source)
    if "nuw" in flags:
        require(op, result % 2**new == source % 2**old)
    return result


def _fold(op: Op, source: Array) -> Array:
    """Reductions and scans."""
    name, axis = combiner(op) or "", op.attrs["axis"]
    order = slice(None, None, -1 if op.attrs.get("reverse") else 1)
    totals: list[Array] = []
    for part in np.split(source, source.shape[axis], axis)[order]:
        totals.append(_binary(op, name, totals[-1], part, ()) if totals else part)
    if op.name == "tt.scan":
        return np.concatenate(totals[order], axis)
    return totals[-1].reshape(extents(op.result.type))


def evaluate(op: Op, operands: Sequence[Array], no_overflow: bool) -> list[Array]:
    """The results of a modelled op that reads nothing but its operands."""
    name, type_ = op.name, op.result.type
    rank, bits = len(extents(type_)), type_.bits
    flags = [*op.attrs.get("overflowFlags", ())]
    if no_overflow and name in ("arith.addi", "arith.subi", "arith.muli"):
        flags.append("nsw")
    if name == "arith.constant":
        literal = op.attrs["value"]
        numbers = [int(n) for n in (literal.values if isinstance(literal, Dense) else [literal])]
        return [wrap(tensor(numbers, extents(type_) if len(numbers) > 1 else [1] * rank), bits)]
    if name == "tt.make_range":
        return [wrap(tensor(list(range(op.attrs["start"], op.attrs["end"])), type_.shape), bits)]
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
        places = whole(last, type_) % 2 ** op.operands[1].type.bits
        require(op, places < first_type.shape[op.attrs["axis"]])
        return [np.take_along_axis(whole(first, first_type), places.astype(int), op.attrs["axis"])]
    if name in ("tt.reduce", "tt.scan"):
        return [_fold(op, whole(first, first_type))]
    if name == "arith.select":
        return [np.where(first != 0, operands[1], last)]
    if name == "arith.cmpi":
        predicate = op.attrs["predicate"]
        if predicate.startswith("u"):
            first, last = first % 2**first_type.bits, last % 2**first_type.bits
        return [-getattr(operator, predicate[-2:])(first, last).astype(int).astype(object)]
    if name == "tt.addptr":
        return [wrap(first + last * step_of(type_), bits)]
    if name == "tt.mulhiui":
        return [wrap((first % 2**bits) * (last % 2**bits) >> bits, bits)]
    if name == "math.absi":
        return [wrap(abs(first), bits)]
    return [
        _cast(op, first, flags) if len(operands) == 1 else _binary(op, name, first, last, flags)
    ]
