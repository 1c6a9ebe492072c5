"""A small scheduling problem written by hand, from operations, units and dependences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.ordering import Ordering, Reservation
from ttsolve.ir.problems.schedule import (
    Choice,
    Edge,
    Forbidden,
    Is,
    LoopProblem,
    ScheduleProblem,
    Summand,
)


@dataclass(frozen=True)
class Operation:
    """It keeps `unit` busy for `cycles`, and its result is ready `latency` cycles after that."""

    name: str
    unit: str
    cycles: int
    _: KW_ONLY
    latency: int = 0
    needs: Sequence[str | tuple[str, int]] = ()
    """The results that it reads: a name, or a name and how many iterations earlier."""
    bytes: int = 0
    """The size of one slot of the ring that holds its results."""
    slots: Sequence[int] = ()
    """The depths to choose from. Without any it has no ring, and may run any distance ahead."""

    def __post_init__(self) -> None:
        if isinstance(self.needs, str):
            raise InputError(f"{self.name}: needs is a list, such as [{self.needs!r}]")
        counts = (self.cycles, self.latency, self.bytes, *(back for _, back in _needs(self)))
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise InputError(f"{self.name}: cycles, bytes and distances are integers from 0 up")
        if not all(isinstance(depth, int) and depth > 0 for depth in self.slots):
            raise InputError(f"{self.name}: a ring has 1 slot or more")
        if self.bytes and not self.slots:
            raise InputError(f"{self.name}: it has bytes, so it needs slots to choose from")


def loop_problem(
    operations: Sequence[Operation],
    *,
    shared_limit: int,
    trips: int = 1,
    search: str = "latencies",
    max_stages: int | None = None,
) -> ScheduleProblem:
    """One loop, whose schedule is a depth for each operation that has `slots`, in their order.

    Each unit takes its operations one at a time: in the order given or, with `search="ops"`, in
    any order and from any iterations. The schedule then goes on with the interval and the start
    of each operation. A slot is taken when its operation starts, and is free again when all that
    read it have left their units.
    """
    if search not in ("latencies", "ops"):
        raise InputError(f"search is 'latencies' or 'ops', not {search!r}")
    if not (max_stages is None or (isinstance(max_stages, int) and max_stages > 0)):
        raise InputError(f"max_stages is an integer from 1 up, not {max_stages!r}")
    ordering = None
    if search == "ops":
        held = tuple(Reservation(units={one.unit: one.cycles}) for one in operations)
        ordering = Ordering(reservations=held, max_stages=max_stages)
    elif max_stages is not None:
        raise InputError("max_stages needs search='ops'")
    position = {operation.name: at for at, operation in enumerate(operations)}
    if len(position) < len(operations):
        raise InputError("two operations have the same name")
    ringed = [operation for operation in operations if operation.slots]
    choice_of = {operation.name: at for at, operation in enumerate(ringed)}
    edges, forbidden = [] if ordering else list(_turns_on_units(operations)), []
    for user, operation in enumerate(operations):
        for name, back in _needs(operation):
            source = position.get(name)
            if source is None or (source >= user and not back):
                raise InputError(f"{operation.name} needs {name}, which is not listed before it")
            maker = operations[source]
            ready = (Summand(maker.cycles + maker.latency),)
            edges.append(Edge(source, user, ready, back, cause=f"the result of {name}"))
            for depth in dict.fromkeys(maker.slots):
                when = (Is(choice_of[name], (depth,)),)
                if depth < back + (user >= source and not ordering):
                    forbidden.append(Forbidden(when, f"{name} is overwritten before it is read"))
                else:
                    read, cause = (Summand(operation.cycles),), f"a free slot for {name}"
                    edges.append(Edge(user, source, read, depth - back, when, cause))
    choices = [Choice(f"slots of {one.name}", tuple(sorted({*one.slots}))) for one in ringed]
    rings = (
        Summand(depth * ringed[at].bytes, (Is(at, (depth,)),))
        for at, choice in enumerate(choices)
        for depth in choice.values
    )
    loop = LoopProblem(
        trips=trips,
        choices=tuple(choices),
        forbidden=tuple(forbidden),
        events=tuple(position),
        edges=tuple(edges),
        shared=(tuple(rings),),
        ordering=ordering,
    )
    return ScheduleProblem(loops=(loop,), shared_limit=shared_limit)


def _needs(operation: Operation) -> list[tuple[str, int]]:
    return [(need, 0) if isinstance(need, str) else need for need in operation.needs]


def _turns_on_units(operations: Sequence[Operation]) -> Iterator[Edge]:
    queues: dict[str, list[int]] = defaultdict(list)
    for at, operation in enumerate(operations):
        queues[operation.unit].append(at)
    for unit, queue in queues.items():
        for at, following in zip(queue, [*queue[1:], queue[0]], strict=True):
            yield Edge(
                at, following, (Summand(operations[at].cycles),), int(following <= at), (), unit
            )
