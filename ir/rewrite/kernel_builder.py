"""The ops that schedules are written in, spelt as Triton 3.6 to 3.9 all take them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from ttsolve.ir import ops
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op, Value
from ttsolve.ir.literals import UNIT, quoted
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import Builder, add_region
from ttsolve.ir.rewrite.retyping import with_shape
from ttsolve.ir.types import I1, I32, TOKEN, Type, is_integer

Number = Value | float
"""A Python number becomes a constant of the type that the op needs."""
Scope = AbstractContextManager[Op]
"""In its `with` block, ops go into a new region of the op that it gives."""

# What ends an op's first region, and what ends its others.
_TERMINATORS = {
    "scf.while": ("scf.condition", "scf.yield"),
    "tt.reduce": ("tt.reduce.return", ""),
    "ttg.warp_specialize": ("ttg.warp_yield", "ttg.warp_return"),
}


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _slots(first: int, values: Sequence[object]) -> str:
    return ", ".join(f"%{first + at}" for at in range(len(values)))


class KernelBuilder(Builder):
    def constant(self, number: float, type_: Type = I32) -> Value:
        """A scalar, or a tensor filled with one."""
        number = int(number) if is_integer(type_) else float(number)
        literal = Dense((number,)) if type_.shape else number
        return self.create("arith.constant", (), [type_], {"value": literal}).result

    def _value(self, number: Number, type_: Type = I32) -> Value:
        return number if isinstance(number, Value) else self.constant(number, type_)

    def arith(self, name: str, left: Value, right: Number) -> Value:
        """A binary op by its name in the dialect, such as `addi`."""
        right = self._value(right, left.type)
        return self.spell(f"%v = arith.{name} %0, %1 : {left.type}", left, right).result

    def compare(self, predicate: str, left: Value, right: Number) -> Value:
        name, right = "cmpi" if is_integer(left.type) else "cmpf", self._value(right, left.type)
        return self.spell(
            f"%v = arith.{name} {predicate}, %0, %1 : {left.type}", left, right
        ).result

    def select(self, condition: Value, if_true: Number, if_false: Number) -> Value:
        type_ = next((one.type for one in (if_true, if_false) if isinstance(one, Value)), I32)
        types = f"{condition.type}, {type_}" if condition.type.shape else type_
        choices = self._value(if_true, type_), self._value(if_false, type_)
        return self.spell(f"%v = arith.select %0, %1, %2 : {types}", condition, *choices).result

    def inline_asm(
        self, text: str, constraints: str, operands: Sequence[Value] = (), type_: Type = I32
    ) -> Value:
        """PTX that is never removed or reordered. Triton wants a result of it."""
        given = f"{_slots(0, operands)} : {', '.join(map(str, _types(operands)))}"
        spelt = f"%v = tt.elementwise_inline_asm {quoted(text)} {{}} {given if operands else ''}"
        attrs = {"constraints": constraints, "packed_element": 1, "pure": False}
        return self.spell(f"{spelt} -> {type_}", *operands, attrs=attrs).result

    # Control flow. A region that is left without a terminator gets one that passes nothing.

    def yield_(self, *values: Value) -> Op:
        """End the present block with the terminator that its op wants there."""
        region = self.block.region
        first, other = _TERMINATORS.get(region.op.name, ("scf.yield", "scf.yield"))
        return self.create(first if region is region.op.regions[0] else other, values)

    @contextmanager
    def region(self, op: Op, argument_types: Sequence[Type] = ()) -> Iterator[Op]:
        """Build an op's next region: an `else`, or the body of a `while`."""
        with self.inside(add_region(op, argument_types)):
            yield op
            self._end_block()

    def _end_block(self) -> None:
        if not (self.block.ops and self.block.terminator.name in ops.TERMINATORS):
            self.yield_()

    def for_loop(
        self, start: Number, stop: Number, step: Number, carried: Sequence[Value] = ()
    ) -> Scope:
        """The counter and the carried values are `op.body.args`."""
        type_ = next((one.type for one in (start, stop, step) if isinstance(one, Value)), I32)
        bounds = [self._value(one, type_) for one in (start, stop, step)]
        op = self.create("scf.for", [*bounds, *carried], _types(carried))
        return self.region(op, [type_, *_types(carried)])

    def if_(self, condition: Value, result_types: Sequence[Type] = ()) -> Scope:
        return self.region(self.create("scf.if", [condition], result_types))

    def while_loop(self, carried: Sequence[Value]) -> Scope:
        """The test, which yields a condition and then the values to go on with."""
        return self.region(self.create("scf.while", carried, _types(carried)), _types(carried))

    def reduce(self, source: Value, axis: int, result_type: Type) -> Scope:
        op = self.create("tt.reduce", [source], [result_type], {"axis": axis})
        return self.region(op, [source.type.scalar] * 2)

    def warp_specialize(self, result_types: Sequence[Type] = ()) -> Scope:
        """The default region. `partition` adds the others."""
        attrs = {"partitionNumWarps": ()}
        return self.region(self.create("ttg.warp_specialize", (), result_types, attrs))

    @contextmanager
    def partition(self, op: Op, warps: int, registers: int | None = None) -> Iterator[Op]:
        """Values from outside may be used freely: they become operands of `op` afterwards."""
        op.set_attr("partitionNumWarps", (*op.attrs["partitionNumWarps"], warps))
        if registers is not None:
            op.set_attr("requestedRegisters", (*op.attrs.get("requestedRegisters", ()), registers))
        with self.region(op, _types(op.operands)):
            yield op
        edits.capture_outer_values(op)

    # Shared memory and its barriers.

    def local_alloc(self, type_: Type) -> Value:
        return self.spell(f"%v = ttg.local_alloc : () -> {type_}").result

    def memdesc_index(self, ring: Value, slot: Number) -> Value:
        text = f"%v = ttg.memdesc_index %0[%1] : {ring.type} -> "
        slot_type = with_shape(ring.type, ring.type.shape[1:])
        return self.spell(text + str(slot_type), ring, self._value(slot)).result

    def init_barrier(self, barrier: Value, arrivals: int) -> Op:
        return self.spell(f"ttng.init_barrier %0, {arrivals} : {barrier.type}", barrier)

    def inval_barrier(self, barrier: Value) -> Op:
        return self.spell(f"ttng.inval_barrier %0 : {barrier.type}", barrier)

    def wait_barrier(self, barrier: Value, phase: Number, only_if: Value | None = None) -> Op:
        operands = [barrier, self._value(phase), *filter(None, [only_if])]
        return self.spell(f"ttng.wait_barrier {_slots(0, operands)} : {barrier.type}", *operands)

    def arrive_barrier(self, barrier: Value, only_if: Value | None = None) -> Op:
        text = f"ttng.arrive_barrier %0, 1{', %1' if only_if else ''} : {barrier.type}"
        return self.spell(text, barrier, *filter(None, [only_if]))

    def barrier_expect(self, barrier: Value, size: int, only_if: Number = True) -> Op:
        text = f"ttng.barrier_expect %0, {size}, %1 : {barrier.type}"
        return self.spell(text, barrier, self._value(only_if, I1))

    # Asynchronous copies and their waits.

    def tma_load(
        self,
        descriptor: Value,
        offsets: Sequence[Number],
        buffer: Value,
        barrier: Value,
        only_if: Number = True,
    ) -> Op:
        text = f"ttng.async_tma_copy_global_to_local %0[{_slots(4, offsets)}] %1, %2, %3"
        text += f" : {descriptor.type}, {barrier.type} -> {buffer.type}"
        rest = self._value(only_if, I1), *map(self._value, offsets)
        return self.spell(text, descriptor, buffer, barrier, *rest)

    def async_copy(
        self, pointers: Value, buffer: Value, mask: Value | None = None, other: Value | None = None
    ) -> Value:
        text = f"%v = ttg.async_copy_global_to_local %0, %1 : {pointers.type} -> {buffer.type}"
        op = self.spell(text.replace("-> !ttg.memdesc", "-> "), pointers, buffer)
        for keyword, value in ("mask", mask), ("other", other):
            if value:
                edits.append_operand(op, value, keyword)
        return op.result

    def async_copy_arrive(self, barrier: Value) -> Op:
        """Each thread arrives once its copies so far are done."""
        text = f"ttng.async_copy_mbarrier_arrive %0 : {barrier.type}"
        return self.spell(text, barrier, attrs={"noIncrement": UNIT})

    def async_commit_group(self, *tokens: Value) -> Value:
        return self.create("ttg.async_commit_group", tokens, [TOKEN]).result

    def async_wait(self, pending: int, *tokens: Value) -> Value:
        return self.create("ttg.async_wait", tokens, [TOKEN], {"num": pending}).result

    def dot_wait(self, pending: int, *values: Value) -> list[Value]:
        attrs = {"pendings": pending}
        return self.create("ttng.warp_group_dot_wait", values, _types(values), attrs).results
