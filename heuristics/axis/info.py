"""What axis info says about a value, and the hints that override it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import gcd
from typing import NamedTuple

from ttsolve.ir.analysis.program.statements import Property, extents
from ttsolve.ir.attributes import Attribute, Dense
from ttsolve.ir.types import Type

FIELDS = ("contiguity", "divisibility", "constancy")
UNBOUNDED = 2**62
"""Triton's divisibility of zero, and its figure for "not known to be limited yet"."""


class Axis(NamedTuple):
    """The three figures along one axis. Each line of the tensor is cut into aligned groups."""

    contiguity: int = 1
    """In each group of this many, an element is the one before it plus one."""
    divisibility: int = 1
    """The first element of each contiguity group is a multiple of this; bytes for a pointer."""
    constancy: int = 1
    """In each group of this many, all elements are equal."""

    @property
    def common_divisor(self) -> int:
        """What divides every element, not only the first of a run."""
        return self.divisibility if self.contiguity == 1 else 1

    def divisor_at(self, group: int, step: int) -> int:
        """What divides the first element of each group of this many."""
        if group >= self.contiguity:
            return self.divisibility
        return gcd(self.divisibility, group * step)


@dataclass(frozen=True, slots=True)
class AxisInfo:
    """One figure for each axis; a scalar counts as one axis of one element."""

    contiguity: tuple[int, ...]
    divisibility: tuple[int, ...]
    constancy: tuple[int, ...]
    constant: int | None = None
    """The value of every element, where that is known."""

    @staticmethod
    def from_axes(axes: Iterable[Axis], constant: int | None = None) -> AxisInfo:
        contiguity, divisibility, constancy = zip(*axes, strict=True)
        return AxisInfo(contiguity, divisibility, constancy, constant)

    @staticmethod
    def nothing(type_: Type) -> AxisInfo:
        """What is true of any value of this type."""
        ones = (1,) * len(extents(type_))
        return AxisInfo(ones, ones, ones)

    @property
    def axes(self) -> list[Axis]:
        return list(map(Axis, self.contiguity, self.divisibility, self.constancy))

    @property
    def rank(self) -> int:
        return len(self.contiguity)

    def with_hints(self, attrs: Mapping[str, Attribute]) -> AxisInfo:
        """Each hint replaces its field whole, and leaves the other two as they are."""
        hints = hints_of(attrs, self.rank)
        return replace(self, **hints) if hints else self  # type: ignore[arg-type]

    def properties(self, type_: Type) -> tuple[Property, ...]:
        """The figures that say something, each cut to a power of two that fits the type."""
        found = []
        for position, (axis, size) in enumerate(zip(self.axes, extents(type_), strict=True)):
            run = gcd(axis.contiguity, size & -size)
            found += [
                Property("contiguity", position, run),
                Property("divisibility", position, gcd(axis.divisibility, 2**type_.bits), run),
                Property("constancy", position, gcd(axis.constancy, size & -size)),
            ]
        return tuple(each for each in found if each.amount > 1)

    def to_json(self) -> dict[str, list[int]]:
        return {name: list(getattr(self, name)) for name in FIELDS}


def hints_of(attrs: Mapping[str, Attribute], rank: int) -> dict[str, tuple[int, ...]]:
    """The usable `tt.contiguity`, `tt.divisibility` and `tt.constancy` among these attributes."""
    hints = {}
    for name in FIELDS:
        hint = attrs.get(f"tt.{name}")
        if hint is None:
            continue
        figures = hint.values if isinstance(hint, Dense) else (hint,)
        if len(figures) == 1:
            figures *= rank
        if len(figures) == rank and all(isinstance(n, int) and n > 0 for n in figures):
            hints[name] = tuple(map(int, figures))
    return hints
