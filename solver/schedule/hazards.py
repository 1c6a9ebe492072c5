"""Which loads may be moved to an earlier iteration without changing what they read."""

from __future__ import annotations

from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import PointerType, TensorDescType

_WRITES = ops.DESCRIPTOR_STORES | ops.ATOMICS | {"tt.store"}
_MAY_WRITE_ANYWHERE = ("tt.call", "tt.elementwise_inline_asm", "tt.extern_elementwise")
_SYNCHRONISING = ops.ATOMICS | {"tt.grid_dependency_wait"}


def is_opaque(op: Op) -> bool:
    """Whether nothing is known about the memory that an op touches."""
    return not ops.is_known(op.name) or (op.name in _MAY_WRITE_ANYWHERE and not ops.is_pure(op))


class Hazards:
    def __init__(self, body: LoopBody) -> None:
        inside = list(body.loop.walk())
        self.writes = [op for op in inside if op.name in _WRITES or is_opaque(op)]
        self._synchronises = any(
            (op.name in _SYNCHRONISING and op.users) or op.name == "tt.grid_dependency_wait"
            for op in inside
        )
        self._written = [None if is_opaque(op) else _roots(op.operands[0]) for op in self.writes]

    def may_read_own_writes(self, load: Op) -> bool:
        """Whether the loop writes through an argument that this load reads, or could wait for
        another block that does. Two pointer arguments are taken to be different tensors."""
        if self._synchronises or load.attrs.get("isVolatile"):
            return True
        read = _roots(load.operands[0])
        return any(not read or not written or read & written for written in self._written)


def _is_address(value: Value) -> bool:
    return isinstance(value.type.scalar, PointerType | TensorDescType)


def _roots(address: Value) -> set[Value] | None:
    """The function's arguments that an address is derived from; `None` if that is not all."""
    roots, pending, seen = set(), [address], {address}
    while pending:
        value = pending.pop()
        owner = value.op or value.home.region.op
        if owner.name == "tt.func":
            roots.add(value)
            continue
        sources = [source for source in _sources(value, owner) if _is_address(source)]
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
    return owner.operands if ops.is_pure(owner) and not owner.regions else []
