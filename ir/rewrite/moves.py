"""Move allocations, deallocations and layout conversions within their blocks, if that is legal.

The test of legality looks at each pair of ops that changed order. It shares nothing with the ranges
that the search chooses from, so it checks the search as well as a stored plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.aliases import Aliases
from ttsolve.ir.core import Block, Function, Op
from ttsolve.ir.errors import InputError

Move = tuple[int, int]
"""An op, and the op before whose original place it goes, both as counted by `Function.walk`."""

DEALLOC = "ttg.local_dealloc"
CONVERSION = "ttg.convert_layout"
MOVABLE = (DEALLOC, CONVERSION, "ttg.local_alloc", "ttng.tmem_alloc")
"""Ops that go to one place arrive in this order, which frees memory before taking more."""


def apply_moves(function: Function, moves: Iterable[Move]) -> None:
    """Reorder the function in place, or raise `InputError` and leave it as it was.

    Views of an allocation go along with it.
    """
    everything = list(function.walk())
    targets: dict[Op, Op] = {}
    for index, before in moves:
        if not (0 <= index < len(everything) and 0 <= before < len(everything)):
            raise InputError(f"a move names op {max(index, before)} of {len(everything)}")
        op, target = everything[index], everything[before]
        if op.name not in MOVABLE or op in targets:
            raise op.error(f"{op.name} cannot be moved{' twice' * (op in targets)}")
        if target.block is not op.block:
            raise op.error(f"{op.name} cannot be moved out of its block")
        targets[op] = target
    blocks = dict.fromkeys(op.block for op in targets if op.block)
    orders = {block: _new_order(block, targets) for block in blocks}
    aliases = Aliases(function)
    for block, order in orders.items():
        for op, fault in _faults(block, order, targets, aliases, function):
            raise op.error(f"{op.name} cannot be moved: {fault}")
    for block, order in orders.items():
        block.ops = order


@contextmanager
def moved(function: Function, moves: Iterable[Move]) -> Iterator[None]:
    """The function is reordered while the `with` block runs."""
    orders = {op.block: op.block.ops for op in function.walk() if op.block}
    apply_moves(function, moves)
    try:
        yield
    finally:
        for block, order in orders.items():
            block.ops = order


def _new_order(block: Block, targets: dict[Op, Op]) -> list[Op]:
    position = {op: at for at, op in enumerate(block.ops)}
    keys: dict[Op, tuple[int, ...]] = {}
    for op, at in position.items():
        keys[op] = (at, len(MOVABLE))
        if op in targets:
            keys[op] = (position[targets[op]], MOVABLE.index(op.name), at)
        elif op.name in ops.MEMDESC_VIEWS and op.operands and op.operands[0].op in keys:
            keys[op] = max(keys[op], (*keys[op.operands[0].op][:3], at))
    return sorted(block.ops, key=keys.__getitem__)


def _faults(
    block: Block, order: list[Op], targets: dict[Op, Op], aliases: Aliases, function: Function
) -> Iterator[tuple[Op, str]]:
    was = {op: at for at, op in enumerate(block.ops)}
    now = {op: at for at, op in enumerate(order)}
    for op in block.ops:
        for user in filter(None, map(block.enclosing, op.users)):
            if was[user] > was[op] and now[user] < now[op]:
                yield user if user in targets else op, f"{op.result} would be used before it exists"
    for op in (op for op in targets if op.block is block):
        if op.num_ctas != 1:
            yield op, "other blocks of the cluster may use the memory"
        users = _buffer_users(op, aliases, function)
        for other in block.ops:
            if (was[other] < was[op]) != (now[other] < now[op]):
                for inner in other.walk():
                    if fault := _crossing_fault(op, inner, was[other] < was[op], users):
                        yield op, f"{fault} ({inner.name} at line {inner.line})"
        if op.name == "ttg.local_alloc" and op.operands:
            readers = [block.enclosing(one) for one in users if effects.may_be_asynchronous(one)]
            for reader in filter(None, readers):
                before, after = block.ops[was[op] : was[reader]], order[now[op] : now[reader]]
                if _fencing(after) < _fencing(before):
                    yield op, f"it would leave the fence before line {reader.line} behind"


def _crossing_fault(op: Op, other: Op, upwards: bool, users: set[Op]) -> str | None:
    if effects.blocks_moves(other):
        return "it would cross a barrier or an op with unknown effects"
    if op.name == DEALLOC:
        if other in users:
            return "it would cross a use of the buffer"
        if other.name in effects.WAITS and any(map(effects.may_be_asynchronous, users)):
            return "the buffer may be in use until a wait"
    if upwards and other.name in effects.REGISTER_WAITS and op.name != DEALLOC:
        return "its operand may not be ready until a wait"
    return None


def _buffer_users(op: Op, aliases: Aliases, function: Function) -> set[Op]:
    """The ops that use, under any name, a buffer that the op allocates or frees."""
    if op.name == CONVERSION:
        return set()
    values = aliases.of(op.operands[0] if op.name == DEALLOC else op.result)
    if op.name == DEALLOC:
        roots = [*function.args, *(one.result for one in function.walk() if one.name in ops.ALLOCS)]
        for names in map(aliases.of, roots):
            values += names if op.operands[0] in names else []
    return {user for value in values for user in value.users}


def _fencing(stretch: list[Op]) -> tuple[bool, int]:
    """Whether a fence surely runs; failing that, how many might."""
    if any(op.name == effects.FENCE for op in stretch):
        return True, 0
    return False, sum(inner.name == effects.FENCE for op in stretch for inner in op.walk())
