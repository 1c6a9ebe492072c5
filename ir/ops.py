"""Which ops ttsolve knows, and what kind each is.

An op that is not listed is assumed to read and write all memory and to yield arbitrary values.
"""

from __future__ import annotations

from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import TOKEN, is_integer


def _named(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


DESCRIPTOR_LOADS = _named("tt", "descriptor_load descriptor_gather")
DESCRIPTOR_STORES = _named("tt", "descriptor_store descriptor_scatter descriptor_reduce")
LOADS = DESCRIPTOR_LOADS | {"tt.load"}
ATOMICS = _named("tt", "atomic_rmw atomic_cas atomic_load atomic_store atomic_poll")
ALLOCS = frozenset({"ttg.local_alloc", "ttng.tmem_alloc"})
MMAV5 = _named("ttng", "tc_gen5_mma tc_gen5_mma_scaled")
DOTS = MMAV5 | {"tt.dot", "tt.dot_scaled", "ttng.warp_group_dot"}
BARRIERS = frozenset({"gpu.barrier", "ttg.barrier", "ttg.local_barrier"})
MEMDESC_VIEWS = _named(
    "ttg",
    "memdesc_index memdesc_subview memdesc_subslice memdesc_trans memdesc_reshape "
    "memdesc_reinterpret",
) | {"ttng.tmem_subslice"}
TERMINATORS = (
    _named("tt", "return reduce.return scan.return map_elementwise.return")
    | _named("ttg", "warp_yield warp_return mask.return")
    | {"scf.yield", "scf.condition", "cf.br", "cf.cond_br", "llvm.return"}
)
_STRUCTURE = (
    _named("scf", "for if while execute_region")
    | _named("ttg", "warp_specialize warp_specialize.partitions mask")
    | {"builtin.module", "tt.func", "tt.call"}
)
_PURE = (
    _named(
        "tt",
        "addptr advance approx_divf bitcast broadcast cat clampf dot dot_scaled expand_dims "
        "fp_to_fp gather get_num_programs get_program_id histogram int_to_ptr join make_range "
        "make_tensor_descriptor make_tensor_ptr map_elementwise mulhiui precise_divf precise_sqrt "
        "ptr_to_int reduce reinterpret_tensor_descriptor reshape scan splat split trans unsplat",
    )
    | _named("ttg", "convert_layout fp4_to_fp predicate_stage warp_id")
    | _named(
        "ttng",
        "clc_get_program_id clc_is_canceled packed_arith reinterpret_tensor_descriptor "
        "tensor_desc_to_tma_ptr",
    )
    | {"builtin.unrealized_conversion_cast", "llvm.mlir.undef", "ub.poison"}
    | MEMDESC_VIEWS
)
_EFFECTFUL = (
    _named(
        "tt",
        "assert print store elementwise_inline_asm extern_elementwise grid_dependency_wait "
        "grid_dependency_launch_dependents experimental_tensormap_create "
        "experimental_tensormap_fenceproxy_acquire",
    )
    | _named(
        "ttg",
        "async_commit_group async_copy_global_to_local async_wait global_scratch_alloc inline_asm "
        "local_alloc local_atomic_scatter_rmw local_dealloc local_gather local_load local_scatter "
        "local_store",
    )
    | _named(
        "ttng",
        "arrive_barrier async_copy_mbarrier_arrive async_shared_store "
        "async_tma_copy_global_to_local async_tma_copy_local_to_global async_tma_gather "
        "async_tma_reduce async_tma_scatter async_tma_store_wait barrier_expect clc_load_result "
        "clc_try_cancel clc_try_cancel_sync cluster_arrive cluster_barrier cluster_wait "
        "fence_async_shared fence_mbarrier_init_release_cluster init_barrier inval_barrier "
        "tc_gen5_commit tensormap_create tensormap_fenceproxy_acquire tmem_alloc tmem_copy "
        "tmem_load tmem_store tmem_wait wait_barrier warp_group_dot_wait",
    )
    | {"llvm.intr.assume"}
)
_KNOWN = (
    LOADS
    | DESCRIPTOR_STORES
    | ATOMICS
    | DOTS
    | BARRIERS
    | TERMINATORS
    | _STRUCTURE
    | _PURE
    | _EFFECTFUL
)
_PURE_DIALECTS = ("arith.", "math.")


def is_known(name: str) -> bool:
    return name in _KNOWN or name.startswith(_PURE_DIALECTS)


def is_pure(op: Op) -> bool:
    """Whether the op touches no memory, so that only its operands order it."""
    if op.name in ("scf.for", "scf.if"):
        return all(inner.name == "scf.yield" or is_pure(inner) for inner in op.children())
    return op.name in _PURE or op.name.startswith(_PURE_DIALECTS) or op.attrs.get("pure") is True


def mask_of(op: Op) -> Value | None:
    """The mask of a global load, store, asynchronous copy or atomic."""
    position = 1 if op.name == "tt.load" else 2
    if op.name in ("tt.load", "tt.store", "tt.atomic_rmw", "ttg.async_copy_global_to_local"):
        mask = next(iter(op.operands[position:]), None)
        if mask and is_integer(mask.type) and mask.type.bits == 1:
            return mask
    return None


def without_tokens(values: list[Value]) -> list[Value]:
    return [value for value in values if value.type != TOKEN]


def nested_operands(op: Op) -> list[Value]:
    """The operands of an op, and the values from outside it that its regions use."""
    if not op.regions:
        return op.operands
    inside = set(op.walk())
    used = (value for inner in op.walk_post_order() for value in inner.operands)
    return list(dict.fromkeys(value for value in used if value.home.region.op not in inside))


def constant_int(value: Value) -> int | None:
    """The value of a scalar integer or boolean constant."""
    if value.op and value.op.name == "arith.constant":
        literal = value.op.attrs["value"]
        return int(literal) if isinstance(literal, int) else None
    return None
