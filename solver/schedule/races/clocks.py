"""Vector clocks for the warps of a partition.

A clock says, of each warp, engine and mbarrier, how much of its work is known to be over. All
warps of a partition run the same ops, so at most three stand for them: the first, which issues
what one thread issues; the rest of its warp group; and the other groups.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from ttsolve.ir.target import WARP_GROUP

Clock = dict[Hashable, int]
Moment = tuple[Hashable, int]
"""A point in the work of one warp, engine or mbarrier."""


def merge(into: Clock, other: Clock) -> None:
    for key, time in other.items():
        if into.get(key, 0) < time:
            into[key] = time


def has_seen(clock: Clock, moments: Iterable[Moment]) -> bool:
    return all(clock.get(key, 0) >= time for key, time in moments)


@dataclass(eq=False)
class Warps:
    count: int
    group: Hashable
    clock: Clock = field(default_factory=dict)


class Partition:
    def __init__(self, warps: int) -> None:
        counts = (1, min(warps, WARP_GROUP) - 1, warps - WARP_GROUP)
        self.warps = [Warps(n, (self, "wgmma", at // 2)) for at, n in enumerate(counts) if n > 0]
        self.first = self.warps[0]
        self.time = 0
        self.copies = 0
        self.commit_groups: list[int] = []
        """How many copies had been issued at each commit."""
        self.wgmmas: list[dict[Hashable, Clock]] = []
        """For each, what its warp groups knew when they issued it."""
        self.tma_stores = 0
        self.mmas = 0

    def tick(self) -> list[Moment]:
        self.time += 1
        for warps in self.warps:
            warps.clock[warps] = self.time
        return [(warps, self.time) for warps in self.warps]

    def learn(self, clock: Clock) -> None:
        for warps in self.warps:
            merge(warps.clock, clock)

    def knowledge(self) -> Clock:
        """What some warp knows."""
        known = dict(self.first.clock)
        for warps in self.warps[1:]:
            merge(known, warps.clock)
        return known

    def synchronise(self) -> None:
        known = self.knowledge()
        for warps in self.warps:
            warps.clock = dict(known)

    def fence(self) -> None:
        """A proxy fence covers the stores that its thread made, or knows of."""
        for warps in self.warps:
            stores = {
                (key, "fenced"): t for key, t in warps.clock.items() if isinstance(key, Warps)
            }
            warps.clock.update(stores.items())
