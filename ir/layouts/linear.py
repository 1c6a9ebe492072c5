"""Layouts as linear maps over GF(2), from hardware positions to the elements of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ttsolve.ir.errors import InputError

Shape = tuple[int, ...]


class LayoutError(InputError):
    """A layout that is malformed, or that does not suit its tensor."""


class UnknownLayout(LayoutError):
    """A kind of layout that ttsolve has no rule for, such as another vendor's."""


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


class Span:
    """The space that some bit vectors span under XOR. Earlier vectors are preferred."""

    def __init__(self, vectors: Iterable[int]) -> None:
        self._rows: dict[int, tuple[int, int]] = {}
        for position, vector in enumerate(vectors):
            rest, used = self._reduce(vector)
            if rest:
                self._rows[rest.bit_length()] = (rest, used | 1 << position)

    def _reduce(self, vector: int) -> tuple[int, int]:
        used = 0
        while row := self._rows.get(vector.bit_length()):
            vector, used = vector ^ row[0], used ^ row[1]
        return vector, used

    @property
    def rank(self) -> int:
        return len(self._rows)

    def __contains__(self, vector: int) -> bool:
        return not self._reduce(vector)[0]

    def combination(self, vector: int) -> int:
        """A mask of the given vectors whose XOR is `vector`."""
        rest, used = self._reduce(vector)
        if rest:
            raise LayoutError("the layout does not cover its tensor")
        return used


@dataclass(frozen=True)
class Layout:
    """Which element each position holds.

    A position has an index at each level: `register`, `lane`, `warp` and `block` for a tensor,
    `offset` and `block` in shared memory. Bit i of an index selects `bases[level][i]`, and the
    element is the XOR of all selected bases. An element is one integer that packs its coordinates,
    dimension 0 in the lowest bits. A basis of 0 means that both positions hold the same data.
    """

    shape: Shape
    bases: Mapping[str, tuple[int, ...]] = field(hash=False)

    def __getitem__(self, level: str) -> tuple[int, ...]:
        if level not in self.bases:
            raise LayoutError("a tensor has the layout of a buffer, or a buffer that of a tensor")
        return self.bases[level]

    @cached_property
    def _masks(self) -> tuple[int, ...]:
        return tuple((size - 1) * self.stride(dim) for dim, size in enumerate(self.shape))

    def stride(self, dim: int) -> int:
        return math.prod(self.shape[:dim])

    def coordinate(self, element: int, dim: int) -> int:
        return (element & self._masks[dim]) // self.stride(dim)

    def coordinates(self, element: int) -> Shape:
        return tuple(self.coordinate(element, dim) for dim in range(len(self.shape)))

    def dim_of(self, basis: int) -> int | None:
        """The first dimension along which a basis moves."""
        return next((dim for dim, mask in enumerate(self._masks) if basis & mask), None)

    def element(self, **position: int) -> Shape:
        """The coordinates held at a position such as `register=1, lane=5`."""
        element = 0
        for level, index in position.items():
            for bit, basis in enumerate(self[level]):
                element ^= basis if index >> bit & 1 else 0
        return self.coordinates(element)

    def size(self, level: str) -> int:
        return 1 << len(self[level])

    def distinct(self, level: str) -> Shape:
        """Along each dimension, how many indices of a level hold different data."""
        dims = [self.dim_of(basis) for basis in self[level]]
        return tuple(1 << dims.count(dim) for dim in range(len(self.shape)))

    def order(self, level: str) -> Shape:
        """The dimensions as a level's index moves through them; the rest follow, last first."""
        moved = [dim for dim in map(self.dim_of, self[level]) if dim is not None]
        return tuple(dict.fromkeys([*moved, *reversed(range(len(self.shape)))]))

    @cached_property
    def contiguous(self) -> Shape:
        """Along each dimension, the neighbouring elements that a thread's first registers hold."""
        runs = [1] * len(self.shape)
        registers = list(self["register"])
        for dim in self.order("register"):
            while runs[dim] < self.shape[dim] and registers[:1] == [runs[dim] * self.stride(dim)]:
                runs[dim] *= 2
                del registers[0]
        return tuple(runs)

    @property
    def shape_per_cta(self) -> Shape:
        return tuple(a // b for a, b in zip(self.shape, self.distinct("block"), strict=True))

    def replacing(self, **levels: Iterable[int]) -> Layout:
        changed = {level: tuple(bases) for level, bases in levels.items()}
        return Layout(self.shape, {**self.bases, **changed})

    def without_register_copies(self) -> Layout:
        return self.replacing(register=filter(None, self["register"]))


def pack(coordinates: Sequence[int], shape: Shape) -> int:
    """One integer for an element. A coordinate past the shape wraps to 0: a copy."""
    element = 0
    for coordinate, size in zip(reversed(coordinates), reversed(shape), strict=True):
        element = element * size + (coordinate if coordinate < size else 0)
    return element


class Tiling:
    """Builds a layout by growing one CTA's tile, a doubling at a time."""

    def __init__(self, shape: Shape, blocks: Sequence[Shape], levels: Sequence[str]) -> None:
        """`blocks` has, for each bit of the CTA index, its step in whole tiles."""
        self.shape = shape
        self.per_cta = split_shape(shape, blocks)
        self.extent = [1] * len(shape)
        self.bases: dict[str, list[int]] = {level: [] for level in levels}
        self.bases["block"] = [
            pack([step * size for step, size in zip(block, self.per_cta, strict=True)], shape)
            for block in blocks
        ]

    def basis(self, dim: int, coordinate: int) -> int:
        return coordinate * math.prod(self.shape[:dim]) if coordinate < self.per_cta[dim] else 0

    def spread(self, level: str, dim: int, count: int) -> None:
        """Lay `count` of the tile side by side along `dim`, one for each index of `level`."""
        for _ in range(log2(count)):
            self.bases[level].append(self.basis(dim, self.extent[dim]))
            self.extent[dim] *= 2

    def copy(self, level: str, count: int) -> None:
        self.bases[level] += [0] * log2(count)

    def finish(self, level: str, order: Iterable[int]) -> Layout:
        """Repeat the tile until it covers the CTA's share of the tensor."""
        for dim in order:
            self.spread(level, dim, max(self.per_cta[dim] // self.extent[dim], 1))
        return Layout(self.shape, {name: tuple(bases) for name, bases in self.bases.items()})


def split_shape(shape: Shape, blocks: Sequence[Shape]) -> Shape:
    """One CTA's share of a shape. Leading dimensions that `blocks` lacks are not split."""
    sizes = list(shape)
    for block in blocks:
        for dim in range(-min(len(block), len(shape)), 0):
            sizes[dim] = max(sizes[dim] // 2, 1) if block[dim] else sizes[dim]
    return tuple(sizes)
