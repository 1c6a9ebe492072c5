"""Which values may name the same buffer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product

from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.ops import MEMDESC_VIEWS
from ttsolve.ir.types import MemDescType

BRANCH = "branch"
"""The way that a value takes into a block argument, or out of a region."""
_RENAMING = "scf.while"
"""Lowering replaces its results by what its condition passes on, so every analysis follows it."""

Follows = Callable[[str], bool]


class Aliases:
    """The ways by which memory descriptors flow through a function: `BRANCH`, or an op's name."""

    def __init__(self, function: Function) -> None:
        self._next: dict[Value, list[tuple[Value, str]]] = defaultdict(list)
        for op in function.walk():
            for way, pairs in ((BRANCH, branched(op)), (op.name, _derived(op))):
                for source, target in pairs:
                    if _same_space(source, target):
                        self._next[source].append((target, way))

    def of(self, buffer: Value, follows: Follows = lambda way: True) -> list[Value]:
        """The value itself, then all that it reaches by the ways that `follows` accepts."""
        found, seen = [buffer], {buffer}
        for value in found:
            for target, way in self._next.get(value, ()):
                if target not in seen and (way == _RENAMING or follows(way)):
                    seen.add(target)
                    found.append(target)
        return found


def _same_space(source: Value, target: Value) -> bool:
    one, other = source.type, target.type
    return (
        isinstance(one, MemDescType)
        and isinstance(other, MemDescType)
        and one.in_tmem == other.in_tmem
    )


def _derived(op: Op) -> Iterable[tuple[Value, Value]]:
    if op.name in MEMDESC_VIEWS:
        return product(op.operands[:1], op.results)
    if op.name == "ttng.warp_group_dot_wait":
        return zip(op.operands, op.results, strict=False)
    if op.name == _RENAMING:
        return zip(op.body.terminator.operands[1:], op.results, strict=False)
    if op.name in _STRUCTURED:
        return ()
    # A select, a call or an unknown op may hand back any buffer that it was given.
    blocks = [block for region in op.regions for block in region.blocks if block.ops]
    given = op.operands + [value for block in blocks for value in block.terminator.operands]
    made = op.results + [value for block in blocks for value in block.args]
    return product(given, [value for value in made if isinstance(value.type, MemDescType)])


_STRUCTURED = ("scf.for", "scf.if", "ttg.warp_specialize")


def branched(op: Op) -> Iterator[tuple[Value, Value]]:
    for sources, targets in _transfers(op):
        yield from zip(sources, targets, strict=False)


def _transfers(op: Op) -> Iterator[tuple[list[Value], list[Value]]]:
    for successor in op.successors:
        yield successor.args, successor.block.args
    if op.name == "scf.for":
        for carried in (op.operands[3:], op.body.terminator.operands):
            yield carried, op.body.args[1:]
            yield carried, op.results
    elif op.name == "scf.if":
        for region in op.regions:
            yield from ((block.terminator.operands, op.results) for block in region.blocks)
    elif op.name == "scf.while":
        after, forwarded = op.regions[1].blocks[0], op.body.terminator.operands[1:]
        yield from product((op.operands, after.terminator.operands), [op.body.args])
        yield forwarded, after.args
    elif op.name == "ttg.warp_specialize":
        for block in op.regions[0].blocks:
            if block.ops and not block.terminator.successors:
                yield block.terminator.operands, op.results
        for region in op.regions[1:]:
            yield from ((op.operands, block.args) for block in region.blocks[:1])
