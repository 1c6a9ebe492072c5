"""Turn a function into one graph: calls are inlined, and `scf` becomes branches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ttsolve.ir import effects
from ttsolve.ir.analysis.program.graph import Exit, Node, Program, Unsupported
from ttsolve.ir.analysis.program.opcodes import HINT
from ttsolve.ir.analysis.program.statements import Property
from ttsolve.ir.core import Block, Function, Op, Region, Value
from ttsolve.ir.types import I1

MAX_OPS = 200_000
MAX_CALL_DEPTH = 32
_BLOCKS = (effects.Sync.CLUSTER, effects.Sync.GRID)
_CV = 7
_Leave = Callable[[Node, list[Value]], None]


def flatten(function: Function, promises: Callable[[Value], tuple[Property, ...]]) -> Program:
    """`promises` gives what the hints on a value assume. Raises `Unsupported`.

    A load gets the attribute `settled` if no write can come before it, so that it agrees with
    every other such load of its address.
    """
    builder = _Builder(promises)
    entry = Node(function.op)
    _Call(builder, [function]).region(function.op.regions[0], entry, None, lambda *_: None)
    program = Program(entry, builder.copies)
    written: set[Node] = set()
    pending = [way.to for n in program.nodes if any(map(_writes, n.ops)) for way in n.exits]
    # Partitions run side by side, so a write in one can come before a load in any other.
    pending += (n for n in builder.forks if _writes(n.origin))
    while pending:
        if (node := pending.pop()) not in written:
            written.add(node)
            pending += (way.to for way in node.exits)
    for node in program.nodes:
        for op in node.ops if node not in written else ():
            if _writes(op):
                break
            if op.name == "tt.load":
                op.attrs = op.attrs | {"settled": True}
    return program


def _writes(op: Op) -> bool:
    """Waiting for another block counts, since that block's writes then come into view."""
    return op.name != HINT and any(
        effects.writes_global(each) or effects.of(each).synchronises in _BLOCKS or _polls(each)
        for each in (op.walk() if op.regions else [op])
    )


def _polls(op: Op) -> bool:
    """A load that is volatile or `.cv`, in any release's spelling, expects a write from outside."""
    policy = getattr(op.attrs.get("cachePolicy"), "params", {})
    modifiers = policy.get("cache_modifier"), op.attrs.get("cacheModifier")
    fetches_again = "cv" in modifiers or op.attrs.get("cache") == _CV
    return op.name == "tt.load" and bool(op.attrs.get("isVolatile") or fetches_again)


class _Builder:
    def __init__(self, promises: Callable[[Value], tuple[Property, ...]]) -> None:
        self.promises = promises
        self.copies: dict[Value, list[Value]] = defaultdict(list)
        self.forks: list[Node] = []
        """Where the partitions of a `warp_specialize` start."""
        self.size = 0


class _Call:
    """One inlined call, with its own copy of each value."""

    def __init__(self, builder: _Builder, stack: list[Function]) -> None:
        self._builder = builder
        self._stack = stack
        self._own: dict[Value, Value] = {}

    def _copies(self, values: Sequence[Value]) -> list[Value]:
        for value in values:
            if value not in self._own:
                self._own[value] = replace(value)
                self._builder.copies[value].append(self._own[value])
        return [self._own[value] for value in values]

    def _hinted(self, values: Sequence[Value], at: Op) -> tuple[list[Value], list[Op]]:
        """What to define in place of these values, and the hints that then give them."""
        defined, hints = [], []
        for value, copy in zip(values, self._copies(values), strict=True):
            properties = self._builder.promises(value)
            defined.append(replace(value) if properties else copy)
            if properties:
                hints.append(_made(HINT, at, defined[-1:], copy, properties=properties))
        return defined, hints

    def region(self, region: Region, node: Node, given: list[Value] | None, leave: _Leave) -> None:
        """Go on from `node` into a region, whose arguments are `given` or else the kernel's."""
        if not region.blocks:
            return leave(node, [])
        first, *rest = region.blocks
        if given is None:
            node.args, node.ops = self._hinted(first.args, region.op)
        elif first.args:
            if len(given) != len(first.args):
                raise Unsupported(f"{region.op.name} is given the wrong number of values")
            node.exits = [Exit(Node(region.op, self._copies(first.args)), given)]
            node = node.exits[0].to
        nodes = {block: Node(block.terminator, self._copies(block.args)) for block in rest}
        self._block(first, node, nodes, leave)
        for block in rest:
            self._block(block, nodes[block], nodes, leave)

    def _block(self, block: Block, node: Node, nodes: dict[Block, Node], leave: _Leave) -> None:
        self._builder.size += len(block.ops)
        if self._builder.size > MAX_OPS:
            raise Unsupported(f"over {MAX_OPS} ops once calls are inlined")
        for op in block.ops[:-1]:
            node = self._op(op, node)
        end = block.terminator
        if not end.successors:
            return leave(node, self._copies(end.operands))
        known = end.name in ("cf.br", "cf.cond_br")
        if not known or any(way.block not in nodes for way in end.successors):
            raise Unsupported(f"the branch at line {end.line} is not understood")
        node.exits = [Exit(nodes[way.block], self._copies(way.args)) for way in end.successors]
        node.test = self._copies(end.operands[:1])[0] if end.name == "cf.cond_br" else None

    def _op(self, op: Op, node: Node) -> Node:
        operands = self._copies(op.operands)
        results, hints = self._hinted(op.results, op)
        callee = self._stack[-1].callee(op) if op.name == "tt.call" else None
        lower = _LOWERINGS.get(op.name)
        if not (callee or lower):
            node.ops += [replace(op, operands=operands, results=results), *hints]
            return node
        after = Node(op, results, hints)
        if lower:
            lower(self, op, node, operands, after)
        elif callee:
            if callee in self._stack or len(self._stack) > MAX_CALL_DEPTH:
                raise Unsupported(f"{callee.name} is recursive, or called too deep")
            inner = _Call(self._builder, [*self._stack, callee])
            inner.region(callee.op.regions[0], node, operands, _into(after))
        return after

    def _if(self, op: Op, node: Node, operands: list[Value], after: Node) -> None:
        node.test, node.exits = operands[0], [Exit(Node(op)), Exit(Node(op))]
        for way, region in zip(node.exits, [*op.regions, Region(op)], strict=False):
            self.region(region, way.to, [], _into(after))

    def _for(self, op: Op, node: Node, operands: list[Value], after: Node) -> None:
        start, stop, step, *starts = operands
        header, body = Node(op, self._copies(op.body.args)), Node(op)
        counter, *carried = header.args
        node.exits = [Exit(header, [start, *starts])]
        header.test = Value("%more", I1)
        predicate = "ult" if op.attrs.get("unsignedCmp") else "slt"
        header.ops = [_made("arith.cmpi", op, [counter, stop], header.test, predicate=predicate)]
        header.exits = [Exit(body), Exit(after, carried)]

        def repeat(last: Node, values: list[Value]) -> None:
            following = Value(counter.name, counter.type)
            last.ops.append(_made("arith.addi", op, [counter, step], following))
            _into(header)(last, [following, *values])

        self._block(op.body, body, {}, repeat)

    def _while(self, op: Op, node: Node, operands: list[Value], after: Node) -> None:
        header, body = (Node(op, self._copies(region.blocks[0].args)) for region in op.regions)
        node.exits = [Exit(header, operands)]

        def decide(last: Node, values: list[Value]) -> None:
            last.test, last.exits = values[0], [Exit(body, values[1:]), Exit(after, values[1:])]

        self._block(op.body, header, {}, decide)
        self._block(op.regions[1].blocks[0], body, {}, _into(header))

    def _in_turn(self, op: Op, node: Node, operands: list[Value], after: Node) -> None:
        """Partitions pass no values to each other, so any order of running them will do."""
        if len(op.regions) > 1:
            node.exits = [Exit(Node(op))]
            node = node.exits[0].to
            self._builder.forks.append(node)
        for partition in op.regions[1:]:
            following = Node(op)
            self.region(partition, node, operands, _into(following))
            node = following
        self.region(op.regions[0], node, [], _into(after))


_LOWERINGS = {
    "scf.if": _Call._if,
    "scf.for": _Call._for,
    "scf.while": _Call._while,
    "scf.execute_region": _Call._in_turn,
    "ttg.warp_specialize": _Call._in_turn,
}


def _made(name: str, at: Op, operands: list[Value], result: Value, **attrs: object) -> Op:
    return Op(name, at.origin, at.line, operands, [result], attrs, loc=at.loc)


def _into(node: Node) -> _Leave:
    def leave(last: Node, values: list[Value]) -> None:
        if [value.type.shape for value in values] != [value.type.shape for value in node.args]:
            raise Unsupported(f"{node.origin.name} at line {node.origin.line} gets other values")
        last.exits = [Exit(node, values)]

    return leave
