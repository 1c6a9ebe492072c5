"""A schedule of every op of a kernel's loops, in the form that plans store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ttsolve.ir.rewrite.moves import Move


@dataclass(frozen=True)
class BodyPlan:
    loop: int
    """The position in `loops_of(function)`."""
    slots: Mapping[int, int]
    """The depth of each ring, by its load's position among the loop's loads."""
    order: tuple[tuple[int, int], ...]
    """The body: each task, by its position in `Tasks.all`, and its stage."""
    names: tuple[str, ...] = field(default=(), compare=False)
    """For the reviewer: what stands at each place of the body."""


@dataclass(frozen=True)
class OpPlan:
    """For IR that Triton has compiled with these loops unpipelined."""

    loops: tuple[BodyPlan, ...]
    registers: int | None = None
    """The most for a thread, on average over the roles: `maxnreg`."""
    producer_registers: int | None = None
    """If given, producer warps fill the rings."""
    moves: tuple[Move, ...] = ()
    """Made first, so that the rings have room."""
