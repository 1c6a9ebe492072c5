"""The accesses to each buffer, and the races between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from ttsolve.ir.core import Op
from ttsolve.solver.schedule.races.clocks import Clock, Moment, Partition, has_seen
from ttsolve.solver.schedule.races.findings import Hazard, RaceFinding, named
from ttsolve.solver.schedule.races.views import View


@dataclass(eq=False)
class SlotAccess:
    op: Op
    view: View
    partition: Partition
    end: Sequence[Moment]
    """It is over for whoever has seen all of these."""
    writes: bool = False
    is_async: bool = False
    must_be_read: bool = False
    skips: int = 0
    readers: set[Hashable] = field(default_factory=set)


class SlotHistory:
    def __init__(self, filled: set[Op], adds_fences: bool, report: Callable[[RaceFinding], None]):
        self._filled, self._adds_fences, self._report = filled, adds_fences, report
        self._accesses: dict[Op, list[SlotAccess]] = defaultdict(list)
        self._left_out: set[View] = set()
        self._last_readers: dict[Op, set[Hashable]] = {}
        self.skips = 0
        """How often a branch or loop that reads was passed over, which may leave a slot unread."""

    def leave_out(self, view: View) -> None:
        """A fill is predicated off. Triton may still read the slot, and drop what it gets."""
        self._left_out.add(View(view.alloc, view.slot))

    def read(self, access: SlotAccess, clocks: Sequence[Clock], needs_fence: bool = False) -> None:
        view, kept, is_written = access.view, [], False
        for earlier in self._accesses[view.alloc]:
            if earlier.writes and earlier.view.overlaps(view):
                is_written = True
                earlier.readers.add(access.op.loc or access.op)
                if not self._is_over(earlier, access, clocks):
                    self._race(Hazard.EARLY_READ, access, earlier, "may not be over")
                elif needs_fence and not self._is_fenced(earlier, access, clocks):
                    self._race(Hazard.MISSING_FENCE, access, earlier, "is not fenced")
            if earlier.op is not access.op or earlier.writes or earlier.view != view:
                kept.append(earlier)
        is_left_out = View(view.alloc, view.slot) in self._left_out
        if not is_written and view.alloc in self._filled and not is_left_out:
            detail = f"nothing has filled it before {named(access.op)}"
            self._report(RaceFinding(Hazard.EARLY_READ, access.op, view.alloc, detail))
        self._accesses[view.alloc] = [*kept, access]

    def write(self, access: SlotAccess, clocks: Sequence[Clock]) -> None:
        view, kept = access.view, []
        access.writes, access.skips = True, self.skips
        for earlier in self._accesses[view.alloc]:
            if earlier.view.overlaps(view):
                if not self._is_over(earlier, access, clocks):
                    self._race(Hazard.OVERWRITE, access, earlier, "may not be over")
                if view.covers(earlier.view):
                    self._check_was_read(earlier, access)
                    continue
            kept.append(earlier)
        self._accesses[view.alloc] = [*kept, access]

    def end(self, alloc: Op, op: Op, known: Clock) -> None:
        for access in self._accesses.pop(alloc, []):
            if access.is_async and not has_seen(known, access.end):
                detail = f"nothing waits for {named(access.op)}"
                self._report(RaceFinding(Hazard.IN_FLIGHT, op, alloc, detail, other=access.op))
        self._last_readers.pop(alloc, None)

    def take_free_bytes(
        self, op: Op, partition: Partition, lifetimes: Mapping[Op, set[Op]]
    ) -> None:
        """The allocator may give this op the bytes of any buffer that is past its last use."""
        known = partition.knowledge()
        for alloc, accesses in self._accesses.items():
            if alloc.name != "ttg.local_alloc" or op in lifetimes.get(alloc, {op}):
                continue
            for access in accesses:
                is_own = access.is_async and access.partition is partition
                if is_own and not has_seen(known, access.end):
                    detail = f"{named(op)} may get the bytes that {named(access.op)} still uses"
                    self._report(RaceFinding(Hazard.IN_FLIGHT, op, alloc, detail, False, access.op))

    def end_all(self, op: Op, known: Clock) -> None:
        for alloc in list(self._accesses):
            self.end(alloc, op, known)

    def _is_over(self, earlier: SlotAccess, access: SlotAccess, clocks: Sequence[Clock]) -> bool:
        if not earlier.is_async and earlier.partition is access.partition:
            return True  # membar sees to these
        return all(has_seen(clock, earlier.end) for clock in clocks)

    def _is_fenced(self, store: SlotAccess, access: SlotAccess, clocks: Sequence[Clock]) -> bool:
        if store.is_async or (self._adds_fences and not _run_side_by_side(store.op, access.op)):
            return True
        fences = [((key, "fenced"), time) for key, time in store.end]
        return all(has_seen(clock, fences) for clock in clocks)

    def _check_was_read(self, fill: SlotAccess, refill: SlotAccess) -> None:
        """A ring that is too short loses its first fills, to one reader or to all."""
        if not fill.must_be_read or fill.skips != self.skips:
            return
        before = self._last_readers.get(fill.view.alloc)
        if not fill.readers or (before and before < fill.readers):
            self._race(Hazard.UNREAD, refill, fill, "has a reader still to come")
        self._last_readers[fill.view.alloc] = fill.readers

    def _race(self, kind: Hazard, access: SlotAccess, earlier: SlotAccess, state: str) -> None:
        detail = f"{named(earlier.op)} {state} at {named(access.op)}"
        is_sure = not (access.view.vague or earlier.view.vague)
        self._report(RaceFinding(kind, access.op, access.view.alloc, detail, is_sure, earlier.op))


def _run_side_by_side(first: Op, second: Op) -> bool:
    """Whether they are in different regions of one `ttg.warp_specialize`."""

    def regions(op: Op) -> dict[Op, object]:
        blocks = (each.block for each in (op, *op.ancestors()) if each.block)
        return {b.region.op: b.region for b in blocks if b.region.op.name == "ttg.warp_specialize"}

    theirs = regions(second)
    return any(theirs.get(fork, region) is not region for fork, region in regions(first).items())
