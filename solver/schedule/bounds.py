"""Lower bounds on a loop's initiation interval, which hold for every schedule of its ops."""

from __future__ import annotations

from dataclasses import dataclass

from ttsolve.solver.machine.costs import DRAM, L2
from ttsolve.solver.schedule.body_model import COPY_ENGINE, FREE_SLOT, BodyModel
from ttsolve.solver.schedule.check import least_interval, total
from ttsolve.solver.schedule.timing import SHARED


@dataclass(frozen=True)
class IntervalBounds:
    resource: int
    """ResMII: the time for which an iteration holds its busiest unit."""
    unit: str
    recurrence: int
    """RecMII: the longest cycle of dependences, over the iterations that it spans."""
    through: tuple[str, ...]
    """The events of that cycle."""
    of_one_consumer: int
    """The larger of the two for a consumer that has the units to itself."""


def bounds_of(model: BodyModel) -> IntervalBounds:
    """Bandwidths are shared by all that is in flight, so they bound the cycles but no interval."""
    busy = {unit: n for unit, n in model.busy().items() if unit not in (L2, DRAM, SHARED)}
    unit = max(busy, key=busy.__getitem__)
    data = [edge for edge in model.edges if edge.cause not in (FREE_SLOT, COPY_ENGINE)]
    recurrence, _, cycle = least_interval(len(model.names), [(x, total(x.delay, ())) for x in data])
    in_order = sum(each.issue + each.stalls for each in model.reservations if not each.stalls)
    return IntervalBounds(
        resource=busy[unit],
        unit=unit,
        recurrence=recurrence,
        through=tuple(model.names[edge.source] for edge, _ in reversed(cycle)),
        of_one_consumer=max(recurrence, in_order, busy[unit] // model.consumers),
    )
