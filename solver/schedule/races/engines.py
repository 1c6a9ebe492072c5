"""What each action that does not block does to the clocks, the buffers and the mbarriers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ttsolve.heuristics.memory.buffer_sizes import buffer_bytes
from ttsolve.ir import ops
from ttsolve.ir.core import Op, Value
from ttsolve.ir.target import WARP_SIZE
from ttsolve.ir.types import I1
from ttsolve.solver.schedule.races import actions
from ttsolve.solver.schedule.races.actions import Action
from ttsolve.solver.schedule.races.clocks import Clock, Moment, Partition, has_seen, merge
from ttsolve.solver.schedule.races.findings import Hazard, RaceFinding, named, not_followed
from ttsolve.solver.schedule.races.mbarriers import MBarrier
from ttsolve.solver.schedule.races.memory import SlotAccess, SlotHistory
from ttsolve.solver.schedule.races.outline import Outline
from ttsolve.solver.schedule.races.tracing import Event
from ttsolve.solver.schedule.races.views import View


class Engines:
    """Each action is performed by the method of its name."""

    def __init__(self, outline: Outline, report: Callable[[RaceFinding], None]) -> None:
        self._outline, self._report = outline, report
        fills = (op for op, action in outline.actions.items() if action in actions.FILLS)
        filled = {alloc for op in fills for alloc in outline.flow.allocs(actions.tile_of(op))}
        self.memory = SlotHistory(filled, outline.rules == "3.9", report)
        self._barriers: dict[View, MBarrier] = {}

    def perform(self, action: Action, partition: Partition, event: Event) -> None:
        if action is Action.MMA or self.is_on(event):
            getattr(self, f"_{action.name.lower()}")(partition, event)
        elif action is Action.TMA_LOAD and (view := self._view(event, actions.tile_of(event.op))):
            self.memory.leave_out(view)

    def is_on(self, event: Event) -> bool:
        """Whether its predicate, if it has one, holds."""
        if event.op.name in ("ttng.warp_group_dot", "ttng.warp_group_dot_wait", *ops.ALLOCS):
            return True
        return 0 not in _flags(event)[-1:]

    def barrier(self, op: Op, view: Any) -> MBarrier | None:
        if not self._is_known(op, view):
            return None
        if view not in self._barriers:
            self._report(RaceFinding(Hazard.UNINITIALISED, op, view.alloc, f"at {named(op)}"))
        return self._barriers.get(view)

    def use_results(self, partition: Partition, event: Event) -> None:
        op, first = event.op, partition.first
        uses = zip(op.operands, event.operands, strict=True)
        for value, number in list(uses)[: 1 if op.name == "ttng.warp_group_dot" else None]:
            if value in self._outline.in_flight and (number or 0) > first.clock.get(first.group, 0):
                self._report(RaceFinding(Hazard.EARLY_RESULT, op, None, f"by {named(op)}"))

    def _is_known(self, op: Op, view: Any) -> bool:
        if not isinstance(view, View):
            self._report(not_followed(op, f"the buffer of {named(op)} is not known"))
        return isinstance(view, View) and view.slot != (-1,)

    def _view(self, event: Event, value: Value) -> View | None:
        view = event.operands[event.op.operands.index(value)]
        return view if self._is_known(event.op, view) else None

    def _alloc(self, partition: Partition, event: Event) -> None:
        if ops.without_tokens(event.op.operands):
            access = SlotAccess(event.op, View(event.op), partition, partition.tick())
            self.memory.write(access, _clocks(partition))

    def _dealloc(self, partition: Partition, event: Event) -> None:
        if view := self._view(event, event.op.operands[0]):
            self.memory.end(view.alloc, event.op, partition.knowledge())

    def _synchronous(self, partition: Partition, event: Event) -> SlotAccess | None:
        tile, moments = actions.tile_of(event.op), partition.tick()
        view = self._view(event, tile)
        # Warps keep to their own rows of TMEM, and the first stands for all.
        end = moments[:1] if actions.in_tmem(tile) else moments
        return SlotAccess(event.op, view, partition, end) if view else None

    def _load(self, partition: Partition, event: Event) -> None:
        if access := self._synchronous(partition, event):
            self.memory.read(access, _clocks(partition))

    def _store(self, partition: Partition, event: Event) -> None:
        if access := self._synchronous(partition, event):
            self.memory.write(access, _clocks(partition))

    def _copy(self, partition: Partition, event: Event) -> None:
        """One that is masked off still writes zeros."""
        partition.copies += 1
        end = [((warps, "copies"), partition.copies) for warps in partition.warps]
        if view := self._view(event, actions.tile_of(event.op)):
            has_data = not ops.mask_of(event.op) or event.operands[2] != 0
            self._fill(SlotAccess(event.op, view, partition, end), has_data)

    def _fill(self, access: SlotAccess, has_data: bool = True) -> None:
        access.is_async, access.must_be_read = True, has_data and bool(access.view.slot)
        self.memory.write(access, _clocks(access.partition))

    def _copy_commit(self, partition: Partition, event: Event) -> None:
        partition.commit_groups.append(partition.copies)

    def _copy_wait(self, partition: Partition, event: Event) -> None:
        over = len(partition.commit_groups) - event.op.attrs["num"]
        for warps in partition.warps if over > 0 else ():
            merge(warps.clock, {(warps, "copies"): partition.commit_groups[over - 1]})

    def _copy_arrive(self, partition: Partition, event: Event) -> None:
        barrier = self.barrier(event.op, event.operands[0])
        threads = WARP_SIZE if event.op.attrs.get("noIncrement") else 0
        partition.copies += 1
        for warps in partition.warps if barrier else ():
            moment = (warps, "copies"), partition.copies
            assert barrier
            barrier.signal(event.op, moment, _with(warps.clock, moment), threads * warps.count)

    def _tma_load(self, partition: Partition, event: Event) -> None:
        op = event.op
        tile, signalled = (value for value in op.operands if actions.is_buffer(value))
        barrier = self.barrier(op, event.operands[op.operands.index(signalled)])
        if barrier and (view := self._view(event, tile)):
            self._fill(SlotAccess(op, view, partition, [barrier.current_phase]))
            size = buffer_bytes(tile.type) // (2 if _is_padded(tile) else 1)
            barrier.signal(op, barrier.current_phase, partition.first.clock, 0, -size)

    def _read_asynchronously(
        self,
        partition: Partition,
        event: Event,
        tiles: Sequence[Value],
        end: Sequence[Moment],
        clocks: Sequence[Clock],
    ) -> None:
        for tile in tiles:
            if view := self._view(event, tile):
                access = SlotAccess(event.op, view, partition, end, is_async=True)
                self.memory.read(access, clocks, needs_fence=not actions.in_tmem(tile))

    def _tma_store(self, partition: Partition, event: Event) -> None:
        partition.tma_stores += 1
        end, tile = [((partition, "stores"), partition.tma_stores)], actions.tile_of(event.op)
        self._read_asynchronously(partition, event, [tile], end, _clocks(partition))

    def _tma_store_wait(self, partition: Partition, event: Event) -> None:
        over = partition.tma_stores - event.op.attrs["pendings"]
        merge(partition.first.clock, {(partition, "stores"): over})

    def _wgmma(self, partition: Partition, event: Event) -> None:
        issued: dict[Any, Clock] = {}
        partition.tick()
        for warps in partition.warps:
            merge(issued.setdefault(warps.group, {}), warps.clock)
        partition.wgmmas.append(issued)
        tiles = [value for value in event.op.operands if actions.is_buffer(value)]
        end = [(group, len(partition.wgmmas)) for group in issued]
        self._read_asynchronously(partition, event, tiles, end, _clocks(partition))
        if not event.op.attrs.get("isAsync"):
            _finish_wgmmas(partition, 0)

    def _wgmma_wait(self, partition: Partition, event: Event) -> None:
        _finish_wgmmas(partition, event.op.attrs["pendings"])

    def _mma(self, partition: Partition, event: Event) -> None:
        """The tensor core works in order, so it has seen all that it was given before."""
        op, flags = event.op, _flags(event)
        inputs, output, barriers = actions.mma_operands(op)
        is_on = 0 not in flags[1:2]
        if is_on:
            partition.mmas += 1
            moment = (partition, "mmas"), partition.mmas
            clocks = [_with(partition.first.clock, moment)]
            self._read_asynchronously(partition, event, inputs, [moment], clocks)
            if view := self._view(event, output):
                self.memory.write(SlotAccess(op, view, partition, [moment], is_async=True), clocks)
        else:
            self.memory.skips += 1
        for barrier, is_signalled in zip(
            barriers, [*flags[2:], *[1] * len(barriers)], strict=False
        ):
            if is_on and is_signalled != 0:
                self._commit(partition, op, event.operands[op.operands.index(barrier)])
        if actions.is_synchronous_mma(op):
            partition.synchronise()
            partition.learn({(partition, "mmas"): partition.mmas})

    def _mma_commit(self, partition: Partition, event: Event) -> None:
        self._commit(partition, event.op, event.operands[0])

    def _commit(self, partition: Partition, op: Op, view: Any) -> None:
        partition.mmas += 1
        moment = (partition, "mmas"), partition.mmas
        if barrier := self.barrier(op, view):
            barrier.signal(op, moment, _with(partition.first.clock, moment), 1)

    def _init(self, partition: Partition, event: Event) -> None:
        if view := self._view(event, event.op.operands[0]):
            self._retire(partition, event.op, view)
            self._barriers[view] = MBarrier(event.op, view.alloc, self._report)

    def _invalidate(self, partition: Partition, event: Event) -> None:
        if self.barrier(event.op, event.operands[0]):
            self._retire(partition, event.op, event.operands[0])

    def _retire(self, partition: Partition, op: Op, view: View) -> None:
        barrier, known = self._barriers.pop(view, None), partition.knowledge()
        for user, moment in barrier.uses.values() if barrier else ():
            if not has_seen(known, [moment]):
                detail = f"{named(user)} may not be over"
                # A late signal of the tensor core does harm only if the bytes are reused by then.
                is_sure = self._outline.actions[user] not in (Action.MMA, Action.MMA_COMMIT)
                self._report(RaceFinding(Hazard.INVALIDATED, op, view.alloc, detail, is_sure, user))

    def _expect(self, partition: Partition, event: Event) -> None:
        self._arrive_once(partition, event, 1, event.op.attrs["size"])

    def _arrive(self, partition: Partition, event: Event) -> None:
        self._arrive_once(partition, event, event.op.attrs["count"], 0)

    def _arrive_once(self, partition: Partition, event: Event, count: int, size: int) -> None:
        if barrier := self.barrier(event.op, event.operands[0]):
            barrier.signal(event.op, partition.tick()[0], partition.first.clock, count, size)

    def _warp_arrive(self, partition: Partition, event: Event) -> None:
        if barrier := self.barrier(event.op, event.operands[0]):
            for warps, moment in zip(partition.warps, partition.tick(), strict=True):
                barrier.signal(event.op, moment, warps.clock, warps.count)

    def _block_barrier(self, partition: Partition, event: Event) -> None:
        """`Membar` lists these too."""

    def _fence(self, partition: Partition, event: Event) -> None:
        partition.fence()


def _finish_wgmmas(partition: Partition, left_in_flight: int) -> None:
    """A warp that has waited knows that its whole group is done with the wgmma."""
    over = len(partition.wgmmas) - left_in_flight
    for warps in partition.warps if over > 0 else ():
        merge(warps.clock, {**partition.wgmmas[over - 1][warps.group], warps.group: over})


def _flags(event: Event) -> list[int | None]:
    pairs = zip(event.op.operands, event.operands, strict=True)
    return [known for value, known in pairs if value.type == I1]


def _clocks(partition: Partition) -> list[Clock]:
    return [warps.clock for warps in partition.warps]


def _with(clock: Clock, moment: Moment) -> Clock:
    return {**clock, moment[0]: moment[1]}


def _is_padded(tile: Value) -> bool:
    return bool(tile.type.encoding and tile.type.encoding.get("fp4Padded"))
