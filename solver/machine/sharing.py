"""How many blocks can share an SM, and what they gain by it."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.ir.problems.schedule import WEIGHT_SCALE, OccupancyLevel
from ttsolve.ir.target import WARP_SIZE
from ttsolve.solver.machine.costs import SCHEDULERS
from ttsolve.solver.machine.gpu import Gpu
from ttsolve.solver.machine.occupancy import shared_for_blocks

MOST_REGISTERS = 255
_REGISTER_GRANULE = 8
_BLOCK_COUNTS = (2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_TANGENTS = (0.3, 0.55, 0.8, 1.2, 2.2, 5)
# The estimate's distance above a limit, in typical errors, and the chance of keeping to the limit.
# ptxas works to get under a limit that it is near, so the odds are better than even.
_CHANCES = ((-0.5, 1.0), (0.5, 0.7), (1.25, 0.3))
# A block that writes in a loop does in turn what others would do side by side: a scan over a
# sequence, or a persistent kernel. Such kernels are launched with few blocks.
_CHANCE_OF_LARGE_GRID = {False: 0.75, True: 0.2}

_Line = tuple[float, float]


def registers_for_blocks(gpu: Gpu, warps: int, blocks: int) -> int:
    """The most that a thread may use. Each scheduler has its own quarter of the register file."""
    per_scheduler = -(-warps * blocks // SCHEDULERS)
    share = gpu.registers_per_sm // SCHEDULERS // per_scheduler // WARP_SIZE
    return min(share - share % _REGISTER_GRANULE, MOST_REGISTERS)


def occupancies(
    gpu: Gpu,
    warps: int,
    grid: int | None,
    registers: range,
    least_shared: int,
    writes_in_loop: bool,
    cap: int = MOST_REGISTERS,
) -> Iterator[OccupancyLevel]:
    """The levels within reach of schedules that need `registers`, by the estimate.

    Where the estimate is near a limit, ptxas may or may not keep to it, so the gain is discounted.
    So it is if the grid is unknown, since that may be too small to give an SM a second block.
    A limit that the kernel's `maxnreg` keeps to is certain.
    """
    most = min(gpu.warps_per_sm // warps, gpu.blocks_per_sm)
    if grid is not None:
        most = min(most, -(-grid // gpu.sms))
    filled = _CHANCE_OF_LARGE_GRID[writes_in_loop] if grid is None else 1
    alone = _tangents(gpu, 1)
    fewer, fewer_weights = 1, alone
    for blocks in sorted({count for count in (*_BLOCK_COUNTS, most) if 1 < count <= most}):
        shared, tmem = shared_for_blocks(gpu, blocks), gpu.tmem_columns // blocks
        limit = registers_for_blocks(gpu, warps, blocks)
        weights = _tangents(gpu, blocks)
        for errors, chance in _CHANCES if shared >= least_shared else ():
            allowed = round(limit * (1 + errors * gpu.registers_error))
            if cap < MOST_REGISTERS and cap <= limit:
                allowed = max(allowed, registers[-1])
            if allowed >= registers.start:
                yield OccupancyLevel(
                    blocks=blocks if chance > 0.5 else fewer,
                    shared=shared,
                    tmem=tmem and 1 << tmem.bit_length() - 1,
                    registers=allowed,
                    weights=_scaled(_mixed(_mixed(weights, fewer_weights, chance), alone, filled)),
                )
            if allowed >= registers[-1]:
                break
        fewer, fewer_weights = blocks, weights


def weights_of_consumers(
    gpu: Gpu, blocks: int, consumers: int, grid: int | None, writes_in_loop: bool
) -> tuple[tuple[int, int], ...]:
    """For blocks whose warp groups each go at their own pace, and so fill each other's waits."""
    many, one = (
        [(a * consumers, b) for a, b in _tangents(gpu, count * consumers)] for count in (blocks, 1)
    )
    return _scaled(_mixed(many, one, _CHANCE_OF_LARGE_GRID[writes_in_loop] if grid is None else 1))


def weights_of(gpu: Gpu, blocks: int) -> tuple[tuple[int, int], ...]:
    return _scaled(_tangents(gpu, blocks))


def _tangents(gpu: Gpu, blocks: int) -> list[_Line]:
    """An iteration's cost, as the largest of a few linear functions of `alone` and `busy`.

    It is a p-norm of `alone / blocks` and `busy`. A single block's `alone` already holds its work,
    so there `busy` adds only what saturation costs.
    """
    power = gpu.overlap_sharpness
    share = (1 - blocks**-power + gpu.saturation) ** (1 / power)
    # Even a saturated unit loses a little to each stall.
    lines = [(1 / blocks, 0.0), (gpu.stall_loss / blocks, 1.0)]
    for ratio in _TANGENTS:
        norm = (ratio**power + 1) ** (1 / power)
        lines.append(((ratio / norm) ** (power - 1) / blocks, share * (1 / norm) ** (power - 1)))
    return lines


def _mixed(lucky: list[_Line], unlucky: list[_Line], chance: float) -> list[_Line]:
    return [
        (chance * a + (1 - chance) * c, chance * b + (1 - chance) * d)
        for (a, b), (c, d) in zip(lucky, unlucky, strict=True)
    ]


def _scaled(lines: list[_Line]) -> tuple[tuple[int, int], ...]:
    return tuple((round(WEIGHT_SCALE * a), round(WEIGHT_SCALE * b)) for a, b in lines)
