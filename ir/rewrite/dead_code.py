"""Remove what no effect of a function depends on, loop-carried values included."""

from __future__ import annotations

from ttsolve.ir import effects, ops
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.rewrite import edits

_STRUCTURED = ("scf.for", "scf.if")
_ONLY_GIVE_A_VALUE = ops.ALLOCS | {"ttg.local_load", "ttg.global_scratch_alloc"}


def remove_dead_code(function: Function, kept: set[Op]) -> None:
    """Loops stay, as do the ops in `kept`; any other load goes if nothing uses it."""
    live_ops: set[Op] = set()
    live: set[Value] = set()
    pending: list[Op | Value] = [op for op in function.walk() if op in kept or _must_stay(op)]
    while pending:
        item = pending.pop()
        if isinstance(item, Value) and item not in live:
            live.add(item)
            pending += _sources(item)
        elif isinstance(item, Op) and item not in live_ops:
            live_ops.add(item)
            pending += {"scf.for": item.operands[:3]}.get(item.name, item.operands)
            pending += [item.parent] if item.parent else []
            if item.name not in _STRUCTURED and item is not function.op:
                pending += [op for op in item.children() if op.name in ops.TERMINATORS]
    for op in [op for op in function.walk() if op.name in _STRUCTURED and op in live_ops]:
        _keep_results(op, [at for at, result in enumerate(op.results) if result in live])
    dead = [op for op in function.walk() if op not in live_ops and op.name not in ops.TERMINATORS]
    edits.erase(*(op for op in dead if op.parent in live_ops))


def _must_stay(op: Op) -> bool:
    if op.name in ops.TERMINATORS:
        return op.parent is not None and op.parent.name == "tt.func"
    removable = op.name in _ONLY_GIVE_A_VALUE or op.name in ("tt.load", "scf.if")
    return not (removable or effects.of(op).pure)


def _sources(value: Value) -> list[Op | Value]:
    owner = value.op or value.home.region.op
    if owner.name == "scf.for" and (at := value.index - (value.op is None)) >= 0:
        carried = owner.operands[3 + at], owner.body.terminator.operands[at]
        return [owner, *carried, owner.results[at], owner.body.args[1 + at]]
    if owner.name == "scf.if":
        return [owner, *(one.blocks[0].terminator.operands[value.index] for one in owner.regions)]
    return [owner]


def _keep_results(op: Op, kept: list[int]) -> None:
    if len(kept) == len(op.results):
        return
    for region in op.regions:
        end = region.blocks[0].terminator
        edits.set_operands(end, [end.operands[at] for at in kept])
    op.template, op.results = (), [op.results[at] for at in kept]
    if op.name == "scf.for":
        edits.link(op, [*op.operands[:3], *(op.operands[3 + at] for at in kept)])
        op.body.args[1:] = [op.body.args[1 + at] for at in kept]
    for values in (op.results, op.body.args):
        for index, value in enumerate(values):
            value.index = index
