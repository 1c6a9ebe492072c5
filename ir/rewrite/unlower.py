"""Turn the copies, rings, barriers and waits of final IR back into the ops that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ttsolve.ir import ops
from ttsolve.ir.analysis.pipelines import COPIES, CP_ASYNC, Buffers
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import Builder
from ttsolve.ir.types import I1, TOKEN, MemDescType, TensorType, Type, pointee

_BOOKKEEPING = frozenset(
    "ttg.async_commit_group ttg.async_wait ttg.local_dealloc ttng.arrive_barrier "
    "ttng.async_copy_mbarrier_arrive ttng.async_tma_store_wait ttng.barrier_expect "
    "ttng.fence_async_shared ttng.init_barrier ttng.inval_barrier ttng.tc_gen5_commit "
    "ttng.tensormap_fenceproxy_acquire ttng.wait_barrier".split()
)
_TMA_STORES = {
    "ttng.async_tma_copy_local_to_global": "tt.descriptor_store",
    "ttng.async_tma_reduce": "tt.descriptor_reduce",
    "ttng.async_tma_scatter": "tt.descriptor_scatter",
}
_ALLOC_FOR = {"ttg.local_store": "ttg.local_alloc", "ttng.tmem_store": "ttng.tmem_alloc"}
_SLOT_VIEWS = ("ttg.memdesc_index", "ttg.memdesc_subview")


class Unrecoverable(Exception):
    """The IR has a shape that Triton's pipeliner is not known to make. The message says which."""


def poison(before: Op, type_: Type) -> Value:
    return Builder.before(before).create("ub.poison", (), [type_]).result


def undo_lowering(function: Function, prologues: Sequence[Op]) -> dict[Op, Op]:
    """Gives the load that stands for each copy."""
    buffers = Buffers(function)
    for op in prologues:
        _remove(op)
    for op in list(function.walk()):
        _undo_alone(op, buffers)
    loads: dict[Op, Op] = {}
    for alloc in buffers.views:
        if not alloc.operands and alloc not in buffers.barriers:
            loads |= _undo_buffer(alloc, buffers)
    for op in function.walk():
        loop = op.parent if op.name in COPIES else None
        if loop and loop.name == "scf.for":
            raise Unrecoverable(f"the buffer that the copy at {op.source} fills cannot be followed")
    return loads


def _remove(op: Op) -> None:
    for result in op.results:
        if result.users:
            edits.replace_uses(result, poison(op, result.type))
    edits.erase(op)


def _create(at: Op, name: str, operands: Sequence[Value], *result_types: Type) -> Op:
    """With the operands in the order of custom syntax."""
    op = Builder.before(at).create("ub.poison", (), result_types)
    op.name = name
    edits.link(op, operands)
    return op


def _undo_alone(op: Op, buffers: Buffers) -> None:
    if op.name in _BOOKKEEPING:
        _remove(op)
    elif op.name == "ttng.warp_group_dot_wait":
        for result, operand in zip(op.results, op.operands, strict=True):
            edits.replace_uses(result, operand)
        edits.erase(op)
    elif op.name in ops.MMAV5:
        flags = next(at for at, value in enumerate(op.operands) if value.type == I1)
        edits.link(op, op.operands[: flags + 2])
    elif op.name == "ttg.local_load":
        edits.link(op, op.operands[:1])
    elif op.name == "ttng.tmem_copy":
        edits.replace_uses(op.operands[1], op.operands[0])
        edits.erase(op)
    elif op.name in _TMA_STORES:
        _undo_store(op, buffers)
    elif op.name == "ttng.tensormap_create":
        for user in [x for x in op.operands[0].users if "reinterpret_tensor" in x.name]:
            made = _create(user, "tt.make_tensor_descriptor", op.operands[1:2], user.result.type)
            edits.replace_uses(user.result, made.result)
        edits.erase(op)


def _undo_store(store: Op, buffers: Buffers) -> None:
    assert store.block
    staging = buffers.tiles(store)[0]
    earlier = reversed(store.block.ops[: store.block.ops.index(store)])
    fills = (op for op in earlier if op.name in ("ttg.local_store", "ttg.local_alloc"))
    fill = next((op for op in fills if op.operands and staging in op.operands + op.results), None)
    if fill:
        address = [value for value in store.operands if value is not staging]
        _create(store, _TMA_STORES[store.name], [*address, fill.operands[0]])
        edits.erase(store, *[fill] * (not fill.results))


def _undo_buffer(alloc: Op, buffers: Buffers) -> dict[Op, Op]:
    """A buffer that one op fills is again allocated by that op, with one slot."""
    whole = alloc.result
    users = [op for op in buffers.users(alloc) if op.block]
    views = [view for view in buffers.views[alloc] if view.op is None or view.op.block]
    indexed = [view for view in views if _is_slot(view, whole)]
    if any(op.name in ops.MMAV5 and op.operands[2] in views for op in users):
        for slot in indexed:
            whole.type = _alone(slot.type)
            edits.replace_uses(slot, whole)
        return {}
    fills = [op for op in users if op.name in COPIES or op.name in _ALLOC_FOR]
    if len(fills) != 1 or (fills[0].name in _ALLOC_FOR and fills[0].block is alloc.block):
        return {}
    fill, home = fills[0], fills[0].block
    assert home
    target = next(value for value in fill.operands if value in views)
    load = _load_for(fill, target.type, users) if fill.name in COPIES else None
    tile = load.result if load else fill.operands[0]
    name = _ALLOC_FOR.get(fill.name, "ttg.local_alloc")
    slot = _create(fill, name, [tile], _alone(target.type)).result
    _remove(fill)
    for view in views:
        if view in indexed or (view.type == target.type and not _is_derived(view)):
            edits.replace_uses(view, slot, lambda user: _reads_inside(user, slot))
    for user in users:
        if user.block and not home.enclosing(user) and user.name in ops.DOTS | {"ttg.local_load"}:
            _remove(user)
    for reader in [op for op in slot.users if load and op.name == "ttg.local_load"]:
        _read_directly(reader, tile)
    return {fill: load} if load else {}


def _is_slot(view: Value, whole: Value) -> bool:
    is_indexed = view.op is not None and view.op.name in _SLOT_VIEWS
    return is_indexed and view.op is not None and view.op.operands[0] is whole


def _is_derived(view: Value) -> bool:
    return view.op is not None and view.op.name in ops.MEMDESC_VIEWS


def _reads_inside(user: Op, slot: Value) -> bool:
    """A view that was hoisted out of the loop, as that of a single slot is, comes back."""
    if user.name in ops.MEMDESC_VIEWS and not slot.home.enclosing(user):
        inside = slot.home.enclosing
        copy = Builder(slot.home, None, user).clone(user, {user.operands[0]: slot})
        edits.replace_uses(user.result, copy.result, lambda op: _reads_inside(op, copy.result))
        return bool(inside(user))
    return slot.home.enclosing(user) is not None and user is not slot.home.terminator


def _alone(slot: Type) -> Type:
    return replace(slot, alloc_shape=slot.shape) if isinstance(slot, MemDescType) else slot


def _load_for(copy: Op, slot: Type, users: Sequence[Op]) -> Op:
    if copy.name == CP_ASYNC:
        address, _, *rest = copy.operands
        element = pointee(address.type)
        assert element
        if rest and (mask := _own_mask(rest[0], copy)) is not rest[0]:
            rest = [mask, *rest[1:]] if mask else []
        load = _create(copy, "tt.load", [address, *rest], address.type.with_scalar(element))
        load.attrs.update(copy.attrs)
        return load
    read = (op.result.type for op in users if op.name == "ttg.local_load")
    tile = next((each for each in read if each.shape == slot.shape), None)
    name = "tt.descriptor_gather" if copy.name.endswith("gather") else "tt.descriptor_load"
    plain = (value for value in copy.operands if not isinstance(value.type, MemDescType))
    operands = [value for value in plain if value.type not in (I1, TOKEN)]
    return _create(copy, name, operands, tile or TensorType(slot.shape, slot.scalar, None))


def _own_mask(mask: Value, copy: Op) -> Value | None:
    """Without the pipeliner's test that the iteration exists, which has the loop's location."""
    loop, maker = copy.parent, mask.op
    if not (loop and loop.loc and maker and maker.loc == loop.loc):
        return mask
    own = (value for value in maker.operands if not (value.op and value.op.loc == loop.loc))
    return next(own, None) if maker.name == "arith.andi" else None


def _read_directly(reader: Op, tile: Value) -> None:
    if reader.result.type != tile.type:
        tile = _create(reader, "ttg.convert_layout", [tile], reader.result.type).result
    edits.replace_uses(reader.result, tile)
    edits.erase(reader)
