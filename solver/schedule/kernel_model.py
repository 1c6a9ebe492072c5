"""A kernel's loops as one `ScheduleProblem`, and the way back from its answers to the IR."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ttsolve.heuristics.registers import exact_registers
from ttsolve.heuristics.schedule.built import Built, before_pipelining
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import num_stages_of
from ttsolve.heuristics.schedule.stages import why_no_stages
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody, trip_count
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.core import Function, Op
from ttsolve.ir.problems.schedule import Assignment, LoopProblem, ScheduleProblem, Summand
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.solver.machine import sharing
from ttsolve.solver.machine.costs import DRAM, L2, SCHEDULERS, Costs, Work, moved_bytes
from ttsolve.solver.machine.gpu import Gpu
from ttsolve.solver.machine.registers import registers_in_flight, registers_in_loop
from ttsolve.solver.schedule.footprint import Footprint
from ttsolve.solver.schedule.space import LoopSpace
from ttsolve.solver.schedule.steps import Steps
from ttsolve.solver.schedule.timing import Timing

DEFAULT_TRIPS = 32
DEFAULT_OUTER_TRIPS = 4
MOST_TRIPS = 2**20
TIME = "time"


@dataclass(frozen=True, kw_only=True)
class ModelInputs:
    """What the schedule depends on besides the IR."""

    gpu: Gpu
    shared_limit: int
    num_stages: int
    max_stages: int | None = None
    trip_count: int | None = None
    grid: int | None = None
    """The blocks or clusters of a launch. Unknown, they are taken to fill the GPU many times."""

    def num_stages_of(self, loop: Op) -> int:
        return num_stages_of(loop, self.num_stages)


class KernelModel:
    def __init__(
        self,
        function: Function,
        copies: Copies,
        setting: ModelInputs,
        built: Mapping[LoopBody, Built] | None = None,
    ) -> None:
        """`built` has Triton's schedule of each loop, where more than `function` shows it."""
        self.function, self.copies, self.setting = function, copies, setting
        self.blocks = setting.grid and setting.grid * function.op.num_ctas
        self.built = built or {
            body: before_pipelining(body, setting.num_stages_of(body.loop), copies, False)
            for body in map(LoopBody, loops_of(function))
        }
        self.bodies = list(self.built)
        self.spaces = [
            LoopSpace(
                body,
                copies,
                own,
                setting.num_stages_of(body.loop),
                setting.max_stages,
                setting.num_stages,
            )
            for body, own in self.built.items()
            if not why_no_stages(body, copies.switches)
        ]
        """The loops that Triton can pipeline. The problem has one loop for each."""
        self.heuristic: Assignment = tuple(space.heuristic_values for space in self.spaces)
        self.costs = Costs(function, copies.rules, setting.gpu)

    def with_costs(self, gpu: Gpu, trip_count: int | None) -> KernelModel:
        """The same loops and choices, priced under other assumptions."""
        other = copy.copy(self)
        other.footprint = self.footprint
        other.setting = replace(self.setting, gpu=gpu, trip_count=trip_count)
        other.costs = Costs(self.function, self.copies.rules, gpu)
        for name in ("timings", "problem", "outside", "_trips_of"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint(self.function, self.copies, self.spaces)

    @cached_property
    def timings(self) -> list[Timing]:
        return [Timing(space, self.costs, self.trips(space.body.loop)) for space in self.spaces]

    @cached_property
    def problem(self) -> ScheduleProblem:
        gpu, warps, footprint = self.setting.gpu, self.costs.warps, self.footprint
        loops = tuple(map(self._loop_problem, range(len(self.spaces))))
        least_shared, least_tmem = footprint.outside()
        needs = [loop.registers for loop in loops] or [()]
        fewest = max(sum(term.amount for term in terms if not term.when) for terms in needs)
        most = max(sum(term.amount for term in terms) for terms in needs)
        writes = any(Hazards(body).writes for body in self.bodies)
        given = gpu.timing_rules > 1 and self.function.op.inherited("ttg.maxnreg")
        cap = given or sharing.MOST_REGISTERS
        levels = sharing.occupancies(
            gpu, warps, self.blocks, range(fewest, most + 1), least_shared, writes, cap
        )
        return ScheduleProblem(
            loops=loops,
            shared_limit=self.setting.shared_limit,
            tmem_limit=gpu.tmem_columns,
            shared_outside=least_shared,
            tmem_outside=least_tmem,
            register_limit=min(sharing.registers_for_blocks(gpu, warps, 1), cap),
            spill_cycles=round(gpu.spill_cycles * warps / SCHEDULERS),
            weights=sharing.weights_of(gpu, 1),
            occupancies=tuple(levels),
        )

    def trips(self, loop: Op) -> int:
        """The iterations of one run of a loop."""
        known = trip_count(loop) if loop.name == "scf.for" else None
        if known is not None:
            return min(max(known, 1), MOST_TRIPS)
        if any(op.name in ("scf.for", "scf.while") for op in loop.walk() if op is not loop):
            return DEFAULT_OUTER_TRIPS
        return self.setting.trip_count or DEFAULT_TRIPS

    def runs(self, op: Op) -> int:
        """How often a block executes an op."""
        loops = (outer for outer in op.ancestors() if outer.name in ("scf.for", "scf.while"))
        return min(math.prod(map(self._trips_of.__getitem__, loops)), MOST_TRIPS)

    @cached_property
    def _trips_of(self) -> dict[Op, int]:
        loops = (op for op in self.function.walk() if op.name in ("scf.for", "scf.while"))
        return {loop: self.trips(loop) for loop in loops}

    @cached_property
    def outside(self) -> Counter[str]:
        """Each iteration's share of the time and the memory traffic of the rest of the kernel."""
        gpu, costs = self.setting.gpu, self.costs
        modelled = {op for space in self.spaces for op in space.body.loop.walk()}
        spent: dict[str, float] = {TIME: gpu.block_cycles, L2: 0, DRAM: 0}
        for op in self.function.walk():
            if op not in modelled and op.name != "scf.if" and _counts_alone(op):
                tensor = Work(tensor=costs.tensor_cycles(op) if op.name in ops.DOTS else 0)
                time = costs.alone(costs.of(op) + tensor) + moved_bytes(op) / gpu.load_bandwidth
                for key, cycles in {TIME: time, **costs.traffic(op)}.items():
                    spent[key] += self.runs(op) * cycles
        iterations = sum(self.runs(space.body.block.terminator) for space in self.spaces)
        return Counter({key: round(cycles / iterations) for key, cycles in spent.items()})

    def _loop_problem(self, index: int) -> LoopProblem:
        space, timing, footprint = self.spaces[index], self.timings[index], self.footprint
        steps = Steps(space)
        busy = {unit: (*terms, Summand(self.outside[unit])) for unit, terms in timing.busy.items()}
        return LoopProblem(
            name=f"the loop at {space.body.loop.source}",
            trips=self.runs(space.body.block.terminator),
            choices=space.choices,
            forbidden=space.forbidden,
            steps=steps.steps(),
            lead_limits=tuple(dict.fromkeys(steps.limits())),
            events=tuple(timing.events),
            edges=tuple(timing.edges),
            busy=busy,
            overhead=(Summand(self.outside[TIME]), *timing.overhead),
            shared=footprint.moments(index),
            tmem=(footprint.columns_by_variant(index),),
            registers=tuple(self._registers(space)),
        )

    def _registers(self, space: LoopSpace) -> Iterator[Summand]:
        yield Summand(registers_in_loop(space.body, self.costs))
        for load in space.body.named(["tt.load"]):
            when = space.without_ring(load) if space.can_have_ring(load) else ()
            yield Summand(registers_in_flight(load, self.costs), when)
        for variant in (each for each in space.variants if each.is_as_built):
            yield Summand(self._held_for_later_stages(space.tritons), space.under(variant))

    def _held_for_later_stages(self, schedule: Schedule) -> int:
        """A result waits in registers of its own for each stage between it and its last user."""
        body, held = schedule.body, 0.0
        for op in body.ops:
            last = max((schedule.stage[user] for user in body.users(op)), default=0)
            data = (value for value in op.results if not self.costs.is_address(value))
            if op.name not in ops.LOADS and last > schedule.stage[op]:
                held += (last - schedule.stage[op]) * sum(map(exact_registers, data))
        return round(held)

    def schedules(self, assignment: Assignment) -> list[Schedule]:
        return [space.schedule(each) for space, each in zip(self.spaces, assignment, strict=True)]

    def objection(self, assignment: Assignment) -> str | None:
        depths = {schedule.producer_slots for schedule in self.schedules(assignment)}
        if len(depths - {None}) > 1 and self.copies.switches.specialised_depth_is_the_kernels:
            return "the warp-specialised loops of a kernel share one depth"
        found = (space.objection(each) for space, each in zip(self.spaces, assignment, strict=True))
        return next(filter(None, found), None)

    def plans(self, assignment: Assignment, unchanged_too: bool = False) -> list[LoopPlan]:
        """For the loops that differ from Triton's own schedule."""
        return [
            LoopPlan.of(schedule, self.bodies.index(space.body))
            for space, schedule in zip(self.spaces, self.schedules(assignment), strict=True)
            if unchanged_too or schedule is not space.tritons
        ]


def _counts_alone(op: Op) -> bool:
    """The ops inside a reduction are part of its cost."""
    return not any(outer.name in ("tt.reduce", "tt.scan") for outer in op.ancestors())
