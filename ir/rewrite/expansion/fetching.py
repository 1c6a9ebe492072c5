"""Run a loop's address computations apart from the rest of it, and fill rings from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial

from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.analysis.loop_slices import LoopSlice, address_of, is_repeatable
from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.rewrite.retyping import map_layouts, map_types, with_params
from ttsolve.ir.target import WARP_SIZE
from ttsolve.ir.types import I32, Type

Lookup = Callable[[Value], Value]
Fill = Callable[[Op, Callable[[], list[Value]]], None]
"""Takes a load, and a function that computes its address where the builder then stands."""

# Ops whose layouts stay consistent when the layout that they derive from is replaced.
_IN_ANY_LAYOUT = frozenset(
    "tt.splat tt.broadcast tt.expand_dims tt.make_range tt.addptr tt.load tt.bitcast tt.int_to_ptr "
    "tt.ptr_to_int tt.reduce ttg.convert_layout scf.if".split()
)
_BLOCKED = DialectAttr("ttg.blocked", {}, "#ttg.blocked<{}>")


def has_fetch_layout(load: Op) -> bool:
    """Whether a copy of this load can be spread over the threads of any number of warps."""
    layout = load.result.type.encoding
    if load.name in ops.DESCRIPTOR_LOADS or layout is None or _root(layout).kind == "ttg.blocked":
        return True
    is_row = layout.kind == "ttg.slice" and layout["dim"] == 0 and _is_mma(layout["parent"])
    return is_row and load.result.type.bits >= 32


def trips(builder: KernelBuilder, loop: Op, outer: Lookup) -> Value:
    """The number of iterations, as an i32."""
    start, stop, step = map(outer, loop.operands[:3])
    span = builder.arith("subi", builder.arith("subi", stop, start), 1)
    count = builder.arith("addi", builder.arith("divui", span, step), 1)
    runs = builder.compare("ult" if loop.attrs.get("unsignedCmp") else "slt", start, stop)
    count = builder.select(runs, count, 0)
    if count.type == I32:
        return count
    cast = "arith.trunci" if count.type.bits > I32.bits else "arith.extui"
    return builder.create(cast, [count], [I32]).result


def counter_at(builder: KernelBuilder, loop: Op, iteration: Value, outer: Lookup) -> Value:
    start, step = outer(loop.operands[0]), outer(loop.operands[2])
    if start.type != I32:
        cast = "arith.extui" if start.type.bits > I32.bits else "arith.trunci"
        iteration = builder.create(cast, [iteration], [start.type]).result
    return builder.arith("addi", start, builder.arith("muli", iteration, step))


class AddressStream:
    """What gives some loads their addresses, one iteration after another, from its own state."""

    def __init__(self, body: LoopBody, loads: Sequence[Op], wanted: Iterable[Value] = ()) -> None:
        self.body, self.loads = body, loads
        self.addresses = [value for load in loads for value in address_of(load)]
        self.slice = LoopSlice(body, [*self.addresses, *wanted])
        self.following = list(filter(None, map(body.yielded, self.slice.carried)))


class Fetcher:
    """Writes address streams for some warps: the kernel's own, or else a producer.

    A producer cannot see `consumers`, the ops that the others run, nor any tensor. It is handed
    scalars, and computes the rest again.
    """

    def __init__(
        self, builder: KernelBuilder, function: Op, warps: int, consumers: Collection[Op] | None
    ) -> None:
        self.builder, self.warps, self.consumers = builder, warps, consumers
        self._hazards = Hazards(function)
        self._known: dict[Value, Value] = {}

    def enter(self, stream: AddressStream) -> list[Value]:
        """Make what a stream needs from outside its loop, and give its first state."""
        body = stream.body
        used = [value for op in stream.slice.ops for value in body.operands[op]]
        pending = list(filter(body.is_outside, [*used, *stream.addresses, *stream.following]))
        seen = set(pending)
        while pending:
            value = pending.pop()
            if value.op and self._is_made_at_each_use(value.op):
                pending += [operand for operand in value.op.operands if operand not in seen]
                seen.update(value.op.operands)
            else:
                self._known[value] = self.outer(value)
        return [self.outer(body.loop.operands[2 + value.index]) for value in stream.slice.carried]

    def advance(
        self, stream: AddressStream, state: Sequence[Value], iteration: Value, fill: Fill
    ) -> list[Value]:
        """Run one iteration, and give the next one's state."""
        body = stream.body
        known = self._known | dict(zip(stream.slice.carried, state, strict=True))
        known[body.block.args[0]] = counter_at(self.builder, body.loop, iteration, self.outer)
        for op in body.ops:
            if op in stream.loads:
                fill(op, partial(self._values, address_of(op), known, iteration))
            elif op in stream.slice.ops and not self._is_made_at_each_use(op):
                operands = body.operands[op]
                given = self._values(operands, known, iteration)
                copy = self._copy(op, dict(zip(operands, given, strict=True)))
                known.update(zip(op.results, copy.results, strict=True))
        return self._values(stream.following, known, iteration)

    def whole_loop(self, stream: AddressStream, fill_at: Callable[[Value], Fill]) -> Op:
        """A loop that runs nothing but the stream."""
        count = trips(self.builder, stream.body.loop, self.outer)
        with self.builder.for_loop(0, count, 1, self.enter(stream)) as loop:
            iteration, *state = loop.body.args
            self.builder.yield_(*self.advance(stream, state, iteration, fill_at(iteration)))
        return loop

    def outer(self, value: Value) -> Value:
        op = value.op
        if self.consumers is None:
            is_at_hand = self._retyped(value.type) == value.type
        else:
            is_constant = op is not None and op.name == "arith.constant"
            is_at_hand = not (value.type.shape or is_constant or op in self.consumers)
        if is_at_hand:
            return value
        if value not in self._known:
            if op is None:
                raise Declined("an outer loop carries a tensor that its addresses need")
            if op.name == "scf.for":
                self._known[value] = self._result_of_loop(value, LoopBody(op))
            else:
                self._require_repeatable(op)
                given = {operand: self.outer(operand) for operand in ops.nested_operands(op)}
                self._known.update(zip(op.results, self._copy(op, given).results, strict=True))
        return self._known[value]

    def _result_of_loop(self, value: Value, body: LoopBody) -> Value:
        argument = body.block.args[1 + value.index]
        stream = AddressStream(body, [], [argument])
        for op in stream.slice.ops:
            self._require_repeatable(op)
        loop = self.whole_loop(stream, lambda iteration: lambda load, address: None)
        return loop.results[stream.slice.carried.index(argument)]

    def _require_repeatable(self, op: Op) -> None:
        for inner in op.walk():
            if not is_repeatable(inner, self._hazards):
                raise Declined(f"its addresses need the {inner.name} at {inner.source} again")

    def _is_made_at_each_use(self, op: Op) -> bool:
        if len(op.results) != 1 or not op.result.type.shape or op.regions or not ops.is_pure(op):
            return False
        return not op.name.startswith(("arith.div", "arith.rem", "ttg.convert_layout"))

    def _values(
        self, values: Sequence[Value], known: Mapping[Value, Value], iteration: Value
    ) -> list[Value]:
        """A producer would spill tiles of addresses if it kept them. So it computes each where it
        is used, from ranges to which it adds a zero that LLVM cannot see through."""
        builder, fresh = self.builder, dict[Value, Value]()
        zero = cache(lambda: builder.inline_asm("shr.u32 $0, $1, 31;", "=r,r", [iteration]))

        def value_of(value: Value) -> Value:
            op = value.op
            if not (op and self._is_made_at_each_use(op)):
                return known[value]
            if value not in fresh:
                fresh[value] = self._copy(op, {x: value_of(x) for x in op.operands}).result
                if op.name == "tt.make_range" and self.consumers is not None:
                    zeros = builder.create("tt.splat", [zero()], [fresh[value].type]).result
                    fresh[value] = builder.arith("addi", fresh[value], zeros)
            return fresh[value]

        return list(map(value_of, values))

    def _copy(self, op: Op, given: dict[Value, Value]) -> Op:
        for inner in op.walk():
            is_free = inner.name in _IN_ANY_LAYOUT or inner.name.startswith(("arith.", "math."))
            types = [value.type for value in (*inner.operands, *inner.results)]
            if not is_free and types != list(map(self._retyped, types)):
                raise Declined(f"the {inner.name} at {inner.source} cannot take another layout")
        copy = self.builder.clone(op, given)
        map_types(copy, self._retyped)
        return copy

    def _retyped(self, type_: Type) -> Type:
        return map_layouts(type_, self._layout)

    def _layout(self, layout: DialectAttr) -> DialectAttr:
        if _is_mma(layout):
            shape = {"sizePerThread": (1, 1), "threadsPerWarp": (1, WARP_SIZE)}
            return with_params(_BLOCKED, **shape, warpsPerCTA=(1, self.warps), order=(1, 0))
        if layout.kind == "ttg.slice" or "shared" in layout.kind or self.consumers is None:
            return layout
        if layout.kind != "ttg.blocked":
            raise Declined(f"its addresses are in a #{layout.kind} layout, which a producer lacks")
        warps = list(layout["warpsPerCTA"])
        while math.prod(warps) > self.warps:
            warps[warps.index(max(warps))] //= 2
        return with_params(layout, warpsPerCTA=tuple(warps))


def _is_mma(layout: DialectAttr) -> bool:
    return layout.kind == "ttg.nvidia_mma" and len(layout["warpsPerCTA"]) == 2


def _root(layout: DialectAttr) -> DialectAttr:
    return _root(layout["parent"]) if layout.kind == "ttg.slice" else layout
