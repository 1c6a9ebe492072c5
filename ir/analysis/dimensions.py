"""Which axes of a function's tiles are one dimension, as they would be one constexpr in its source.

Sizes alone do not tell: BLOCK_M and BLOCK_N are often equal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from ttsolve.ir import ops
from ttsolve.ir.analysis.aliases import branched
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.locations import Source
from ttsolve.ir.types import PointerType, TensorDescType, TensorType, is_integer

_Axis = tuple[Value, int]
"""Counted from the last, as a negative index, since a ring puts its slots first."""

_UNIFORM = frozenset({"arith.constant", "tt.splat", "ub.poison"})
_SPREADING = frozenset({"tt.broadcast", "ttg.convert_layout", "arith.extsi"})
_MOST_TERMS = 4
_PAIRWISE = frozenset({"ttng.warp_group_dot_wait", "ttg.async_wait"})
_FETCHES = ops.LOADS | ops.TMA_LOADS | ops.BUFFER_LOADS | ops.BUFFER_COPIES
_FETCHES |= {"ttg.async_copy_global_to_local"}
_UNRELATED = ("scf.", "ttg.warp_", "tt.call", "tt.print", "ttng.wait_barrier")
"""Prefixes of ops whose operands need not have one shape."""
_MOST_TILES = 3
_SLICES = frozenset({"ttg.memdesc_subslice", "ttg.memdesc_subview", "ttng.tmem_subslice"})


def loaded_tiles(function: Function) -> tuple[tuple[int, ...], ...]:
    """The shapes of the largest loads or copies from global memory, in program order."""
    loads = (op for op in function.walk() if op.name in _FETCHES)
    shapes = (
        max((value.type.shape for value in (*op.results, *op.operands)), key=math.prod, default=())
        for op in loads
    )
    distinct = [shape for shape in dict.fromkeys(shapes) if shape]
    largest = sorted(distinct, key=math.prod, reverse=True)[:_MOST_TILES]
    return tuple(shape for shape in distinct if shape in largest)


@dataclass(eq=False)
class Dimension:
    size: int = 1
    role: tuple[str, Source] | None = None
    """"M", "N" or "K", and the first dot in which it is that."""
    index: Source | None = None
    """Where its `tl.arange` gets an offset, or is first used."""
    is_tile: bool = False
    """Blocks or iterations step through it. Otherwise it may be a size of the problem."""


class Dimensions:
    def __init__(self, function: Function) -> None:
        self._leader: dict[_Axis, _Axis] = {}
        body = list(function.walk())
        self._ranges = _ranges(body)
        # One bare range or broadcast serves every tile of its size, so it joins none of them.
        shared = _flat_axes(body) | {(value, axis) for value, axis in self._ranges.items()}
        self._join([(op, pair) for op in body for pair in _joined(op) if shared.isdisjoint(pair)])
        self._found: dict[_Axis, Dimension] = {}
        for axis in (axis for value in function.op.values_inside() for axis in _axes(value)):
            if axis not in shared:
                dimension = self._found.setdefault(self._find(axis), Dimension())
                dimension.size = max(dimension.size, _size(axis))
        for op in body:
            self._describe(op)
        for axis in (axis for op in body for axis in _whole_axes(op)):
            self._at(*axis).is_tile = False

    def of(self, value: Value) -> list[Dimension]:
        found = (self._found.get(self._find(axis)) for axis in _axes(value))
        return [dimension for dimension in found if dimension]

    @property
    def tile_sizes(self) -> list[int]:
        return sorted(one.size for one in self._found.values() if one.is_tile)

    def _join(self, pairs: list[tuple[Op, tuple[_Axis, _Axis]]]) -> None:
        """Triton computes equal offsets and masks once, even those of two dimensions.

        So data goes first, and then no offset or mask may join two axes of one tile.
        """
        holders = {axis: {axis[0]} for _, pair in pairs for axis in pair}
        for op, pair in sorted(pairs, key=lambda each: _is_of_indices(*each)):
            one, other = sorted(map(self._find, pair), key=lambda axis: len(holders[axis]))
            if holders[one].isdisjoint(holders[other]) or not _is_of_indices(op, pair):
                self._leader[one] = other
                holders[other] |= holders[one]

    def _find(self, axis: _Axis) -> _Axis:
        while (leader := self._leader.get(axis, axis)) != axis:
            self._leader[axis] = axis = self._leader.get(leader, leader)
        return axis

    def _at(self, value: Value, axis: int) -> Dimension:
        return self._found.get(self._find((value, axis))) or Dimension()

    def _describe(self, op: Op) -> None:
        for axis in (self._ranges[it] for it in op.operands if it in self._ranges and op.results):
            is_offset = op.name == "arith.addi" and any(
                it.op and it.op.name == "tt.splat" for it in op.operands
            )
            dimension = self._at(op.results[0], axis)
            if not dimension.index or (is_offset and not dimension.is_tile):
                dimension.index = op.source
            dimension.is_tile |= is_offset
        if dot := _operands_of_dot(op):
            left, right, _ = dot
            for name, side in {"M": (left, -2), "N": (right, -1), "K": (left, -1)}.items():
                self._at(*side).role = self._at(*side).role or (name, op.source)
            self._at(left, -1).is_tile |= _accumulates(op)
        if op.operands and isinstance(op.operands[0].type, TensorDescType):
            scalars = [it for it in op.operands if is_integer(it.type) and it.type.bits == 32]
            for axis, index in enumerate(scalars, -len(scalars)):
                self._at(op.operands[0], axis).is_tile |= ops.constant_int(index) is None


def _is_of_indices(op: Op, pair: tuple[_Axis, _Axis]) -> bool:
    types = [value.type for value, _ in pair if isinstance(value.type, TensorType)]
    return op.name not in ops.DOTS and any(
        is_integer(one) or isinstance(one.scalar, PointerType) for one in types
    )


def _ranges(body: list[Op]) -> dict[Value, int]:
    """Each `tl.arange` that is only spread, with the axis along which it counts."""
    ranges: dict[Value, int] = {}
    for op in (op for op in body if len(op.results) == 1):
        axis = ranges.get(op.operands[0]) if op.operands else None
        if op.name == "tt.make_range":
            ranges[op.result] = -1
        elif axis and op.name == "tt.expand_dims":
            ranges[op.result] = axis - (op.attrs["axis"] - len(op.result.type.shape) >= axis)
        elif axis and op.name in _SPREADING:
            ranges[op.result] = axis
    return ranges


def _flat_axes(body: list[Op]) -> set[_Axis]:
    """Those along which all elements are the same."""
    flat: set[_Axis] = set()
    for op in (op for op in body if len(op.results) == 1):
        is_elementwise = op.name.startswith("arith.") or op.name in (*_SPREADING, "tt.addptr")
        if op.name in _UNIFORM or is_elementwise:
            for _, axis in _axes(op.result):
                varying = (it for it in op.operands if (it, axis) in _axes(it))
                if flat.issuperset((it, axis) for it in varying):
                    flat.add((op.result, axis))
    return flat


def _whole_axes(op: Op) -> Iterator[_Axis]:
    """In `rows * 128 + columns`, 128 columns are all that the array has, whatever else is added."""
    if op.name not in ("arith.addi", "tt.addptr"):
        return
    for spread in (it.op for it in op.operands if it.op and it.op.name == "tt.broadcast"):
        pitches = set(_pitches(spread.operands[0], _MOST_TERMS))
        for axis in _axes(op.result):
            if _size((spread.operands[0], axis[1])) == 1 and _size(axis) in pitches:
                yield axis


def _pitches(value: Value, depth: int) -> Iterator[float]:
    """The constants by which the terms of a sum of tensors are multiplied."""
    op = value.op
    if op and op.name == "arith.muli":
        literals = (it.op.attrs.get("value") for it in op.operands if it.op)
        yield from (literal.values[0] for literal in literals if isinstance(literal, Dense))
    elif op and depth and op.name in ("arith.addi", "tt.addptr", *_SPREADING):
        yield from (pitch for term in op.operands for pitch in _pitches(term, depth - 1))


def _shape(value: Value) -> tuple[int, ...]:
    return value.type.block.shape if isinstance(value.type, TensorDescType) else value.type.shape


def _axes(value: Value) -> list[_Axis]:
    return [(value, axis) for axis in range(-len(_shape(value)), 0) if _shape(value)[axis] > 1]


def _size(axis: _Axis) -> int:
    return _shape(axis[0])[axis[1]]


def _operands_of_dot(op: Op) -> list[Value] | None:
    is_dot = op.name in ops.DOTS and len(op.operands) > 2
    return (
        op.operands[:3] if is_dot and all(len(_shape(it)) > 1 for it in op.operands[:3]) else None
    )


def _accumulates(dot: Op) -> bool:
    """Both operands are new in each iteration, and the sum does not start from a constant."""
    loop = dot.nearest("scf.for", "scf.while")
    inside = set(loop.values_inside()) if loop else set()
    start = dot.operands[2].op
    return inside.issuperset(dot.operands[:2]) and not (start and start.name in _UNIFORM)


def _joined(op: Op) -> Iterator[tuple[_Axis, _Axis]]:
    for pair in branched(op):
        yield from _alike(*pair)
    first = op.operands[0] if op.operands else None
    if dot := _operands_of_dot(op):
        left, right, total = dot
        yield (left, -1), (right, -2)
        for result in (total, *(it for it in op.results if it.type.shape)):
            yield from (((left, -2), (result, -2)), ((right, -1), (result, -1)))
    elif first and op.results and (order := _order(op, len(first.type.shape))):
        kept = [(old, new) for new, old in enumerate(order, -len(order)) if old is not None]
        for source, result in zip(op.operands, op.results, strict=False):
            yield from (((source, old), (result, new)) for old, new in kept)
    elif op.name in _PAIRWISE:
        for pair in zip(op.operands, op.results, strict=False):
            yield from _alike(*pair)
    elif first and op.name in _SLICES and op.results:
        yield from (((first, axis), (op.result, axis)) for _, axis in _axes(op.result))
    elif op.name not in ops.TERMINATORS and not op.name.startswith(_UNRELATED):
        for pair in combinations([it for it in op.operands + op.results if _shape(it)], 2):
            yield from _alike(*pair)


def _order(op: Op, rank: int) -> list[int | None]:
    """For an op that rearranges axes, the operand's axis for each of the result's."""
    axes: list[int | None] = list(range(-rank, 0))
    if op.name in ("tt.trans", "ttg.memdesc_trans"):
        return [axis - rank for axis in op.attrs.get("order", ()) if isinstance(axis, int)]
    if op.name == "tt.expand_dims":
        return [*axes[: op.attrs["axis"]], None, *axes[op.attrs["axis"] :]]
    if op.name == "tt.reduce":
        return [*axes[: op.attrs["axis"]], *axes[op.attrs["axis"] + 1 :]]
    return []


def _alike(one: Value, other: Value) -> Iterator[tuple[_Axis, _Axis]]:
    for _, axis in _axes(one):
        if -axis <= len(_shape(other)) and _size((one, axis)) == _size((other, axis)):
            yield (one, axis), (other, axis)
