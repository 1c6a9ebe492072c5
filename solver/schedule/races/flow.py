"""Where values come from: through loops, branches, captures and views."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ttsolve.ir import ops
from ttsolve.ir.analysis.reach import closure
from ttsolve.ir.core import Function, Op, Value
from ttsolve.solver.schedule.races.actions import ADDRESS_CASTS, is_buffer

LOOPS = ("scf.for", "scf.while")


class Flow:
    def __init__(self, function: Function) -> None:
        self.copied_from: dict[Value, list[Value]] = defaultdict(list)
        """For a block argument or the result of control flow, the values that it may be."""
        self.copied_to: dict[Value, list[Value]] = defaultdict(list)
        self._allocs: dict[Value, list[Op]] = {}
        for op in function.walk():
            self._link(op)

    def allocs(self, value: Value) -> list[Op]:
        """The allocations that a value may be a view or the address of."""
        if value not in self._allocs:
            makers = (each.op for each in closure([value], self._viewed))
            self._allocs[value] = [op for op in makers if op and op.name in ops.ALLOCS]
        return self._allocs[value]

    def lifetimes(self, body: Sequence[Op]) -> dict[Op, set[Op]]:
        """For each allocation, the ops from it to its last use, or to the end of that loop."""
        position = {op: at for at, op in enumerate(body)}
        last: dict[Op, int] = {}
        for op in body:
            for alloc in (
                a for value in op.operands if is_buffer(value) for a in self.allocs(value)
            ):
                user = (alloc.block and alloc.block.enclosing(op)) or op
                end = position[user] + sum(1 for _ in user.walk())
                last[alloc] = max(last.get(alloc, 0), end)
        return {alloc: set(body[position[alloc] : end]) for alloc, end in last.items()}

    def captured(self, value: Value) -> Value:
        """The value outside, if this is an argument of a partition."""
        owner = value.block.region.op if value.block and not value.op else None
        is_capture = owner and owner.name == "ttg.warp_specialize"
        return self.copied_from[value][0] if is_capture and value in self.copied_from else value

    def _viewed(self, value: Value) -> Sequence[Value]:
        op = value.op
        if op and (op.name in ops.MEMDESC_VIEWS or op.name in ADDRESS_CASTS):
            return op.operands[:1]
        if op and op.name == "arith.select" and is_buffer(value):
            return op.operands[1:]
        return self.copied_from.get(value, ())

    def _copy(self, sources: Sequence[Value], *targets: Sequence[Value]) -> None:
        for values in targets:
            for source, target in zip(sources, values, strict=False):
                self.copied_from[target].append(source)
                self.copied_to[source].append(target)

    def _link(self, op: Op) -> None:
        blocks = [region.blocks[0] for region in op.regions if region.blocks]
        for successor in op.successors:
            self._copy(successor.args, successor.block.args)
        if op.name == "scf.for":
            for incoming in (op.operands[3:], op.body.terminator.operands):
                self._copy(incoming, op.body.args[1:], op.results)
        elif op.name == "scf.while":
            before, after = blocks
            self._copy(op.operands, before.args)
            self._copy(before.terminator.operands[1:], after.args, op.results)
            self._copy(after.terminator.operands, before.args)
        elif op.name == "scf.if":
            for block in blocks:
                self._copy(block.terminator.operands, op.results)
        elif op.name == "ttg.warp_specialize":
            self._copy(blocks[0].terminator.operands, op.results)
            self._copy(op.operands, *(block.args for block in blocks[1:]))
        elif op.name == "ttng.warp_group_dot_wait" or is_pin(op):
            self._copy(op.operands, op.results)
        elif joins_a_branch(op):
            for operand in op.operands[1:]:
                self._copy([operand], op.results)


def joins_a_branch(op: Op) -> bool:
    """Triton makes a `select` of tiles one more result of the next `scf.if` on its condition.

    So a flattened loop clears its accumulator without reading it.
    """
    if op.name != "arith.select" or not (block := op.block) or is_buffer(op.result):
        return False
    condition, later = op.operands[0], block.ops[block.ops.index(op) + 1 :]
    for each in later if op.result.type.shape and not condition.type.shape else ():
        if each.name == "scf.if" and each.operands[0] is condition:
            return True
        if any(block.enclosing(user) is each for user in op.users):
            break
    return False


def is_pin(op: Op) -> bool:
    """Empty assembly gives back its operands."""
    is_assembly = op.name == "tt.elementwise_inline_asm" and len(op.operands) == len(op.results)
    return is_assembly and not op.attrs.get("asm_string", "").strip()
