"""The ops that go on using memory after they are issued, and the ops that order them."""

from __future__ import annotations

from ttsolve.ir import ops
from ttsolve.ir.core import Op

FENCE = "ttng.fence_async_shared"
"""Makes ordinary writes to shared memory visible to the tensor cores and the copy engine."""
BARRIER_WAIT = "ttng.wait_barrier"
TMA_LOADS = frozenset({"ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather"})
_TMA_STORES = (
    "ttng.async_tma_copy_local_to_global",
    "ttng.async_tma_reduce",
    "ttng.async_tma_scatter",
)
_SIGNAL_A_BARRIER = ("ttng.tmem_copy", "ttng.async_shared_store", "ttng.clc_try_cancel")

WAIT_FOR = {
    "ttg.async_copy_global_to_local": "ttg.async_wait",
    "ttng.warp_group_dot": "ttng.warp_group_dot_wait",
    **dict.fromkeys(_TMA_STORES, "ttng.async_tma_store_wait"),
    **dict.fromkeys((*TMA_LOADS, *ops.MMAV5, *_SIGNAL_A_BARRIER), BARRIER_WAIT),
}
"""The kind of wait that completes each kind of asynchronous op."""
REGISTER_WAITS = frozenset({"ttng.warp_group_dot_wait", "ttng.tmem_wait"})
"""Until one of these, a result in registers may not have arrived."""
WAITS = REGISTER_WAITS | set(WAIT_FOR.values())

_OPAQUE = ("ttg.inline_asm", "tt.elementwise_inline_asm", "tt.call")


def is_opaque(op: Op) -> bool:
    """Whether the op might be, or hide, any fence, wait or asynchronous access."""
    return not ops.is_known(op.name) or (op.name in _OPAQUE and not ops.is_pure(op))


def may_be_asynchronous(op: Op) -> bool:
    return op.name in WAIT_FOR or is_opaque(op)


def is_wall(op: Op) -> bool:
    """Nothing is moved across an op that is opaque, or that its author wrote to synchronise."""
    return is_opaque(op) or op.name in ops.BARRIERS or op.name.startswith("ttng.cluster_")
