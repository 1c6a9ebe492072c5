"""Run a loop's address computations apart from the rest of it, and fill rings from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ttsolve.ir.analysis.loop_slices import LoopSlice, address_of
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.types import I32

Lookup = Callable[[Value], Value]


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
    """Gives the addresses of some loads, one iteration after another, from a state of its own."""

    def __init__(self, body: LoopBody, loads: Sequence[Op], wanted: Iterable[Value] = ()) -> None:
        self.body, self.loads = body, loads
        self.slice = LoopSlice(body, [*(v for load in loads for v in address_of(load)), *wanted])

    def first_state(self, outer: Lookup) -> list[Value]:
        return [outer(self.body.loop.operands[2 + value.index]) for value in self.slice.carried]

    def advance(
        self,
        state: Sequence[Value],
        counter: Value,
        outer: Lookup,
        copy: Callable[[Op, dict[Value, Value]], object],
        fill: Callable[[Op, list[Value]], None],
    ) -> list[Value]:
        """Run one iteration, and give the next one's state."""
        body = self.body
        known = {body.block.args[0]: counter, **dict(zip(self.slice.carried, state, strict=True))}

        def value_of(value: Value) -> Value:
            return known[value] if value in known else known.setdefault(value, outer(value))

        for op in body.ops:
            if op in self.loads:
                fill(op, list(map(value_of, address_of(op))))
            elif op in self.slice.ops:
                for operand in body.operands[op]:
                    value_of(operand)
                copy(op, known)
        yielded = body.block.terminator.operands
        return [value_of(yielded[value.index - 1]) for value in self.slice.carried]
