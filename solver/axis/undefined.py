"""Poison and undefined behaviour in a concrete run. Shares no code with the encoding.

As in MLIR, poison belongs to one element of one value. It rules a run out only where it reaches a
divisor, an assumption, the index of a gather or a branch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.statements import Property, extents
from ttsolve.ir.core import Op, Value
from ttsolve.solver.axis import concrete
from ttsolve.solver.axis.concrete import Array, Excluded, require, unsigned, unwrapped

Mask = Array | None
"""Which elements are poison; `None` for none."""


@dataclass(eq=False)
class Cell:
    """One value of one run, with the values that it was made from."""

    value: Value
    array: Array
    parents: Sequence[Cell] = ()
    poison: Mask = None

    def passed_to(self, argument: Value) -> Cell:
        return Cell(argument, self.array, [self], self.poison)

    def alone(self) -> Cell:
        """Without its parents, which would keep the whole run in memory."""
        return Cell(self.value, self.array, (), self.poison)

    def number(self, branch: Op) -> int:
        """Of a scalar that control flow depends on."""
        if self.poison is not None:
            raise Excluded(branch)
        return int(self.array.flat[0])

    def breach_of(self, statement: Property) -> tuple[int, ...] | None:
        return concrete.first_breach(self.array, self.value.type, statement, self.poison)


def union(*masks: Mask) -> Mask:
    present = [mask for mask in masks if mask is not None and mask.any()]
    return reduce(np.logical_or, present) if present else None


def unless(poison: Mask, condition: Array) -> Array:
    return condition if poison is None else condition | poison


def _surely(cell: Cell, condition: Array) -> Array:
    return condition if cell.poison is None else condition & ~cell.poison


def require_defined(op: Op, operands: Sequence[Cell]) -> None:
    """Raises `Excluded` at undefined behaviour, or a broken hint or assumption."""
    if op.name in opcodes.DIVISIONS:
        dividend, divisor = operands
        require(op, _surely(divisor, divisor.array != 0))
        if op.name.endswith("si"):
            smallest = -(2 ** (op.result.type.bits - 1))
            require(op, _surely(dividend, dividend.array != smallest) | (divisor.array != -1))
    elif op.name == opcodes.ASSUME:
        require(op, _surely(operands[0], operands[0].array != 0))
    elif op.name == "tt.gather":
        source, index = operands
        places = unsigned(index.array, index.value.type.bits)
        require(op, _surely(index, places < source.value.type.shape[op.attrs["axis"]]))
    elif op.name == opcodes.HINT:
        for statement in op.attrs["properties"]:
            if (where := operands[0].breach_of(statement)) is not None:
                raise Excluded(op, where)


def require_no_overflow(op: Op, left: Cell, right: Cell) -> None:
    bits = op.result.type.bits
    exact = unwrapped(op.name, left.array, right.array, bits)
    require(op, unless(union(left.poison, right.poison), exact == concrete.wrap(exact, bits)))


def poison_of(op: Op, operands: Sequence[Cell], results: Sequence[Array]) -> list[Mask]:
    """Of each result of a modelled op."""
    if op.name == "ub.poison":
        return [np.ones(results[0].shape, bool)]
    own = _made_by(op, operands, results[0]) if op.name in opcodes.ELEMENTWISE else None
    if all(cell.poison is None for cell in operands):
        return [own] * len(results)
    return [union(own, mask) for mask in _passed_on(op, operands)]


def _made_by(op: Op, operands: Sequence[Cell], result: Array) -> Mask:
    arrays, flags = [cell.array for cell in operands], op.attrs.get("overflowFlags", ())
    old, new = operands[0].value.type.bits, op.result.type.bits

    def exact(*numbers: Array) -> Array:
        return unwrapped(op.name, numbers[0], numbers[1], new) if numbers[1:] else numbers[0]

    masks = [unsigned(arrays[1], new) >= new] if op.name in opcodes.SHIFTS else []
    if "nsw" in flags:
        masks.append(exact(*arrays) != result)
    if "nuw" in flags:
        masks.append(exact(*(unsigned(array, old) for array in arrays)) != unsigned(result, new))
    return union(*masks)


def _passed_on(op: Op, operands: Sequence[Cell]) -> list[Array]:
    masks = [np.zeros(c.array.shape, bool) if c.poison is None else c.poison for c in operands]
    if op.name == "arith.select":
        return [masks[0] | np.where(operands[0].array != 0, masks[1], masks[2])]
    if op.name == "tt.load" and len(operands) > 1:
        other = masks[2] if len(operands) > 2 else False
        return [masks[1] | np.where(operands[1].array != 0, masks[0], other)]
    if op.name in opcodes.MOVES or op.name == "tt.join":
        return concrete.evaluate(op, masks)
    if op.name == "tt.gather":
        return concrete.evaluate(op, [masks[0], operands[1].array])
    if op.name == "tt.reduce":
        whole = concrete.whole(masks[0], op.operands[0].type)
        return [np.reshape(whole.any(op.attrs["axis"]), extents(op.result.type))]
    if op.name == "tt.scan":
        axis = op.attrs["axis"]
        flipped = (axis,) if op.attrs.get("reverse") else ()
        return [np.flip(np.logical_or.accumulate(np.flip(masks[0], flipped), axis), flipped)]
    return [reduce(np.logical_or, masks)] * len(op.results)
