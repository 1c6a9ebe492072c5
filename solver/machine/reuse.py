"""Which global accesses go to DRAM, and which mostly find in L2 what another block has read."""

from __future__ import annotations

from ttsolve.ir import ops
from ttsolve.ir.core import Function, Op, Value

_TILE_STORES = ops.DESCRIPTOR_STORES | {"tt.store", "tt.atomic_rmw"}
_FEWEST_ROWS = 16
_SPLITS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")


def streamed_accesses(function: Function, timing_rules: int) -> set[Op]:
    """The stores, and the loads whose address depends on every coordinate of the block.

    A coordinate is a program id, or a quotient or remainder of one. Blocks write different places,
    so the addresses that are written show which coordinates there are.
    """
    coordinates: dict[Value, frozenset[Op]] = {}
    of_access: dict[Op, frozenset[Op]] = {}
    for op in function.walk():
        stored = op.operands[-1 if op.name in ops.DESCRIPTOR_STORES else 1 :][:1]
        operands = [v for v in op.operands if op.name not in _TILE_STORES or v not in stored]
        if op.name in ("tt.load", "tt.store"):
            operands = operands[:1]
        found = frozenset().union(*(coordinates.get(value, frozenset()) for value in operands))
        is_split = op.name in _SPLITS and found and not op.result.type.shape
        if op.name == "tt.get_program_id" or is_split:
            found |= {op}
        if op.name in ops.LOADS | _TILE_STORES:
            of_access[op] = found
        coordinates.update(dict.fromkeys(op.results, found))
        if op.name == "scf.for":
            starts = zip(op.body.args, [op.operands[0], *op.operands[3:]], strict=True)
            coordinates.update((arg, coordinates.get(start, frozenset())) for arg, start in starts)
        if op.name == "scf.yield" and op.parent and op.parent.name == "scf.if" and timing_rules > 1:
            for result, value in zip(op.parent.results, op.operands, strict=True):
                coordinates[result] |= coordinates.get(value, frozenset())
    needed = frozenset().union(
        *(found for op, found in of_access.items() if op.name in _TILE_STORES)
    )
    if not needed and timing_rules > 1:  # all blocks add to one place
        needed = frozenset().union(*of_access.values())
    streamed = {op for op, found in of_access.items() if op.name in _TILE_STORES or found >= needed}
    return streamed | _weights_of_small_batches(function)


def _weights_of_small_batches(function: Function) -> set[Op]:
    """A dot of the fewest rows is written for a batch so small that no block shares its B."""
    dots = (op for op in function.walk() if op.name in ops.DOTS)
    pending = [
        dot.operands[1].op for dot in dots if dot.operands[2].type.shape[-2:][0] <= _FEWEST_ROWS
    ]
    seen = set()
    while pending:
        op = pending.pop()
        if op and op not in seen:
            seen.add(op)
            pending += [] if op.name in ops.LOADS else [value.op for value in op.operands]
    return {op for op in seen if op.name in ops.LOADS}
