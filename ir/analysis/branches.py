"""In what share of its iterations a loop takes a branch."""

from __future__ import annotations

from ttsolve.ir.analysis.scalars import evaluate
from ttsolve.ir.core import Block, Function, Op, Value

_RARELY = 1 / 32
"""Assumed: how often a flattened loop begins or ends a tile."""
_TRIPS = 64
_LARGE, _APART = 100_003, 10_007
_REMAINDERS = ("arith.remsi", "arith.remui", "arith.andi", "arith.xori")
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
    """In the first trips, with a large number for each input, so that only constants recur."""
    inside = set(loop.values_inside())
    outside = (value for op in loop.walk() for value in op.operands if value not in inside)
    inputs: dict[Value, int | None] = {}
    for value in outside:
        _known(value, inputs)
    unknown = [each for each in inputs if not (each.op and each.op.name.startswith("arith."))]
    start, stop, step = (inputs[value] for value in loop.operands[:3])
    fixed = range(start, stop, step) if start is not None and stop and step else ()
    trips = len(fixed[:_TRIPS]) or _TRIPS
    inputs = {each: _LARGE + _APART * at for at, each in enumerate(unknown)}
    first, _, _, *carried = (_known(value, inputs) for value in loop.operands)
    equal = 0
    for trip in range(trips):
        counter = (first or 0) + trip * (step or 1)
        known = inputs | dict(zip(loop.body.args, [counter, *carried], strict=True))
        left, right = (_known(value, known) for value in test.operands)
        equal += left is not None and left == right
        carried = [_known(value, known) for value in loop.body.terminator.operands]
    return equal / trips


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
