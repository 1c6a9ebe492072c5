"""What can be said about a value, and the inputs that decide whether it is true."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ttsolve.ir.types import Type, pointee

GRID_LIMITS = (2**31 - 1, 65535, 65535)
"""The most programs that CUDA launches along x, y and z."""


class Property(NamedTuple):
    """One figure of a claim. Those of axis info are powers of two that fit the type."""

    name: str
    """A field of axis info; "constant", "at_least" or "at_most", with a signed amount; or
    "steady": no group of this amount passes from the largest signed number to the smallest."""
    axis: int
    amount: int
    group: int = 1
    """For divisibility: it holds of the first element in each group of this many."""


class Table(NamedTuple):
    """A source of arbitrary numbers.

    | kind | subject | a cell for each |
    |---|---|---|
    | "argument" | the value | index |
    | "memory" | the width of an element | address |
    | "loaded", "masked" | the result of a load | iteration of the loops around it, and address |
    | "arbitrary", "unmodelled" | the result of an op | iteration, and index |
    | "program_id", "num_programs" | the axis | - |
    | "iteration" | the header of a loop: which one to look at | iteration of the loops around it |
    """

    kind: str
    subject: Hashable


@dataclass
class Inputs:
    """All that one run of a kernel depends on."""

    tables: dict[Table, dict[tuple[int, ...], int]] = field(default_factory=dict)

    def read(self, table: Table, cell: tuple[int, ...] = (), default: int = 0) -> int:
        """A cell that is not listed equals the first one that is."""
        cells = self.tables.get(table, {})
        return cells[cell] if cell in cells else next(iter(cells.values()), default)


def extents(type_: Type) -> tuple[int, ...]:
    """A scalar counts as one axis of one element."""
    return type_.shape or (1,)


def is_valid_shape(type_: Type) -> bool:
    """Whether Triton allows a tensor of this shape."""
    return type_.elements <= 2**20 and all(size.bit_count() == 1 for size in type_.shape)


def step_of(type_: Type) -> int:
    """What "plus one" adds to an element: the size of the pointee for a pointer."""
    target = pointee(type_)
    return max(target.bits // 8, 1) if target else 1
