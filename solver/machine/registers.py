"""An estimate of the registers that a thread needs in a loop. Only ptxas knows the real number."""

from __future__ import annotations

from collections.abc import Collection

from ttsolve.heuristics.registers import exact_registers
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op, Value
from ttsolve.solver.machine.costs import VECTOR_BYTES, Costs

_MADE_AS_NEEDED = ops.LOADS | {"tt.broadcast", "tt.expand_dims"}


def registers_in_loop(body: LoopBody, costs: Costs) -> int:
    """Without the tiles of loads that are in flight."""
    gpu = costs.gpu
    kept, passing = _live_data(body, costs)
    base = gpu.registers_base + kept + gpu.registers_per_temporary * passing
    return round(base + gpu.registers_per_access * _accesses(body, costs))


def throughout(body: LoopBody, costs: Costs, fetched_elsewhere: Collection[Op]) -> int:
    """What no order of the body's ops frees: addresses, and data from before the loop."""
    gpu = costs.gpu
    invariant = {value for op in body.ops for value in body.operands[op] if body.is_outside(value)}
    accesses = _accesses(body, costs, fetched_elsewhere)
    kept = sum(_weight(value, costs) for value in invariant)
    return round(gpu.registers_base + kept + gpu.registers_per_access * accesses)


def of_data(value: Value, costs: Costs) -> float:
    """A tile that is loaded only to be stored passes through a part at a time."""
    if costs.is_address(value):
        return 0
    is_stored = all(user.name == "ttg.local_alloc" for user in value.users)
    is_loaded = value.op is not None and value.op.name in ops.LOADS
    return exact_registers(value) * (
        costs.gpu.registers_per_loaded if is_loaded and is_stored else 1
    )


def registers_in_flight(load: Op, costs: Costs) -> int:
    """A load without a ring holds its tile while it is in flight."""
    return round(costs.gpu.registers_per_loaded * exact_registers(load.result))


def _accesses(body: LoopBody, costs: Costs, left_out: Collection[Op] = ()) -> float:
    """The vector accesses of one thread to global memory, each of which has an address."""
    tiles = [op.result.type for op in body.all_loads if op.name == "tt.load" and op not in left_out]
    tiles += [op.operands[1].type for op in body.named(["tt.store"])]
    return sum(costs.per_thread(tile) * tile.scalar.bytes / VECTOR_BYTES for tile in tiles)


def _live_data(body: LoopBody, costs: Costs) -> tuple[float, float]:
    """The registers that data fills throughout the loop, and how many more it fills at the peak."""
    invariant = {value for op in body.ops for value in body.operands[op] if body.is_outside(value)}
    live = {*body.block.terminator.operands, *invariant}
    now = peak = kept = sum(_weight(value, costs) for value in live)
    for op in reversed(body.ops):
        dead, born = live.intersection(op.results), set(body.operands[op]) - live
        now += sum(_weight(value, costs) for value in born)
        now -= sum(_weight(value, costs) for value in dead)
        live = (live - dead) | born
        peak = max(peak, now)
    return kept, peak - kept


def _weight(value: Value, costs: Costs) -> float:
    if costs.is_address(value) or (value.op and value.op.name in _MADE_AS_NEEDED):
        return 0
    # What comes from memory a slice at a time need not be there all at once.
    return exact_registers(value) / (4 if value.op and _streams(value.op) else 1)


def _streams(op: Op) -> bool:
    while op.name == "ttg.convert_layout" or (
        op.name.startswith("arith.") and len(op.operands) == 1
    ):
        source = op.operands[0].op
        if source is None or source.block is not op.block:
            return False
        op = source
    return op.name in ops.LOADS or op.name == "ttg.local_load"
