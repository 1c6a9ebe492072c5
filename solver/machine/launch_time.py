"""The time of a whole launch: a block's modelled work, corrected by its machine code, in waves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from ttsolve.compiler.binary import Binary
from ttsolve.compiler.machine_code import Counts
from ttsolve.ir.target import WARP_SIZE
from ttsolve.solver.machine.costs import SCHEDULERS
from ttsolve.solver.machine.gpu import Gpu
from ttsolve.solver.machine.occupancy import occupancy
from ttsolve.solver.machine.sharing import registers_for_blocks

_MACS_PER_WGMMA_COLUMN = 64 * 16
# What a pairing of loops is charged, beside the octaves by which two paired loops differ.
_LOOP_UNROLLED_AWAY, _LOOP_MISSING, _CODE_LEFT_OVER, _PER_OCTAVE_OF_INSTRUCTIONS = 0.4, 2, 0.3, 0.3


class Stretch(NamedTuple):
    """A loop's body, or all that is outside the loops. Cycles are for one execution."""

    executions: float
    alone: float
    """In a block that has the SM to itself. The next six are each unit's busy time."""
    issue: float
    sfu: float
    shared: float
    tensor: float
    l2: float
    dram: float
    shared_by_engines: float
    """The part of `shared` that copies and the tensor cores take, with no instruction for it."""
    round_trips: float
    """The waits for global memory that `alone` is taken to hold."""
    loaded_bytes: float = 0
    """By one thread, without TMA."""
    fixed_trips: float = 0
    """If they are a constant, LLVM may unroll the loop wholly."""


@dataclass(frozen=True)
class BlockWork:
    warps: int
    shared: int
    tmem: int
    registers: int
    """An estimate."""
    loops: tuple[Stretch, ...]
    rest: Stretch


@dataclass(frozen=True)
class LaunchTime:
    cycles: float
    blocks: int
    """On one SM at a time."""


def resident_blocks(gpu: Gpu, work: BlockWork, registers: int) -> int:
    most = occupancy(gpu, work.shared, work.tmem, work.warps).blocks
    counts = range(most, 1, -1)
    return next((n for n in counts if registers <= registers_for_blocks(gpu, work.warps, n)), 1)


def launch_time(gpu: Gpu, work: BlockWork, binary: Binary, grid: int) -> LaunchTime:
    """Of the busiest SM."""
    resident = min(resident_blocks(gpu, work, binary.registers), math.ceil(grid / gpu.sms))
    alone, busy, memory = _block(gpu, work, binary)

    def wave(blocks: float, launched: int) -> float:
        """SMs that have fewer blocks, or none, leave their share of the bandwidth to the others."""
        busiest = max(blocks * busy, memory * launched / gpu.sms)
        power = gpu.launch_sharpness
        # A single block's time already holds its work, so there only saturation adds to it.
        share = 1 - blocks**-power + gpu.launch_saturation
        return max(float((alone**power + share * busiest**power) ** (1 / power)), busiest)

    full, left = divmod(grid, resident * gpu.sms)
    cycles = gpu.launch_cycles + full * wave(resident, resident * gpu.sms)
    if left:
        even = math.ceil(left / gpu.sms)
        cycles += wave(even + bool(full) * gpu.last_wave_share * (resident - even), left)
    return LaunchTime(cycles, resident)


def _block(gpu: Gpu, work: BlockWork, binary: Binary) -> tuple[float, float, float]:
    """Its time alone, that of the SM's busiest unit, and that of its share of L2 or DRAM."""
    parts = [
        _corrected(gpu, work.warps, *each, binary.serialised)
        for each in _with_code(work.loops, work.rest, binary.loops, binary.rest, work.warps)
    ]
    alone, issue, sfu, shared, tensor, l2, dram = map(sum, zip(*parts, strict=True))
    memory = max(l2 / gpu.launch_l2_gain, dram)
    return gpu.block_start_cycles + alone, max(issue, sfu, shared, tensor), memory


def _corrected(
    gpu: Gpu, warps: int, model: Stretch, code: Counts, unrolled: int, serialised: bool
) -> list[float]:
    """`alone` and the six units, over all its executions."""
    groups = warps / SCHEDULERS
    issue = code.instructions * groups / unrolled
    stream = max(issue, code.stalls / unrolled)
    tensor = model.tensor
    waits = code.spills * gpu.spill_wait_cycles + code.short_waits * gpu.short_wait_cycles
    if code.wgmma_columns:  # warp groups that outnumber a tile's parts repeat each other's work
        by_size = code.wgmma_columns * _MACS_PER_WGMMA_COLUMN / gpu.tensor_macs
        tensor = max(tensor, groups * by_size / unrolled)
        waits += serialised * code.mmas * gpu.serialised_wgmma_cycles
    if code.round_trips:
        waits += (code.round_trips - unrolled * model.round_trips) * gpu.round_trip_cycles
    by_threads = code.shared_bytes * WARP_SIZE / gpu.shared_bandwidth
    by_threads += code.spills * gpu.spill_busy_cycles + code.accesses * gpu.access_busy_cycles
    shared = model.shared_by_engines + by_threads * warps / unrolled
    alone = gpu.interval_weight * (model.alone + tensor - model.tensor) + waits / unrolled
    alone += gpu.stream_weight * (stream - model.issue / min(groups, 1))
    alone += gpu.shared_weight * (shared - model.shared)
    alone = max(alone, stream, tensor, shared)
    cycles = alone, issue, model.sfu, shared, tensor, model.l2, model.dram
    return [model.executions * each for each in cycles]


@lru_cache(maxsize=1024)
def _with_code(
    loops: Sequence[Stretch], rest: Stretch, code: Sequence[Counts], other: Counts, warps: int
) -> list[tuple[Stretch, Counts, int]]:
    """The loops that have no code of their own join the rest, and so does code without a loop."""
    pairs = list(zip(loops, paired(loops, code, warps), strict=True))
    left_over = list(code)
    for _, pair in pairs:
        if pair:
            left_over.remove(pair[0])
    merged = [(rest, 1.0), *((loop, loop.fixed_trips or 1) for loop, pair in pairs if not pair)]
    issued = sum(part.executions * part.issue for part, _ in merged)
    executions = issued / sum(copies * part.issue for part, copies in merged) if issued else 1
    scaled = ([part.executions / executions * each for each in part[1:]] for part, _ in merged)
    whole = Stretch(executions, *map(sum, zip(*scaled, strict=True)))
    counts = Counts(*map(sum, zip(other, *left_over, strict=True)))
    return [*((loop, *pair) for loop, pair in pairs if pair), (whole, counts, 1)]


_Pair = tuple[Counts, int] | None


def paired(loops: Sequence[Stretch], code: Sequence[Counts], warps: int) -> tuple[_Pair, ...]:
    """For each loop, its machine code and how many iterations that holds.

    The order is kept, but LLVM may unroll a loop wholly, or add one for the odd iterations.
    """

    @cache
    def cheapest(at: int, code_at: int) -> tuple[float, tuple[_Pair, ...]]:
        if at == len(loops):
            return _CODE_LEFT_OVER * (len(code) - code_at), ()
        cost, later = cheapest(at + 1, code_at)
        missing = _LOOP_UNROLLED_AWAY if loops[at].fixed_trips else _LOOP_MISSING
        ways: list[tuple[float, tuple[_Pair, ...]]] = [(cost + missing, (None, *later))]
        if code_at < len(code):
            cost, later = cheapest(at, code_at + 1)
            ways.append((cost + _CODE_LEFT_OVER, later))
            if bool(code[code_at].mmas) == bool(loops[at].tensor):
                unrolled, unlikeness = _compared(loops[at], code[code_at], warps)
                cost, later = cheapest(at + 1, code_at + 1)
                ways.append((cost + unlikeness, ((code[code_at], unrolled), *later)))
        return min(ways, key=lambda way: way[0])

    return cheapest(0, 0)[1]


def _compared(loop: Stretch, code: Counts, warps: int) -> tuple[int, float]:
    """A thread's loads show how often a loop was unrolled, unless LLVM dropped loads."""
    octaves = 0.0
    if loop.loaded_bytes and code.loaded_bytes:
        octaves = math.log2(code.loaded_bytes / loop.loaded_bytes)
    doublings = max(round(octaves), 0)
    issue = code.instructions * warps / SCHEDULERS / 2**doublings
    instructions = abs(math.log2(issue / max(loop.issue, 1)))
    return 2**doublings, min(abs(octaves - doublings), 1) + _PER_OCTAVE_OF_INSTRUCTIONS * instructions
