"""Why a buffer exists, in a kernel author's words."""

from __future__ import annotations

from typing import NamedTuple

from ttsolve.heuristics.memory.buffers import FunctionBuffers, OpBuffer
from ttsolve.ir.core import Op, Value
from ttsolve.ir.layouts.tmem import SCALES
from ttsolve.ir.ops import ATOMICS, BUFFER_ATOMICS, BUFFER_COPIES, DOTS, is_pure
from ttsolve.ir.types import MemDescType, TensorType, Type

_OF_SCRATCH = {
    "ttg.convert_layout": "layout conversion",
    "tt.reduce": "reduction across warps",
    "tt.scan": "scan across warps",
    "tt.gather": "gather across warps",
    "tt.histogram": "histogram bins",
    "ttng.tensormap_create": "TMA descriptor being built",
    "tt.experimental_tensormap_create": "TMA descriptor being built",
    "ttg.warp_specialize": "values passed to specialised warps",
    "tt.func": "state of specialised warps",
    **dict.fromkeys(ATOMICS | BUFFER_ATOMICS, "result of an atomic"),
}
# The first entry that a user of the buffer matches explains it.
_OF_USER = {
    "ttng.init_barrier": "mbarriers",
    "ttg.async_copy_global_to_local": "pipelined load",
    **dict.fromkeys(BUFFER_COPIES, "pipelined load"),
    "ttng.async_tma_copy_global_to_local": "TMA load",
    "ttng.async_tma_gather": "TMA gather",
    "ttng.async_tma_copy_local_to_global": "TMA store",
    "ttng.async_tma_scatter": "TMA scatter",
    "ttng.async_tma_reduce": "TMA reduction",
}
_DOT_ROLES = ("left operand", "right operand", "accumulator", "scales", "scales")
_STORES = ("ttg.local_store", "ttng.tmem_store")
_REARRANGING = "ttg.convert_layout tt.trans tt.reshape amdg.in_thread_transpose".split()
_INDEXING = ("ttg.memdesc_index", "ttg.memdesc_subview")


class Description(NamedTuple):
    cause: str
    slots: int = 1
    tile: str = ""


def describe(buffer: OpBuffer, function: FunctionBuffers, *, tmem: bool) -> Description:
    op = buffer.op
    if buffer.kind == "call":
        return Description(f"call of {op.attrs['callee']}")
    if buffer.kind == "scratch":
        tensors = [value.type for value in op.operands if isinstance(value.type, TensorType)]
        tile = _tile(tensors[0].shape, tensors[0]) if tensors else ""
        return Description(_OF_SCRATCH.get(op.name, f"scratch of {op.name}"), tile=tile)
    if not buffer.values:
        return Description("scales of a dot") if tmem else Description("mbarriers", tile="1xi64")
    values = function.aliases.of(op.result)
    whole = op.result.type
    is_ring = any(
        value.op and value.op.name in _INDEXING and _is_slot(value.type, whole) for value in values
    )
    slots = whole.shape[0] if is_ring else 1
    shape = (whole.shape[1:] or (1,)) if is_ring else whole.shape
    return Description(_purpose(values), slots, _tile(shape, whole))


def computing(buffer: OpBuffer, function: FunctionBuffers) -> Op | None:
    """The op that computes a dot's operand, which must then be stored to a buffer of its own."""
    values = function.aliases.of(buffer.op.result) if buffer.values else []
    if not (values and _purpose(values).endswith("operand of a dot")):
        return None
    stores = [
        buffer.op,
        *(user for value in values for user in value.users if user.name in _STORES),
    ]
    for value in (
        it for store in stores for it in store.operands if isinstance(it.type, TensorType)
    ):
        while value.op and value.op.name in _REARRANGING and value.op.operands:
            value = value.op.operands[0]
        if value.op and is_pure(value.op) and not value.op.regions and value.op.operands:
            # What Triton itself adds for a dot has the dot's location.
            dots = (op for op in function.function.walk() if op.name in DOTS)
            return None if value.op.loc and any(op.loc == value.op.loc for op in dots) else value.op
    return None


def _is_slot(view: Type, whole: Type) -> bool:
    return view.shape == (whole.shape[1:] or (1,))


def _tile(shape: tuple[int, ...], type_: Type) -> str:
    scalar = str(type_.scalar).partition("<")[0].removeprefix("!tt.")
    return "x".join([*map(str, shape), scalar])


def _purpose(values: list[Value]) -> str:
    uses = [(user, value) for value in values for user in value.users]
    names = {user.name for user, _ in uses}
    filled_by = next((words for name, words in _OF_USER.items() if name in names), None)
    role = next((role for use in uses if (role := _role_in_dot(*use))), None)
    if filled_by:
        return f"{filled_by}, {role} of a dot" if role and filled_by != "mbarriers" else filled_by
    encoding = values[0].type.encoding
    if role or (encoding and encoding.kind == SCALES):
        return f"{role or 'scales'} of a dot"
    return "allocation"


def _role_in_dot(user: Op, value: Value) -> str | None:
    if user.name in DOTS:
        buffers = [one for one in user.operands if isinstance(one.type, MemDescType)]
        position = user.operands.index(value)
        position = position if position < 3 else buffers.index(value)
        return _DOT_ROLES[position] if position < (5 if "scaled" in user.name else 3) else None
    if user.name == "ttg.local_load" and user.results:
        encoding = user.result.type.encoding
        if encoding and encoding.kind == "ttg.dot_op":
            return _DOT_ROLES[encoding.get("opIdx") == 1]
    return None
