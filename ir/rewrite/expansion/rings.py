"""A ring in shared memory, with an mbarrier for each slot that is full and each that is free.

The n-th tile that goes through a ring takes its n-th turn: slot `n % slots`, in phase `n / slots`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ttsolve.ir import effects, layouts, ops
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.rewrite.retyping import with_shape
from ttsolve.ir.target import WARP_SIZE
from ttsolve.ir.types import I32, OpaqueType

_BARRIERS = (
    "!ttg.memdesc<{}x1xi64, #ttg.swizzled_shared<{{vec = 1, perPhase = 1, maxPhase = 1, "
    "order = [0]}}>, #ttg.shared_memory, mutable>"
)
_LOWERED_BARRIER = OpaqueType("!llvm.struct<(ptr<3>, i32)>")
# Triton puts a block barrier beside its own mbarrier ops, which would keep all warps in step.
_WAIT = (
    "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$1], $2; "
    "@!done bra.uni again; }"
)
_ARRIVE = (
    "{ .reg .pred one; bar.warp.sync -1; elect.sync _|one, -1; "
    "@one mbarrier.arrive.shared::cta.b64 _, [$1]; }"
)


def fence(builder: KernelBuilder) -> None:
    builder.spell(f"{effects.FENCE} {{bCluster = false}}")


@dataclass(frozen=True)
class RingMemory:
    tiles: Value
    full: Value
    free: Value | None
    """Only if a producer fills it. Otherwise a block barrier comes before each refill."""

    @staticmethod
    def allocate(
        builder: KernelBuilder, load: Op, slots: int, filling_warps: int, reading_warps: int | None
    ) -> RingMemory:
        def barriers(arrivals: int) -> Value:
            array = builder.spell(f"%v = ttg.local_alloc : () -> {_BARRIERS.format(slots)}").result
            for slot in range(slots):
                builder.init_barrier(builder.memdesc_index(array, slot), arrivals)
            return array

        slot_type = load.users[0].result.type
        return RingMemory(
            builder.local_alloc(with_shape(slot_type, (slots, *slot_type.shape))),
            barriers(1 if load.name in ops.DESCRIPTOR_LOADS else filling_warps * WARP_SIZE),
            barriers(reading_warps) if reading_warps else None,
        )

    @property
    def slots(self) -> int:
        return self.tiles.type.shape[0]

    def deallocate(self, builder: KernelBuilder) -> None:
        """An mbarrier that keeps its bytes to the kernel's end need not be invalidated."""
        builder.spell(f"ttg.local_dealloc %0 : {self.tiles.type}", self.tiles)
        ends_the_kernel = builder.block.terminator.name == "tt.return"
        last = KernelBuilder.at_end(builder.block) if ends_the_kernel else builder
        for array in filter(None, (self.full, self.free)):
            for slot in () if ends_the_kernel else range(self.slots):
                builder.inval_barrier(builder.memdesc_index(array, slot))
            last.spell(f"ttg.local_dealloc %0 : {array.type}", array)

    def tile(self, builder: KernelBuilder, turn: Value) -> Value:
        return self._at(builder, self.tiles, turn)

    def fill(self, builder: KernelBuilder, load: Op, address: Sequence[Value], turn: Value) -> None:
        tile, full = self.tile(builder, turn), self._at(builder, self.full, turn)
        if load.name in ops.DESCRIPTOR_LOADS:
            builder.barrier_expect(full, tile.type.bytes)
            builder.tma_load(address[0], address[1:], tile, full)
            return
        copy = builder.async_copy(address[0], tile, *address[1:]).op
        assert copy
        # The addresses may be in another layout than the load's, with fewer elements side by side.
        held = max(layouts.layout_of(address[0].type).contiguous)
        copy.set_attr("contiguity", min(load.attrs["contiguity"], held))
        builder.async_copy_arrive(full)

    def wait_until_full(self, builder: KernelBuilder, turn: Value) -> None:
        full, phase = self._at(builder, self.full, turn), self._phase(builder, turn)
        if self.free:
            builder.inline_asm(_WAIT, "=r,r,r", [_address(builder, full), phase])
        else:
            builder.wait_barrier(full, phase)

    def wait_until_free(self, builder: KernelBuilder, turn: Value) -> None:
        """A fresh mbarrier counts the phase before its first as complete."""
        assert self.free
        phase = builder.arith("xori", self._phase(builder, turn), 1)
        builder.wait_barrier(self._at(builder, self.free, turn), phase)

    def release(self, builder: KernelBuilder, turn: Value) -> None:
        """Each warp says for itself that it has read the slot."""
        assert self.free
        builder.inline_asm(_ARRIVE, "=r,r", [_address(builder, self._at(builder, self.free, turn))])

    def _at(self, builder: KernelBuilder, array: Value, turn: Value) -> Value:
        return builder.memdesc_index(array, builder.arith("remui", turn, self.slots))

    def _phase(self, builder: KernelBuilder, turn: Value) -> Value:
        return builder.arith("andi", builder.arith("divui", turn, self.slots), 1)


def _address(builder: KernelBuilder, barrier: Value) -> Value:
    lowered = builder.create("builtin.unrealized_conversion_cast", [barrier], [_LOWERED_BARRIER])
    pointer = builder.spell(f"%v = llvm.extractvalue %0[0] : {_LOWERED_BARRIER}", lowered.result)
    pointer.result.type = OpaqueType("!llvm.ptr<3>")
    return builder.create("llvm.ptrtoint", pointer.results, [I32]).result
