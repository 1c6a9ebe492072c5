"""Ops whose elements come from other places of their operands, or from nowhere."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.encodings.axis.tensors import (
    Element,
    Index,
    along,
    bits_of,
    flattened,
    number_of,
)
from ttsolve.encodings.axis.terms import Term, Terms
from ttsolve.ir.analysis.program.opcodes import combiner
from ttsolve.ir.analysis.program.statements import extents
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op
from ttsolve.ir.layouts.linear import log2

_SCALAR: Index = ((),)


def source_index(op: Op, which: int, index: Index) -> Index:
    """Where an element of result `which` lies in the operand of one of `opcodes.MOVES`."""
    shape = extents(op.operands[0].type)
    if op.name in ("tt.splat", "tt.unsplat"):
        return _SCALAR * len(shape)
    if op.name == "tt.broadcast":
        return tuple(bits[: log2(size)] for bits, size in zip(index, shape, strict=True))
    if op.name == "tt.trans":
        return tuple(index[op.attrs["order"].index(axis)] for axis in range(len(shape)))
    rest = ((which,) if op.name == "tt.split" else ()) + flattened(index)
    positions = []
    for size in reversed(shape):
        positions.append(rest[: log2(size)])
        rest = rest[log2(size) :]
    return tuple(reversed(positions))


def assembled(terms: Terms, op: Op, operands: Sequence[Element], index: Index) -> Term:
    """An element of a constant, range, join, gather, reduction or scan."""
    bits = op.result.type.bits
    if op.name == "arith.constant":
        literal = op.attrs["value"]
        numbers = literal.values if isinstance(literal, Dense) else (literal,)
        choices = [terms.const(int(number), bits) for number in numbers]
        return _pick(number_of(terms, flattened(index)), choices)
    if op.name == "tt.make_range":
        return number_of(terms, index[0]).resized(bits) + int(op.attrs["start"])
    if op.name == "tt.join":
        halves = [operand(index[:-1] or _SCALAR) for operand in operands]
        return _pick(number_of(terms, index[-1]), halves)
    axis: int = op.attrs["axis"]
    size = op.operands[0].type.shape[axis]
    if op.name == "tt.gather":
        return operands[0](along(index, axis, bits_of(operands[1](index).plain, size)))
    if op.name == "tt.reduce":
        index = (*index[:axis], (), *index[axis:]) if op.result.type.shape else _SCALAR
    line = [operands[0](along(index, axis, bits_of(n, size))) for n in range(size)]
    combine = ElementOp(combiner(op) or "", bits).result
    if op.name == "tt.reduce":
        return reduce(lambda total, element: combine((total, element)), line)
    order = slice(None, None, -1 if op.attrs.get("reverse") else 1)
    totals = line[order]
    for position in range(1, size):
        totals[position] = combine(totals[position - 1 : position + 1])
    return _pick(number_of(terms, index[axis]), totals[order])


def _pick(number: Term, choices: list[Term]) -> Term:
    place = 1
    while len(choices) > 1:
        even = (number & place).equals(0)
        choices = [even.choose(*pair) for pair in zip(choices[::2], choices[1::2], strict=True)]
        place *= 2
    return choices[0]
