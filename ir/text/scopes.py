"""Resolve the names of values and blocks while parsing."""

from __future__ import annotations

from dataclasses import dataclass, field

from ttsolve.ir.core import Block, Op, Region, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.types import UNKNOWN


@dataclass
class _Scope:
    region: Region
    values: dict[str, Value] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    block_uses: dict[str, Op] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    awaited: dict[str, list[Value]] = field(default_factory=dict)
    """Values used before their definition, which a later block may still supply."""
    early: list[Value] = field(default_factory=list)


class Scopes:
    def __init__(self) -> None:
        self._stack: list[_Scope] = []

    @property
    def depth(self) -> int:
        return len(self._stack)

    def enter(self, region: Region) -> None:
        self._stack.append(_Scope(region))

    def leave(self) -> None:
        scope = self._stack.pop()
        for label, user in scope.block_uses.items():
            if label not in scope.labels:
                raise user.error(f"the block {label} is not defined")
        for name, values in scope.awaited.items():
            if not self._stack or scope.region.op.name == "tt.func":
                raise values[0].users[0].error(f"the value {name} is not defined")
            self._stack[-1].awaited.setdefault(name, []).extend(values)
        if scope.early:
            _check_dominance(scope.region, scope.early)

    def use(self, name: str, user: Op) -> Value:
        name = name.removesuffix("#0")
        value = None
        for scope in reversed(self._stack):
            value = scope.values.get(name)
            if value or scope.region.op.name == "tt.func":
                break
        if value is None:
            value = Value(name, UNKNOWN)
            self._stack[-1].awaited.setdefault(name, []).append(value)
        value.users.append(user)
        user.operands.append(value)
        return value

    def define(self, value: Value) -> Value:
        scope, key = self._stack[-1], value.name.removesuffix("#0")
        if key in scope.values:
            raise InputError(f"the value {value.name} is defined twice")
        scope.values[key] = value
        for stand_in in scope.awaited.pop(key, ()):
            user = stand_in.users[0]
            user.operands[user.operands.index(stand_in)] = value
            for successor in user.successors:
                successor.args[:] = [value if arg is stand_in else arg for arg in successor.args]
            value.users.append(user)
        if value.users:
            scope.early.append(value)
        return value

    def block(self, label: str, user: Op | None = None) -> Block:
        """The block that `user` branches to or, without one, that begins here."""
        scope = self._stack[-1]
        if user:
            scope.block_uses.setdefault(label, user)
        elif label in scope.labels:
            raise InputError(f"the block {label} is defined twice")
        else:
            scope.labels.add(label)
        return scope.blocks.setdefault(label, Block(scope.region, label))


def _check_dominance(region: Region, values: list[Value]) -> None:
    """A use may precede its definition in the text, but never in execution."""
    import networkx as nx  # slow to import, and such uses are rare

    flow: nx.DiGraph[Block] = nx.DiGraph()
    flow.add_nodes_from(region.blocks)
    for block in region.blocks:
        flow.add_edges_from((block, to.block) for op in block.ops[-1:] for to in op.successors)
    dominator = nx.immediate_dominators(flow, region.blocks[0])
    for value in values:
        user = value.users[0]
        homes = (op.block for op in (user, *user.ancestors()))
        block = next(home for home in homes if home and home.region is region)
        while block in dominator and block is not region.blocks[0]:
            block = dominator[block]
            if block is value.home:
                break
        else:
            raise user.error(f"the value {value.name} is used before it is defined")
