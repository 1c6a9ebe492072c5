"""How many blocks can share an SM, and what they gain by it."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.ir.schedule_problem import WEIGHT_SCALE, Occupancy
from ttsolve.solver.gpu import Gpu
from ttsolve.solver.occupancy import shared_for_blocks
from ttsolve.solver.pipeline.costs import SCHEDULERS, WARP

MOST_REGISTERS = 255
_REGISTER_GRANULE = 8
_BLOCK_COUNTS = (2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_TANGENTS = (0.4, 0.7, 1.0, 1.4, 2.5)


def registers_for_blocks(gpu: Gpu, warps: int, blocks: int) -> int:
    """The most that a thread may use. Each scheduler has its own quarter of the register file."""
    per_scheduler = -(-warps * blocks // SCHEDULERS)
    share = gpu.registers_per_sm // SCHEDULERS // per_scheduler // WARP
    return min(share - share % _REGISTER_GRANULE, MOST_REGISTERS)


def occupancies(gpu: Gpu, warps: int, grid: int | None) -> Iterator[Occupancy]:
    most = min(gpu.warps_per_sm // warps, gpu.blocks_per_sm)
    if grid is not None:
        most = min(most, -(-grid // gpu.sms))
    for blocks in sorted({count for count in (*_BLOCK_COUNTS, most) if 1 < count <= most}):
        tmem = gpu.tmem_columns // blocks
        yield Occupancy(
            blocks=blocks,
            shared=shared_for_blocks(gpu, blocks),
            tmem=tmem and 1 << tmem.bit_length() - 1,
            registers=registers_for_blocks(gpu, warps, blocks),
            weights=tuple(_tangents(gpu.overlap_sharpness, blocks)),
        )


def _tangents(power: float, blocks: int) -> Iterator[tuple[int, int]]:
    """The p-norm of `alone / blocks` and `busy`, as the largest of a few linear functions."""
    yield from ((round(WEIGHT_SCALE / blocks), 0), (0, WEIGHT_SCALE))
    for ratio in _TANGENTS:
        norm = (ratio**power + 1) ** (1 / power)
        slopes = (ratio / norm) ** (power - 1) / blocks, (1 / norm) ** (power - 1)
        yield round(WEIGHT_SCALE * slopes[0]), round(WEIGHT_SCALE * slopes[1])
