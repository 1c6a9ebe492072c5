"""One iteration of the loop that Triton emits, as a graph of timed events.

A block issues its instructions in order: first the ops that compute, later stages first, and then
the copies for iterations to come. It stalls where it needs data or an MMA's result.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ttsolve.heuristics.pipeline import wgmma
from ttsolve.ir import ops
from ttsolve.ir.core import Op
from ttsolve.ir.schedule_problem import Condition, Edge, Sum, Term
from ttsolve.solver.pipeline.costs import Costs, Work, moved_bytes
from ttsolve.solver.pipeline.space import LoopSpace, Variant, describe

ISSUE, TENSOR, MEMORY = "instruction issue", "tensor cores", "global memory"
SHARED, SFU = "shared-memory bandwidth", "special-function units"
LATENCY = "memory latency"
ALWAYS: Condition = ()


@dataclass(frozen=True)
class Activity:
    """Something to draw on a timeline: it ends at an event, and takes the delay of an edge."""

    op: Op
    unit: str
    edge: Edge


class Timing:
    """The events, edges and unit loads of a loop, over all its variants."""

    def __init__(self, space: LoopSpace, costs: Costs, trips: int) -> None:
        self.space, self.costs, self.trips = space, costs, trips
        self.events: list[str] = []
        self.edges: list[Edge] = []
        self.activities: list[Activity] = []
        self.busy: dict[str, list[Term]] = defaultdict(list)
        self.overhead: list[Term] = []
        for variant in space.variants:
            _Iteration(self, variant).build()
        moved = sum(moved_bytes(op) for op in space.body.loop.walk())
        self.busy[MEMORY].append(Term(round(moved / self.bandwidth)))

    @property
    def bandwidth(self) -> float:
        """Tiles of a dot are shared among blocks and mostly hit in L2; other data is streamed."""
        gpu = self.costs.gpu
        return gpu.l2_bandwidth if self.space.body.named(ops.DOTS) else gpu.dram_bandwidth

    def latency(self, load: Op, copied: bool) -> float:
        gpu = self.costs.gpu
        if load.name in ops.DESCRIPTOR_LOADS:
            return gpu.tma_latency + gpu.miss_latency
        return (gpu.copy_latency if copied else gpu.l2_latency) + gpu.miss_latency


def terms(amounts: Iterable[tuple[float, Condition]]) -> Sum:
    """Rounded, with the amounts under each condition added up."""
    totals: dict[Condition, float] = defaultdict(float)
    for amount, when in amounts:
        totals[when] += amount
    return tuple(Term(round(amount), when) for when, amount in totals.items() if round(amount))


class _Iteration:
    """Lays out one variant. `now` is the last event of the instruction stream."""

    def __init__(self, timing: Timing, variant: Variant) -> None:
        self.timing, self.variant = timing, variant
        self.space, self.costs, self.body = timing.space, timing.costs, timing.space.body
        self.under = self.space.under(variant)
        self.sample = self.space.sample(variant)
        self.first = self.now = self.fence = self._event("start")
        self.work: dict[Condition, Work] = defaultdict(Work)
        """Not yet on an edge."""
        self.units: dict[Condition, Work] = defaultdict(Work)
        self.last_op: Op | None = None
        self.needed: dict[Op, int] = {}
        """For each load, the event at which its data must be there."""
        self.unfetched: list[Op] = []
        self.since_fence: list[Op] = []
        self.issued: dict[Op, tuple[int, list[Op]]] = {}
        """For each load without a ring: when it is issued, and the loads that it queues behind."""
        self.begun: list[int] = []
        self.done: dict[Op, int] = {}
        self.waits: list[tuple[Op, int, int, Condition]] = []
        self.running = wgmma.asynchronous_dots(self.body)

    def build(self) -> None:
        for op in self._in_issue_order():
            self._wait_for_mmas_before(op)
            self._wait_for_loads(op)
            if op.name in ops.LOADS:
                self._load(op)
            elif op.name in ops.MMAV5 or op.name == wgmma.WGMMA:
                self._asynchronous_dot(op)
            else:
                self._compute(op)
        self._copies()
        self._edge(self._flush("end"), self.first, distance=1)
        drain = [(self.costs.gpu.tensor_latency, ALWAYS)]
        for dot, event, distance, when in self.waits:
            self._edge(self.done[dot], event, drain, distance, when, TENSOR)
        if self.done:
            self._edge(list(self.done.values())[-1], self.begun[0], distance=1)
        self._account()

    def _in_issue_order(self) -> list[Op]:
        lead: dict[Op, int] = {}
        for op in reversed(self.body.ops):
            ahead = max((lead[user] for user in self.body.users(op)), default=0)
            lead[op] = ahead + self.variant.latencies.get(op, 0)
        return sorted(self.body.ops, key=lead.__getitem__)

    def _event(self, name: str) -> int:
        self.timing.events.append(name)
        return len(self.timing.events) - 1

    def _edge(
        self,
        source: int,
        target: int,
        delay: Iterable[tuple[float, Condition]] = (),
        distance: int = 0,
        when: Condition = (),
        cause: str = "",
    ) -> Edge:
        edge = Edge(source, target, terms(delay), distance, self.under + when, cause)
        self.timing.edges.append(edge)
        return edge

    def _add(self, work: Work, when: Condition = ()) -> None:
        self.work[when] += work
        self.units[when] += work

    def _flush(self, name: str) -> int:
        """A new event in the instruction stream, after the work so far."""
        delay = [(self.costs.alone(work), when) for when, work in self.work.items()]
        edge = self._edge(self.now, self._event(name), delay, cause=ISSUE)
        if self.last_op and edge.delay:
            self.timing.activities.append(Activity(self.last_op, ISSUE, edge))
        self.work.clear()
        self.now = edge.target
        return self.now

    def _options(self, load: Op) -> tuple[int, ...]:
        return self.space.options_under(self.variant, load)

    def _has_ring(self, load: Op) -> bool:
        return any(self._options(load)) and self.space.can_have_ring(load)

    def _access(self, load: Op) -> Work:
        if load.name in ops.DESCRIPTOR_LOADS:
            return Work() if self.variant.num_stages else Work(wait=self.costs.gpu.tma_issue_cycles)
        return self.costs.global_access(load.result.type, self.space.copies.vector_bytes(load))

    def _load(self, load: Op) -> None:
        self._add(self._access(load), self.space.has(load, 0))
        self.unfetched.append(load)
        if load.name in ops.DESCRIPTOR_LOADS:
            # Without a ring, a TMA load is issued where it stands and waited for on the spot.
            self.issued[load] = self._flush(f"{describe(load)} is issued"), [load]
            self._fetch([load])
        else:
            self.since_fence.append(load)
            self.issued[load] = self.fence, list(self.since_fence)
        absorbed = self.space.copies.absorbed_allocs(load)
        others = (op for op in load.users if op not in absorbed and op.name != "ttg.convert_layout")
        if any(others):
            read = self.costs.shared_access(load.result.type)
            if load.name in ops.DESCRIPTOR_LOADS:
                self._add(read)
            elif self._has_ring(load):
                self._add(read, self.space.ahead(load))

    def _set_fence(self) -> None:
        """ptxas issues a synchronous load as early as it can, which is after the last fence."""
        self.fence, self.since_fence = self._flush("fence"), []

    def _wait_for_loads(self, op: Op) -> None:
        """Address arithmetic is cheap wherever it stands, so only what follows it waits."""
        if op.results and self.costs.is_address(op.result) and op.name not in ops.LOADS:
            return
        upstream = self.body.upstream(op) if self.unfetched else set()
        if loads := [load for load in self.unfetched if load in upstream]:
            self._fetch(loads)
            if op.name in ops.LOADS:
                self._set_fence()

    def _fetch(self, loads: list[Op]) -> None:
        space, bandwidth = self.space, self.costs.gpu.sm_bandwidth
        event = self._flush(f"{describe(loads[0])} is there")
        for load in loads:
            self.unfetched.remove(load)
            self.needed[load] = event
            if 0 in self._options(load):
                issued, queue = self.issued[load]
                delay = [(self.timing.latency(load, copied=False), ALWAYS)]
                delay += [(moved_bytes(one) / bandwidth, space.has(one, 0)) for one in queue]
                edge = self._edge(issued, event, delay, when=space.has(load, 0), cause=LATENCY)
                self.timing.activities.append(Activity(load, MEMORY, edge))

    def _compute(self, op: Op) -> None:
        costs, space = self.costs, self.space
        load = op.operands[0].op if op.operands and op.operands[0].op in self.issued else None
        work = costs.of(op)
        if load and op.name in ("ttg.convert_layout", "ttg.local_alloc"):
            stores = op.name == "ttg.local_alloc"
            if stores and op not in space.copies.absorbed_allocs(load):
                self._add(work)
                return
            from_slot = Work() if stores else costs.shared_access(op.result.type)
            if load.name in ops.DESCRIPTOR_LOADS:
                self._add(from_slot)
            elif self._has_ring(load):
                self._add(work, space.has(load, 0))
                self._add(from_slot, space.ahead(load))
            else:
                self._add(work)
            return
        self._add(work)
        if work != Work() and not (op.results and costs.is_address(op.result)):
            self.last_op = op
        if op.name in ops.DOTS or costs.is_fence(op):
            self._set_fence()

    def _asynchronous_dot(self, dot: Op) -> None:
        """The tensor cores take dots in order, while the instruction stream may go on."""
        costs, cycles = self.costs, self.costs.tensor_cycles(dot)
        self._add(costs.barrier)
        issued = self._flush(f"{describe(dot)} is issued")
        begun = self._event(f"{describe(dot)} begins")
        self._edge(issued, begun)
        if self.done:
            self._edge(list(self.done.values())[-1], begun)
        self.begun.append(begun)
        self.done[dot] = self._event(f"{describe(dot)} is done")
        edge = self._edge(begun, self.done[dot], [(cycles, ALWAYS)], cause=TENSOR)
        self.timing.activities.append(Activity(dot, TENSOR, edge))
        self.units[ALWAYS] += Work(tensor=cycles, shared=costs.operand_cycles(dot))
        self._set_fence()
        for distance, when in self._waits_after(dot):
            self.waits.append((dot, self.fence, distance, when))

    def _waits_after(self, dot: Op) -> Iterator[tuple[int, Condition]]:
        """Which iteration's dot is waited for right after this one is issued, and when."""
        if dot.name in ops.MMAV5:
            wait = self.sample.lowering.waits.get(dot)
            if self.variant.num_stages and not self.body.users(dot):
                yield self.variant.num_stages, ALWAYS
            elif wait is None or wait.before is None:
                yield (wait.stage - self.sample.stages.stage[dot] if wait else 0), ALWAYS
        elif dot not in self.running:
            yield 0, ALWAYS
        else:
            yield 1, ALWAYS
            yield from ((0, self.space.has(load, 0)) for load in self.running[dot])

    def _wait_for_mmas_before(self, op: Op) -> None:
        for mma, wait in self.sample.lowering.waits.items():
            if wait.before is op:
                distance = wait.stage - self.sample.stages.stage[mma]
                event = self._flush(f"{describe(mma)} is waited for")
                self.waits.append((mma, event, max(distance, mma not in self.done), ALWAYS))

    def _copies(self) -> None:
        """Copies for fewer iterations ahead are issued first, and data arrives in that order."""
        space, gpu = self.space, self.costs.gpu
        if self.unfetched:
            self._fetch(list(self.unfetched))
        ahead = [load for load in self.needed if any(self._options(load))]
        for load in ahead:
            self._add(self._access(load), space.ahead(load))
        self._add(self.costs.barrier)
        issued = self._flush("the copies are issued")
        for latency in sorted({n for load in ahead for n in self._options(load) if n}):
            queued = [(moved_bytes(x) / gpu.sm_bandwidth, space.ahead(x, latency)) for x in ahead]
            sent = self._event(f"the copies for {latency} ahead are under way")
            self._edge(issued, sent, queued, cause=LATENCY)
            for load in (load for load in ahead if latency in self._options(load)):
                delay = [(self.timing.latency(load, copied=True), ALWAYS)]
                distance = self.variant.num_stages or latency
                when = space.has(load, latency)
                edge = self._edge(sent, self.needed[load], delay, distance, when, LATENCY)
                self.timing.activities.append(Activity(load, MEMORY, edge))

    def _account(self) -> None:
        space, gpu, timing = self.space, self.costs.gpu, self.timing
        for load in self.needed:
            if self._has_ring(load) or load.name in ops.DESCRIPTOR_LOADS:
                filled = Work(shared=moved_bytes(load) / gpu.shared_bandwidth)
                self.units[space.ahead(load)] += filled
        for unit, name in ((ISSUE, "issue"), (SFU, "sfu"), (SHARED, "shared"), (TENSOR, "tensor")):
            loads = ((getattr(work, name), self.under + when) for when, work in self.units.items())
            timing.busy[unit] += terms(loads)
        timing.overhead += terms((cycles, self.under + when) for cycles, when in self._overheads())

    def _overheads(self) -> Iterator[tuple[float, Condition]]:
        """What a deeper prefetch adds to the prologue, and what it takes from stray delays."""
        space, gpu, timing = self.space, self.costs.gpu, self.timing
        total = sum(map(moved_bytes, self.needed))
        unconditional = self.units[ALWAYS]
        least = max(self.costs.alone(unconditional), total / timing.bandwidth, 1)
        for load in self.needed:
            share = moved_bytes(load) / total
            for latency in self._options(load):
                issue = self.costs.alone(self._access(load)) + gpu.stage_cycles * share
                slack = max(latency - 1, 0) * least
                late = gpu.latency_spread * math.exp(-slack / gpu.latency_tail) * share
                yield latency * issue / timing.trips + late, space.has(load, latency)
