"""How many blocks of a kernel an SM holds at once, as far as TTGIR can tell.

Registers may allow fewer, but only `ptxas` knows how many a thread needs.
"""

from __future__ import annotations

from dataclasses import dataclass

from ttsolve.solver.machine.gpu import Gpu


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    """0 if the kernel does not fit."""
    limited_by: str
    """"shared memory", "tensor memory", "warps" or "blocks"."""
    bytes_to_next: int | None
    """The shared memory to save for one more block; `None` if that would not be enough."""
    bytes_to_spare: int | None
    """The shared memory that can be added without losing a block."""


def shared_for_blocks(gpu: Gpu, blocks: int) -> int:
    """The most that each of this many blocks may use."""
    granule = gpu.target.shared_granule
    return gpu.shared_per_sm // blocks // granule * granule - gpu.shared_reserved_per_block


def occupancy(gpu: Gpu, shared: int, tmem: int, warps: int, limit: int | None = None) -> Occupancy:
    """`limit` is the shared memory allowed to one block, by default the GPU's."""
    per_block = gpu.shared_per_block if limit is None else limit

    def allowed(blocks: int) -> int:
        return per_block if blocks == 1 else min(shared_for_blocks(gpu, blocks), per_block)

    others = {"warps": gpu.warps_per_sm // max(warps, 1), "blocks": gpu.blocks_per_sm}
    if tmem:
        others = {"tensor memory": gpu.tmem_columns // tmem, **others}
    most = min(others.values())
    blocks = max((count for count in range(1, most + 1) if shared <= allowed(count)), default=0)
    can_gain = blocks < most and allowed(blocks + 1) >= 0
    return Occupancy(
        blocks=blocks,
        limited_by="shared memory" if blocks < most else min(others, key=others.__getitem__),
        bytes_to_next=shared - allowed(blocks + 1) if can_gain else None,
        bytes_to_spare=allowed(blocks) - shared if blocks else None,
    )
