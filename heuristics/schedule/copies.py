"""Whether a load can become an asynchronous copy to shared memory, and with which layout."""

from __future__ import annotations

import copy
import re
from dataclasses import replace
from functools import cache

from ttsolve.heuristics.axis import AxisClaims, infer_axis_info
from ttsolve.heuristics.memory.buffer_sizes import buffer_bytes
from ttsolve.heuristics.schedule.versions import SWITCHES
from ttsolve.ir import layouts, ops
from ttsolve.ir.attributes import Dense, DialectAttr
from ttsolve.ir.core import Module, Op, Value
from ttsolve.ir.types import MemDescType, TensorDescType, Type

LEAST_COPY_BYTES = 4
TMA_ALIGNMENT = 128
_BANK_ROW_BITS = 1024
_MMA_ROWS = 8


class _Incompatible(Exception):
    """The users of a value want different swizzles."""


class Copies:
    """Answers about the loads of one module, under one rule set."""

    def __init__(self, module: Module, rules: str, several_mmas: bool = False) -> None:
        """`several_mmas` is `ENABLE_MMA_V5_ATT_PIPELINE=1`, which became the default in 3.4."""
        self.module = module
        self.rules = rules
        self.switches = (
            replace(SWITCHES[rules], several_mmas=True) if several_mmas else SWITCHES[rules]
        )
        self._refusals: dict[Op, str | None] = {}
        self._observed: dict[Op, bool] = {}
        self._axis_info = cache(lambda: infer_axis_info(module, rules))

    @property
    def _axis(self) -> AxisClaims:
        return self._axis_info()

    def observe(self, load: Op, *, has_ring: bool) -> None:
        """The compiler did run this load ahead, in a ring or in registers, whatever the rules."""
        self._observed[load] = has_ring

    def without_observations(self) -> Copies:
        other = copy.copy(self)
        other._observed = {}
        return other

    def vector_bytes(self, load: Op) -> int:
        """The bytes that each thread is known to be able to fetch at once, mask included."""
        elements = self._axis.pointer_vector_size(load.operands[0])
        if mask := ops.mask_of(load):
            elements = min(elements, self._axis.mask_alignment(mask))
        # A load that was recovered from a copy has the compiler's own figure.
        width = max(elements, load.attrs.get("contiguity", 0)) * load.result.type.bits // 8
        return max(width, LEAST_COPY_BYTES) if self._observed.get(load) else width

    def refusal(self, load: Op) -> str | None:
        """Why Triton's heuristic will not pipeline this load."""
        if self._observed.get(load):
            return None
        if load not in self._refusals:
            self._refusals[load] = self._refuse(load)
        return self._refusals[load]

    def misalignment(self, load: Op) -> str | None:
        """Why a TMA load can have no second slot. A swizzle's pattern must start anew in each."""
        if load.name not in ops.DESCRIPTOR_LOADS:
            return None
        slot = self.slot_type(load)
        swizzle = self.shared_layout(load).get("swizzlingByteWidth", 0)
        size, needed = buffer_bytes(slot), max(TMA_ALIGNMENT, _MMA_ROWS * swizzle)
        if size % needed == 0:
            return None
        return f"its slots have {size} bytes, and TMA needs each to start on a multiple of {needed}"

    def _refuse(self, load: Op) -> str | None:
        if load.name in ops.DESCRIPTOR_LOADS:
            return self.misalignment(load) if self.switches.checks_tma_alignment else None
        if not load.result.type.shape and not self.switches.scalar_loads:
            return "it loads a scalar"
        if (width := self.vector_bytes(load)) < LEAST_COPY_BYTES:
            return self._too_small(load, width)
        stored = set(_stored_layouts(load))
        try:
            self._swizzle_for_users(load.result)
        except _Incompatible:
            return "its users want different layouts in shared memory"
        if len(stored) > 1:
            return "it is stored to shared memory in different layouts"
        if stored and not self.is_wide_enough(load):
            return f"under {LEAST_COPY_BYTES} bytes stay contiguous in the shared-memory layout"
        return None

    def _too_small(self, load: Op, width: int) -> str:
        unmasked = self._axis.pointer_vector_size(load.operands[0]) * load.result.type.bits // 8
        culprit = "its mask" if unmasked >= LEAST_COPY_BYTES else "its address"
        return (
            f"{culprit} allows only {width}-byte accesses, "
            f"and an asynchronous copy needs {LEAST_COPY_BYTES}"
        )

    def is_wide_enough(self, load: Op) -> bool:
        """Whether the two layouts, registers and shared memory, allow an asynchronous copy."""
        tile = load.result.type
        if load in self._observed:
            return self._observed[load]
        if load.name in ops.DESCRIPTOR_LOADS:
            return self.refusal(load) is None
        if not tile.shape:
            return self.switches.scalar_loads and tile.bytes >= LEAST_COPY_BYTES
        return layouts.copy_vector_bytes(tile, self.shared_layout(load)) >= LEAST_COPY_BYTES

    def is_asynchronous(self, load: Op) -> bool:
        """Whether a load that runs ahead gets a ring; otherwise it waits in registers."""
        if load.name == "tt.load" and self.switches.lowering_checks_axis_info:
            return self.vector_bytes(load) >= LEAST_COPY_BYTES and self.is_wide_enough(load)
        return self.is_wide_enough(load)

    def shared_layout(self, load: Op) -> DialectAttr:
        """The layout of a slot of the load's ring."""
        source, tile = load.operands[0].type, load.result.type
        if isinstance(source, TensorDescType) and source.block.encoding:
            return _with_rank_of(tile, source.block.encoding)
        if stored := _stored_layouts(load):
            return stored[0]
        try:
            wanted = self._swizzle_for_users(load.result)
        except _Incompatible:
            wanted = None
        return wanted or _swizzled(1, 1, 1, layouts.order(tile) if tile.shape else (0,))

    def slot_type(self, load: Op) -> MemDescType:
        shape, layout = load.result.type.shape or (1,), self.shared_layout(load)
        return MemDescType(shape, load.result.type.scalar, layout, "ttg.shared_memory", True, shape)

    def absorbed_allocs(self, load: Op) -> list[Op]:
        """The `local_alloc`s that a ring makes needless, since their users read the slot."""
        if not fills_with_zeros(load):
            return []
        layout = self.shared_layout(load)
        allocs = (user for user in load.users if user.name == "ttg.local_alloc")
        return [alloc for alloc in allocs if alloc.result.type.encoding == layout]

    def needs_wgmma_slot(self, load: Op) -> bool:
        """A wgmma that reads straight from the ring still holds a slot in the next iteration."""
        pending = self.absorbed_allocs(load) if len(load.users) == 1 else []
        while pending:
            users = pending.pop().users
            if any(user.name == "ttng.warp_group_dot" for user in users):
                return True
            pending += [
                user
                for user in users
                if user.name in ops.MEMDESC_VIEWS
                and (self.switches.follows_shared_views or len(user.users) == 1)
            ]
        return False

    def _swizzle_for_users(self, value: Value) -> DialectAttr | None:
        """The one swizzle that suits all users, if all of them lead to dots from registers."""
        agreed = None
        # MLIR lists the latest use first, and the first use that does not fit ends the search.
        for user in reversed(value.users):
            wanted = self._swizzle_for(value, user) if len(user.results) == 1 else None
            if wanted is None:
                return None
            if agreed not in (None, wanted):
                raise _Incompatible
            agreed = wanted
        return agreed

    def _swizzle_for(self, value: Value, user: Op) -> DialectAttr | None:
        result = user.result.type
        if not result.encoding:
            return None
        if isinstance(result, MemDescType):
            swizzled = result.encoding.kind == "ttg.swizzled_shared"
            return result.encoding if swizzled and self._swizzle_for_users(user.result) else None
        if user.name not in ("ttg.local_load", "ttg.convert_layout"):
            return None
        if result.encoding.kind == "ttg.dot_op":
            order = layouts.order(value.type)
            if result.encoding["parent"].kind != "ttg.nvidia_mma":
                return _swizzled(1, 1, 1, order)
            return _for_mma(result.encoding["opIdx"], result.encoding["kWidth"], value.type, order)
        return _for_mma_like(result) if self.switches.dot_like_layouts else None


def fills_with_zeros(load: Op) -> bool:
    """Whether masked elements get the zero that a copy fills in."""
    if load.name != "tt.load" or len(load.operands) < 3:
        return True
    maker = load.operands[2].op
    literal = maker.attrs["value"] if maker and maker.name == "arith.constant" else None
    return (any(literal.values) if isinstance(literal, Dense) else literal) in (0, False)


def _stored_layouts(load: Op) -> list[DialectAttr]:
    allocs = (user for user in reversed(load.users) if user.name == "ttg.local_alloc")
    return [alloc.result.type.encoding for alloc in allocs if alloc.result.type.encoding]


def _with_rank_of(tile: Type, layout: DialectAttr) -> DialectAttr:
    """A descriptor's layout for a load that drops the block's leading dimensions of size 1."""
    if layout.get("rank", len(tile.shape)) == len(tile.shape):
        return layout
    params = {key: value for key, value in layout.params.items() if key != "rank"}
    rank = "" if len(tile.shape) == 2 else f", rank = {len(tile.shape)}"
    params |= {"rank": len(tile.shape)} if rank else {}
    return DialectAttr(layout.kind, params, re.sub(r", rank = \d+", rank, layout.text))


def _swizzled(vector: int, per_phase: int, phases: int, order: tuple[int, ...]) -> DialectAttr:
    params = {"vec": vector, "perPhase": per_phase, "maxPhase": phases, "order": order}
    spelt = f"vec = {vector}, perPhase = {per_phase}, maxPhase = {phases}, order = {list(order)}"
    return DialectAttr("ttg.swizzled_shared", params, f"#ttg.swizzled_shared<{{{spelt}}}>")


def _for_mma(operand: int, k_width: int, tile: Type, order: tuple[int, ...]) -> DialectAttr:
    """The swizzle under which a warp reads an MMA's 8-row tile without bank conflicts."""
    vector, rows = 4 * k_width, _MMA_ROWS
    if order[0] != len(order) - 1 - operand:
        vector, rows = rows, vector
    per_phase = max(_BANK_ROW_BITS // (tile.bits * layouts.shape_per_cta(tile)[order[0]]), 1)
    phases = max(min(rows, _BANK_ROW_BITS // (vector * tile.bits)), 1)
    return _swizzled(vector, per_phase, max(phases // per_phase, 1), order)


def _for_mma_like(tile: Type) -> DialectAttr | None:
    """The same, for a layout whose lanes lie as an MMA operand's do: 4 along K, 8 across."""
    layout, rank = layouts.layout_of(tile), len(tile.shape)
    order = layout.order("lane")
    if rank < 2 or set(order[:2]) != {rank - 1, rank - 2}:
        return None
    k_width = layout.contiguous[order[0]]
    along, across = layout.stride(order[0]) * k_width, layout.stride(order[1])
    if layout["lane"] != (along, 2 * along, across, 2 * across, 4 * across):
        return None
    return _for_mma(rank - 1 - order[0], k_width, tile, order)
