"""Triton's loop lowering: the buffers and waits that a loop's stages call for."""

from __future__ import annotations

from dataclasses import replace

from ttsolve.heuristics.schedule import mmav5, wgmma
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.schedule import Ring, Schedule, Wait
from ttsolve.ir.core import Op


def lower(schedule: Schedule, copies: Copies) -> Schedule:
    """The schedule with its rings and waits."""
    body, switches = schedule.body, copies.switches
    overlaps = schedule.self_latencies if switches.self_latency else schedule.latencies
    waits, accumulator_copies = {}, {}
    hoisted: set[Op] = set()
    for mma in body.named(ops.MMAV5):
        if overlaps.get(mma, 0) > 0:
            operands = _operands(mma, schedule, copies)
            waits[mma] = _wait(mma, overlaps[mma], operands, schedule, copies)
            accumulator_copies[mma] = _accumulator_copies(mma, schedule)
            if switches.computed_operands_are_understood:
                hoisted.update(op for op in operands.overwriters if op.name in ops.ALLOCS)
    rings = {}
    for load in body.loads:
        span = _stages_in_flight(load, schedule, waits, copies)
        if span > 0 and copies.is_asynchronous(load):
            first = min(holders(load, body), key=schedule.moment)
            wait = Wait(schedule.stage[first], first)
            rings[load] = Ring(span + copies.needs_wgmma_slot(load), wait)
    waits |= {dot: Wait(schedule.stage[dot] + 1, None) for dot in wgmma.outlasting_dots(body)}
    return replace(
        schedule,
        rings=rings,
        waits=waits,
        accumulator_copies=accumulator_copies,
        hoisted=frozenset(hoisted),
    )


def _operands(mma: Op, schedule: Schedule, copies: Copies) -> mmav5.Operands:
    def has_ring(load: Op) -> bool:
        earlier = schedule.stage.get(load, schedule.stages) < schedule.stage[mma]
        return earlier and copies.is_wide_enough(load)

    return mmav5.classify_operands(mma, schedule.body, copies.switches, has_ring)


def _wait(
    mma: Op, overlap: int, operands: mmav5.Operands, schedule: Schedule, copies: Copies
) -> Wait:
    readers = mmav5.accumulator_uses(mma, schedule.body, "ttng.tmem_load")
    needing = [op for op in (*readers, *operands.overwriters) if op in schedule.stage]
    if not (needing and operands.understood):
        return Wait(schedule.stage[mma] + overlap, None)
    first = min(needing, key=schedule.moment)
    if copies.switches.nearest_wait_after_mma:
        later = [op for op in needing if schedule.moment(op) > schedule.moment(mma)]
        next_time = {op: (schedule.stage[op] + 1, *schedule.place(op)) for op in needing}
        first = min(needing, key=lambda op: schedule.moment(op) if op in later else next_time[op])
    if schedule.moment(first) < schedule.moment(mma):
        return Wait(schedule.stage[mma] + 1, first)
    return Wait(schedule.stage[first], first)


def _accumulator_copies(mma: Op, schedule: Schedule) -> int:
    enclosing = map(schedule.body.block.enclosing, mmav5.accumulator(mma).users)
    users = [op for op in enclosing if op and op in schedule.stage]
    first, last = min(users, key=schedule.moment), max(users, key=schedule.moment)
    span = schedule.stage[last] - schedule.stage[first]
    return max(span + (schedule.place(first) < schedule.place(last)), 1)


def holders(load: Op, body: LoopBody) -> set[Op]:
    """The ops that read a load's result, directly or from the buffer that it is stored to."""
    users = body.real_users(load)
    allocs = [user for user in users if user.name == "ttg.local_alloc"]
    return users.union(*map(body.real_users, allocs))


def _stages_in_flight(load: Op, schedule: Schedule, waits: dict[Op, Wait], copies: Copies) -> int:
    users = holders(load, schedule.body)
    if not users:
        return 0
    # A user in a later cluster reads its slot after the next copy has begun.
    cutting = waits.values() if copies.switches.waits_cut_clusters else ()
    cuts = [schedule.place(wait.before) for wait in cutting if wait.before]

    def cluster(op: Op) -> tuple[int, int]:
        return schedule.cluster[op], sum(cut <= schedule.place(op) for cut in cuts)

    penalised = copies.switches.later_cluster_costs_a_slot
    needed = min(
        schedule.stage[user] + (penalised and cluster(user) > cluster(load)) for user in users
    )
    held = [waits[user].stage for user in users if user in waits]
    return max(needed, *held, 0) - schedule.stage[load]


def overwritten_in_use(schedule: Schedule, copies: Copies) -> dict[Op, Op]:
    """The loads whose ring Triton makes too short, each with the op that would read wrong data.

    Triton sizes a ring for its earliest user, and adds the slot that a running wgmma holds only if
    nothing else uses the load.
    """
    body, faults = schedule.body, {}
    for load, ring in schedule.rings.items():
        for alloc in copies.absorbed_allocs(load):
            for reader in sorted(body.real_users(alloc), key=body.position.__getitem__):
                outlasts = reader.name == wgmma.WGMMA and reader in schedule.waits
                outlasts |= schedule.place(reader) > schedule.place(load)
                if schedule.stage[reader] + outlasts - schedule.stage[load] > ring.slots:
                    faults[load] = reader
    return faults
