"""The part of a loop that computes addresses, which can run ahead of the rest or on other warps."""

from __future__ import annotations

from collections.abc import Iterable

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import MemDescType


def address_of(load: Op) -> list[Value]:
    """The operands that say what a load fetches: all but the value of masked elements."""
    return load.operands[:2] if load.name == "tt.load" else load.operands


class LoopSlice:
    """The ops of a body, and the values that it carries, from which some values are computed."""

    def __init__(self, body: LoopBody, values: Iterable[Value]) -> None:
        pending = list(values)
        seen, found = set(pending), set()
        while pending:
            value = pending.pop()
            if value.op in body.position and value.op:
                found.add(value.op)
                sources = body.operands[value.op]
            else:
                sources = list(filter(None, [body.yielded(value)]))
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        self.ops = [op for op in body.ops if op in found]
        self.carried = [argument for argument in body.block.args[1:] if argument in seen]

    def unrepeatable(self, hazards: Hazards) -> Op | None:
        """An op that might do or give something else if it ran earlier, or once more."""
        inner = (each for op in self.ops for each in op.walk())
        return next((op for op in inner if not is_repeatable(op, hazards)), None)


def is_repeatable(op: Op, hazards: Hazards) -> bool:
    if op.name == "tt.load":
        return not hazards.may_read_own_writes(op)
    if op.name in ops.DOTS or any(isinstance(v.type, MemDescType) for v in op.operands):
        return False
    return effects.of(op).pure or op.name in ops.TERMINATORS | {"scf.if", "llvm.intr.assume"}
