"""Which branches a loop takes in few of its iterations."""

from __future__ import annotations

from ttsolve.ir.core import Block, Function, Op, Value

_COUNTING = ("arith.addi", "arith.subi", "arith.select", "arith.extsi", "arith.trunci")


def rare_blocks(function: Function) -> set[Block]:
    """Those that run only when a counter has one value, as where a flattened loop ends a tile."""
    found = set()
    for branch in (op for op in function.walk() if op.name == "scf.if"):
        test, loop = branch.operands[0].op, branch.parent
        if not (test and loop and loop.name == "scf.for" and test.name == "arith.cmpi"):
            continue
        if test.attrs["predicate"] == "eq" and any(_counts(loop, value) for value in test.operands):
            found.add(branch.regions[0].blocks[0])
    return found


def _counts(loop: Op, value: Value) -> bool:
    """Whether it is the loop's own counter or one that it carries, give or take a number."""
    found, is_counter = [value], False
    for each in found:
        if each.op is None and each.home is loop.body:
            is_counter = True
            found += (
                {loop.body.terminator.operands[each.index - 1]} - {*found} if each.index else ()
            )
        elif each.op and each.op.block is loop.body:
            if each.op.name not in _COUNTING:
                return False
            found += set(each.op.operands[-2:]).difference(found)
    return is_counter
