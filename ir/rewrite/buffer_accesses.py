"""Spell AMD's buffer ops as the loads, stores and atomics on tensors of pointers that they were."""

from __future__ import annotations

from ttsolve.ir import ops
from ttsolve.ir.core import Module, Op
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import Builder, clone
from ttsolve.ir.types import I1, PointerType

_ACCESSES = ops.BUFFER_LOADS | ops.BUFFER_COPIES | ops.BUFFER_STORES | ops.BUFFER_ATOMICS


def with_pointer_accesses(module: Module) -> Module:
    """A copy with the same addresses and masks, at the same lines; the module if it has none."""
    if not any(op.name in _ACCESSES for op in module.op.walk()):
        return module
    root = clone(module.op)
    for op in [op for op in root.walk() if op.name in _ACCESSES]:
        _raise(op)
    return Module(root, module.aliases)


def _raise(op: Op) -> None:
    at = next((at for at, it in enumerate(op.operands) if isinstance(it.type, PointerType)), None)
    tensors = [value for value in op.operands[at:] if value.type.shape and value.type.bits]
    if at is None or not tensors:
        raise op.error(f"{op.name} needs a pointer and a tensor of offsets")
    data, base, (offsets, *rest) = op.operands[:at], op.operands[at], tensors
    masking = rest if rest and rest[0].type.scalar == I1 else []
    builder, type_ = Builder.before(op), offsets.type.with_scalar(base.type)
    bases = builder.spell(f"%r = tt.splat %0 : {base.type} -> {type_}", base).result
    pointers = builder.spell(
        f"%r = tt.addptr %0, %1 : {type_}, {offsets.type}", bases, offsets
    ).result
    bases.name, pointers.name = (f"{base.name.partition('#')[0]}.{it}" for it in ("splat", op.line))

    if op.name in ops.BUFFER_COPIES:
        operands = [pointers, op.operands[-1], *(it for it in masking if it is not op.operands[-1])]
        new = builder.create(
            "ttg.async_copy_global_to_local", operands, [it.type for it in op.results]
        )
    else:
        operands = [pointers, *data, *masking]
        new = builder.spell(_spelt(op, [str(it.type) for it in operands]), *operands)
    for old, result in zip(op.results, new.results, strict=False):
        result.name = old.name
        edits.replace_uses(old, result)
    edits.erase(op)


def _spelt(op: Op, types: list[str]) -> str:
    operands = ", ".join(f"%{at}" for at in range(len(types)))
    if op.name in ops.BUFFER_LOADS:
        return f"%r = tt.load {operands} : {types[0]}"
    if op.name in ops.BUFFER_STORES:
        return f"tt.store {operands} : {types[0]}"
    # Which atomic it is makes no difference to what is known of its result.
    name = "tt.atomic_cas" if op.name.endswith("cas") else "tt.atomic_rmw exch,"
    return f"%r = {name} acq_rel, gpu, {operands} : ({', '.join(types)}) -> {types[1]}"
