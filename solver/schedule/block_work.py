"""What one block of a kernel does, loop by loop, by the timing model and by the machine code."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import trip_count
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.core import Function, Op
from ttsolve.ir.problems.schedule import Assignment
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.solver.machine.costs import DRAM, L2, Work, moved_bytes
from ttsolve.solver.machine.launch_time import BlockWork, Stretch
from ttsolve.solver.schedule.check import LoopScore, score
from ttsolve.solver.schedule.kernel_model import MOST_TRIPS, KernelModel, ModelInputs
from ttsolve.solver.schedule.timing import ISSUE, SFU, SHARED, TENSOR

LOOPS = ("scf.for", "scf.while")
_UNITS = {ISSUE: "issue", SFU: "sfu", SHARED: "shared", TENSOR: "tensor", L2: "l2", DRAM: "dram"}


class LaunchModel(KernelModel):
    """Knows each loop's iterations, and keeps the work outside the loops apart from theirs."""

    def __init__(
        self,
        function: Function,
        copies: Copies,
        setting: ModelInputs,
        trips: Sequence[float | None] = (),
    ) -> None:
        """`trips` are those of one run of each of `loops_of(function)`, in a typical block."""
        super().__init__(function, copies, setting)
        loops = loops_of(function)
        given = dict(zip(loops, trips, strict=True)) if len(trips) == len(loops) else {}
        self._iterations: dict[Op, float] = {}
        for loop in (op for op in function.walk() if op.name in LOOPS):
            known = given.get(loop)
            each_run = super().trips(loop) if known is None else known
            self._iterations[loop] = each_run * self.executions(loop)

    def executions(self, op: Op) -> float:
        return next((self._iterations[x] for x in op.ancestors() if x.name in LOOPS), 1)

    def trips(self, loop: Op) -> int:
        each_run = self._iterations[loop] / max(self.executions(loop), 1)
        return min(max(round(each_run), 1), MOST_TRIPS)

    @cached_property
    def outside(self) -> Counter[str]:
        return Counter()

    def work(self, assignment: Assignment) -> BlockWork:
        # Spills are priced later, from what ptxas did.
        scored = score(replace(self.problem, spill_cycles=0), assignment)
        return BlockWork(
            warps=self.costs.warps,
            shared=scored.shared,
            tmem=scored.tmem,
            registers=max((each.registers for each in scored.loops), default=0),
            loops=tuple(map(self._loop, self.schedules(assignment), scored.loops)),
            rest=self._rest,
            total=scored.total,
        )

    def _loop(self, schedule: Schedule, scored: LoopScore) -> Stretch:
        loop, costs = schedule.body.loop, self.costs
        tiles = [op.result.type for op in loop.walk() if op.name == "tt.load"]
        copied = sum(map(moved_bytes, schedule.rings)) / costs.gpu.shared_bandwidth
        return Stretch(
            executions=self._iterations[loop],
            alone=scored.alone,
            **{name: scored.busy.get(unit, 0) for unit, name in _UNITS.items()},
            shared_by_engines=copied + sum(map(self._without_instructions, loop.walk())),
            round_trips=1,
            loaded_bytes=sum(costs.per_thread(tile) * tile.scalar.bytes for tile in tiles),
            fixed_trips=trip_count(loop) or 0,
            skipped=self._skipped(loop),
        )

    def _skipped(self, loop: Op) -> float:
        costs = self.costs
        issued = {op: costs.of(op).issue for op in loop.walk() if not op.regions}
        rare = sum(issue * (1 - costs.chance(op)) for op, issue in issued.items())
        return rare and rare / sum(issued.values())

    def _without_instructions(self, op: Op) -> float:
        """The time of shared memory and the L1 cache that no count of instructions shows."""
        if op.name in ("tt.load", "tt.store"):
            return self.costs.line_cycles(op) * self.costs.chance(op)
        return self.costs.operand_cycles(op) if op.name in ops.DOTS else 0

    @cached_property
    def _rest(self) -> Stretch:
        """As if each op ran equally often. Loads with no fence between are in flight together."""
        costs = self.costs
        modelled = {op for space in self.spaces for op in space.body.loop.walk()}
        total: dict[str, float] = defaultdict(float)
        issued_once, is_waiting = 0.0, False
        for op in self.function.walk():
            in_reduction = any(x.name in ("tt.reduce", "tt.scan") for x in op.ancestors())
            if op in modelled or op.name in ("scf.if", *LOOPS) or in_reduction:
                is_waiting &= op.name not in LOOPS
                continue
            work, operands = costs.of(op), self._without_instructions(op)
            if op.name in ops.DOTS and not work.tensor:
                work += Work(tensor=costs.tensor_cycles(op), shared=operands)
            waits = op.name in ops.LOADS and not is_waiting
            is_fence = op.name in ops.DOTS or costs.is_fence(op)
            is_waiting = op.name in ops.LOADS or (is_waiting and not is_fence)
            moving = moved_bytes(op) / costs.gpu.load_bandwidth
            latency = costs.first_byte_cycles(op) if waits else 0
            once = {
                "alone": costs.alone(work) + moving + latency,
                **{name: getattr(work, name) for name in ("issue", "sfu", "shared", "tensor")},
                **{_UNITS[unit]: cycles for unit, cycles in costs.traffic(op).items()},
                "shared_by_engines": operands,
                "round_trips": waits,
            }
            issued_once, times = issued_once + work.issue, self.executions(op)
            for name, amount in once.items():
                total[name] += times * amount
        executions = total["issue"] / issued_once if total["issue"] else 1
        each = {name: total[name] / executions for name in Stretch._fields[1:]}
        return Stretch(executions=executions, **each)
