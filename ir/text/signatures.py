"""Result types of ops in custom syntax, which spells only the types it cannot infer."""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.ir import ops, types
from ttsolve.ir.core import Op
from ttsolve.ir.types import I1, I32, TOKEN, UNKNOWN, TensorType, Type

_ONLY_A_TOKEN = {
    *ops.MMAV5,
    *ops.BUFFER_COPIES,
    "amdg.async_tdm_copy_global_to_local",
    "amdg.async_tdm_copy_local_to_global",
    "amdg.async_tdm_wait",
    "amdg.async_wait",
    "ttg.async_commit_group",
    "ttg.async_copy_global_to_local",
    "ttg.async_wait",
    "ttng.tmem_copy",
    "ttng.tmem_store",
}
_READS = ops.LOADS | ops.ALLOCS | {"ttg.local_load", "ttng.tmem_load", "ttng.warp_group_dot"}
_COMPARISONS = ("arith.cmpi", "arith.cmpf", "math.isnan", "math.isinf", "math.isfinite")


def elided_prefix(op_name: str, position: int, inside: str) -> str:
    """The type name that was left out before `<...>`."""
    if op_name == "tt.make_tensor_descriptor" and position:
        return "!tt.tensordesc"
    return "!ttg.memdesc" if "#" in inside and not inside.startswith("<tensor") else "!tt.ptr"


def unnamed_results(op: Op, after: Sequence[Type]) -> int:
    """How many results an op has whose text names none, as is allowed when nothing uses them."""
    if op.name in ("tt.call", "scf.execute_region"):
        return len(after)
    yields = op.name in _READS or (not op.regions and ops.is_pure(op))
    return max(len(after), 1) if yields and op.name != "scf.if" else 0


def result_types(op: Op, count: int, before: Sequence[Type], after: Sequence[Type]) -> list[Type]:
    """`before` and `after` are the types on either side of `->` or `to`."""
    if op.name in _ONLY_A_TOKEN:
        return [TOKEN] * count
    if op.name == "ttng.tmem_load" and count == len(after) + 1:
        return [*after[:1], TOKEN, *after[1:]]
    if len(after) == count:
        return list(after)
    if len(after) == 1 and op.name == "tt.split":
        return [after[0]] * count
    if op.name == "arith.constant" and not before:
        return [I1] * count
    if op.name == "ttg.warp_id":
        return [I32] * count
    if after or not before:
        if ops.is_known(op.name):
            raise op.error(f"{op.name} has {count} results, but {len(after)} result types")
        return [UNKNOWN] * count
    if len(before) == count > 1:
        return list(before)
    return [_inferred(op, before)] * count


def _inferred(op: Op, spelt: Sequence[Type]) -> Type:
    if op.name in _COMPARISONS:
        return spelt[0].with_scalar(I1)
    if op.name in ("arith.select", "tt.make_tensor_descriptor"):
        return spelt[-1]
    if op.name == "tt.unsplat":
        return spelt[0].scalar
    if op.name in ("tt.load", "tt.atomic_load") and op.operands[:1]:
        target = types.pointee(spelt[0])
        # In 2022 the spelt type was the result's.
        if target is None or spelt[0] != op.operands[0].type != UNKNOWN:
            return spelt[0]
        return target if isinstance(target, TensorType) else spelt[0].with_scalar(target)
    return spelt[0] if ops.is_known(op.name) or len(spelt) == 1 else UNKNOWN
