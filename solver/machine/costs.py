"""What each op costs a block, in cycles of the SM's units."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

from ttsolve.heuristics.memory.scratch import scratch_bytes
from ttsolve.heuristics.registers import elements_held
from ttsolve.ir import effects, layouts, ops
from ttsolve.ir.analysis.branches import branch_shares
from ttsolve.ir.analysis.strides import distance, usual_strides
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.target import WARP_SIZE
from ttsolve.ir.types import MemDescType, Type, is_integer, pointee
from ttsolve.solver.machine.gpu import Gpu
from ttsolve.solver.machine.reuse import streamed_accesses

SCHEDULERS = 4
VECTOR_BYTES = 16
L2, DRAM = "L2 bandwidth", "DRAM bandwidth"
_LINE_BYTES = 128
_WGMMA_ROWS = 64
_WGMMA_DEPTH_BITS = 256

_FREE = frozenset(
    "arith.constant tt.splat tt.unsplat tt.broadcast tt.expand_dims tt.trans tt.reshape "
    "tt.bitcast tt.join tt.split tt.cat tt.make_range llvm.intr.assume scf.yield".split()
)
_SPECIAL_FUNCTIONS = frozenset(
    "math.exp math.exp2 math.log math.log2 math.sqrt math.rsqrt math.sin math.cos math.tanh "
    "math.erf arith.divf tt.precise_divf tt.precise_sqrt tt.approx_divf tt.extern_elementwise "
    "arith.sitofp arith.uitofp arith.fptosi arith.fptoui".split()
)
# Issue slots for each element, where that is not one.
_INSTRUCTIONS = {
    "arith.mulf": 0.75,  # many fuse with an addition
    "arith.addf": 0.75,
    "arith.subf": 0.75,
    "arith.truncf": 0.5,
    "math.exp": 2,
    "math.exp2": 2,
    "math.log": 16,
    "math.erf": 16,
    "arith.divf": 3,
    "tt.precise_divf": 8,
    "tt.precise_sqrt": 8,
    "tt.extern_elementwise": 12,
    **dict.fromkeys(("arith.divsi", "arith.divui", "arith.remsi", "arith.remui"), 4),
}


@dataclass(frozen=True)
class Work:
    """Cycles for which each unit is occupied, and `wait`, for which the block only waits."""

    issue: float = 0
    sfu: float = 0
    shared: float = 0
    tensor: float = 0
    wait: float = 0

    def __add__(self, other: Work) -> Work:
        return Work(
            self.issue + other.issue,
            self.sfu + other.sfu,
            self.shared + other.shared,
            self.tensor + other.tensor,
            self.wait + other.wait,
        )

    def __mul__(self, factor: float) -> Work:
        return Work(*(factor * each for each in astuple(self)))


class Costs:
    def __init__(self, function: Function, rules: str, gpu: Gpu) -> None:
        self.gpu, self.rules = gpu, rules
        self.warps = function.op.num_warps
        self.threads = WARP_SIZE * self.warps
        self.streamed = streamed_accesses(function, gpu.timing_rules)
        self._data = _derived_from_tiles(function)
        self._strides = usual_strides(function)
        self._shares = branch_shares(function) if gpu.timing_rules > 1 else {}

    def alone(self, work: Work) -> float:
        """The time that some work takes in a block that has the SM to itself."""
        gpu = self.gpu
        starved = max(gpu.lone_warp_cycles * SCHEDULERS / self.warps, 1)
        units = (work.issue * starved, work.sfu, work.shared, work.tensor)
        return max(units) + gpu.unit_serialisation * (sum(units) - max(units)) + work.wait

    def is_address(self, value: Value) -> bool:
        """Indices, masks and pointers, of which LLVM keeps about one for each vector access."""
        indexing = is_integer(value.type) or pointee(value.type) is not None
        return indexing and value not in self._data

    def per_thread(self, type_: Type) -> int:
        return elements_held(type_, self.threads)

    def instructions(self, count: float) -> Work:
        return Work(issue=count * self.warps / SCHEDULERS)

    def shared_access(self, tile: Type) -> Work:
        """Moving a tile between shared memory and the registers of every thread that holds it."""
        size = self.per_thread(tile) * tile.scalar.bytes
        cycles = size * self.threads / self.gpu.shared_bandwidth
        return self.instructions(math.ceil(size / VECTOR_BYTES)) + Work(shared=cycles)

    def global_access(self, access: Op, vector_bytes: int = VECTOR_BYTES) -> Work:
        """Issuing the loads, copies or stores of a tile."""
        tile = _tile_of(access)
        count = math.ceil(self.per_thread(tile) * tile.scalar.bytes / max(vector_bytes, 1))
        issue = self.instructions(count * self.gpu.access_instructions)
        return issue + Work(shared=self.line_cycles(access, vector_bytes))

    def line_cycles(self, access: Op, vector_bytes: int = VECTOR_BYTES) -> float:
        """What a narrow or uncoalesced access adds in the L1 cache, which is the shared memory.

        That takes a cycle for each line that an instruction touches, however little of it is used.
        The fitted rates hold for lines that are at least half used.
        """
        tile, strides = _tile_of(access), self._strides.get(access.operands[0])
        if not strides or access.name in ops.DESCRIPTOR_LOADS or self.gpu.timing_rules == 1:
            return 0
        try:
            layout = layouts.layout_of(access.operands[0].type)
            steps = [layout.coordinates(basis) for basis in layout["lane"]]
        except layouts.LayoutError:
            return 0
        size = tile.scalar.bytes
        apart = (size * sum(map(distance, strides, step)) for step in steps)
        lines = 2 ** sum(each >= _LINE_BYTES for each in apart)
        dense = (run for run, x in zip(layout.contiguous, strides, strict=True) if x.get(1) == 1)
        width = max(min(max(dense, default=1) * size, vector_bytes), size)
        held = self.per_thread(tile) * size
        usual = 2 * held * self.threads / _LINE_BYTES
        return self.gpu.line_cycles * max(lines * self.warps * math.ceil(held / width) - usual, 0)

    @property
    def barrier(self) -> Work:
        return Work(wait=self.gpu.barrier_cycles)

    def tensor_cycles(self, dot: Op) -> float:
        """For how long a dot occupies the tensor cores."""
        left, accumulator = dot.operands[0].type, dot.operands[2].type
        depth = left.shape[-1] * (2 if dot.attrs.get("lhs") == "e2m1" else 1)
        bits = 4 if dot.attrs.get("lhs") == dot.attrs.get("rhs") == "e2m1" else max(left.bits, 8)
        macs = math.prod(_shape_in_block(accumulator)) * depth
        if dot.name == "tt.dot" and not _uses_tensor_cores(accumulator):
            return 0
        if dot.name in ("tt.dot", "tt.dot_scaled"):
            # Warps that outnumber the tile's parts repeat each other's work.
            macs = self.per_thread(accumulator) * self.threads * depth
            return macs * bits / 16 / self.gpu.mma_sync_macs
        return max(macs * bits / 16 / self.gpu.tensor_macs, self.operand_cycles(dot))

    def blocking_share(self, dot: Op) -> float:
        """How much of a wgmma has run by the time its last instruction could be queued."""
        left, accumulator = dot.operands[0].type, dot.operands[2].type
        along_k = left.shape[-1] * left.bits / _WGMMA_DEPTH_BITS
        along_m = max(_row_groups(accumulator) / max(self.warps / SCHEDULERS, 1), 1)
        return max(1 - self.gpu.wgmma_queue / (along_k * along_m), 0)

    def first_byte_cycles(self, load: Op) -> float:
        """From issuing the first of a load's copies to the arrival of the first byte."""
        gpu = self.gpu
        hit = gpu.tma_latency if load.name in ops.DESCRIPTOR_LOADS else gpu.copy_latency
        miss = gpu.dram_latency - gpu.l2_latency if load in self.streamed else 0
        return hit + miss + gpu.queueing_latency

    def transfer(self, load: Op, copied: bool) -> float:
        """From a tile's first byte to its last."""
        gpu = self.gpu
        rate = gpu.copy_bandwidth if copied else gpu.load_bandwidth
        burst = gpu.dram_burst * gpu.dram_bandwidth if load in self.streamed else rate
        return moved_bytes(load) / min(rate, burst)

    def of_prefetch(
        self, load: Op, ahead: int, share: float, iteration: float, trips: int, issue: float = 0
    ) -> float:
        """What running a load some iterations ahead adds to each: a longer prologue and less L1
        cache, but fewer waits for late tiles. `share` is its part of the bytes that are loaded."""
        gpu, slack = self.gpu, max(ahead - 1, 0) * iteration
        late = share * gpu.latency_spread / (1 + slack / gpu.latency_tail) ** 2
        crowding = gpu.cache_loss * iteration * ahead * moved_bytes(load) / gpu.shared_per_sm
        return ahead * (issue + gpu.stage_cycles * share) / trips + late + crowding

    def traffic(self, op: Op) -> dict[str, float]:
        """For how long an access occupies this SM's share of L2 and of DRAM."""
        size, gpu = moved_bytes(op) * self.chance(op), self.gpu
        if op in self.streamed:
            return {L2: size / gpu.l2_bandwidth, DRAM: size / gpu.dram_bandwidth}
        return {L2: size / gpu.l2_bandwidth / gpu.l2_reuse_gain, DRAM: 0}

    def operand_cycles(self, dot: Op) -> float:
        """For how long the tensor cores read shared memory. Each 64 rows of a wgmma read all B."""
        left, right = (
            _bytes_in_block(value.type)
            if isinstance(value.type, MemDescType) and not value.type.in_tmem
            else 0
            for value in dot.operands[:2]
        )
        rereads = _row_groups(dot.operands[2].type) if dot.name not in ops.MMAV5 else 1
        return (left + right * rereads) / self.gpu.shared_bandwidth

    def of(self, op: Op) -> Work:
        """The work that an op does in its block's instruction stream."""
        name = op.name
        if name in _FREE or name in ops.MEMDESC_VIEWS or name in ("scf.for", "scf.while"):
            return Work()
        if name in ops.DOTS:
            return self._dot(op)
        if name in ("tt.reduce", "tt.scan"):
            return self._reduction(op)
        if op.regions:
            parts = (self.of(each) * self._share(each) for each in op.children())
            return sum(parts, Work())
        if name == "ttg.convert_layout":
            return self._conversion(op)
        if name == "ttg.local_load":
            return self.shared_access(op.result.type)
        if name in ("ttg.local_alloc", "ttg.local_store") and op.operands:
            return self.shared_access(op.operands[0].type) + Work(wait=self.gpu.fence_cycles)
        tiles = [value for value in (*op.results, *op.operands) if _is_tile(value.type)]
        if name.startswith("ttng.tmem_"):
            moved = sum(_bytes_in_block(value.type) for value in tiles)
            return Work(wait=moved / self.gpu.tmem_bandwidth + self.gpu.barrier_cycles)
        if name in ops.LOADS or name in ops.ATOMICS or name == "tt.store":
            return self.global_access(op)
        return self._elementwise(op, tiles[0]) if tiles else self.instructions(1)

    def chance(self, op: Op) -> float:
        """The share of its loop's iterations in which an op runs."""
        return math.prod(map(self._share, (op, *op.ancestors()))) if self._shares else 1

    def is_rare_branch(self, op: Op) -> bool:
        return any(self._shares.get(arm, 1) <= 0.5 for each in op.regions for arm in each.blocks)

    def _share(self, op: Op) -> float:
        return self._shares.get(op.block, 1) if op.block else 1

    def is_fence(self, op: Op) -> bool:
        """Whether a later load from global memory cannot be issued before this op."""
        is_wall = effects.writes_global(op) or effects.of(op).synchronises or op.name == "scf.if"
        return bool(is_wall or scratch_bytes(op, self.rules))

    def _elementwise(self, op: Op, tile: Value) -> Work:
        elements: float = self.per_thread(tile.type)
        if self.is_address(tile):
            elements /= self.gpu.elements_per_address
        special = elements * self.threads / self.gpu.sfu_lanes * (op.name in _SPECIAL_FUNCTIONS)
        slots = _INSTRUCTIONS.get(op.name, 1) * SCHEDULERS * WARP_SIZE / self.gpu.fp32_lanes
        return self.instructions(elements * slots) + Work(sfu=special)

    def _dot(self, dot: Op) -> Work:
        if dot.name not in ("tt.dot", "tt.dot_scaled"):
            return Work()
        macs = math.prod(_shape_in_block(dot.result.type)) * dot.operands[0].type.shape[-1]
        if not _uses_tensor_cores(dot.result.type):
            return Work(issue=macs / self.gpu.fp32_lanes)
        return Work(tensor=self.tensor_cycles(dot))

    def _conversion(self, op: Op) -> Work:
        if not scratch_bytes(op, self.rules):
            return Work()
        there, back = (self.shared_access(value.type) for value in (op.operands[0], op.result))
        return there + back + self.barrier + self.barrier

    def _reduction(self, op: Op) -> Work:
        tile = op.operands[0].type
        combine = sum(1 for _ in op.children()) - 1
        try:
            lanes = layouts.layout_of(tile).distinct("lane")[op.attrs["axis"]]
        except layouts.LayoutError:
            lanes = WARP_SIZE
        rounds = lanes.bit_length() - 1
        shuffles = rounds * self.per_thread(op.result.type)
        work = self.instructions((self.per_thread(tile) + 2 * shuffles) * combine)
        work += Work(wait=rounds * self.gpu.shuffle_latency)
        if scratch_bytes(op, self.rules):
            work += Work(wait=3 * (self.gpu.barrier_cycles + self.gpu.shuffle_latency))
        return work


def moved_bytes(op: Op) -> int:
    """The bytes that an op moves to or from global memory, for one block."""
    if op.name in ops.DESCRIPTOR_STORES:
        return max(_bytes_in_block(value.type) for value in op.operands)
    if op.name in ops.LOADS or op.name in ("tt.store", "tt.atomic_rmw"):
        return _bytes_in_block(_tile_of(op))
    return 0


def _tile_of(access: Op) -> Type:
    if access.name in ops.LOADS:
        return access.result.type
    return access.operands[-1 if access.name == "tt.atomic_cas" else 1].type


def _shape_in_block(tile: Type) -> tuple[int, ...]:
    """The blocks of a cluster share out its tiles."""
    try:
        return layouts.shape_per_cta(tile)
    except layouts.LayoutError:
        return tile.shape


def _bytes_in_block(tile: Type) -> int:
    return tile.bytes * math.prod(_shape_in_block(tile)) // max(math.prod(tile.shape), 1)


def _row_groups(accumulator: Type) -> float:
    return _shape_in_block(accumulator)[-2] / _WGMMA_ROWS


def _is_tile(type_: Type) -> bool:
    return bool(type_.shape) and not isinstance(type_, MemDescType)


def _uses_tensor_cores(accumulator: Type) -> bool:
    return accumulator.encoding is None or accumulator.encoding.kind != "ttg.blocked"


def _derived_from_tiles(function: Function) -> set[Value]:
    """The integers that are data, as those of a quantised weight are."""
    data: set[Value] = set()
    for op in function.walk():
        loaded = op.name in ops.LOADS and sum(size > 1 for size in op.result.type.shape) > 1
        if loaded or op.name in ops.DOTS or data.intersection(op.operands):
            data.update(result for result in op.results if pointee(result.type) is None)
    return data
