"""Run the rules over a module until nothing changes.

The rules are not monotone, and Triton does not tell the users of an induction variable when it
changes. So the order of the visits is part of the answer, and this follows MLIR's: first in, first
out, with a block's ops all queued when control first reaches it.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Mapping
from math import gcd
from typing import Any

from ttsolve.heuristics.axis.flow import STRUCTURED, FlowEdge, edges_from
from ttsolve.heuristics.axis.info import FIELDS, Axis, AxisInfo, hints_of
from ttsolve.heuristics.axis.rules import apply_rule, fits, unbounded
from ttsolve.heuristics.axis.versions import SWITCHES
from ttsolve.heuristics.axis.widths import AxisClaims
from ttsolve.ir.core import Block, Function, Module, Op, Value
from ttsolve.ir.errors import InputError

ProposedRule = Callable[..., AxisInfo]
"""Called with the op and the `AxisInfo` of each operand."""
JOIN = "scf.if"
"""The name under which a rule is proposed for what holds of a value that is one of two."""
_MOST_CHANGES = 1000


def infer_axis_info(
    module: Module,
    rules: str,
    assumed: Mapping[Value, AxisInfo] | None = None,
    only: Container[Value] | None = None,
    proposed: Mapping[str, ProposedRule] | None = None,
) -> AxisClaims:
    """What a rule set claims about every value of a module, with `assumed` for some arguments.

    `only` saves time. It holds the values of interest, and all that they come from. `proposed`
    rules take the place of the set's own.
    """
    analysis = _Analysis(rules, assumed or {}, only, proposed or {})
    for function in _callers_first(module):
        analysis.run(function)
    return AxisClaims(analysis.known, rules)


def _callers_first(module: Module) -> list[Function]:
    callees = {
        function: [function.callee(op) for op in function.walk() if op.name == "tt.call"]
        for function in module.functions
    }
    order: list[Function] = []
    while callees:
        called = {callee for group in callees.values() for callee in group}
        ready = [function for function in callees if function not in called] or list(callees)
        order += ready
        callees = {caller: group for caller, group in callees.items() if caller not in ready}
    return order


class _Analysis:
    def __init__(
        self,
        rules: str,
        assumed: Mapping[Value, AxisInfo],
        only: Container[Value] | None,
        proposed: Mapping[str, ProposedRule],
    ) -> None:
        self.rules, self._assumed, self._only, self._proposed = rules, assumed, only, proposed
        self._changes = Counter[Value]()
        self.switches = SWITCHES[rules]
        self.known: dict[Value, AxisInfo] = {}
        self._passed: dict[Value, dict[str, int]] = {}
        self._queue: deque[tuple[Callable[[Any], None], Block | Op]] = deque()
        self._reached: set[Value] = set()
        """Values that control has defined, as opposed to those that were only guessed."""
        self._waiting: dict[Value, list[Op]] = defaultdict(list)
        self._early: set[Op] = set()
        self._live: set[Block | None] = set()
        self._edges: dict[Block | Op, list[FlowEdge]] = defaultdict(list)
        self._watchers: dict[Value, list[Block | Op]] = defaultdict(list)

    def run(self, function: Function) -> None:
        for argument in function.args:
            hints = argument.attrs | self._passed.get(argument, {})
            if not self.switches.mature:
                hints = {"tt.divisibility": hints.get("tt.divisibility")}
            hinted = AxisInfo.nothing(argument.type).with_hints(hints)
            self._join(argument, self._assumed.get(argument, hinted))
            self._reach(argument)
        self._enter(function.blocks[0])
        while self._queue:
            step, subject = self._queue.popleft()
            step(subject)
        for op in function.walk():
            if op.name == "tt.call" and self.switches.mature and (callee := function.callee(op)):
                self._pass_arguments(op, callee)

    def _pass_arguments(self, call: Op, callee: Function) -> None:
        for operand, argument in zip(call.operands, callee.args, strict=False):
            info = self.known.get(operand, AxisInfo.nothing(operand.type))
            if info.rank == 1:
                so_far = hints_of(self._passed.get(argument, argument.attrs), 1)
                self._passed[argument] = {
                    f"tt.{name}": gcd(*getattr(info, name), *so_far.get(name, ()))
                    for name in FIELDS
                }

    def _enter(self, block: Block) -> None:
        self._live.add(block)
        self._queue.append((self._find_ways_on, block))
        self._queue.extend((self._visit, op) for op in block.ops)

    def _find_ways_on(self, block: Block) -> None:
        branching = (op for op in block.ops if op.regions or op is block.terminator)
        self._queue.extend((self._follow, op) for op in branching)

    def _follow(self, op: Op) -> None:
        if missing := next((v for v in op.operands if v not in self._reached), None):
            self._waiting[missing].append(op)
            return
        for edge in edges_from(op):
            self._edges[edge.to].append(edge)
            for source in edge.sources:
                self._watchers[source].append(edge.to)
            self._queue.append((self._arrive, edge.to))
            if isinstance(edge.to, Block) and edge.to not in self._live:
                if op.name == "scf.for":
                    for bound in (op.operands[0], op.operands[2]):
                        self._watchers[bound].append(edge.to)
                elif not edge.targets:
                    for argument in edge.to.args:
                        self._join(argument, AxisInfo.nothing(argument.type))
                        self._reach(argument)
                self._enter(edge.to)

    def _arrive(self, place: Block | Op) -> None:
        if isinstance(place, Block) and place.region.op.name == "scf.for":
            self._count(place.region.op)
        for edge in self._edges[place]:
            for target, source in zip(edge.targets, edge.sources, strict=False):
                self._join(target, self.known[source])
                self._reach(target)

    def _count(self, loop: Op) -> None:
        counter = loop.body.args[0]
        self._reached.add(counter)
        bounds = [self.known[loop.operands[position]] for position in (0, 2)]
        if not self.switches.mature:
            self._join(counter, AxisInfo.nothing(counter.type))
        else:
            divisibility = gcd(bounds[0].divisibility[0], bounds[1].divisibility[0])
            self._join(counter, AxisInfo.from_axes([Axis(1, divisibility)]), tell_users=False)

    def _visit(self, op: Op) -> None:
        if not op.results or op.name in STRUCTURED:
            return
        if self._only is not None and not any(result in self._only for result in op.results):
            for result in (result for result in op.results if result not in self._reached):
                self._join(result, AxisInfo.nothing(result.type), tell_users=False)
                self._reach(result)
            return
        if not self._reached.issuperset(op.operands):
            self._early.add(op)
        for operand in op.operands:
            if operand not in self.known:
                if not self.switches.optimistic_regions:
                    return
                guess = unbounded(AxisInfo.nothing(operand.type).rank)
                self._join(operand, guess.with_hints(operand.op.attrs) if operand.op else guess)
        operands = [self.known[operand] for operand in op.operands]
        self._join(op.result, apply_rule(op, operands, self.rules, self._proposed.get(op.name)))
        for result in op.results[1:]:
            self._join(result, AxisInfo.nothing(result.type).with_hints(op.attrs))
        if self._reached.issuperset(op.operands):
            for result in op.results:
                self._reach(result)

    def _reach(self, value: Value) -> None:
        if value not in self._reached:
            self._reached.add(value)
            self._queue.extend((self._follow, op) for op in self._waiting.pop(value, ()))
            self._queue.extend((self._visit, op) for op in value.users if op in self._early)

    def _join(self, value: Value, info: AxisInfo, tell_users: bool = True) -> None:
        old = self.known.get(value)
        if old == info:
            return
        if not fits(info, value.type) or (old and old.rank != info.rank):
            old, info = None, AxisInfo.nothing(value.type)
        new = self._joined(value, old, info) if old else info
        changed, self.known[value] = new != self.known.get(value), new
        if tell_users and changed:
            self._queue.extend((self._arrive, place) for place in self._watchers.get(value, ()))
            self._queue.extend((self._visit, op) for op in value.users if op.block in self._live)

    def _joined(self, value: Value, old: AxisInfo, info: AxisInfo) -> AxisInfo:
        if JOIN not in self._proposed:
            return self.switches.join(old, info)
        self._changes[value] += 1
        if self._changes[value] > _MOST_CHANGES:
            raise InputError(f"under the proposed join, the claim on {value.name} never settles")
        return self._proposed[JOIN](value.op or value.home.region.op, old, info)
