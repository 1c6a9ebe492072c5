"""Lower bounds on a loop's initiation interval, which hold for every schedule of its ops."""

from __future__ import annotations

from dataclasses import dataclass

from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.tasks import Tasks, why_not_scheduled
from ttsolve.ir.problems.schedule import Edge
from ttsolve.solver.machine.costs import DRAM, L2
from ttsolve.solver.schedule.body_model import COPY_ENGINE, FREE_SLOT, BodyInputs, BodyModel
from ttsolve.solver.schedule.check import LoopScore, least_interval, total
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.timing import SHARED

_NEAR = 0.85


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
    # A branch that is seldom taken can hold the wait for what it uses.
    rare = {at for x, at in model.event.items() if any(map(model.costs.is_rare_branch, x.ops))}
    data = [edge for edge in data_edges(model) if edge.target not in rare]
    recurrence, _, cycle = least_interval(len(model.names), [(x, total(x.delay, ())) for x in data])
    in_order = sum(each.issue + each.stalls for each in model.reservations if not each.stalls)
    return IntervalBounds(
        resource=busy[unit],
        unit=unit,
        recurrence=recurrence,
        through=tuple(model.names[edge.source] for edge, _ in reversed(cycle)),
        of_one_consumer=max(recurrence, in_order, busy[unit] // model.consumers),
    )


def data_edges(model: BodyModel) -> list[Edge]:
    """Those that hold however many slots there are."""
    return [edge for edge in model.edges if edge.cause not in (FREE_SLOT, COPY_ENGINE)]


def as_written(kernel: KernelModel, body: LoopBody) -> BodyModel | None:
    """For a loop as it stands, with all warps in step; `None` if its ops cannot be reordered."""
    if why_not_scheduled(body.loop):
        return None
    widths = {load: kernel.copies.vector_bytes(load) for load in body.named(["tt.load"])}
    inputs = BodyInputs(costs=kernel.costs, vector_bytes=widths, slots={}, max_stages=1)
    return BodyModel(Tasks(body, {}), inputs)


def what_binds(model: BodyModel, loop: LoopScore, cycles: int) -> str:
    bounds, unit = bounds_of(model), max(loop.busy, key=loop.busy.__getitem__)
    if loop.busy[unit] >= _NEAR * cycles:
        return f"{unit} ({min(loop.busy[unit] / cycles, 1):.0%} busy)"
    if bounds.resource >= _NEAR * loop.interval:
        return f"{bounds.unit} (ResMII)"
    if bounds.recurrence >= _NEAR * loop.interval:
        return f"a recurrence through {bounds.through[0]} (RecMII)"
    if bounds.of_one_consumer >= _NEAR * loop.interval:
        return "the warps' own instructions, issued in order"
    return "ops waiting for one another"
