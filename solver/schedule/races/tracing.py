"""Run a function's integer arithmetic on chosen inputs, and list what each partition does.

No integer depends on how warps interleave, so each partition is traced on its own.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ttsolve.ir import ops
from ttsolve.ir.analysis.scalars import wrapped
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Block, Op, Value
from ttsolve.ir.types import is_integer
from ttsolve.solver.schedule.races.actions import Action
from ttsolve.solver.schedule.races.flow import is_pin
from ttsolve.solver.schedule.races.outline import PASSES_ON, Outline
from ttsolve.solver.schedule.races.views import View, view_of

Inputs = Mapping[Value, int]
"""By `Outline.variable`. One that is left out is 1; a boolean above 1 changes at each use."""

Side = tuple[Op, bool]
"""A branch, and whether it was taken."""

MOST_STEPS = 300_000
_TRIPS_OF_A_PROBE = 3
_LONGEST_WHILE = 64


class Event(NamedTuple):
    op: Op
    operands: list[Any]
    """Integers, views and wgmma numbers, or `None`. For a fork, each region's events."""


@dataclass
class Trace:
    events: list[Event] = field(default_factory=list)
    trips: dict[Op, set[int]] = field(default_factory=lambda: defaultdict(set))
    blocks: set[Block] = field(default_factory=set)
    """Those that ran."""
    paths: list[tuple[Side, ...] | None] = field(default_factory=list)
    """How each trip went through the watched branches, with `None` where their loop ended."""
    out_of_range: dict[Op, View] = field(default_factory=dict)
    steps: int = 0
    is_whole: bool = True


class Stopped(Exception):
    """The inputs break an assumption or give poison, or the run is too long."""


class Tracer:
    """A probe runs only what steers loops and the watched branches, and only the first trips."""

    def __init__(
        self, outline: Outline, is_probe: bool = False, watched: Sequence[Op] = ()
    ) -> None:
        self._outline, self._is_probe, self._watched = outline, is_probe, watched
        self._needed = outline.steering if is_probe else outline.everything
        self._watched_loop = outline.branches[watched[0]] if watched else None
        if watched:
            self._needed = self._needed | outline.slice(watched, [])
        self._steps: dict[Block, list[tuple[Op, Callable[[Op], None]]]] = {}
        self._outer_loops = {outer for loop in outline.loops for outer in loop.ancestors()}
        self._is_short = {loop: outline.carries_nothing(loop) for loop in outline.loops}

    def run(self, inputs: Inputs, forced: Side | None = None) -> Trace:
        self._inputs, self._forced, self._trace = inputs, forced, Trace()
        self._events = self._trace.events
        self._values: dict[Value, Any] = {}
        self._memory: dict[int, int] = {}
        self._uses: Counter[Value] = Counter()
        self._wgmmas = 0
        try:
            self._function()
        except (Stopped, ArithmeticError, ValueError):
            self._trace.is_whole = False
        return self._trace

    def _function(self) -> None:
        block = self._outline.function.blocks[0]
        arguments = [self._chosen(value) for value in block.args]
        while True:
            ending = self._block(block, arguments)
            targets = block.terminator.successors
            if not targets:
                return
            target = targets[-1 if len(targets) == 1 or not ending[0] else 0]
            block, arguments = target.block, self._get(target.args)

    def _get(self, values: Sequence[Value]) -> list[Any]:
        return list(map(self._values.get, values))

    def _block(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        if block not in self._steps:
            self._steps[block] = [pair for op in block.ops for pair in self._handlers(op)]
        steps, trace = self._steps[block], self._trace
        trace.blocks.add(block)
        trace.steps += len(steps) + 1
        if trace.steps > MOST_STEPS:
            raise Stopped
        self._values.update(zip(block.args, arguments, strict=False))
        if self._watched_loop and block is self._watched_loop.body:
            trace.paths.append(())
        for op, handler in steps:
            handler(op)
        return self._get(block.terminator.operands)

    def _handlers(self, op: Op) -> list[tuple[Op, Callable[[Op], None]]]:
        outline = self._outline
        if op not in self._needed:
            return []
        handlers = []
        is_event = op in outline.actions or op in outline.result_uses or op in outline.membar.before
        if is_event and not self._is_probe and op.name != "ttg.warp_specialize":
            handlers.append(self._record)
        if any(map(outline.is_input, op.results)):
            handlers.append(self._choose)
        elif op.name in _CONTROL:
            handlers.append(getattr(self, _CONTROL[op.name]))
        elif op.results:
            is_address = any(map(outline.flow.allocs, op.operands))
            is_plain = outline.is_computed(op) and outline.rules_of[op] and not is_address
            handlers.append(self._arithmetic if is_plain else self._other)
        return [(op, handler) for handler in handlers]

    def _record(self, op: Op) -> None:
        self._events.append(Event(op, self._get(op.operands)))

    def _chosen(self, value: Value) -> int | None:
        if not self._outline.is_input(value):
            return None
        variable = self._outline.variable(value)
        if not is_integer(value.type):
            return hash(variable) << 40
        number = self._inputs.get(variable, 1)
        self._uses[value] += 1
        is_counter = value.op and value.op.name in ops.ATOMICS
        changes = is_counter or (value.type.bits == 1 and number > 1)
        return wrapped(number + (self._uses[value] - 1 if changes else 0), value.type.bits)

    def _choose(self, op: Op) -> None:
        for result in op.results:
            number = self._chosen(result)
            if op.name == "tt.load":
                address, mask, other = [*self._get(op.operands), None, None][:3]
                if mask == 0:
                    number = other or 0
                elif address is not None and number is not None:
                    number = self._memory.setdefault(address, number)
            self._values[result] = number

    def _arithmetic(self, op: Op) -> None:
        operands, rule = list(map(self._values.get, op.operands)), self._outline.rules_of[op]
        self._values[op.results[0]] = rule(*operands) if rule and None not in operands else None

    def _other(self, op: Op) -> None:
        operands = self._get(op.operands)
        if op.name == "ttng.warp_group_dot_wait" or is_pin(op):
            self._values.update(zip(op.results, operands, strict=False))
        else:
            self._values[op.result] = self._result(op, operands)

    def _result(self, op: Op, operands: list[Any]) -> Any:
        if op.name in ops.ALLOCS:
            return View(op)
        if self._outline.actions.get(op) is Action.WGMMA:
            self._wgmmas += 1
            return self._wgmmas
        if op.name == "arith.constant":
            literal = op.attrs["value"]
            return 0 if isinstance(literal, Dense) and not any(literal.values) else None
        if not self._outline.is_computed(op):
            return None
        if op.name == "arith.andi":
            return 0 if 0 in operands else None
        if op.name == "arith.select" and operands[0] is not None:
            return operands[1 if operands[0] else 2]
        if None in operands:
            return None
        if op.name in PASSES_ON:
            return operands[0]
        if op.name == "tt.addptr":
            return sum(operands)
        if op.name not in ops.MEMDESC_VIEWS:
            return None
        view = view_of(op, operands[0], operands[1:])
        if view.slot != operands[0].slot and not 0 <= operands[1] < op.operands[0].type.shape[0]:
            self._trace.out_of_range[op] = view
            return view._replace(slot=(-1,))
        return view

    def _assume(self, op: Op) -> None:
        if self._values.get(op.operands[0]) == 0:
            raise Stopped

    def _skip(self, block: Block) -> None:
        if block in self._outline.readers and not self._is_probe:
            self._events.append(Event(block.terminator, []))

    def _if(self, op: Op) -> None:
        taken = 0 if self._values.get(op.operands[0]) else 1
        if self._forced and self._forced[0] is op:
            taken = 0 if self._forced[1] else 1
        if op in self._watched:
            paths = self._trace.paths
            paths[-1] = (*(paths[-1] or ()), (op, not taken))
        for position, region in enumerate(op.regions):
            if region.blocks and position == taken:
                self._values.update(zip(op.results, self._block(region.blocks[0]), strict=False))
            elif region.blocks:
                self._skip(region.blocks[0])

    def _for(self, op: Op) -> None:
        start, stop, step, *carried = self._get(op.operands)
        if None in (start, stop, step) or step <= 0:
            raise Stopped
        if op.attrs.get("unsigned"):
            start, stop = (each % (1 << op.operands[0].type.bits) for each in (start, stop))
        trips = last = max(0, -((start - stop) // step))
        self._trace.trips[op].add(trips)
        if self._is_probe:
            steers = any(result in self._needed for result in op.results)
            steers |= op is self._watched_loop and len(self._trace.paths) < _LONGEST_WHILE
            nests = op in self._outer_loops
            last = min(trips, _LONGEST_WHILE if steers else _TRIPS_OF_A_PROBE * nests)
        elif self._is_short.get(op):
            last = min(trips, _TRIPS_OF_A_PROBE)
        if not trips:
            self._skip(op.body)
        period, trip, earlier = self._outline.period, 0, None
        while trip < last:
            if trip % period == 0 and last - trip > 3 * period and self._may_jump(op, last):
                # Whole periods that end as they began are passed over, but for the last two.
                state = self._state(op, carried)
                if state == earlier and trip >= 2 * period:
                    trip += (last - trip) // period * period - 2 * period
                earlier = state
            carried = self._block(op.body, [start + trip * step, *carried])
            trip += 1
        if op is self._watched_loop and last == trips:
            self._trace.paths.append(None)
        self._values.update(zip(op.results, carried, strict=False))

    def _may_jump(self, loop: Op, trips: int) -> bool:
        """Partitions would have to jump alike, and a branch may have a period of its own."""
        if trips <= _LONGEST_WHILE and loop in self._outline.branches.values():
            return False
        return not any(op.name == "ttg.warp_specialize" for op in loop.ancestors())

    def _state(self, loop: Op, carried: Sequence[Any]) -> list[Any]:
        pairs = zip(loop.results, carried, strict=False)
        return [known for value, known in pairs if value not in self._outline.in_flight]

    def _while(self, op: Op) -> None:
        before, after = (region.blocks[0] for region in op.regions)
        carried = self._get(op.operands)
        trips = 0
        goes_on, *carried = self._block(before, carried)
        while goes_on and trips < _LONGEST_WHILE:
            goes_on, *carried = self._block(before, self._block(after, carried))
            trips += 1
        self._trace.trips[op].add(trips)
        if goes_on:
            raise Stopped
        if op is self._watched_loop:
            self._trace.paths[-1:] = [None]
        self._values.update(zip(op.results, carried, strict=False))

    def _fork(self, op: Op) -> None:
        outer, captures = self._events, self._get(op.operands)
        regions: list[list[Event]] = []
        outer.append(Event(op, regions))
        counted = self._wgmmas
        for region in reversed(op.regions):
            self._events = []
            regions.insert(0, self._events)
            self._wgmmas = counted if region is op.regions[0] else 0
            yielded = self._block(region.blocks[0], captures)
        self._events = outer
        self._values.update(zip(op.results, yielded, strict=False))


_CONTROL = {
    "scf.for": "_for",
    "scf.if": "_if",
    "scf.while": "_while",
    "ttg.warp_specialize": "_fork",
    "llvm.intr.assume": "_assume",
}
