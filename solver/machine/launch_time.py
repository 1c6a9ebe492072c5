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
_UNROLLED_TRIPS = 16
_LOOP_UPKEEP = 64  # instructions for counters and barriers, which the IR does not show
# Assumed: what a pairing of loops is charged, beside the octaves by which two paired loops differ.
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
    skipped: float = 0
    """The share of its instructions that are in branches which it rarely takes."""


@dataclass(frozen=True)
class BlockWork:
    warps: int
    shared: int
    tmem: int
    registers: int
    """An estimate."""
    loops: tuple[Stretch, ...]
    rest: Stretch
    total: int = 0
    """The timing model's total cycles of the loops."""


@dataclass(frozen=True)
class LaunchCosts:
    """All fitted on an H200, by benchmarks/published/fit.py. Other GPUs borrow them."""

    launch_cycles: float = 6270
    """From a launch to its first block, and from its last block to its end."""
    block_cycles: float = 254
    """To start a block."""
    interval_weight: float = 0.759
    """Of the timing model's interval, which holds some of the waits below already."""
    stream_weight: float = 0.729
    """How much shows of instructions and stalls beyond, or short of, those modelled."""
    shared_weight: float = 1
    """The same for the traffic in shared memory."""
    round_trip_cycles: float = 222
    """For each wait for global memory beyond those modelled."""
    short_wait_cycles: float = 6.23
    """For each barrier, and each wait for shared memory or a shuffle."""
    spill_wait_cycles: float = 14.9
    """What an instruction that spills or reloads a register adds to its warp's time."""
    spill_busy_cycles: float = 1
    """For how long it occupies the L1 cache."""
    access_busy_cycles: float = 1.84
    """The same for a global access, however narrow."""
    serialised_wgmma_cycles: float = 18.1
    """The wait after each wgmma that ptxas has serialised."""
    l2_gain: float = 1.2
    """How much faster L2 is than the timing model has it."""
    overlap_sharpness: float = 1.87
    saturation: float = 0.136
    """These two are as in `Gpu`, for whole blocks."""
    last_wave_share: float = 0.542
    """How far the last wave takes as long as a full one: the first SMs to finish take it all."""


def resident_blocks(gpu: Gpu, work: BlockWork, registers: int) -> int:
    most = occupancy(gpu, work.shared, work.tmem, work.warps).blocks
    counts = range(most, 1, -1)
    return next((n for n in counts if registers <= registers_for_blocks(gpu, work.warps, n)), 1)


@dataclass(frozen=True)
class LaunchTimer:
    gpu: Gpu
    grid: int
    costs: LaunchCosts = LaunchCosts()

    def cycles(self, work: BlockWork, binary: Binary) -> float:
        """Of the busiest SM."""
        coded = _with_code(work.loops, work.rest, binary.loops, binary.rest, work.warps)
        parts = [self._corrected(work.warps, *each, binary.serialised) for each in coded]
        return self._in_waves(parts, resident_blocks(self.gpu, work, binary.registers))

    def rough_cycles(self, work: BlockWork, registers: int) -> float:
        """Before there is machine code."""
        parts = (*work.loops, work.rest)
        weighed = [each._replace(alone=each.alone * self.costs.interval_weight) for each in parts]
        return self._in_waves(weighed, resident_blocks(self.gpu, work, registers))

    def _in_waves(self, parts: Sequence[Stretch], resident: int) -> float:
        costs, sms = self.costs, self.gpu.sms
        totals = ([part.executions * each for each in part[1:8]] for part in parts)
        alone, issue, sfu, shared, tensor, l2, dram = map(math.fsum, zip(*totals, strict=True))
        alone += costs.block_cycles
        busy, memory = max(issue, sfu, shared, tensor), max(l2 / costs.l2_gain, dram)

        def wave(blocks: float, launched: int) -> float:
            """SMs with fewer blocks, or none, leave their share of the bandwidth to the others."""
            busiest, power = max(blocks * busy, memory * launched / sms), costs.overlap_sharpness
            # A single block's time already holds its work, so there only saturation adds to it.
            share = 1 - blocks**-power + costs.saturation
            return max(float((alone**power + share * busiest**power) ** (1 / power)), busiest)

        full, left = divmod(self.grid, resident * sms)
        cycles = costs.launch_cycles + full * wave(resident, resident * sms)
        if left:
            even = math.ceil(left / sms)
            cycles += wave(even + bool(full) * costs.last_wave_share * (resident - even), left)
        return cycles

    def _corrected(
        self, warps: int, model: Stretch, code: Counts, unrolled: int, serialised: bool
    ) -> Stretch:
        gpu, costs, groups = self.gpu, self.costs, warps / SCHEDULERS
        if model.skipped:
            code = _without_rare_branches(code, 1 - model.skipped)
        issue = code.instructions * groups / unrolled
        stream, modelled_stream = max(issue, code.stalls / unrolled), model.issue / min(groups, 1)
        waits = code.spills * costs.spill_wait_cycles + code.short_waits * costs.short_wait_cycles
        tensor, interval = model.tensor, model.alone
        if code.wgmma_columns:  # warp groups that outnumber a tile's parts repeat each other's work
            by_size = code.wgmma_columns * _MACS_PER_WGMMA_COLUMN / gpu.tensor_macs
            tensor = max(tensor, groups * by_size / unrolled)
            waits += serialised * code.mmas * costs.serialised_wgmma_cycles
        waits += max(code.round_trips - unrolled * model.round_trips, 0) * costs.round_trip_cycles
        if 0 < code.round_trips < unrolled and not code.copies:  # iterations share one wait
            idle = max(interval - modelled_stream - model.tensor, 0)
            interval -= idle * (1 - code.round_trips / unrolled)
        in_cache = code.shared_bytes * WARP_SIZE / gpu.shared_bandwidth
        in_cache += code.spills * costs.spill_busy_cycles + code.accesses * costs.access_busy_cycles
        shared = model.shared_by_engines + in_cache * warps / unrolled
        alone = costs.interval_weight * (interval + tensor - model.tensor) + waits / unrolled
        alone += costs.stream_weight * (stream - modelled_stream)
        alone += costs.shared_weight * (shared - model.shared)
        alone = max(alone, stream, tensor, shared)
        return model._replace(alone=alone, issue=issue, shared=shared, tensor=tensor)


def _without_rare_branches(code: Counts, executed: float) -> Counts:
    """The copies and dots are taken to be outside them, and the rest to be spread evenly."""
    spread = "instructions", "stalls", "spills", "shared_bytes", "round_trips", "short_waits"
    counts = {name: round(executed * getattr(code, name)) for name in spread}
    accesses = code.copies + round(executed * (code.accesses - code.copies))
    return code._replace(**counts, accesses=accesses)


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
    whole = Stretch(executions, *map(sum, zip(*scaled, strict=True)))._replace(skipped=0)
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
        is_short = 0 < loops[at].fixed_trips <= _UNROLLED_TRIPS or loops[at].executions <= 1
        missing = _LOOP_UNROLLED_AWAY if is_short else _LOOP_MISSING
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
    instructions = abs(math.log2((issue + _LOOP_UPKEEP) / (loop.issue + _LOOP_UPKEEP)))
    differences = abs(octaves - doublings), _PER_OCTAVE_OF_INSTRUCTIONS * instructions
    # Each is at most 1, so that a loop that must have code gets it, however much that spills.
    return 2**doublings, sum(min(each, 1) for each in differences)
