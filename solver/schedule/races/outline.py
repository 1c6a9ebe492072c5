"""The part of a function that matters to races: its actions, and the integers that steer them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence

from ttsolve.ir import ops
from ttsolve.ir.analysis.reach import closure
from ttsolve.ir.analysis.scalars import Rule, rule_of
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.types import PointerType, is_integer
from ttsolve.solver.schedule.races import actions
from ttsolve.solver.schedule.races.actions import Action, is_buffer
from ttsolve.solver.schedule.races.flow import LOOPS, Flow, is_pin, joins_a_branch
from ttsolve.solver.schedule.races.membar import Membar
from ttsolve.solver.schedule.races.views import takes_slot

_SPREADS = ("tt.splat", "tt.broadcast", "tt.expand_dims", "ttg.convert_layout", "tt.reshape")
PASSES_ON = (*_SPREADS, *actions.ADDRESS_CASTS, "tt.int_to_ptr", "tt.ptr_to_int", "tt.bitcast")
CONTROL = (*LOOPS, "scf.if", "ttg.warp_specialize")
_DEEPEST_EXPRESSION = 40


class Outline:
    def __init__(self, function: Function, rules: str) -> None:
        self.function, self.rules = function, rules
        self.flow = Flow(function)
        self.membar = Membar(function, self.flow, rules)
        self.ops = list(function.walk())
        self.actions = {op: action for op in self.ops if (action := actions.action_of(op))}
        self.lifetimes = self.flow.lifetimes(self.ops)
        self.rules_of: dict[Op, Rule | None] = {}
        self._variables: dict[Value, Value] = {}
        self._inputs: dict[Op, list[Value]] = {}
        self._spellings: dict[Hashable, Value] = {}
        self.in_flight = closure(
            (op.result for op, action in self.actions.items() if action is Action.WGMMA),
            lambda value: self.flow.copied_to.get(value, ()),
        )
        """The values that may be the result of a wgmma."""
        self.result_uses = {
            op for value in self.in_flight for op in value.users if _uses(op, value)
        }
        self.holders = {outer for op in self.actions for outer in op.ancestors()}
        self.loops = [op for op in self.ops if op.name in LOOPS and op in self.holders]
        held = (op for op in self.ops if op.name == "scf.if" and op in self.holders)
        self.branches = {op: loop for op in held if (loop := op.nearest(*LOOPS))}
        """Those with actions, each with the loop that repeats it."""
        self.readers = {
            outer
            for op, action in self.actions.items()
            if action in actions.READS
            for outer in (op.block, *(each.block for each in op.ancestors()))
        }
        """The blocks in which a buffer is read."""
        self.depths = {loop: self._depth(loop) for loop in self.loops}
        slots = (op.operands[0].type.shape[0] for op in self.ops if _picks_any_slot(op))
        self.period = 2 * math.lcm(*slots)
        """After so many trips every ring is back at the same slot and parity."""
        always = [op for op in self.ops if op.name in ("cf.cond_br", "llvm.intr.assume")]
        self.steering = self.slice([*always, *self.loops], [])
        self.everything = self.slice(
            [*always, *self.actions, *self.result_uses, *self.membar.before], self.in_flight
        )

    def branches_of(self, loop: Op) -> list[Op]:
        return [branch for branch, around in self.branches.items() if around is loop]

    def trips_needed(self, loop: Op) -> int:
        """Enough for each of its rings to wrap twice."""
        return 2 * self.depths[loop] + 2

    def outlasting(self, loop: Op) -> int:
        """So many trips in a row refill every slot, whatever was in flight before them."""
        return self.depths[loop] + 2

    def _depth(self, loop: Op) -> int:
        """The most slots of any older buffer that the loop itself picks slots of."""
        return max(
            (
                op.operands[0].type.shape[0]
                for op in loop.walk()
                if _picks_any_slot(op)
                and op.nearest(*LOOPS) is loop
                and any(self._is_ring(each, loop) for each in self.flow.allocs(op.operands[0]))
            ),
            default=0,
        )

    def _is_ring(self, alloc: Op, loop: Op) -> bool:
        """Whether it outlives a trip, and is no table that is written once."""
        return not alloc.operands and loop not in alloc.ancestors()

    def carries_nothing(self, loop: Op) -> bool:
        """Whether its trips are all alike, so that a few stand for any number."""
        if any(result in self.everything and _is_scalar(result) for result in loop.results):
            return False
        return not any(
            loop not in alloc.ancestors() and (takes_slot(op) or self.actions.get(op) in _SIGNALS)
            for op in loop.walk()
            for value in op.operands[:1]
            for alloc in self.flow.allocs(value)
        ) and not any(self.actions.get(op) is Action.NAMED_BARRIER for op in loop.walk())

    def slice(self, roots: Iterable[Op], values: Iterable[Value]) -> dict[Op | Value, None]:
        """The ops and values that decide whether these ops run, and with what."""
        start: list[Op | Value] = [*roots, *values]
        return closure(start, self._needs)

    def _needs(self, node: Op | Value) -> Sequence[Op | Value]:
        if isinstance(node, Value):
            maker = node.op or node.home.region.op
            return [maker, *(() if self.is_input(node) else self.flow.copied_from.get(node, ()))]
        if node is self.function.op or not node.parent:
            return ()
        return [node.parent, *self._operands_needed(node)]

    def _operands_needed(self, op: Op) -> Sequence[Value]:
        action = self.actions.get(op)
        if op.name == "scf.for":
            return op.operands[:3]
        if op.name == "scf.while":
            return op.body.terminator.operands[:1] if op in self.holders else ()
        if op.name in ("scf.if", "cf.cond_br", "llvm.intr.assume"):
            return op.operands[:1]
        if action in (Action.TMA_LOAD, Action.TMA_STORE):
            return [value for value in op.operands if is_buffer(value) or value.type.bits == 1]
        if action and action is not Action.FORK:
            return [value for value in op.operands if _is_followed(value)]
        if op.name == "tt.load" and _is_scalar(op.result):
            return op.operands
        if op.results and self.is_computed(op):
            return op.operands
        return ()

    def is_computed(self, op: Op) -> bool:
        """Whether a trace works out this op's result from its operands."""
        if op not in self.rules_of:
            self.rules_of[op] = rule_of(op)
        if self.rules_of[op] or op.name in ops.MEMDESC_VIEWS or op.name in actions.ADDRESS_CASTS:
            return True
        known = op.name in (*PASSES_ON, "arith.andi", "arith.select", "tt.addptr")
        is_followed = known and all(map(_is_followed, (*op.operands, *op.results)))
        return is_followed or (joins_a_branch(op) and op.result in self.in_flight)

    def is_input(self, value: Value) -> bool:
        """Whether a run has to choose this scalar: an argument, a program id, or data."""
        if not _is_scalar(value):
            return False
        op = value.op
        if op is None:
            return value.block is self.function.blocks[0]
        if op.name == "scf.while":
            return op not in self.holders
        return not (op.name in CONTROL or self.is_computed(op) or is_pin(op))

    def operand_inputs(self, op: Op) -> list[Value]:
        """The variables that an op's operands, such as a loop's bounds, are made of."""
        return self._variables_among(closure(self._operands_needed(op), self._values_needed))

    def inputs_of(self, op: Op) -> list[Value]:
        """Those, and the variables that decide whether it runs."""
        if op not in self._inputs:
            self._inputs[op] = self._variables_among(self.slice([op, *self._exits()], []))
        return self._inputs[op]

    def _variables_among(self, nodes: Iterable[Op | Value]) -> list[Value]:
        values = (node for node in nodes if isinstance(node, Value) and self.is_input(node))
        return list(dict.fromkeys(self.variable(v) for v in values if is_integer(v.type)))

    def _exits(self) -> list[Op]:
        return [block.terminator for block in self.function.blocks if block.terminator.successors]

    def _values_needed(self, value: Value) -> Sequence[Value]:
        if self.is_input(value):
            return ()
        maker = value.op or value.home.region.op
        return [*self.flow.copied_from.get(value, ()), *self._operands_needed(maker)]

    def variable(self, value: Value, depth: int = 0) -> Value:
        """One value that stands for all with the same expression, in whichever partition."""
        value = self.flow.captured(value)
        if value not in self._variables:
            op = value.op
            key = value
            if op and op.name not in CONTROL and depth < _DEEPEST_EXPRESSION:
                operands = tuple(self.variable(each, depth + 1) for each in op.operands)
                inner = tuple(each.name for each in op.children())
                spelling = (op.name, value.index, repr(op.attrs), inner, operands)
                key = self._spellings.setdefault(spelling, value)
            self._variables[value] = key
        return self._variables[value]

    def is_slot_from_data(self, op: Op) -> bool:
        """Whether an input reaches this view's index with nothing to keep it in range."""

        def step(value: Value) -> Sequence[Value]:
            maker = value.op
            if self.is_input(value) or (maker and maker.name.startswith(_BOUNDING)):
                return ()
            if maker and self.is_computed(maker):
                return maker.operands
            owner = value.home.region.op
            is_induction = not maker and owner.name == "scf.for" and value.index == 0
            return owner.operands[:3] if is_induction else self.flow.copied_from.get(value, ())

        return any(map(self.is_input, closure(op.operands[1:2], step)))


_BOUNDING = ("arith.rem", "arith.andi", "arith.cmpi")
_SIGNALS = (
    Action.WAIT,
    Action.ARRIVE,
    Action.WARP_ARRIVE,
    Action.EXPECT,
    Action.COPY_ARRIVE,
    Action.MMA_COMMIT,
)


def _picks_any_slot(op: Op) -> bool:
    return takes_slot(op) and ops.constant_int(op.operands[1]) is None


def _is_scalar(value: Value) -> bool:
    return not value.type.shape and (is_integer(value.type) or isinstance(value.type, PointerType))


def _is_followed(value: Value) -> bool:
    """Of masks, a trace knows only whether they are false throughout."""
    return is_buffer(value) or _is_scalar(value) or value.type.bits == 1


def _uses(op: Op, result: Value) -> bool:
    if op.name == "ttng.warp_group_dot":
        return result is op.operands[0]
    passes_on = op.name in ops.TERMINATORS or op.name in CONTROL or joins_a_branch(op)
    return not (passes_on or op.name == "ttng.warp_group_dot_wait")
