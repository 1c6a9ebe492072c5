"""The best stage and order for every op of a kernel's loops, for each way to use the SM.

A setup fixes what all loops must agree on: the roles, the blocks that share an SM, which loads
have rings, and where other buffers are filled. Under one setup the loops are independent, so each
is solved alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ttsolve.heuristics.memory.buffers import FunctionBuffers
from ttsolve.ir import ops
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.analysis.tasks import Tasks
from ttsolve.ir.core import Module, Op
from ttsolve.ir.problems.schedule import WEIGHT_SCALE, Is, ScheduleProblem, Summand
from ttsolve.ir.rewrite.moves import Move
from ttsolve.ir.rewrite.op_plan import BodyPlan, OpPlan
from ttsolve.ir.target import WARP_GROUP, WARP_SIZE
from ttsolve.solver.budget import Budget
from ttsolve.solver.machine import sharing
from ttsolve.solver.machine.costs import SCHEDULERS, VECTOR_BYTES, Costs
from ttsolve.solver.machine.occupancy import shared_for_blocks
from ttsolve.solver.schedule import as_tasks
from ttsolve.solver.schedule.body_model import BodyInputs, BodyModel
from ttsolve.solver.schedule.body_search import SolvedBody, best_body, in_program_order, timed
from ttsolve.solver.schedule.bounds import bounds_of
from ttsolve.solver.schedule.check import score, total
from ttsolve.solver.schedule.emission import Workspace, why_no_producer, with_moves
from ttsolve.solver.schedule.kernel_model import TIME, KernelModel
from ttsolve.solver.schedule.room import room_for_rings
from ttsolve.solver.schedule.search import UNLIMITED
from ttsolve.solver.status import Status

_MOST_BLOCKS = 4
_TMA_ALIGNMENT = 128
_FEWEST_REGISTERS, _AMPLE_REGISTERS = 24, 104  # for a thread of a producer


@dataclass(frozen=True)
class Setup:
    has_producer: bool
    blocks: int
    rings: tuple[tuple[int, ...], ...]
    """For each loop, the positions among its loads of those that have a ring."""
    makes_room: bool = False
    """Buffers that are only needed after a loop are filled there."""


@dataclass(frozen=True)
class SolvedKernel:
    setup: Setup
    bodies: Mapping[int, SolvedBody]

    @property
    def total(self) -> int:
        return sum(body.score.total for body in self.bodies.values())

    @property
    def shared(self) -> int:
        return max(body.score.shared for body in self.bodies.values())

    @property
    def registers(self) -> int:
        return max(body.score.loops[0].registers for body in self.bodies.values())


@dataclass(frozen=True)
class SetupResult:
    status: Status
    bound: int
    best: SolvedKernel | None = None


@dataclass
class Lessons:
    """What building a setup's schedules has shown, for the search of its next."""

    tried: list[SolvedKernel] = field(default_factory=list)
    margin: int = 0
    """Shared memory to leave free, where the estimate proved too low."""
    registers: int | None = None
    """The most by the estimate, where ptxas spilled."""
    in_one_stage: bool = False
    refusals: int = 0
    tried_plainest: bool = False


class OpSearch:
    """`tritons` has Triton's own schedule of each loop to be searched, by the loop's position.

    `module` holds the same kernel with those loops unpipelined, as `model` does or later.
    """

    def __init__(self, module: Module, model: KernelModel, tritons: Mapping[int, Schedule]) -> None:
        self.module, self.model, self.tritons = module, model, tritons
        self.gpu, self.warps = model.setting.gpu, model.costs.warps
        self._tasks: dict[tuple[tuple[tuple[int, ...], ...], bool], _Prepared] = {}
        self._writes = any(Hazards(body).writes for body in model.bodies)
        self._plain = Workspace(module, model.function.name, model.copies.rules, tritons)
        self.no_producer = why_no_producer(self._plain.function)
        self.room = room_for_rings(
            module.function(model.function.name), model.copies.rules, tritons
        )
        self._matched = {
            loop: as_tasks.matching_loads(self._plain.loads(loop), schedule)
            for loop, schedule in tritons.items()
        }

    def max_stages(self, loop: int) -> int:
        body = self.model.bodies[loop]
        return next(space.max_stages for space in self.model.spaces if space.body is body)

    def left_without_rings(self) -> Iterator[tuple[Op, str]]:
        """The loads that have one in Triton's schedule and none in this search, and why."""
        for loop, own in zip(self.tritons, self._tritons_rings(), strict=True):
            loads, reasons = self._plain.loads(loop), self._plain.why_no_rings(loop)
            yield from ((loads[at], reason) for at in own if (reason := reasons[at]))

    def setups(self, with_roles: bool) -> list[Setup]:
        """Those that may fit, the most promising first."""
        found = []
        for has_producer in (False, True)[: 1 + (with_roles and not self.no_producer)]:
            for rings in dict.fromkeys(self._ring_sets()):
                found += [Setup(has_producer, n, rings) for n in self._block_counts(has_producer)]
        possible = [each for each in found if any(each.rings) or not each.has_producer]
        cramped = (each for each in possible if self.room.moves and not self._fits(each, max))
        possible += [replace(each, makes_room=True) for each in cramped]
        return sorted(filter(self._may_fit, possible), key=self.lower_bound)

    def lower_bound(self, setup: Setup) -> int:
        """By the busiest unit and the longest recurrence, without a search."""
        whole = 0
        for loop in self.tritons:
            model, problem = self.problem(setup, loop)
            (own,), bounds = problem.loops, bounds_of(model)
            alone = bounds.of_one_consumer + own.overhead[0].amount
            busy = max(total(terms, ()) for terms in own.busy.values())
            whole += own.trips * (
                max(a * alone + b * busy for a, b in problem.weights) // WEIGHT_SCALE
            )
        return whole

    def solve(self, setup: Setup, budget: Budget, lessons: Lessons | None = None) -> SetupResult:
        lessons = lessons or Lessons()
        bodies, statuses, bound = {}, set(), 0
        for done, loop in enumerate(self.tritons):
            model, problem = self.problem(setup, loop)
            problem = replace(problem, shared_limit=problem.shared_limit - lessons.margin)
            others = [each.bodies[loop] for each in lessons.tried]
            part = budget.part(1 / (len(self.tritons) - done))
            # A lone block may have to spill, at the model's price; several never gain by it.
            most = lessons.registers or (self._most_registers(setup) if setup.blocks > 1 else None)
            found, body = best_body(model, problem, part, most, others, lessons.in_one_stage)
            if body is None:
                return SetupResult(found.status, self.lower_bound(setup))
            bodies[loop], bound = body, bound + (found.bound or 0)
            statuses.add(found.status)
        status = Status.OPTIMAL if statuses == {Status.OPTIMAL} else Status.FEASIBLE
        return SetupResult(status, max(bound, self.lower_bound(setup)), SolvedKernel(setup, bodies))

    def plainest(self, setup: Setup, lessons: Lessons) -> SolvedKernel | None:
        """Only the fetches run ahead."""
        bodies = {}
        for loop in self.tritons:
            model, problem = self.problem(setup, loop)
            problem = replace(problem, shared_limit=problem.shared_limit - lessons.margin)
            if (body := in_program_order(model, problem)) is None:
                return None
            bodies[loop] = body
        return SolvedKernel(setup, bodies)

    def tritons_own(self, shared: int, tmem: int) -> SolvedKernel | None:
        """Triton's schedule as a point of this space, given the memory that it really takes."""
        has_producer = any(schedule.roles for schedule in self.tritons.values())
        setup = Setup(has_producer, 1, self._tritons_rings())
        bodies = {}
        for loop, schedule in self.tritons.items():
            model, problem = self.problem(setup, loop, given=schedule)
            order, stages = as_tasks.order_of(model.tasks, schedule, self.loads_of(setup, loop))
            if (body := timed(model, problem, order, stages)) is None:
                return None
            bodies[loop] = body
        levels = []
        for blocks in self._block_counts(has_producer):
            level = replace(setup, blocks=blocks)
            fewest = self._most_registers(level) * (1 + self.gpu.registers_error / 2)
            has_room = (
                shared <= self.shared_limit(blocks) and tmem * blocks <= self.gpu.tmem_columns
            )
            if blocks == 1 or (
                has_room and all(x.score.loops[0].registers <= fewest for x in bodies.values())
            ):
                levels.append(
                    SolvedKernel(
                        level,
                        {
                            loop: self._rescored(body, level, shared, tmem)
                            for loop, body in bodies.items()
                        },
                    )
                )
        return min(levels, key=lambda each: each.total)

    def plans(self, solved: SolvedKernel) -> tuple[list[OpPlan], int]:
        """One for each way to share the registers, the producer's rising; and the likeliest."""
        setup, loops = solved.setup, []
        for (loop, body), rings in zip(solved.bodies.items(), setup.rings, strict=True):
            order = tuple((body.model.event[task], stage) for task, stage in body.order)
            slots = dict(zip(rings, body.slots.values(), strict=True))
            loops.append(BodyPlan(loop, slots, order, tuple(body.model.names[x] for x, _ in order)))
        average = self._average_registers(setup)
        plan = OpPlan(tuple(loops), average, moves=self._moves(setup))
        if not setup.has_producer:
            return [plan if setup.blocks > 1 else replace(plan, registers=None)], 0
        offered = range(_FEWEST_REGISTERS, min(average, _AMPLE_REGISTERS) + 1, 8)
        splits = list({self._consumer_registers(setup, n): n for n in offered}.values())
        enough = (at for at, n in enumerate(splits) if n >= self._producer_registers(setup))
        return [replace(plan, producer_registers=n) for n in splits], next(enough, len(splits) - 1)

    def _rescored(self, body: SolvedBody, setup: Setup, shared: int, tmem: int) -> SolvedBody:
        problem = replace(body.problem, weights=self._weights(setup, body.model))
        return replace(body, problem=problem, score=score(problem, (body.values,), shared, tmem))

    def _tritons_rings(self) -> tuple[tuple[int, ...], ...]:
        return tuple(
            tuple(
                at
                for at, load in self._matched[loop].items()
                if schedule.slots(load) and load.result.type.shape
            )
            for loop, schedule in self.tritons.items()
        )

    def _ring_sets(self) -> Iterator[tuple[tuple[int, ...], ...]]:
        """Every load that can have a ring, or only those to which Triton gives one."""
        every, fewer = [], []
        for loop, own in zip(self.tritons, self._tritons_rings(), strict=True):
            loads = self._plain.loads(loop)
            able = self._plain.ringable(loop)
            every.append(tuple(able))
            fewer.append(tuple(at for at in able if at in own or loads[at].name != "tt.load"))
        yield from (tuple(every), tuple(fewer))

    def _block_counts(self, has_producer: bool) -> range:
        gpu, grid = self.gpu, self.model.blocks
        most = min(gpu.warps_per_sm // (self.warps + has_producer * WARP_GROUP), _MOST_BLOCKS)
        return range(1, max(min(most, -(-grid // gpu.sms)) if grid else most, 1) + 1)

    def _may_fit(self, setup: Setup) -> bool:
        if setup.has_producer and self._average_registers(setup) < self._producer_registers(setup):
            return False
        return self._fits(setup, min)

    def _fits(self, setup: Setup, depth: Callable[[Sequence[int]], int]) -> bool:
        for loop in self.tritons:
            problem = self.problem(setup, loop)[1]
            slots = tuple(depth(choice.values) for choice in problem.loops[0].choices)
            shared = max(problem.shared_outside, total(problem.loops[0].shared[0], slots))
            if shared > problem.shared_limit:
                return False
        return True

    def shared_limit(self, blocks: int) -> int:
        limit = self.model.setting.shared_limit
        return limit if blocks == 1 else min(limit, shared_for_blocks(self.gpu, blocks))

    def _average_registers(self, setup: Setup) -> int:
        warps = self.warps + setup.has_producer * WARP_GROUP
        most = sharing.registers_for_blocks(self.gpu, warps, setup.blocks)
        return min(most, int(self.module.attrs.get("ttg.maxnreg", most)))

    def _producer_registers(self, setup: Setup) -> int:
        """It holds the address of each of its copies of a tile."""
        loads = (
            self._plain.loads(loop)[at]
            for loop, own in zip(self.tritons, setup.rings, strict=True)
            for at in own
        )
        sizes = (load.result.type.bytes for load in loads if load.name == "tt.load")
        copies = -(-max(sizes, default=0) // (VECTOR_BYTES * WARP_GROUP * WARP_SIZE))
        return min(_FEWEST_REGISTERS + 2 * max(copies, 8 * bool(copies)), _AMPLE_REGISTERS)

    def _consumer_registers(self, setup: Setup, producer: int) -> int:
        """What `setmaxnreg` can give them of the registers that the block is launched with."""
        pool = self._average_registers(setup) // 8 * 8 * (self.warps + WARP_GROUP)
        return min((pool - producer * WARP_GROUP) // self.warps, sharing.MOST_REGISTERS) // 8 * 8

    def _most_registers(self, setup: Setup) -> int:
        if setup.has_producer:
            return self._consumer_registers(setup, self._producer_registers(setup))
        return self._average_registers(setup)

    def _weights(self, setup: Setup, model: BodyModel) -> tuple[tuple[int, int], ...]:
        grid = self.model.blocks
        return sharing.weights_of_consumers(
            self.gpu, setup.blocks, model.consumers, grid, self._writes
        )

    def _moves(self, setup: Setup) -> tuple[Move, ...]:
        return self.room.moves if setup.makes_room else ()

    def _prepared(self, setup: Setup) -> _Prepared:
        key, name = (setup.rings, setup.makes_room), self.model.function.name
        if key not in self._tasks:
            module = with_moves(self.module, name, self._moves(setup))
            space = Workspace(module, name, self.model.copies.rules, self.tritons)
            rings = dict(zip(self.tritons, setup.rings, strict=True))
            prepared = self._tasks[key] = _Prepared(space, rings, self.model)
            # Lowered stores no longer show which loads every block repeats.
            for loop in self.tritons:
                for load, theirs in self.loads_of(setup, loop).items():
                    if theirs not in self.model.costs.streamed:
                        prepared.costs.streamed.discard(load)
        return self._tasks[key]

    def loads_of(self, setup: Setup, loop: int) -> dict[Op, Op]:
        """For each load of the loop as it is searched, that of Triton's schedule."""
        loads = self._prepared(setup).tasks[loop].body.loads
        return {loads[at]: load for at, load in self._matched[loop].items()}

    def problem(
        self, setup: Setup, loop: int, given: Schedule | None = None
    ) -> tuple[BodyModel, ScheduleProblem]:
        prepared, kernel = self._prepared(setup), self.model
        tasks, stages = prepared.tasks[loop], given.stages if given else self.max_stages(loop)
        slots = {load: _depths(load, stages) for load in tasks.slots}
        if given:
            slots = {load: (given.slots(self.loads_of(setup, loop)[load]),) for load in slots}
        inputs = BodyInputs(
            costs=prepared.costs,
            vector_bytes=prepared.vector_bytes,
            slots=slots,
            max_stages=stages,
            has_producer=setup.has_producer,
            trips=kernel.runs(kernel.bodies[loop].block.terminator),
            waiting_registers=self.room.registers[loop] if setup.makes_room else 0,
            is_given=given is not None,
        )
        model = BodyModel(tasks, inputs)
        own = model.problem(prepared.shared_in[loop], kernel.outside, kernel.outside[TIME])
        seconds = (
            Summand(prepared.columns_of(task.ops[0]), (Is(len(model.rings) + at, (2,)),))
            for at, task in enumerate(model.accumulators)
        )
        return model, ScheduleProblem(
            loops=(replace(own, tmem=((Summand(prepared.tmem), *seconds),)),),
            shared_limit=UNLIMITED if given else self.shared_limit(setup.blocks),
            tmem_limit=UNLIMITED if given else self.gpu.tmem_columns // setup.blocks,
            shared_outside=prepared.shared_outside,
            register_limit=self._most_registers(setup),
            spill_cycles=round(self.gpu.spill_cycles * self.warps / SCHEDULERS),
            weights=self._weights(setup, model),
        )


class _Prepared:
    """The kernel in normal form for one choice of rings, and the memory that it needs besides."""

    def __init__(
        self, space: Workspace, rings: Mapping[int, Sequence[int]], kernel: KernelModel
    ) -> None:
        self.tasks: dict[int, Tasks] = {loop: space.tasks(loop, own) for loop, own in rings.items()}
        self.vector_bytes = space.vector_bytes
        self.costs = Costs(space.function, space.copies.rules, kernel.setting.gpu)
        buffers = FunctionBuffers(space.function, space.copies.rules)
        slots = {slot for tasks in self.tasks.values() for slot in tasks.slots.values()}
        others, point = (
            [each for each in buffers.shared if each.op not in slots],
            buffers.liveness.point,
        )

        def peak(points: Iterator[int]) -> int:
            return max((sum(x.size for x in others if at in x.live) for at in points), default=0)

        self.shared_outside = peak(each.live.start for each in others)
        self.shared_in = {
            loop: peak(point[op] for op in tasks.body.block.ops)
            for loop, tasks in self.tasks.items()
        }
        self._columns = {each.op: each.size for each in buffers.tmem}
        self.tmem = max(
            (sum(x.size for x in buffers.tmem if y.live.start in x.live) for y in buffers.tmem),
            default=0,
        )

    def columns_of(self, mma: Op) -> int:
        alloc = mma.operands[2].op
        return self._columns.get(alloc, 0) if alloc else 0


def _depths(load: Op, max_stages: int) -> tuple[int, ...]:
    """The copy engine cannot write a slot that starts off its alignment."""
    is_stuck = load.name in ops.DESCRIPTOR_LOADS and load.result.type.bytes % _TMA_ALIGNMENT
    return (1,) if is_stuck else tuple(range(1, max_stages + 1))
