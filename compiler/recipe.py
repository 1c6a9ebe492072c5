"""A kernel's source with other constexprs, taken to TTIR. Its methods import Triton."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ttsolve.ir.target import Target

_BLOCK_SHAPE = re.compile(r"(tensordesc<\w+\[)([\d, ]+)(\].*)")
_MOST_TIED = 4

DescriptorAxis = tuple[str, int]


@dataclass(frozen=True, eq=False)
class Recipe:
    """What Triton's front end was given."""

    source: Any
    target: Target
    options: Mapping[str, Any]

    @property
    def constexprs(self) -> dict[str, int]:
        """The integers among the arguments that are declared `tl.constexpr`."""
        given = ((it, self.source.constants.get((it.num,))) for it in self.source.fn.params)
        values = {it.name: getattr(value, "value", value) for it, value in given if it.is_constexpr}
        return {name: value for name, value in values.items() if type(value) is int}

    @property
    def block_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the tensor descriptors that the launcher makes."""
        matches = {name: _BLOCK_SHAPE.match(str(it)) for name, it in self.source.signature.items()}
        return {name: tuple(map(int, it[2].split(","))) for name, it in matches.items() if it}

    def ways_to_tie(self, size: int) -> Iterator[tuple[DescriptorAxis, ...]]:
        """The descriptors' axes that a constexpr of this size may be: fewest first, none last."""
        shapes = self.block_shapes.items()
        axes = [(name, at) for name, shape in shapes for at, it in enumerate(shape) if it == size]
        for count in (*range(1, _MOST_TIED + 1), 0):
            ties = combinations(axes, count)
            yield from (tie for tie in ties if len({name for name, _ in tie}) == count)

    def ttir(
        self, constexprs: Mapping[str, int], block_shapes: Mapping[str, tuple[int, ...]]
    ) -> str | None:
        """`None` if the kernel refuses these sizes."""
        from ttsolve.compiler.frontend import ttir_from

        source = copy.copy(self.source)
        changed = {(source.fn.arg_names.index(name),): it for name, it in constexprs.items()}
        source.constants = {**source.constants, **changed}
        source.signature = dict(source.signature)
        for name, shape in block_shapes.items():
            sizes = ",".join(map(str, shape))
            source.signature[name] = _BLOCK_SHAPE.sub(rf"\g<1>{sizes}\3", source.signature[name])
        try:
            return ttir_from(source, self.target, self.options)[0]
        except Exception:  # a failed `static_assert`, a dot that is too small, and the like
            return None


def recipe_of(compiled: Any) -> Recipe | None:
    """`None` for a kernel that was compiled from IR or is written in Gluon."""
    source, metadata = getattr(compiled, "src", None), compiled.metadata
    if source is None or not hasattr(source, "constants") or source.language.name != "TRITON":
        return None
    target = Target(metadata.target.backend, str(metadata.target.arch), metadata.target.warp_size)
    options = {key: it for key, it in metadata._asdict().items() if key in _STEER_THE_FRONT_END}
    return Recipe(source, target, options)


_STEER_THE_FRONT_END = ("debug", "num_ctas", "num_stages", "sanitize_overflow")
