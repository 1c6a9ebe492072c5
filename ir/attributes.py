"""Attribute values.

Integers, floats, booleans and strings are Python's own; a unit attribute is `True`, an array a
tuple, a dictionary a `dict`, and a symbol or bare keyword its name.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ttsolve.ir.errors import InputError

Attribute = Any


@dataclass(frozen=True)
class Dense:
    """The elements of a `dense<...>` constant in row-major order; a splat has only one."""

    values: tuple[int | float, ...]

    @property
    def is_splat(self) -> bool:
        return len(set(self.values)) == 1


@dataclass(frozen=True)
class DialectAttr:
    """`#kind<key = value, ...>`, such as a layout. Aliases are resolved, in `text` too.

    A parameter without a key has its position, as a string, for one.
    """

    kind: str
    params: Mapping[str, Attribute] = field(hash=False)
    text: str = field(compare=False)

    def __getitem__(self, key: str) -> Attribute:
        if key not in self.params:
            raise InputError(f"#{self.kind} has no '{key}'")
        return self.params[key]

    def get(self, key: str, default: Attribute = None) -> Attribute:
        return self.params.get(key, default)

    def __str__(self) -> str:
        return self.text
