"""What each op does to memory, what completes it if it is asynchronous, and whom it waits for.

An op that is not in the table is opaque, as are calls and impure foreign code: it may read and
write anything, and be or hide any fence, wait or asynchronous access. A row speaks of the op
itself, not of the ops in its regions.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, Flag

from ttsolve.ir.core import Op


class Memory(Flag):
    NONE = 0
    GLOBAL = 1
    SHARED = 2
    TENSOR = 4
    ANY = 7


class Sync(Enum):
    """Those that an op may wait for or signal to."""

    MBARRIER = "the warps and engines that use the same mbarrier"
    BLOCK = "the warps of the block"
    CLUSTER = "the blocks of the cluster"
    GRID = "other blocks, kernels or devices"


@dataclass(frozen=True)
class Effects:
    reads: Memory = Memory.NONE
    writes: Memory = Memory.NONE
    completed_by: str | None = None
    """The kind of wait until which the op may go on using memory."""
    synchronises: Sync | None = None
    pure: bool = False
    """Only its operands order it."""
    opaque: bool = False


PURE = Effects(pure=True)
OPAQUE = Effects(Memory.ANY, Memory.ANY, opaque=True)

FENCE = "ttng.fence_async_shared"
"""Makes ordinary writes to shared memory visible to the tensor cores and the copy engine."""
BARRIER_WAIT = "ttng.wait_barrier"
_DOT_WAIT = "ttng.warp_group_dot_wait"
_NONE, _GLOBAL, _SHARED, _TENSOR = Memory.NONE, Memory.GLOBAL, Memory.SHARED, Memory.TENSOR


def _rows(effects: Effects, **dialects: str) -> dict[str, Effects]:
    return {
        f"{dialect}.{name}": effects
        for dialect, names in dialects.items()
        for name in names.split()
    }


TABLE = {
    **_rows(
        PURE,
        tt="addptr advance approx_divf bitcast broadcast cat clampf dot dot_scaled expand_dims "
        "fp_to_fp gather get_num_programs get_program_id histogram int_to_ptr join make_range "
        "make_tensor_descriptor make_tensor_ptr map_elementwise mulhiui precise_divf precise_sqrt "
        "ptr_to_int reduce reinterpret_tensor_descriptor reshape scan splat split trans unsplat",
        ttg="convert_layout fp4_to_fp predicate_stage warp_id memdesc_index memdesc_subview "
        "memdesc_subslice memdesc_trans memdesc_reshape memdesc_reinterpret",
        ttng="clc_get_program_id clc_is_canceled packed_arith reinterpret_tensor_descriptor "
        "tensor_desc_to_tma_ptr tmem_subslice",
        builtin="unrealized_conversion_cast",
        llvm="mlir.undef extractvalue ptrtoint",
        ub="poison",
    ),
    # Control flow, and ops that keep their place though they touch no memory of the kernel's.
    **_rows(
        Effects(),
        tt="func return reduce.return scan.return map_elementwise.return assert print "
        "grid_dependency_launch_dependents experimental_tensormap_fenceproxy_acquire",
        ttg="warp_specialize warp_specialize.partitions warp_yield warp_return mask mask.return "
        "async_commit_group async_wait global_scratch_alloc local_dealloc",
        ttng="async_tma_store_wait fence_async_shared fence_mbarrier_init_release_cluster "
        "tensormap_fenceproxy_acquire tmem_wait warp_group_dot_wait",
        scf="for if while execute_region yield condition",
        cf="br cond_br",
        builtin="module",
        llvm="return intr.assume",
    ),
    **_rows(OPAQUE, tt="call elementwise_inline_asm extern_elementwise", ttg="inline_asm"),
    **_rows(Effects(_GLOBAL), tt="load descriptor_load descriptor_gather"),
    **_rows(
        Effects(writes=_GLOBAL),
        tt="store descriptor_store descriptor_scatter experimental_tensormap_create",
        ttng="tensormap_create",
    ),
    **_rows(Effects(_GLOBAL, _GLOBAL), tt="descriptor_reduce"),
    **_rows(Effects(_SHARED), ttg="local_load local_gather", ttng="clc_load_result"),
    **_rows(
        Effects(writes=_SHARED),
        ttg="local_alloc local_store local_scatter",
        ttng="init_barrier inval_barrier",
    ),
    **_rows(Effects(_SHARED, _SHARED), ttg="local_atomic_scatter_rmw", ttng="clc_try_cancel_sync"),
    **_rows(Effects(_TENSOR), ttng="tmem_load"),
    **_rows(Effects(writes=_TENSOR), ttng="tmem_alloc tmem_store"),
    # Asynchronous. One that signals an mbarrier also writes that, in shared memory.
    **_rows(Effects(_GLOBAL, _SHARED, "ttg.async_wait"), ttg="async_copy_global_to_local"),
    **_rows(Effects(_SHARED, _NONE, _DOT_WAIT), ttng="warp_group_dot"),
    **_rows(
        Effects(_SHARED, _GLOBAL, "ttng.async_tma_store_wait"),
        ttng="async_tma_copy_local_to_global async_tma_scatter",
    ),
    **_rows(
        Effects(_SHARED | _GLOBAL, _GLOBAL, "ttng.async_tma_store_wait"), ttng="async_tma_reduce"
    ),
    **_rows(
        Effects(_GLOBAL, _SHARED, BARRIER_WAIT),
        ttng="async_tma_copy_global_to_local async_tma_gather",
    ),
    **_rows(
        Effects(_SHARED | _TENSOR, _SHARED | _TENSOR, BARRIER_WAIT),
        ttng="tc_gen5_mma tc_gen5_mma_scaled",
    ),
    **_rows(Effects(_SHARED, _SHARED | _TENSOR, BARRIER_WAIT), ttng="tmem_copy"),
    **_rows(Effects(_NONE, _SHARED, BARRIER_WAIT), ttng="async_shared_store clc_try_cancel"),
    # Synchronising.
    **_rows(Effects(_SHARED, synchronises=Sync.MBARRIER), ttng="wait_barrier"),
    **_rows(
        Effects(_SHARED, _SHARED, synchronises=Sync.MBARRIER),
        ttng="arrive_barrier async_copy_mbarrier_arrive barrier_expect tc_gen5_commit",
    ),
    **_rows(Effects(synchronises=Sync.BLOCK), gpu="barrier", ttg="barrier local_barrier"),
    **_rows(Effects(synchronises=Sync.CLUSTER), ttng="cluster_arrive cluster_barrier cluster_wait"),
    **_rows(Effects(synchronises=Sync.GRID), tt="grid_dependency_wait"),
    **_rows(Effects(_GLOBAL, synchronises=Sync.GRID), tt="atomic_load atomic_poll"),
    **_rows(Effects(writes=_GLOBAL, synchronises=Sync.GRID), tt="atomic_store"),
    **_rows(Effects(_GLOBAL, _GLOBAL, synchronises=Sync.GRID), tt="atomic_rmw atomic_cas"),
}
for _amd in ("amdg", "amdgpu"):  # AMD's dialect, from 3.6 on and before
    for _effects, _names in {
        PURE: "concat extract_slice in_thread_transpose scaled_downcast_fp4 scaled_downcast_fp8 "
        "scaled_upcast_fp4 scaled_upcast_fp8 upcast_mxfp update_tensor_descriptor",
        Effects(): "async_tdm_wait async_wait instruction_sched_hint",
        Effects(_GLOBAL): "buffer_load",
        Effects(writes=_GLOBAL): "buffer_store",
        Effects(_SHARED): "local_load_packed_transposed",
        Effects(_GLOBAL, _SHARED, "ttg.async_wait"): "buffer_load_to_local",
        Effects(_GLOBAL, _SHARED, "amdg.async_tdm_wait"): "async_tdm_copy_global_to_local",
        Effects(_SHARED, _GLOBAL, "amdg.async_tdm_wait"): "async_tdm_copy_local_to_global",
        Effects(synchronises=Sync.BLOCK): "cond_barrier",
        Effects(_GLOBAL, _GLOBAL, synchronises=Sync.GRID): "buffer_atomic_cas buffer_atomic_rmw",
    }.items():
        TABLE |= _rows(_effects, **{_amd: _names})
TABLE |= _rows(PURE, rocdl="workitem.id.x")
TABLE |= _rows(Effects(), rocdl="iglp.opt s.setprio sched.barrier sched.group.barrier")
TABLE |= _rows(Effects(synchronises=Sync.BLOCK), rocdl="barrier s.barrier")
_PURE_DIALECTS = ("arith.", "math.")

REGISTER_WAITS = frozenset({_DOT_WAIT, "ttng.tmem_wait"})
"""Until one of these, a result in registers may not have arrived."""
WAITS = REGISTER_WAITS | {row.completed_by for row in TABLE.values() if row.completed_by}


def named(name: str) -> Effects | None:
    """The row of a kind of op; `None` if ttsolve does not know it."""
    return PURE if name.startswith(_PURE_DIALECTS) else TABLE.get(name)


def of(op: Op) -> Effects:
    """Inline assembly and external functions are taken at their word if they say `pure`."""
    row = named(op.name)
    return PURE if row is OPAQUE and op.attrs.get("pure") is True else row or OPAQUE


def writes_global(op: Op) -> bool:
    return Memory.GLOBAL in of(op).writes


def may_be_asynchronous(op: Op) -> bool:
    return of(op).opaque or of(op).completed_by is not None


def blocks_moves(op: Op) -> bool:
    """Nothing is moved across an op that is opaque, or that its author wrote to synchronise."""
    return of(op).opaque or of(op).synchronises in (Sync.BLOCK, Sync.CLUSTER)
