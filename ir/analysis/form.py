"""How far through Triton's pipeline a function has come."""

from __future__ import annotations

from enum import Enum

from ttsolve.ir import ops
from ttsolve.ir.core import Function, Op

_ALLOCATION_ATTRS = ("allocation.offset", "tensor_memory_col_offset")
# Only the pipeliner and the passes after it make these.
_LOWERED = frozenset(
    "ttg.async_copy_global_to_local ttg.async_wait ttg.local_dealloc ttg.warp_specialize "
    "ttng.async_tma_copy_global_to_local ttng.async_tma_copy_local_to_global "
    "ttng.async_tma_gather ttng.fence_async_shared ttng.init_barrier ttng.tensormap_create "
    "ttng.wait_barrier ttng.warp_group_dot_wait".split()
)


class Form(str, Enum):
    TTIR = "ttir"
    """No layouts yet, so no buffers either."""
    BEFORE = "before"
    """TTGIR whose loops have no stages. Final IR in which nothing was pipelined looks the same."""
    SCHEDULED = "scheduled"
    FINAL = "final"
    ALLOCATED = "allocated"


def form_of(function: Function) -> Form:
    body = list(function.walk())
    if function.op.inherited("ttg.shared") is not None or any(
        name in op.attrs for op in body for name in _ALLOCATION_ATTRS
    ):
        return Form.ALLOCATED
    if any(op.name in _LOWERED for op in body):
        return Form.FINAL
    if any("loop.stage" in op.attrs for op in body):
        return Form.SCHEDULED
    if function.op.inherited("ttg.num-warps") is None and not any(map(_has_layout, body)):
        return Form.TTIR
    return Form.BEFORE


def unknown_ops(function: Function) -> list[str]:
    return sorted({op.name for op in function.walk() if not ops.is_known(op.name)})


def _has_layout(op: Op) -> bool:
    return any(result.type.encoding for result in op.results)
