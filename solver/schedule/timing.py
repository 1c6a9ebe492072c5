"""One iteration of the loop that Triton emits, as a graph of timed events.

A block issues its instructions in order: first the ops that compute, later stages first, and then
the copies for iterations to come. It stalls where it needs data or an MMA's result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from ttsolve.heuristics.schedule import wgmma
from ttsolve.ir import ops
from ttsolve.ir.analysis.schedule import Role
from ttsolve.ir.core import Op
from ttsolve.ir.problems.schedule import Condition, Edge, Sum, Summand
from ttsolve.solver.machine.costs import DRAM, L2, Costs, Work, moved_bytes
from ttsolve.solver.schedule.space import LoopSpace, Variant, describe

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
    since: int | None = None
    """The event at which it begins, if that is before the edge's source."""


class Timing:
    """The events, edges and unit loads of a loop, over all its variants."""

    def __init__(self, space: LoopSpace, costs: Costs, trips: int) -> None:
        self.space, self.costs, self.trips = space, costs, trips
        self.events: list[str] = []
        self.edges: list[Edge] = []
        self.activities: list[Activity] = []
        self.busy: dict[str, list[Summand]] = defaultdict(list)
        self.overhead: list[Summand] = []
        for variant in space.variants:
            _Iteration(self, variant).build()
        for unit in (L2, DRAM):
            self.busy[unit] += terms(
                (costs.traffic(op)[unit], ALWAYS) for op in space.body.loop.walk()
            )


def terms(amounts: Iterable[tuple[float, Condition]]) -> Sum:
    """Rounded, with the amounts under each condition added up."""
    totals: dict[Condition, float] = defaultdict(float)
    for amount, when in amounts:
        totals[when] += amount
    return tuple(Summand(round(amount), when) for when, amount in totals.items() if round(amount))


class _Iteration:
    """Lays out one variant. `now` is the last event of the instruction stream."""

    def __init__(self, timing: Timing, variant: Variant) -> None:
        self.timing, self.variant = timing, variant
        self.space, self.costs, self.body = timing.space, timing.costs, timing.space.body
        self.under = self.space.under(variant)
        self.schedule = self.space.sample(variant)
        """Only how far ahead the loads run is still open in it."""
        self.arrived = self._event("the copies have arrived")
        """Triton merges the waits for all `cp.async` rings into one, before their first use."""
        self.first = self.now = self.fence = self._event("start")
        self.work: dict[Condition, Work] = defaultdict(Work)
        """Not yet on an edge."""
        self.units: dict[Condition, Work] = defaultdict(Work)
        self.last_op = self.body.loop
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
        self.copies_begun: int | None = None
        self.sent: dict[int, int] = {}
        """For each latency, the event at which its copies are under way."""
        self.early: list[Op] = []
        """The loads that a schedule which was read runs ahead, from wherever it puts them."""
        if variant.is_as_built:
            self.early = [load for load in self.body.loads if self.schedule.latency(load)]
            drained = set(wgmma.outlasting_dots(self.body)) - set(self.schedule.waits)
            self.running = {dot: x for dot, x in self.running.items() if dot not in drained}

    def build(self) -> None:
        order = self._in_issue_order()
        self.last_op = order[0] if order else self.last_op
        for load in self.early:
            self._load(load)
        for op in order:
            self._wait_for_mmas_before(op)
            if op in self.early:
                self._issue_copies(self.early)
                continue
            self._wait_for_loads(op)
            if op.name in ops.LOADS:
                self._load(op)
            elif op.name in ops.MMAV5 or op.name == wgmma.WGMMA:
                self._asynchronous_dot(op)
            else:
                self._compute(op)
        if self.unfetched:
            self._fetch(list(self.unfetched))
        self._issue_copies(list(self.needed))
        self._await_copies()
        self._edge(self._flush("end"), self.first, distance=1)
        drain = [(self.costs.gpu.tensor_latency, ALWAYS)]
        for dot, event, distance, when in self.waits:
            self._edge(self.done[dot], event, drain, distance, when, TENSOR)
        if self.done:
            self._edge(list(self.done.values())[-1], self.begun[0], distance=1)
        self._account()

    def _in_issue_order(self) -> list[Op]:
        if self.variant.is_as_built:
            return self.schedule.order
        lead: dict[Op, int] = {}
        for op in reversed(self.body.ops):
            ahead = max((lead[user] for user in self.body.users(op)), default=0)
            lead[op] = ahead + (0 if op.name in ops.LOADS else self.schedule.latency(op))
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
        if edge.delay:
            self.timing.activities.append(Activity(self.last_op, ISSUE, edge))
        self.work.clear()
        self.now = edge.target
        return self.now

    def _options(self, load: Op) -> tuple[int, ...]:
        return self.space.options_under(self.variant, load)

    def _has_ring(self, load: Op) -> bool:
        """If it runs ahead. A schedule's cost must not depend on which others are on offer."""
        return self.space.copies.is_asynchronous(load)

    def _bypasses_registers(self, load: Op) -> bool:
        """Whatever its latency: as TMA does, and a copy in a loop that was not expanded."""
        has_ring = self.variant.is_as_built and load in self.schedule.rings
        return has_ring or load.name in ops.DESCRIPTOR_LOADS

    def _access(self, load: Op) -> Work:
        if load.name in ops.DESCRIPTOR_LOADS:
            is_elsewhere = self.schedule.role(load) is Role.PRODUCER
            return Work(wait=0 if is_elsewhere else self.costs.gpu.tma_issue_cycles)
        return self.costs.global_access(load, self.space.copies.vector_bytes(load))

    def _load(self, load: Op) -> None:
        self._add(self._access(load), self.space.has(load, 0))
        self.unfetched.append(load)
        if load in self.early:
            self.issued[load] = self.fence, [load]
        elif self._bypasses_registers(load):
            # Unless it runs ahead, it is issued where it stands and waited for on the spot.
            self.issued[load] = self._flush(f"{describe(load)} is issued"), [load]
            self._fetch([load])
        else:
            self.since_fence.append(load)
            self.issued[load] = self.fence, list(self.since_fence)
        absorbed = self.space.copies.absorbed_allocs(load)
        others = (op for op in load.users if op not in absorbed and op.name != "ttg.convert_layout")
        if any(others):
            read = self.costs.shared_access(load.result.type)
            if self._bypasses_registers(load):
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
        space = self.space
        event = self._flush(f"{describe(loads[0])} is there")
        for load in loads:
            self.unfetched.remove(load)
            self.needed[load] = event
            if self._is_copied(load):
                self._edge(self.arrived, event, when=space.ahead(load))
            if 0 not in self._options(load):
                continue
            issued, queue = self.issued[load]
            delay = [(self.costs.first_byte_cycles(load), ALWAYS)]
            delay += [(self.costs.transfer(one, copied=False), space.has(one, 0)) for one in queue]
            edge = self._edge(issued, event, delay, when=space.has(load, 0), cause=LATENCY)
            self.timing.activities.append(Activity(load, MEMORY, edge))
            # Nor can it be issued before the wait for the copies, if that comes first.
            for earlier in filter(self._is_copied, queue[:-1]):
                when = space.has(load, 0) + space.ahead(earlier)
                self._edge(self.arrived, event, delay, when=when, cause=LATENCY)

    def _is_copied(self, load: Op) -> bool:
        return load.name == "tt.load" and self._has_ring(load)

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
            if self._bypasses_registers(load):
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
        if dot.name == wgmma.WGMMA:
            self._edge(
                begun, self.fence, [(cycles * costs.blocking_share(dot), ALWAYS)], cause=TENSOR
            )
        for distance, when in self._waits_after(dot):
            self.waits.append((dot, self.fence, distance, when))

    def _waits_after(self, dot: Op) -> Iterator[tuple[int, Condition]]:
        """Which iteration's dot is waited for right after this one is issued, and when."""
        if dot.name in ops.MMAV5:
            wait = self.schedule.waits.get(dot)
            if self.schedule.producer_slots and not self.body.users(dot):
                yield self.schedule.producer_slots, ALWAYS
            elif wait is None or wait.before is None:
                yield (wait.stage - self.schedule.stage[dot] if wait else 0), ALWAYS
        elif dot not in self.running:
            yield 0, ALWAYS
        else:
            yield 1, ALWAYS
            yield from ((0, self.space.has(load, 0)) for load in self.running[dot])

    def _wait_for_mmas_before(self, op: Op) -> None:
        for mma, wait in self.schedule.waits.items():
            if wait.before is op:
                distance = wait.stage - self.schedule.stage[mma]
                event = self._flush(f"{describe(mma)} is waited for")
                self.waits.append((mma, event, max(distance, mma not in self.done), ALWAYS))

    def _issue_copies(self, ahead: list[Op]) -> None:
        """Copies for fewer iterations ahead are issued first, and data arrives in that order."""
        if self.copies_begun is not None:
            return
        space, costs = self.space, self.costs
        deepest = max((max(self._options(load)) for load in ahead), default=0)
        self._add(costs.barrier)
        self.copies_begun = self._flush("the copies begin")
        for latency in range(1, deepest + 1):
            queued = [
                (costs.transfer(load, copied=True), space.ahead(load, latency)) for load in ahead
            ]
            self.sent[latency] = self._event(f"the copies for {latency} ahead are under way")
            self._edge(self.copies_begun, self.sent[latency], queued, cause=LATENCY)
        for load in ahead:
            self._add(self._access(load), space.ahead(load))

    def _await_copies(self) -> None:
        space, costs, sent = self.space, self.costs, self.sent
        ahead, deepest = list(self.needed), max(self.sent, default=0)
        indices = [x for x in ahead if not self.body.downstream(x).isdisjoint(ahead)]
        for load in ahead:
            target = self.arrived if self._is_copied(load) else self.needed[load]
            # An index is in an earlier stage than the loads that it feeds, so it is copied last.
            is_last = load in indices and self._is_copied(load)
            delay = [(max(map(costs.first_byte_cycles, ahead if is_last else [load])), ALWAYS)]
            for latency in filter(None, self._options(load)):
                distance = self.schedule.producer_slots or latency
                source, when = sent[deepest if is_last else latency], space.has(load, latency)
                edge = self._edge(source, target, delay, distance, when, LATENCY)
                self.timing.activities.append(Activity(load, MEMORY, edge, self.copies_begun))
        for one, other in pairwise(filter(self._has_ring, ahead)):
            for latency in filter(None, self._options(one)):
                others = (n for n in self._options(other) if n not in (0, latency))
                when = space.has(one, latency) + space.has(other, *others)
                self._add(Work(issue=costs.gpu.ring_index_cycles), when)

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
        """What a deeper prefetch adds to the prologue, and saves in waits for late tiles."""
        space, gpu, timing = self.space, self.costs.gpu, self.timing
        total = sum(map(moved_bytes, self.needed))
        unconditional = self.units[ALWAYS]
        least = max(self.costs.alone(unconditional), total / gpu.l2_bandwidth, 1)
        for load in self.needed:
            share, issue = moved_bytes(load) / total, self.costs.alone(self._access(load))
            for latency in self._options(load):
                cycles = self.costs.of_prefetch(load, latency, share, least, timing.trips, issue)
                yield cycles, space.has(load, latency)
