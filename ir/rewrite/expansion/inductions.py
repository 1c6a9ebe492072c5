"""Carry a scalar offset in place of a tensor whose elements all move by the same amount.

A tile of pointers fills dozens of registers, which producer warps do not have.
"""

from __future__ import annotations

from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.types import ScalarType, pointee

_I64 = ScalarType("i64", 64)


def carry_offsets(loop: Op) -> None:
    for argument in loop.body.args[1:]:
        moved = LoopBody(loop).yielded(argument)
        step = moved.op if moved and argument.type.shape else None
        if not step or step.name not in ("tt.addptr", "arith.addi") or step.block is not loop.body:
            continue
        if step.operands[0] is argument and _is_uniform(step.operands[1]):
            _carry_offset(loop, argument, step)


def _carry_offset(loop: Op, argument: Value, step: Op) -> None:
    first, result = loop.operands[2 + argument.index], loop.results[argument.index - 1]
    kind = _I64 if pointee(argument.type) else argument.type.scalar
    for offset, builder in (
        (argument, KernelBuilder.before(loop.body.ops[0])),
        (result, KernelBuilder.after(loop)),
    ):
        users, offset.type = set(offset.users), kind
        if users:
            spread = builder.create("tt.splat", [offset], [first.type.with_scalar(kind)]).result
            whole = builder.create(step.name, [first, spread], [first.type]).result
            edits.replace_uses(offset, whole, users.__contains__)
    builder = KernelBuilder.after(step)
    amount = _scalar(builder, step.operands[1])
    if amount.type != kind:
        amount = builder.create("arith.extsi", [amount], [kind]).result
    _replace_operand(
        loop.body.terminator, argument.index - 1, builder.arith("addi", argument, amount)
    )
    _replace_operand(loop, 2 + argument.index, KernelBuilder.before(loop).constant(0, kind))


def _replace_operand(op: Op, position: int, value: Value) -> None:
    edits.link(op, [*op.operands[:position], value, *op.operands[position + 1 :]])


def _is_uniform(value: Value) -> bool:
    op = value.op
    if op and op.name == "arith.constant":
        return isinstance(op.attrs["value"], Dense) and op.attrs["value"].is_splat
    return op is not None and op.name == "tt.splat"


def _scalar(builder: KernelBuilder, uniform: Value) -> Value:
    assert uniform.op
    if uniform.op.name == "tt.splat":
        return uniform.op.operands[0]
    return builder.constant(uniform.op.attrs["value"].values[0], uniform.type.scalar)
