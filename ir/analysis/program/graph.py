"""Straight-line nodes joined by edges, and the loops among them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ttsolve.ir.analysis.program.opcodes import is_modelled
from ttsolve.ir.core import Op, Value


class Exit(NamedTuple):
    to: Node
    values: Sequence[Value] = ()


@dataclass(eq=False, repr=False)
class Node:
    origin: Op
    """The op whose control flow made this node."""
    args: Sequence[Value] = ()
    ops: list[Op] = field(default_factory=list)
    test: Value | None = None
    """With a test there are two exits, and the first is taken when it is true."""
    exits: list[Exit] = field(default_factory=list)


class Counter(NamedTuple):
    """`for value in range(start, stop, step)`, with a positive step and no wrapping."""

    value: Value
    start: Value
    stop: Value
    step: Value
    unsigned: bool

    @property
    def bounds(self) -> tuple[Value, Value, Value]:
        return self.start, self.stop, self.step

    @property
    def steps(self) -> range:
        """Those that are positive."""
        return range(1, 2 ** (self.value.type.bits - (not self.unsigned)))


class Stride(NamedTuple):
    """A carried value that `update` moves by the same `increment` in each iteration."""

    update: Op
    increment: Value

    @property
    def sign(self) -> int:
        return -1 if self.update.name == "arith.subi" else 1


@dataclass(eq=False, repr=False)
class Loop:
    header: Node
    nodes: list[Node]
    counter: Counter | None = None
    strides: dict[Value, Stride] = field(default_factory=dict)
    escaping: list[Value] = field(default_factory=list)
    """Values that are defined inside and used after it."""

    def ends_unseen(self, argument: Value) -> bool:
        """Whether what an argument holds once the count is up is no value of that argument."""
        return bool(self.counter) and argument not in self.escaping


class Unsupported(Exception):
    """Control flow that the verifier cannot follow. The message says why."""


class Program:
    """The nodes that can be reached, each after all that lead to it other than around a loop."""

    def __init__(self, entry: Node, copies: dict[Value, list[Value]]) -> None:
        self.nodes = _reverse_post_order(entry, _successors)
        self.definitions = {v: op for node in self.nodes for op in node.ops for v in op.results}
        self.homes: dict[Value | Op, Node] = {}
        self.incoming: dict[Node, list[tuple[Node, Sequence[Value]]]] = {n: [] for n in self.nodes}
        for node in self.nodes:
            results = (result for op in node.ops for result in op.results)
            self.homes |= dict.fromkeys((*node.args, *node.ops, *results), node)
            for way in node.exits:
                self.incoming[way.to].append((node, way.values))
        self.modelled = {op for node in self.nodes for op in node.ops if is_modelled(op)}
        self.copies = {v: [c for c in made if c in self.homes] for v, made in copies.items()}
        """What stands for each value of the module: one value for each call that reaches it."""
        self.originals = {copy: value for value, made in self.copies.items() for copy in made}
        self.dominators = _dominators(self.nodes, lambda n: (p for p, _ in self.incoming[n]))
        self.rejoins = self._post_dominators()
        """Where all paths from a node meet again; `None` for the end of the kernel."""
        self._check_uses()
        self.loops = self._find_loops()

    @cached_property
    def loops_around(self) -> dict[Node, list[Loop]]:
        """The outermost first."""
        found: dict[Node, list[Loop]] = {node: [] for node in self.nodes}
        for loop in self.loops.values():
            for node in loop.nodes:
                found[node].append(loop)
        return found

    def dominates(self, first: Node, then: Node | None) -> bool:
        while then and then is not first:
            then = self.dominators[then]
        return then is first

    def sources(self, argument: Value) -> list[tuple[Node, Value]]:
        """What each edge into a node passes to one of its arguments."""
        node = self.homes[argument]
        position = node.args.index(argument)
        return [(before, values[position]) for before, values in self.incoming[node]]

    def _post_dominators(self) -> dict[Node, Node | None]:
        end = Node(self.nodes[0].origin)
        last = [node for node in self.nodes if not node.exits]
        order = _reverse_post_order(
            end, lambda node: last if node is end else [p for p, _ in self.incoming[node]]
        )
        if len(order) <= len(self.nodes):
            raise Unsupported("a loop has no way out")
        found = _dominators(order, lambda node: _successors(node) or [end])
        return {node: None if found[node] is end else found[node] for node in self.nodes}

    def _check_uses(self) -> None:
        defined: set[Value] = set()
        for node in self.nodes:
            defined.update(node.args)
            for op in [*node.ops, None]:
                for value in op.operands if op else _passed_on(node):
                    if value not in defined or not self.dominates(self.homes[value], node):
                        raise Unsupported(f"{value.name} is used where it is not defined")
                defined.update(op.results if op else ())

    def _find_loops(self) -> dict[Node, Loop]:
        rank = {node: position for position, node in enumerate(self.nodes)}
        loops = {}
        for header in self.nodes:
            pending = [node for node, _ in self.incoming[header] if rank[node] >= rank[header]]
            if not pending:
                continue
            if not all(self.dominates(header, latch) for latch in pending):
                raise Unsupported("a loop can be entered at two places")
            inside = {header}
            while pending:
                if (node := pending.pop()) not in inside:
                    inside.add(node)
                    pending += (before for before, _ in self.incoming[node])
            loops[header] = self._describe(Loop(header, sorted(inside, key=rank.__getitem__)))
        return loops

    def _describe(self, loop: Loop) -> Loop:
        inside, header = set(loop.nodes), loop.header
        later = (node for node in self.nodes if node not in inside)
        used = (v for n in later for v in (*_passed_on(n), *(v for o in n.ops for v in o.operands)))
        loop.escaping = [value for value in dict.fromkeys(used) if self.homes[value] in inside]
        edges = self.incoming[header]
        if len(edges) != 2:
            return loop
        (_, starts), (_, updates) = edges
        for argument, result in zip(header.args, updates, strict=True):
            update = self.definitions.get(result)
            if update in self.modelled and update.name in ("arith.addi", "arith.subi", "tt.addptr"):
                moved, increment = update.operands
                if update.name == "arith.addi" and increment is argument:
                    moved, increment = increment, moved
                if moved is argument and self.homes[increment] not in inside:
                    loop.strides[argument] = Stride(update, increment)
        test = self.definitions.get(header.test) if header.test else None
        leaving = [way for node in loop.nodes for way in node.exits if way.to not in inside]
        if header.ops == [test] and test and leaving == header.exits[1:]:
            value, stop = test.operands[0], test.operands[-1]
            predicate = test.attrs["predicate"] if test.name == "arith.cmpi" else None
            counts = predicate in ("slt", "ult")
            private = value not in (*loop.escaping, *leaving[0].values)
            rises = value in loop.strides and loop.strides[value].sign > 0
            if counts and private and rises and self.homes[stop] not in inside:
                start = starts[header.args.index(value)]
                step = loop.strides.pop(value).increment
                loop.counter = Counter(value, start, stop, step, predicate == "ult")
        return loop


def _successors(node: Node) -> list[Node]:
    return [way.to for way in node.exits]


def _passed_on(node: Node) -> list[Value]:
    return [*([node.test] if node.test else []), *(v for way in node.exits for v in way.values)]


def _reverse_post_order(entry: Node, successors: Callable[[Node], list[Node]]) -> list[Node]:
    order, seen = [], {entry}
    stack = [(entry, reversed(successors(entry)))]
    while stack:
        following = next((node for node in stack[-1][1] if node not in seen), None)
        if following:
            seen.add(following)
            stack.append((following, reversed(successors(following))))
        else:
            order.append(stack.pop()[0])
    return order[::-1]


def _dominators(
    order: list[Node], predecessors: Callable[[Node], Iterable[Node]]
) -> dict[Node, Node | None]:
    """The nearest dominator of each node. Importing networkx would cost more than a proof."""
    rank = {node: position for position, node in enumerate(order)}
    nearest = {0: 0}
    changed = True
    while changed:
        changed = False
        for position, node in enumerate(order[1:], 1):
            common, *others = (rank[p] for p in predecessors(node) if rank[p] in nearest)
            for other in others:
                while common != other:
                    common, other = min(common, other), nearest[max(common, other)]
            changed |= nearest.get(position) != common
            nearest[position] = common
    return {node: order[nearest[rank[node]]] if rank[node] else None for node in order}
