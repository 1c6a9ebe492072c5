"""Bring an unpipelined loop into the one form that the scheduler and the expander work on.

In it, a load with a ring is stored to one `local_alloc`, which stands for its slot, and all else
reads that. Fences are left out, since they depend on the order.
"""

from __future__ import annotations

from dataclasses import replace

from ttsolve.ir import effects, ops
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.expansion.inductions import carry_offsets
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.types import MemDescType, TensorType

_TMA_LOAD = "ttng.async_tma_copy_global_to_local"
_SYNCHRONOUS_TMA = [
    "ttng.init_barrier",
    "ttng.barrier_expect",
    _TMA_LOAD,
    "ttng.wait_barrier",
    "ttng.inval_barrier",
]


class Declined(Exception):
    """The expander cannot take this loop, for the reason given."""


def normalise(loop: Op) -> None:
    assert loop.block
    for op in loop.block.ops[: loop.block.ops.index(loop)][-1:]:
        if op.name == effects.FENCE:
            edits.erase(op)
    for op in list(loop.body.ops):
        if op.name == _TMA_LOAD:
            _raise_tma_load(op)
        elif op.name == effects.FENCE:
            edits.erase(op)
    carry_offsets(loop)


def _raise_tma_load(copy: Op) -> None:
    """Undo Triton's lowering of a descriptor load that is waited for on the spot."""
    descriptor, *offsets, buffer, barrier, _ = copy.operands
    steps = barrier.users
    if [op.name for op in steps] != _SYNCHRONOUS_TMA or not (buffer.op and barrier.op):
        return
    views = [op for op in buffer.users if op.name in ops.MEMDESC_VIEWS]
    builder = KernelBuilder.before(copy)
    tile = TensorType(buffer.type.shape, buffer.type.scalar, None)
    load = builder.create("tt.descriptor_load", [descriptor, *offsets], [tile])
    slot = builder.create("ttg.local_alloc", load.results, [buffer.type])
    edits.erase(*steps, barrier.op)
    edits.replace_uses(buffer, slot.result)
    edits.erase(buffer.op)
    for view in views:
        _move_after(view, slot)


def _move_after(view: Op, maker: Op) -> None:
    if view.block is maker.block:
        KernelBuilder.after(maker).move(view)
        for user in [op for op in view.users if op.name in ops.MEMDESC_VIEWS]:
            _move_after(user, view)


def select_masked_elements(load: Op) -> None:
    """A copy fills them with zeros, so the load's `other` takes their place afterwards."""
    pointer, mask, other = load.operands
    edits.link(load, [pointer, mask, KernelBuilder.before(load).constant(0, load.result.type)])
    filled = KernelBuilder.after(load).select(mask, load.result, other)
    edits.replace_uses(load.result, filled, lambda user: user is not filled.op)


def route_through_slot(load: Op, slot_type: MemDescType) -> Op:
    """Give the allocation through which every user of a load now gets its result."""
    users = list(dict.fromkeys(load.users))
    builder = KernelBuilder.after(load)
    builder.located_as = load
    slot = builder.create("ttg.local_alloc", load.results, [slot_type])
    for user in users:
        if user.name == "ttg.local_alloc" and user.result.type.encoding == slot_type.encoding:
            edits.replace_uses(user.result, slot.result)
            edits.erase(user)
            continue
        converts = user.name == "ttg.convert_layout"
        wanted = user.result.type if converts else load.result.type
        text = f"%v = ttg.local_load %0 : {slot_type} -> {wanted}"
        read = KernelBuilder.before(user).spell(text, slot.result)
        if converts:
            edits.replace_uses(user.result, read.result)
            edits.erase(user)
        else:
            edits.remap(user, {load.result: read.result})
    _make_views_mutable(slot.result)
    return slot


def _make_views_mutable(buffer: Value) -> None:
    for view in (user for user in buffer.users if user.name in ops.MEMDESC_VIEWS):
        assert isinstance(view.result.type, MemDescType)
        view.result.type = replace(view.result.type, mutable=True)
        _make_views_mutable(view.result)
