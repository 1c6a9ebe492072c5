"""Which loads may be moved to an earlier iteration without changing what they read."""

from __future__ import annotations

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.addresses import is_address
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op, Value


class Hazards:
    def __init__(self, scope: LoopBody | Op) -> None:
        inside = list((scope if isinstance(scope, Op) else scope.loop).walk())
        self.writes = list(filter(effects.writes_global, inside))
        self._synchronises = any(map(_may_wait_for_another_block, inside))
        self._written = [
            None if effects.of(op).opaque else _roots(op.operands[0]) for op in self.writes
        ]

    def may_read_own_writes(self, load: Op) -> bool:
        """Whether the loop writes through an argument that this load reads, or could wait for
        another block that does. Two pointer arguments are taken to be different tensors."""
        if self._synchronises or load.attrs.get("isVolatile"):
            return True
        read = _roots(load.operands[0])
        return any(not read or not written or read & written for written in self._written)


def _may_wait_for_another_block(op: Op) -> bool:
    """An atomic write whose result is unused can only signal."""
    row = effects.of(op)
    return row.synchronises is effects.Sync.GRID and bool(op.users or not row.writes)


def _roots(address: Value) -> set[Value] | None:
    """The function's arguments that an address is derived from; `None` if that is not all."""
    roots, pending, seen = set(), [address], {address}
    while pending:
        value = pending.pop()
        owner = value.op or value.home.region.op
        if owner.name == "tt.func":
            roots.add(value)
            continue
        sources = [source for source in _sources(value, owner) if is_address(source)]
        if not sources:
            return None
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return roots


def _sources(value: Value, owner: Op) -> list[Value]:
    if owner.name == "scf.for":
        index = value.index - (value.op is None)
        return [owner.operands[3 + index], owner.body.terminator.operands[index]]
    if owner.name == "scf.if":
        return [region.blocks[0].terminator.operands[value.index] for region in owner.regions]
    if owner.name == "ttg.global_scratch_alloc":  # a descriptor that the kernel makes
        return [op.operands[1] for op in value.users if op.name == "ttng.tensormap_create"]
    return owner.operands if ops.is_pure(owner) and not owner.regions else []
