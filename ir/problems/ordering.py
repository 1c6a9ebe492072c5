"""What a loop's problem needs when the order of its events is free: a modulo scheduling problem.

A solution gives the interval and a start for each event of iteration 0. Iteration i does the same
i intervals later. An event's stage is the number of whole intervals before its start.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Reservation:
    """How one event uses the machine. Times are cycles from its start."""

    units: Mapping[str, int] = field(default_factory=dict)
    """For how long it has each unit to itself."""
    issue: int = 0
    """For how long it keeps the warps from their next event; 0 if they do not run it. Events that
    they run form the loop's body, so none of those straddles the end of an interval."""
    issued_by: int | None = None
    """The event that queues this asynchronous one. A unit takes its queue in order."""
    stalls: int = 0
    """For how long the warps that queued it still cannot go on."""
    first_stage: int | None = 0
    """`None` for an event outside the stages: a queued one, or one that other warps run."""
    last_stage: int | None = None
    """If that is before the last of the loop."""


@dataclass(frozen=True)
class Lifetime:
    """Registers that are taken when an event starts, and are free for the result of their last
    user. A use is an event and how many iterations later it is."""

    registers: int
    born: int
    uses: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class StageGap:
    """`later` is at most this many stages after `earlier`."""

    earlier: int
    later: int
    most: int = 0


@dataclass(frozen=True, kw_only=True)
class Ordering:
    reservations: tuple[Reservation, ...]
    """One for each event."""
    max_stages: int | None = None
    gaps: tuple[StageGap, ...] = ()
    lifetimes: tuple[Lifetime, ...] = ()
    consumers: int = 1
    """Groups of warps that run the body on the same units, evenly spread over the interval."""

    @property
    def body(self) -> list[int]:
        return [event for event, each in enumerate(self.reservations) if each.issue]

    def faults(self, events: int) -> Iterator[str]:
        body = set(self.body)
        if len(self.reservations) != events:
            yield "there must be one reservation for each event"
        if self.consumers < 1 or (self.max_stages is not None and self.max_stages < 1):
            yield "consumers and max_stages must be at least 1"
        if body and self.max_stages is None:
            yield "a loop with a body needs max_stages"
        for each in self.reservations:
            if min(each.issue, each.stalls, each.first_stage or 0, *each.units.values()) < 0:
                yield "a reservation has a negative amount"
            if each.issued_by is None:
                if each.first_stage is None and (each.issue or each.units):
                    yield "an event outside the stages can take units only from a queue"
                if body and each.units and not each.issue:
                    yield "in a loop with a body, only the body and its queues take units"
            elif each.issued_by not in body or each.issue or each.first_stage is not None:
                yield "a queued event is outside the stages, and is issued by one of the body"
        named = [event for gap in self.gaps for event in (gap.earlier, gap.later)]
        for life in self.lifetimes:
            named += [life.born, *(event for event, _ in life.uses)]
            if min(life.registers, *(distance for _, distance in life.uses), 0) < 0:
                yield "a lifetime has a negative amount"
        if not body.issuperset(named):
            yield "lifetimes and stage gaps must name events of the body"
