"""Triton's loop lowering: the buffers and waits that a loop's stages call for."""

from __future__ import annotations

from dataclasses import dataclass

from ttsolve.heuristics.schedule import mmav5, wgmma
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import Latencies
from ttsolve.heuristics.schedule.stages import Stages
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op


@dataclass(frozen=True)
class Wait:
    """Where the loop waits for an asynchronous MMAv5."""

    stage: int
    before: Op | None
    """`None`: right after the MMA of a later iteration has been issued."""


@dataclass(frozen=True)
class Lowering:
    slots: dict[Op, int]
    """For each load with a ring in shared memory."""
    waits: dict[Op, Wait]
    accumulator_copies: dict[Op, int]
    hoisted: frozenset[Op]
    """Allocations in the body that move out of the loop, because an MMA outlasts the iteration."""


def lower(stages: Stages, latencies: Latencies, copies: Copies) -> Lowering:
    body, switches = stages.body, copies.switches
    overlaps = latencies.self_of if switches.self_latency else latencies.of
    waits, accumulator_copies = {}, {}
    hoisted: set[Op] = set()
    for mma in body.named(ops.MMAV5):
        if overlaps.get(mma, 0) > 0:
            operands = _operands(mma, stages, copies)
            waits[mma] = _wait(mma, overlaps[mma], operands, stages, copies)
            accumulator_copies[mma] = _accumulator_copies(mma, stages)
            if switches.computed_operands_are_understood:
                hoisted.update(op for op in operands.overwriters if op.name in ops.ALLOCS)
    slots = {}
    for load in body.loads:
        span = _stages_in_flight(load, stages, waits, copies)
        if span > 0 and copies.is_asynchronous(load):
            slots[load] = span + copies.needs_wgmma_slot(load)
    return Lowering(slots, waits, accumulator_copies, frozenset(hoisted))


def _operands(mma: Op, stages: Stages, copies: Copies) -> mmav5.Operands:
    def has_ring(load: Op) -> bool:
        earlier = stages.stage.get(load, stages.count) < stages.stage[mma]
        return earlier and copies.is_wide_enough(load)

    return mmav5.classify_operands(mma, stages.body, copies.switches, has_ring)


def _wait(mma: Op, overlap: int, operands: mmav5.Operands, stages: Stages, copies: Copies) -> Wait:
    readers = mmav5.accumulator_uses(mma, stages.body, "ttng.tmem_load")
    needing = [op for op in (*readers, *operands.overwriters) if op in stages.stage]
    if not (needing and operands.understood):
        return Wait(stages.stage[mma] + overlap, None)
    first = min(needing, key=stages.moment)
    if copies.switches.nearest_wait_after_mma:
        later = [op for op in needing if stages.moment(op) > stages.moment(mma)]
        next_time = {op: (stages.stage[op] + 1, *stages.place(op)) for op in needing}
        first = min(needing, key=lambda op: stages.moment(op) if op in later else next_time[op])
    if stages.moment(first) < stages.moment(mma):
        return Wait(stages.stage[mma] + 1, first)
    return Wait(stages.stage[first], first)


def _accumulator_copies(mma: Op, stages: Stages) -> int:
    enclosing = map(stages.body.block.enclosing, mmav5.accumulator(mma).users)
    users = [op for op in enclosing if op and op in stages.stage]
    first, last = min(users, key=stages.moment), max(users, key=stages.moment)
    span = stages.stage[last] - stages.stage[first]
    return max(span + (stages.place(first) < stages.place(last)), 1)


def holders(load: Op, body: LoopBody) -> set[Op]:
    """The ops that read a load's result, directly or from the buffer that it is stored to."""
    users = body.real_users(load)
    allocs = [user for user in users if user.name == "ttg.local_alloc"]
    return users.union(*map(body.real_users, allocs))


def _stages_in_flight(load: Op, stages: Stages, waits: dict[Op, Wait], copies: Copies) -> int:
    users = holders(load, stages.body)
    if not users:
        return 0
    # A user in a later cluster reads its slot after the next copy has begun.
    cutting = waits.values() if copies.switches.waits_cut_clusters else ()
    cuts = [stages.place(wait.before) for wait in cutting if wait.before]

    def cluster(op: Op) -> tuple[int, int]:
        return stages.cluster[op], sum(cut <= stages.place(op) for cut in cuts)

    penalised = copies.switches.later_cluster_costs_a_slot
    needed = min(
        stages.stage[user] + (penalised and cluster(user) > cluster(load)) for user in users
    )
    held = [waits[user].stage for user in users if user in waits]
    return max(needed, *held, 0) - stages.stage[load]


def overwritten_in_use(stages: Stages, lowering: Lowering, copies: Copies) -> dict[Op, Op]:
    """The loads whose ring Triton makes too short, each with the op that would read wrong data.

    Triton sizes a ring for its earliest user, and adds the slot that a running wgmma holds only if
    nothing else uses the load.
    """
    body, faults = stages.body, {}
    running = wgmma.asynchronous_dots(body)
    waited = [body.position[dot] for dot in body.named([wgmma.WGMMA]) if dot not in running]
    for load, slots in lowering.slots.items():
        for alloc in copies.absorbed_allocs(load):
            for reader in sorted(body.real_users(alloc), key=body.position.__getitem__):
                outlasts = reader in running and body.position[reader] > max(waited, default=-1)
                outlasts |= stages.place(reader) > stages.place(load)
                if stages.stage[reader] + outlasts - stages.stage[load] > slots:
                    faults[load] = reader
    return faults
