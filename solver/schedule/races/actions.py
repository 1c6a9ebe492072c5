"""What an op does to on-chip memory and to the order between warps."""

from __future__ import annotations

import re
from enum import Enum, auto

from ttsolve.ir import effects, ops
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import MemDescType


class Action(Enum):
    ALLOC = auto()
    DEALLOC = auto()
    LOAD = auto()
    STORE = auto()
    COPY = auto()
    COPY_COMMIT = auto()
    COPY_WAIT = auto()
    COPY_ARRIVE = auto()
    TMA_LOAD = auto()
    TMA_STORE = auto()
    TMA_STORE_WAIT = auto()
    WGMMA = auto()
    WGMMA_WAIT = auto()
    MMA = auto()
    MMA_COMMIT = auto()
    INIT = auto()
    INVALIDATE = auto()
    EXPECT = auto()
    ARRIVE = auto()
    WARP_ARRIVE = auto()
    WAIT = auto()
    BLOCK_BARRIER = auto()
    NAMED_BARRIER = auto()
    FENCE = auto()
    FORK = auto()
    UNKNOWN = auto()


_NAMES = {
    Action.ALLOC: ops.ALLOCS,
    Action.DEALLOC: {"ttg.local_dealloc"},
    Action.LOAD: {"ttg.local_load", "ttg.local_gather", "ttng.tmem_load"},
    Action.STORE: {"ttg.local_store", "ttg.local_scatter", "ttng.tmem_store"},
    Action.COPY: {"ttg.async_copy_global_to_local"},
    Action.COPY_COMMIT: {"ttg.async_commit_group"},
    Action.COPY_WAIT: {"ttg.async_wait"},
    Action.COPY_ARRIVE: {"ttng.async_copy_mbarrier_arrive"},
    Action.TMA_LOAD: ops.TMA_LOADS,
    Action.TMA_STORE: {
        "ttng.async_tma_copy_local_to_global",
        "ttng.async_tma_scatter",
        "ttng.async_tma_reduce",
    },
    Action.TMA_STORE_WAIT: {"ttng.async_tma_store_wait"},
    Action.WGMMA: {"ttng.warp_group_dot"},
    Action.WGMMA_WAIT: {"ttng.warp_group_dot_wait"},
    Action.MMA: ops.MMAV5 | {"ttng.tmem_copy"},
    Action.MMA_COMMIT: {"ttng.tc_gen5_commit"},
    Action.INIT: {"ttng.init_barrier"},
    Action.INVALIDATE: {"ttng.inval_barrier"},
    Action.EXPECT: {"ttng.barrier_expect"},
    Action.ARRIVE: {"ttng.arrive_barrier"},
    Action.WAIT: {effects.BARRIER_WAIT},
    Action.BLOCK_BARRIER: ops.BARRIERS,
    Action.FENCE: {effects.FENCE},
    Action.FORK: {"ttg.warp_specialize"},
}
_BY_NAME = {name: action for action, names in _NAMES.items() for name in names}

FILLS = (Action.COPY, Action.TMA_LOAD)
READS = (Action.LOAD, Action.WGMMA, Action.MMA, Action.TMA_STORE)
ASYNCHRONOUS = (*FILLS, Action.WGMMA, Action.MMA, Action.TMA_STORE)
ADDRESS_CASTS = ("builtin.unrealized_conversion_cast", "llvm.extractvalue", "llvm.ptrtoint")
"""The steps from an mbarrier to the address that inline PTX takes."""
NAMED_BARRIER = re.compile(r"\bbar(?:rier)?\.(sync|arrive)\s+(\d+),\s*(\d+)")

_TOUCHES_ON_CHIP = re.compile(r"mbarrier|\.shared|\bbar(rier)?\.(?!warp)|cp\.async|wgmma|tcgen05")
_ONLY_PASS_BUFFERS_ON = (
    ops.MEMDESC_VIEWS
    | ops.TERMINATORS
    | {*ADDRESS_CASTS, "scf.for", "scf.while", "arith.select", "ttng.tmem_wait"}
)


def action_of(op: Op) -> Action | None:
    if op.name == "tt.elementwise_inline_asm":
        return _of_assembly(op)
    if op.name in _BY_NAME or op.name in _ONLY_PASS_BUFFERS_ON:
        return _BY_NAME.get(op.name)
    return Action.UNKNOWN if any(map(is_buffer, op.operands)) else None


def _of_assembly(op: Op) -> Action | None:
    text = op.attrs.get("asm_string", "")
    count = len(_TOUCHES_ON_CHIP.findall(text.replace(".shared", "")))
    if count == 1 and not op.attrs.get("pure"):
        if "mbarrier.try_wait.parity" in text and len(op.operands) == 2:
            return Action.WAIT
        # Only the warp's barrier orders the other lanes' reads before the one lane's arrival.
        for_a_warp = all(x in text for x in ("bar.warp.sync", "elect.sync", "mbarrier.arrive"))
        if for_a_warp and len(op.operands) == 1:
            return Action.UNKNOWN if "expect_tx" in text else Action.WARP_ARRIVE
        if NAMED_BARRIER.search(text):
            return Action.NAMED_BARRIER
    if "fence.proxy.async" in text and not count:
        return Action.FENCE
    return Action.UNKNOWN if _TOUCHES_ON_CHIP.search(text) else None


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, MemDescType)


def in_tmem(value: Value) -> bool:
    return isinstance(value.type, MemDescType) and value.type.in_tmem


def is_mbarrier(value: Value) -> bool:
    return is_buffer(value) and value.type.bits == 64 and value.type.elements == 1


def tile_of(op: Op) -> Value:
    """The buffer that a copy, load or store moves data to or from."""
    return next(value for value in op.operands if is_buffer(value))


def mma_operands(op: Op) -> tuple[list[Value], Value, list[Value]]:
    """The inputs of an MMAv5 or a copy to TMEM, its output, and the mbarriers that it signals."""
    buffers = [value for value in op.operands if is_buffer(value)]
    tiles = [value for value in buffers if not is_mbarrier(value)]
    output = tiles.pop(2 if op.name in ops.MMAV5 else 1)
    return tiles, output, [value for value in buffers if is_mbarrier(value)]


def is_synchronous_mma(op: Op) -> bool:
    return op.name in ops.MMAV5 and not op.attrs.get("is_async") and not mma_operands(op)[2]
