"""The part of a buffer that a memory descriptor stands for, once its indices are known."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ttsolve.ir.core import Op

_Box = tuple[tuple[int, int], ...]


class View(NamedTuple):
    alloc: Op
    slot: tuple[int, ...] = ()
    box: _Box = ()
    """A start and a stop along each dimension of the slot; empty for all of it."""
    reshaped: bool = False
    """Whether its coordinates are no longer the buffer's."""
    vague: bool = False
    """Whether it is only some unknown part of the slot and box."""

    def overlaps(self, other: View) -> bool:
        if any(mine != theirs for mine, theirs in zip(self.slot, other.slot, strict=False)):
            return False
        if len(self.slot) != len(other.slot):
            return True
        return all(a < d and c < b for (a, b), (c, d) in zip(self.box, other.box, strict=False))

    def covers(self, other: View) -> bool:
        if self.vague or self.slot != other.slot[: len(self.slot)]:
            return False
        return not self.box or (self.slot, self.box) == (other.slot, other.box)


def takes_slot(op: Op) -> bool:
    """Up to Triton 3.4 one op took both slots and slices."""
    if op.name == "ttg.memdesc_subview":
        rank = len(op.operands[0].type.shape)
        return rank > len(op.result.type.shape) or rank == 1
    return op.name == "ttg.memdesc_index"


def view_of(op: Op, parent: View, indices: Sequence[int]) -> View:
    if op.name in ("ttg.memdesc_trans", "ttg.memdesc_reshape", "ttg.memdesc_reinterpret"):
        return parent._replace(reshaped=True)
    if parent.reshaped or parent.vague:
        return parent._replace(vague=True)
    shape = op.result.type.shape
    if takes_slot(op):
        first = parent.box[0][0] if parent.box else 0
        return View(parent.alloc, (*parent.slot, first + indices[0]), parent.box[1:])
    offsets = indices or _spelt_offsets(op)
    if len(offsets) != len(shape):
        return parent._replace(vague=True)
    origin = [start for start, _ in parent.box] or [0] * len(shape)
    starts = [base + offset for base, offset in zip(origin, offsets, strict=False)]
    return parent._replace(box=tuple((at, at + n) for at, n in zip(starts, shape, strict=False)))


def _spelt_offsets(op: Op) -> Sequence[int]:
    if op.name == "ttng.tmem_subslice":
        offset, offsets = op.attrs.get("N", op.attrs.get("offset")), [0] * len(op.result.type.shape)
        if offset is None:
            return ()
        offsets[op.attrs.get("dim", -1) - len(offsets) * ("dim" in op.attrs)] = offset
        return offsets
    spelt = re.search(r"\[([\d, ]+)\]", "".join(p for p in op.template if isinstance(p, str)))
    return op.attrs.get("offsets") or [
        int(n) for n in re.findall(r"\d+", spelt[1] if spelt else "")
    ]
