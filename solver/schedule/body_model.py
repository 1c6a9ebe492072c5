"""A loop's tasks as a modulo scheduling problem: their costs, the units they hold, their lifetimes.

The problem is that of one consumer. If warp groups go at their own pace, each is a consumer with
its share of the rows; if barriers keep them in step, the whole block is one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ttsolve.heuristics.memory.buffer_sizes import buffer_bytes
from ttsolve.heuristics.memory.scratch import scratch_bytes
from ttsolve.heuristics.schedule import mmav5
from ttsolve.ir import ops
from ttsolve.ir.analysis.loop_slices import LoopSlice, address_of
from ttsolve.ir.analysis.tasks import WGMMA, Task, TaskKind, Tasks
from ttsolve.ir.core import Op, Value
from ttsolve.ir.problems.ordering import Lifetime, Ordering, Reservation, StageGap
from ttsolve.ir.problems.schedule import Choice, Edge, Is, LoopProblem, Sum, Summand
from ttsolve.ir.types import TOKEN, MemDescType
from ttsolve.solver.machine import registers
from ttsolve.solver.machine.costs import DRAM, L2, SCHEDULERS, Costs, Work, moved_bytes
from ttsolve.solver.schedule.space import describe
from ttsolve.solver.schedule.timing import ISSUE, LATENCY, SFU, SHARED, TENSOR

COPY_ENGINE = "copy engine"
FREE_SLOT = "a free slot"
COMPUTE_STAGES = 3
"""The last stages, to which all but fetches keep. Each has its own copy of what is in registers."""
_BARRIER_BYTES = 16
_SIGNAL_CYCLES = 8
"""Assumed, for a wait that finds its work done, or an arrival at an mbarrier."""


@dataclass(frozen=True, kw_only=True)
class BodyInputs:
    costs: Costs
    vector_bytes: Mapping[Op, int]
    slots: Mapping[Op, tuple[int, ...]]
    """The depths on offer for each ring."""
    max_stages: int
    has_producer: bool = False
    trips: int = 1
    waiting_registers: int = 0
    """Those of data that is only needed after the loop."""
    is_given: bool = False
    """A schedule that is only to be scored: it need not be one that the expander could write."""


class BodyModel:
    def __init__(self, tasks: Tasks, inputs: BodyInputs) -> None:
        self.tasks, self.inputs, self.costs = tasks, inputs, inputs.costs
        in_step = not inputs.has_producer or any(map(self._needs_block_barrier, tasks.live))
        self.consumers = 1 if in_step else max(self.costs.warps // SCHEDULERS, 1)
        self.rings = [task for task in tasks.all if task.kind is TaskKind.FETCH]
        self.accumulators = [t for t in tasks.all if t.kind is TaskKind.DOT and _starts_afresh(t)]
        self.choices = [
            *(Choice(f"slots of {describe(t.ops[0])}", inputs.slots[t.ops[0]]) for t in self.rings),
            *(Choice(f"accumulators of {describe(t.ops[0])}", (1, 2)) for t in self.accumulators),
        ]
        self.work = self._work_of_tasks()
        self.names = [self._name(task) for task in tasks.all]
        self.event = {task: at for at, task in enumerate(tasks.all)}
        self.reservations = list(map(self._reservation, tasks.all))
        self.queued: dict[Task, int] = {}
        """The event at which a unit begins what a task has issued."""
        self.edges: list[Edge] = []
        self._queue_asynchronous_work()
        self._results_come_before_their_uses()
        self._buffers_are_free_before_they_are_filled()
        self._the_producer_fetches_in_turn()

    def problem(self, shared: int, outside: Mapping[str, int], overhead: int) -> LoopProblem:
        """`shared` is the memory in use beside the rings; the rest is for work around the loop."""
        lifetimes, fixed = self._lifetimes()
        ordering = Ordering(
            reservations=tuple(self.reservations),
            max_stages=self.inputs.max_stages + 1,
            gaps=tuple(dict.fromkeys(self._stage_gaps())),
            lifetimes=lifetimes,
        )
        rings = self._for_each_depth(lambda load, slots: slots * self._slot_bytes(load))
        busy = {unit: cycles + outside.get(unit, 0) for unit, cycles in self.busy().items()}
        return LoopProblem(
            name=f"the loop at {self.tasks.body.loop.source}",
            trips=self.inputs.trips,
            choices=tuple(self.choices),
            events=tuple(self.names),
            edges=tuple(self.edges),
            busy={unit: (Summand(cycles),) for unit, cycles in busy.items()},
            overhead=(Summand(overhead), *self._for_each_depth(self._cost_of_depth)),
            shared=((Summand(shared), *rings),),
            registers=(Summand(fixed + self.inputs.waiting_registers),),
            ordering=ordering,
        )

    def busy(self) -> dict[str, int]:
        """For how long an iteration of the whole block occupies each unit."""
        costs, work = self.costs, sum(self.work.values(), Work())
        dots = [task.ops[0] for task in self.tasks.all if task.kind is TaskKind.DOT]
        copied = sum(moved_bytes(task.ops[0]) for task in self.rings)
        shared = sum(map(costs.operand_cycles, dots)) + copied / costs.gpu.shared_bandwidth
        busy = {
            TENSOR: work.tensor + sum(map(costs.tensor_cycles, dots)),
            SFU: work.sfu,
            ISSUE: work.issue,
            SHARED: work.shared + shared,
            COPY_ENGINE: sum(costs.transfer(task.ops[0], copied=True) for task in self.rings),
        }
        for unit in (L2, DRAM):
            busy[unit] = sum(costs.traffic(op)[unit] for op in self.tasks.body.loop.walk())
        return {unit: math.floor(cycles) for unit, cycles in busy.items()}

    def leader(self, task: Task) -> Op:
        """The op that a task is named after."""
        dearest = max(task.ops, key=lambda op: self.costs.alone(self.costs.of(op)))
        return dearest if task.kind is TaskKind.COMPUTE else task.ops[0]

    def flight_of(self, load: Task) -> float:
        op, costs = load.ops[0], self.costs
        return costs.first_byte_cycles(op) + costs.transfer(op, load.kind is TaskKind.FETCH)

    def issue_of(self, task: Task) -> int:
        """For how long it keeps the warps that run it, a producer's too."""
        return self.reservations[self.event[task]].issue or self._cycles(self.work[task])

    def _needs_block_barrier(self, op: Op) -> bool:
        stores = ("ttg.local_alloc", "ttg.local_store")
        return op not in self.tasks.slots.values() and any(
            inner.name in stores or scratch_bytes(inner, self.costs.rules) for inner in op.walk()
        )

    def _name(self, task: Task) -> str:
        what = describe(self.leader(task))
        return f"the wait for {what}" if task.kind is TaskKind.WAIT else what

    def _work_of_tasks(self) -> dict[Task, Work]:
        """For the whole block. What is computed again is charged to its first user."""
        costs, charged, indexed, found = self.costs, set[Op](), set[Op](), {}
        for task in self.tasks.in_program_order():
            op, again = task.ops[0], self.tasks.recomputed_for(task) - charged
            work = Work(wait=_SIGNAL_CYCLES)
            if task.kind is TaskKind.COMPUTE:
                work = sum(map(costs.of, task.ops), Work())
            elif task.kind is TaskKind.LOAD:
                work = self._access(op)
            elif task.kind is TaskKind.FETCH:
                addresses = LoopSlice(self.tasks.body, address_of(op)).ops
                work = sum(map(costs.of, addresses), self._access(op))
                # Indices are loaded side by side, and once for all the tiles that need them.
                indices = {x for x in addresses if x.name in ops.LOADS} - indexed
                work += Work(wait=max(map(costs.first_byte_cycles, indices), default=0))
                work += Work() if self.inputs.has_producer else costs.barrier
                indexed |= indices
            charged |= again
            found[task] = sum(map(costs.of, again), work)
        return found

    def _access(self, load: Op) -> Work:
        if load.name in ops.DESCRIPTOR_LOADS:
            return Work(wait=self.costs.gpu.tma_issue_cycles)
        return self.costs.global_access(load, self.inputs.vector_bytes[load])

    def _reservation(self, task: Task) -> Reservation:
        last, work, share = self.inputs.max_stages - 1, self.work[task], 1 / self.consumers
        if task.kind is TaskKind.FETCH:
            if self.inputs.has_producer:
                return Reservation(first_stage=None)
            return Reservation(issue=self._cycles(work), last_stage=last)
        own = Work(work.issue * share, work.sfu * share, work.shared * share, work.tensor * share)
        held = {ISSUE: own.issue, SFU: own.sfu, TENSOR: own.tensor}
        return Reservation(
            issue=self._cycles(own + Work(wait=work.wait)),
            units={unit: math.floor(cycles) for unit, cycles in held.items() if cycles >= 1},
            first_stage=0 if self.inputs.is_given else max(last + 1 - COMPUTE_STAGES, 0),
            # The wait for a dot of the last stage may come in the next pass, and adds no stage.
            last_stage=last + (task.kind is TaskKind.WAIT),
        )

    def _cycles(self, work: Work) -> int:
        return max(math.ceil(self.costs.alone(work)), 1)

    def _edge(self, source: int, target: int, delay: float, distance: int, cause: str) -> None:
        self.edges.append(Edge(source, target, (Summand(round(delay)),), distance, (), cause))

    def _queue_asynchronous_work(self) -> None:
        for task in self.tasks.all:
            op, stalls = task.ops[0], 0.0
            if task.kind is TaskKind.DOT:
                unit, cycles = TENSOR, self.costs.tensor_cycles(op) / self.consumers
                stalls = cycles * self.costs.blocking_share(op) if op.name == WGMMA else 0
            elif task.kind is TaskKind.FETCH and not self.inputs.has_producer:
                unit, cycles = COPY_ENGINE, self.costs.transfer(op, copied=True)
            else:
                continue
            self.queued[task] = len(self.names)
            self.names.append(f"{describe(op)} begins")
            self.reservations.append(
                Reservation(
                    units={unit: math.ceil(cycles)},
                    issued_by=self.event[task],
                    stalls=round(stalls),
                    first_stage=None,
                )
            )
            self._edge(self.event[task], self.queued[task], 0, 0, ISSUE)

    def _results_come_before_their_uses(self) -> None:
        costs = self.costs
        for need in self.tasks.dependences:
            if self.inputs.is_given and need.is_ignored_by_triton:
                continue
            source, target, distance, value = need
            start, end = self.event[source], self.event[target]
            issue = self.reservations[start].issue
            if source.kind is TaskKind.DOT:
                run = self.queued[source]
                cycles = self.reservations[run].units[TENSOR]
                self._edge(start, end, issue, distance, ISSUE)
                if target.kind is TaskKind.DOT:
                    self._edge(run, self.queued[target], cycles, distance, TENSOR)
                else:
                    self._edge(run, end, cycles + costs.gpu.tensor_latency, distance, TENSOR)
            elif source.kind in (TaskKind.FETCH, TaskKind.LOAD):
                delay = self.flight_of(source)
                self._edge(self.queued.get(source, start), end, delay, distance, LATENCY)
                if issue:
                    self._edge(start, end, issue, distance, ISSUE)
            elif distance and value and value.type == TOKEN and target in self.accumulators:
                self._by_depth(source, target, len(self.rings) + self.accumulators.index(target))
            else:
                self._edge(start, end, issue, distance, ISSUE)

    def _by_depth(self, reader: Task, writer: Task, choice: int) -> None:
        """With n buffers, one is filled again n iterations after it was read."""
        start, end = self.event[reader], self.event[writer]
        delay = (Summand(self.reservations[start].issue),)
        for depth in self.choices[choice].values:
            self.edges.append(Edge(start, end, delay, depth, (Is(choice, (depth,)),), FREE_SLOT))

    def _buffers_are_free_before_they_are_filled(self) -> None:
        tasks = self.tasks
        if self.inputs.is_given:
            return
        for choice, fetch in enumerate(self.rings):
            for reader in tasks.readers(fetch):
                self._by_depth(tasks.end_of(reader), fetch, choice)
        for source, target in self._single_buffers():
            start = self.event[tasks.end_of(target)]
            self._edge(start, self.event[source], self.reservations[start].issue, 1, FREE_SLOT)

    def _single_buffers(self) -> Iterator[tuple[Task, Task]]:
        for source, target, _, value in self.tasks.dependences:
            if value and isinstance(value.type, MemDescType) and source.kind is not TaskKind.FETCH:
                yield source, target

    def _the_producer_fetches_in_turn(self) -> None:
        for at, fetch in enumerate(self.rings if self.inputs.has_producer else ()):
            delay = max(self.issue_of(fetch), self.costs.transfer(fetch.ops[0], True))
            following = self.rings[(at + 1) % len(self.rings)]
            wraps = int(following is self.rings[0])
            self._edge(self.event[fetch], self.event[following], delay, wraps, COPY_ENGINE)

    def _stage_gaps(self) -> Iterator[StageGap]:
        tasks, event = self.tasks, self.event
        for dot, wait in () if self.inputs.is_given else tasks.wait_of.items():
            most = self.inputs.max_stages if dot.name in ops.MMAV5 else 1
            yield StageGap(
                event[tasks.of[dot]], event[wait], most * tasks.may_outlast_its_stage(dot)
            )
        for source, target in () if self.inputs.is_given else self._single_buffers():
            if target.ops[0].name not in ops.MMAV5:
                yield StageGap(event[source], event[tasks.end_of(target)])

    def _lifetimes(self) -> tuple[tuple[Lifetime, ...], int]:
        """Those of the values that pass between tasks, and the registers that are always taken."""
        tasks, costs = self.tasks, self.costs
        uses: dict[Value, set[tuple[int, int]]] = defaultdict(set)
        for _, target, distance, value in tasks.dependences:
            if value and registers.of_data(value, costs):
                operands = (tasks.origins(operand) for operand in target.ops[0].operands[:2])
                is_read_until_the_wait = any((value, distance) in each for each in operands)
                user = tasks.end_of(target) if is_read_until_the_wait else target
                uses[value].add((self.event[user], distance))
        alike: dict[tuple[int, tuple[tuple[int, int], ...]], float] = defaultdict(float)
        for value, each in uses.items():
            assert value.op
            born = self.event[tasks.of[value.op]]
            alike[born, tuple(sorted(each))] += registers.of_data(value, costs)
        lifetimes = tuple(Lifetime(math.ceil(size), *key) for key, size in alike.items())
        elsewhere = tasks.slots if self.inputs.has_producer else ()
        return lifetimes, registers.throughout(tasks.body, costs, elsewhere)

    def _slot_bytes(self, load: Op) -> int:
        slot = self.tasks.slots[load].result.type
        assert isinstance(slot, MemDescType)
        return buffer_bytes(slot) + _BARRIER_BYTES

    def _cost_of_depth(self, load: Op, slots: int) -> int:
        """A slot is refilled as soon as it is free, so each but the first is time to spare."""
        moved = sum(moved_bytes(task.ops[0]) for task in self.rings)
        iteration = max(self.busy().values())
        share = moved_bytes(load) / moved
        return round(self.costs.of_prefetch(load, slots, share, iteration, self.inputs.trips))

    def _for_each_depth(self, amount: Callable[[Op, int], int]) -> Sum:
        return tuple(
            Summand(amount(task.ops[0], slots), (Is(choice, (slots,)),))
            for choice, task in enumerate(self.rings)
            for slots in self.choices[choice].values
        )


def _starts_afresh(task: Task) -> bool:
    """An MMAv5 that ignores what its accumulator held can alternate between two of them."""
    return task.ops[0].name in ops.MMAV5 and mmav5.ignores_accumulator(task.ops[0])
