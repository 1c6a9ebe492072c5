"""How far ahead each load of a pipelined loop runs.

Final IR shows this for any Triton, also one whose rules are unknown: the prologue holds one copy
of a load for each iteration that it runs ahead.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ttsolve.ir import ops
from ttsolve.ir.analysis.aliases import Aliases
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.types import MemDescType, Type

_COPIES = {
    "ttg.async_copy_global_to_local",
    "ttng.async_tma_copy_global_to_local",
    "ttng.async_tma_gather",
}


class Prefetch(NamedTuple):
    load: Op
    tile: Type
    ahead: int
    """Iterations."""
    slots: int
    """In shared memory; 0 for a load into registers."""


def prefetches_of(function: Function) -> Iterator[Prefetch]:
    """One for each load or copy in a loop, in the order of the text."""
    aliases = Aliases(function)
    allocations = (op.result for op in function.walk() if op.name == "ttg.local_alloc")
    ring_of = {view: whole for whole in allocations for view in aliases.of(whole)}
    loads = [op for op in function.walk() if op.name in _COPIES or op.name in ops.LOADS]
    copies: dict[object, list[Op]] = {}
    for op in loads:
        copies.setdefault(ring_of.get(_loaded(op)) or op.loc or op, []).append(op)
    found: dict[Op, int] = {}
    for group in copies.values():
        ahead = 0
        for op, following in zip(group, [*group[1:], None], strict=True):
            if following and _is_prologue(op, group):
                ahead += 1
            else:
                found[op], ahead = ahead, 0
    for op in loads:
        if op in found and op.nearest("scf.for"):
            loaded = _loaded(op)
            whole = ring_of.get(loaded, loaded).type
            is_ring = len(whole.shape) > len(loaded.type.shape)
            slots = whole.shape[0] if is_ring else int(op.name in _COPIES)
            yield Prefetch(op, loaded.type, found[op], slots)


def _is_prologue(op: Op, copies: list[Op]) -> bool:
    loops = (other.nearest("scf.for") for other in copies[copies.index(op) + 1 :])
    return any(loop and loop.block is op.block for loop in loops)


def _loaded(op: Op) -> Value:
    """The result of a load, or where a copy puts it: the largest buffer, as against a barrier."""
    buffers = [value for value in op.operands if isinstance(value.type, MemDescType)]
    return max(buffers or op.results or op.operands, key=lambda value: value.type.bytes)
