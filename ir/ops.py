"""Kinds of op, and the parts of an op. What each does to memory is in `effects`."""

from __future__ import annotations

from ttsolve.ir import effects
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import TOKEN, is_integer


def _named(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


def _of_amd(names: str) -> frozenset[str]:
    return _named("amdg", names) | _named("amdgpu", names)


DESCRIPTOR_LOADS = _named("tt", "descriptor_load descriptor_gather")
DESCRIPTOR_STORES = _named("tt", "descriptor_store descriptor_scatter descriptor_reduce")
LOADS = DESCRIPTOR_LOADS | {"tt.load"}
ATOMICS = _named("tt", "atomic_rmw atomic_cas atomic_load atomic_store atomic_poll")
ALLOCS = frozenset({"ttg.local_alloc", "ttng.tmem_alloc"})
MMAV5 = _named("ttng", "tc_gen5_mma tc_gen5_mma_scaled")
DOTS = MMAV5 | {"tt.dot", "tt.dot_scaled", "ttng.warp_group_dot"}
BARRIERS = _of_amd("cond_barrier") | _named("rocdl", "barrier s.barrier")
BARRIERS |= {"gpu.barrier", "ttg.barrier", "ttg.local_barrier"}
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
# AMD's accesses through one scalar pointer and a tensor of offsets.
BUFFER_LOADS = _of_amd("buffer_load")
BUFFER_COPIES = _of_amd("buffer_load_to_local")
BUFFER_STORES = _of_amd("buffer_store")
BUFFER_ATOMICS = _of_amd("buffer_atomic_rmw buffer_atomic_cas")
TMA_LOADS = _named("ttng", "async_tma_copy_global_to_local async_tma_gather")


def is_known(name: str) -> bool:
    return effects.named(name) is not None


def is_pure(op: Op) -> bool:
    """Whether the op touches no memory, so that only its operands order it."""
    if op.name in ("scf.for", "scf.if"):
        return all(inner.name == "scf.yield" or is_pure(inner) for inner in op.children())
    return effects.of(op).pure or op.attrs.get("pure") is True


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
