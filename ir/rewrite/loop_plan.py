"""A loop's schedule in the form that Triton takes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ttsolve.ir import ops
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.core import Function, Module, Op
from ttsolve.ir.text.printer import print_module


@dataclass(frozen=True)
class LoopPlan:
    """Ops are named by their position in the loop's body, before latencies are assigned."""

    loop: int
    """The position in `loops_of(function)`."""
    latencies: Mapping[int, int]
    """`tt.latency`. Any entry, even a 0, turns Triton's heuristic off for the whole loop."""
    self_latencies: Mapping[int, int] = field(default_factory=dict)
    """`tt.self_latency`, without which an MMAv5 becomes synchronous."""
    slots: Mapping[int, int] = field(default_factory=dict)
    """The slots that each load's ring in shared memory should get. Absent: no ring."""
    stages: int = 1
    """The highest `loop.stage` that should result, plus one."""
    num_stages: int | None = None
    """`tt.num_stages`, from which a warp-specialised loop takes the depth of its rings."""

    @staticmethod
    def of(schedule: Schedule, loop: int) -> LoopPlan:
        body, position = schedule.body, schedule.body.position
        latencies = {position[op]: ahead for op, ahead in schedule.latencies.items() if ahead}
        # A single 0 is enough to keep Triton from choosing latencies of its own.
        silencers = body.loads[:1] or body.named(ops.MMAV5)[:1]
        return LoopPlan(
            loop=loop,
            latencies=latencies or {position[op]: 0 for op in silencers},
            self_latencies={position[op]: n for op, n in schedule.self_latencies.items()},
            slots={position[load]: ring.slots for load, ring in schedule.rings.items()},
            stages=schedule.stages,
            num_stages=schedule.producer_slots,
        )


def loops_of(function: Function) -> list[Op]:
    """Every `scf.for`, in the order of the text."""
    return [op for op in function.walk() if op.name == "scf.for"]


def annotate(function: Function, plans: Iterable[LoopPlan]) -> None:
    """Write plans into the IR. A loop without a plan is left to Triton."""
    loops = loops_of(function)
    for plan in plans:
        loop = loops[plan.loop]
        for position, op in enumerate(loop.body.ops):
            op.set_attr("tt.latency", plan.latencies.get(position))
            op.set_attr("tt.self_latency", plan.self_latencies.get(position))
        if plan.num_stages is not None:
            loop.set_attr("tt.num_stages", plan.num_stages)


def annotated_text(module: Module, function: Function, plans: Iterable[LoopPlan]) -> str:
    """The module with plans written into one of its functions, which itself stays as it is."""
    touched = [op for loop in loops_of(function) for op in (loop, *loop.body.ops)]
    saved = [(dict(op.attrs), dict(op.spelt_attrs)) for op in touched]
    try:
        annotate(function, plans)
        return print_module(module)
    finally:
        for op, (attrs, spelt) in zip(touched, saved, strict=True):
            op.attrs, op.spelt_attrs = attrs, spelt
