"""In what share of its iterations a loop takes a branch."""

from __future__ import annotations

from ttsolve.ir.analysis.scalars import evaluate
from ttsolve.ir.core import Block, Function, Op, Value

_RARELY = 1 / 32
"""Assumed: how often a flattened loop begins or ends a tile."""
_TRIPS = 64
_REMAINDERS = ("arith.remsi", "arith.remui")
_COUNTING = ("arith.addi", "arith.subi", "arith.select", "arith.extsi", "arith.trunci")


def branch_shares(function: Function) -> dict[Block, float]:
    """For the arms of each that asks whether a counter has one value, as where a tile ends."""
    found: dict[Block, float] = {}
    for branch in (op for op in function.walk() if op.name == "scf.if"):
        test, loop = branch.operands[0].op, branch.parent
        if not (test and loop and loop.name == "scf.for" and test.name == "arith.cmpi"):
            continue
        predicate = test.attrs["predicate"]
        if predicate in ("eq", "ne") and any(_counts(loop, value) for value in test.operands):
            share = _share_equal(loop, test)
            shares = (max(share, _RARELY), 1 - share)[:: 1 if predicate == "eq" else -1]
            for region, each in zip(branch.regions, shares, strict=False):
                found |= dict.fromkeys(region.blocks, each)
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
            if each.op.name not in (*_COUNTING, *_REMAINDERS):
                return False
            found += set(each.op.operands[-2:]).difference(found)
    return is_counter


def _share_equal(loop: Op, test: Op) -> float:
    """Where constants alone decide it, as for a toggle; else 0."""
    start, _, step, *carried = (_known(value, {}) for value in loop.operands)
    equal = 0
    for trip in range(_TRIPS):
        counter = (start or 0) + trip * (step or 1)
        known = dict(zip(loop.body.args, [counter, *carried], strict=True))
        left, right = (_known(value, known) for value in test.operands)
        equal += left is not None and left == right
        carried = [_known(value, known) for value in loop.body.terminator.operands]
    return equal / _TRIPS


def _known(value: Value, known: dict[Value, int | None]) -> int | None:
    """Fills in `known` with all that the value is made of."""
    pending = [value]
    while pending:
        each = pending.pop()
        op = each.op
        if each in known or not op or each.type.shape or not op.name.startswith("arith."):
            known.setdefault(each, None)
        elif missing := [operand for operand in op.operands if operand not in known]:
            pending += [each, *missing]
        else:
            known[each] = evaluate(op, [known[operand] for operand in op.operands])
    return known[value]
