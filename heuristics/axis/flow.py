"""Where control flow carries values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ttsolve.ir.core import Block, Function, Op, Value
from ttsolve.ir.ops import constant_int

STRUCTURED = frozenset(
    {"scf.for", "scf.if", "scf.while", "scf.execute_region", "ttg.warp_specialize"}
)
_EXITS = frozenset({"scf.yield", "scf.condition", "ttg.warp_yield"})


@dataclass(frozen=True, slots=True)
class FlowEdge:
    """Control passes to a block, or on past an op, and `targets` become `sources`."""

    to: Block | Op
    targets: Sequence[Value] = ()
    sources: Sequence[Value] = ()


def edges_from(op: Op) -> list[FlowEdge]:
    """The ways into an op's regions, or out of the block that it ends."""
    entries = [region.blocks[0] for region in op.regions if region.blocks]
    if op.name == "scf.for":
        return _loop_edges(op, op.operands[3:])
    if op.name in ("scf.if", "cf.cond_br"):
        taken = constant_int(op.operands[0])
        ways = _branches(op) or [FlowEdge(block) for block in entries]
        return ways if taken is None else ways[:1] if taken else ways[1:]
    if op.name in ("scf.while", "ttg.warp_specialize"):
        entered = entries[:1] if op.name == "scf.while" else entries
        return [FlowEdge(block, block.args, op.operands) for block in entered]
    parent = op.parent
    if op.name in _EXITS and parent and parent.name in STRUCTURED:
        if parent.name == "scf.for":
            return _loop_edges(parent, op.operands)
        if op.name == "scf.condition":
            body, passed = parent.regions[1].blocks[0], op.operands[1:]
            return [FlowEdge(body, body.args, passed), FlowEdge(parent, parent.results, passed)]
        if parent.name == "scf.while":
            return [FlowEdge(parent.body, parent.body.args, op.operands)]
        return [FlowEdge(parent, parent.results, op.operands)]
    return _branches(op) or [FlowEdge(block) for block in entries]


def sources_of(function: Function, ops: Iterable[Op]) -> dict[Value, list[Value]]:
    """What each value comes from that these ops pass on, or count, instead of computing it."""
    sources: dict[Value, list[Value]] = {}
    for op in ops:
        pairs = [
            p for edge in edges_from(op) for p in zip(edge.targets, edge.sources, strict=False)
        ]
        if op.name == "scf.for":
            pairs += ((op.body.args[0], op.operands[position]) for position in (0, 2))
        if op.name == "tt.call" and (callee := function.callee(op)):
            pairs += zip(callee.args, op.operands, strict=False)
        for target, source in pairs:
            sources.setdefault(target, []).append(source)
    return sources


def _branches(op: Op) -> list[FlowEdge]:
    return [FlowEdge(way.block, way.block.args, way.args) for way in op.successors]


def _loop_edges(loop: Op, carried: list[Value]) -> list[FlowEdge]:
    return [FlowEdge(loop.body, loop.body.args[1:], carried), FlowEdge(loop, loop.results, carried)]
