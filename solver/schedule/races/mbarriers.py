"""The phases of an mbarrier, and whether every interleaving gives the same ones.

One run stands for all if no arrival can fall into an earlier phase than it did here, and no phase
can end before the waits for the one before it have.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from ttsolve.ir.core import Op
from ttsolve.solver.schedule.races.clocks import Clock, Moment, has_seen, merge
from ttsolve.solver.schedule.races.findings import Hazard, RaceFinding, named


class MBarrier:
    def __init__(self, init: Op, alloc: Op, report: Callable[[RaceFinding], None]) -> None:
        self._alloc, self._report = alloc, report
        self._count = self._pending = int(init.attrs["count"])
        self._bytes = 0
        self._gathered: Clock = {}
        self._sources: set[Hashable] = set()
        self._last_sources: set[Hashable] = set()
        self._waits: list[tuple[Op, Moment, Moment]] = []
        """Those that the end of the current phase must not overtake."""
        self.ended: list[Clock] = [{}]
        """What is known once so many phases have ended."""
        self.uses: dict[Hashable, tuple[Op, Moment]] = {}
        """The last use by each warp and engine."""

    @property
    def current_phase(self) -> Moment:
        return self, len(self.ended)

    @property
    def shortfall(self) -> str:
        if self._pending:
            return f"its phase lacks {self._pending} of {self._count} arrivals"
        return f"{abs(self._bytes)} bytes {'too few' if self._bytes > 0 else 'too many'} are copied"

    def signal(self, op: Op, moment: Moment, clock: Clock, arrivals: int, size: int = 0) -> None:
        """`size` is the bytes expected, or less than 0 for bytes delivered."""
        source, phases = moment[0], len(self.ended) - 1
        in_order = self._last_sources == {source}
        if clock.get(self, 0) < phases and not in_order:
            self._fault(op, f"{named(op)} can count towards the phase before its own")
        if arrivals > self._pending:
            self._fault(op, f"{named(op)} makes more arrivals than the phase has left")
        self.uses[source] = op, moment
        self._sources.add(source)
        merge(self._gathered, clock)
        self._pending = max(0, self._pending - arrivals)
        self._bytes += size
        if not self._pending and not self._bytes:
            self._end_phase()

    def _end_phase(self) -> None:
        self._gathered[self] = len(self.ended)
        for wait in self._waits:
            self._check_lag(*wait, self._gathered)
        self.ended.append(dict(self._gathered))
        self._last_sources, self._sources = self._sources, set()
        self._pending, self._waits = self._count, []

    def awaited(self, clock: Clock, parity: int) -> int:
        """How many phases a waiter can be sure have ended when its wait returns."""
        known = clock.get(self, 0)
        return known + (known % 2 == parity % 2)

    def waited(
        self, op: Op, moment: Moment, first: Moment, clock: Clock, phases: int, in_step: bool
    ) -> None:
        """`first` is the same wait, by the first warp of the partition.

        Warps are `in_step` right after a block barrier: none is a phase late for its next op.
        """
        merge(clock, self.ended[phases])
        self.uses[moment[0]] = op, moment
        moment = first if in_step else moment
        if phases + 1 < len(self.ended):
            self._check_lag(op, moment, first, self.ended[phases + 1])
        else:
            self._waits.append((op, moment, first))

    def _check_lag(self, wait: Op, moment: Moment, first: Moment, at_next_flip: Clock) -> None:
        """A warp that would have to fall a whole phase behind its own first warp is a doubt."""
        if not has_seen(at_next_flip, [moment]):
            detail = f"the parity can flip again before {named(wait)} has seen it"
            self._fault(wait, detail, is_sure=not has_seen(at_next_flip, [first]))

    def _fault(self, op: Op, detail: str, is_sure: bool = True) -> None:
        self._report(RaceFinding(Hazard.PHASE, op, self._alloc, detail, is_sure))
