"""The dependences between the ops of a loop's body."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import networkx as nx

from ttsolve.ir import ops
from ttsolve.ir.core import Op, Value


class LoopBody:
    """The ops directly in an `scf.for`; one with regions stands for everything inside it."""

    def __init__(self, loop: Op) -> None:
        self.loop = loop
        self.block = loop.body
        self.ops = loop.body.ops[:-1]
        self.position = {op: index for index, op in enumerate(self.ops)}
        self.graph: nx.DiGraph[Op] = nx.DiGraph()
        """An edge from each op to those that use its results in the same iteration."""
        self.graph.add_nodes_from(self.ops)
        self.operands = {op: ops.nested_operands(op) for op in self.ops}
        for op, operands in self.operands.items():
            self.graph.add_edges_from((v.op, op) for v in operands if v.op in self.position if v.op)

    @cached_property
    def carried(self) -> list[tuple[Op, Op]]:
        """Pairs of an op and one that uses its result in the next iteration."""
        pairs = (
            (self.producer_of_argument(value), op)
            for op, operands in self.operands.items()
            for value in operands
        )
        return list(dict.fromkeys((source, user) for source, user in pairs if source))

    @cached_property
    def loads(self) -> list[Op]:
        """The loads that could be pipelined: those not under a condition."""
        return [op for op in self.ops if op.name in ops.LOADS]

    @cached_property
    def all_loads(self) -> list[Op]:
        """Loads under conditions too, but not those of inner `scf.for` loops."""
        return [
            op
            for op in self.loop.walk()
            if op.name in ops.LOADS and op.nearest("scf.for") is self.loop
        ]

    def named(self, names: Iterable[str]) -> list[Op]:
        return [op for op in self.ops if op.name in names]

    def is_outside(self, value: Value) -> bool:
        owner = value.home.region.op
        return owner is not self.loop and self.loop not in owner.ancestors()

    def contains(self, op: Op) -> bool:
        return self.block.enclosing(op) is not None

    def yielded(self, argument: Value) -> Value | None:
        """What a loop-carried argument of the body will be in the next iteration."""
        if argument.block is self.block and argument.index > 0:
            return self.block.terminator.operands[argument.index - 1]
        return None

    def producer_of_argument(self, value: Value) -> Op | None:
        source = self.yielded(value)
        return source.op if source and source.op in self.position else None

    def producers(self, op: Op) -> list[Op]:
        return list(self.graph.pred[op])

    def users(self, op: Op) -> list[Op]:
        return list(self.graph.succ[op])

    def upstream(self, op: Op) -> set[Op]:
        return nx.ancestors(self.graph, op)

    def downstream(self, op: Op) -> set[Op]:
        return nx.descendants(self.graph, op)

    def real_users(self, op: Op) -> set[Op]:
        """The users of an op, looking through views of a buffer and into the next iteration."""
        found: set[Op] = set()
        pending, seen = list(op.results), set(op.results)
        while pending:
            value = pending.pop()
            for user in value.users:
                if user is self.block.terminator:
                    passed = zip(user.operands, self.block.args[1:], strict=True)
                    onward = [argument for given, argument in passed if given is value]
                elif user.name in ops.MEMDESC_VIEWS:
                    onward = user.results
                else:
                    onward = []
                    found.add(self.block.enclosing(user) or user)
                pending += [value for value in onward if value not in seen]
                seen.update(onward)
        return found


def trip_count(loop: Op) -> int | None:
    """The number of iterations, if the bounds are constants."""
    lower, upper, step = (ops.constant_int(value) for value in loop.operands[:3])
    if lower is None or upper is None or not step or step < 0:
        return None
    return len(range(lower, upper, step))
