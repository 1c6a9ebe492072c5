"""The scheduling problem of a kernel, as plain data.

A schedule gives each `Choice` a value. Everything else follows: which edges of a loop's event graph
are present, and so its initiation interval; the stage of each step; the memory in use, and so how
many blocks share an SM. Times are cycles of one SM, shared memory is in bytes, tensor memory in
columns, and registers are per thread.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.ordering import Ordering

WEIGHT_SCALE = 1024

Values = tuple[int, ...]
"""One for each choice of a loop; with an `ordering`, then the interval and each event's start."""
Assignment = tuple[Values, ...]
"""The values of each loop."""


@dataclass(frozen=True)
class Choice:
    name: str
    values: tuple[int, ...]


@dataclass(frozen=True)
class Is:
    """The choice at this index has one of these values."""

    choice: int
    values: tuple[int, ...]


Condition = tuple[Is, ...]
"""Holds if all its parts do, so the empty one always holds."""


@dataclass(frozen=True)
class Summand:
    amount: int
    when: Condition = ()


Sum = tuple[Summand, ...]
"""The total of the terms whose condition holds."""


@dataclass(frozen=True)
class Edge:
    """`target` happens at least `delay` after the `source` of `distance` iterations earlier."""

    source: int
    target: int
    delay: Sum = ()
    distance: int = 0
    when: Condition = ()
    cause: str = ""
    """What the delay is spent on, for saying what limits a loop."""


@dataclass(frozen=True)
class Step:
    """An op's place in the pipeline. Its lead is its latency plus the largest lead of its users."""

    name: str
    latency: Sum = ()
    users: tuple[int, ...] = ()
    """Later steps."""


@dataclass(frozen=True)
class LeadLimit:
    """A step may run at most this many iterations ahead of another, or else of the loop's end."""

    step: int
    most: int
    reason: str
    ahead_of: int | None = None
    when: Condition = ()


@dataclass(frozen=True)
class Forbidden:
    when: Condition
    reason: str


@dataclass(frozen=True, kw_only=True)
class LoopProblem:
    name: str = "loop"
    trips: int = 1
    choices: tuple[Choice, ...] = ()
    forbidden: tuple[Forbidden, ...] = ()
    steps: tuple[Step, ...] = ()
    lead_limits: tuple[LeadLimit, ...] = ()
    events: tuple[str, ...] = ()
    edges: tuple[Edge, ...] = ()
    busy: Mapping[str, Sum] = field(default_factory=dict)
    """For each unit of the SM, the time that one iteration keeps it from other work."""
    overhead: Sum = ()
    """An iteration's share of the time that a block spends outside the steady state."""
    shared: tuple[Sum, ...] = ()
    """The memory in use at each moment that may be the peak."""
    tmem: tuple[Sum, ...] = ()
    registers: Sum = ()
    ordering: Ordering | None = None
    """If given, the events may run in any order that the edges and the units allow."""

    @property
    def value_count(self) -> int:
        return len(self.choices) + (1 + len(self.events) if self.ordering else 0)

    def __post_init__(self) -> None:
        if cause := next(self._faults(), None):
            raise InputError(f"{self.name}: {cause}")

    def _faults(self) -> Iterator[str]:
        if self.trips < 1:
            yield "trips must be at least 1"
        if not all(choice.values for choice in self.choices):
            yield "a choice has no values"
        for edge in self.edges:
            if not (0 <= edge.source < len(self.events) and 0 <= edge.target < len(self.events)):
                yield "an edge names an event that does not exist"
            is_backward = edge.source >= edge.target and not self.ordering
            if edge.distance < 0 or (edge.distance == 0 and is_backward):
                yield "an edge within one iteration must lead to a later event"
        yield from self.ordering.faults(len(self.events)) if self.ordering else ()
        for index, step in enumerate(self.steps):
            if not all(index < user < len(self.steps) for user in step.users):
                yield "a step's users must be later steps"
        for limit in self.lead_limits:
            if not all(0 <= step < len(self.steps) for step in (limit.step, limit.ahead_of or 0)):
                yield "a lead limit names a step that does not exist"
        sums = [self.overhead, self.registers, *self.busy.values(), *self.shared, *self.tmem]
        sums += [edge.delay for edge in self.edges] + [step.latency for step in self.steps]
        terms = [term for total in sums for term in total]
        if any(term.amount < 0 for term in terms):
            yield "an amount is negative"
        guarded: tuple[Summand | Edge | Forbidden | LeadLimit, ...]
        guarded = (*terms, *self.edges, *self.forbidden, *self.lead_limits)
        if not all(0 <= part.choice < len(self.choices) for item in guarded for part in item.when):
            yield "a condition names a choice that does not exist"


@dataclass(frozen=True, kw_only=True)
class OccupancyLevel:
    """What it takes for this many blocks to share an SM, and what that gains.

    An iteration then costs the SM the largest `(a * alone + b * busy) / WEIGHT_SCALE` over the
    pairs in `weights`, rounded up. `alone` is its time in a block that has the SM to itself, and
    `busy` that of the busiest unit.
    """

    blocks: int
    shared: int
    tmem: int
    registers: int
    weights: tuple[tuple[int, int], ...]


ONE_BLOCK = ((WEIGHT_SCALE, 0), (0, WEIGHT_SCALE))


@dataclass(frozen=True, kw_only=True)
class ScheduleProblem:
    """Minimise the sum of cycles times trips over the loops, and then shared memory."""

    loops: tuple[LoopProblem, ...]
    shared_limit: int
    tmem_limit: int = 512
    shared_outside: int = 0
    """The peak that no choice changes."""
    tmem_outside: int = 0
    register_limit: int = 255
    spill_cycles: int = 0
    """What each register over the limit adds to an iteration."""
    weights: tuple[tuple[int, int], ...] = ONE_BLOCK
    """As in `OccupancyLevel`, for a block that is alone on its SM."""
    occupancies: tuple[OccupancyLevel, ...] = ()
    """For more blocks than one. The best one whose limits are kept applies."""
