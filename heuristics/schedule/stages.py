"""Triton's schedule-loops pass: from latencies to a stage and a cluster for every op."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ttsolve.heuristics.schedule.latencies import Latencies, why_no_latencies
from ttsolve.heuristics.schedule.versions import PipelinerSwitches
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op


@dataclass(frozen=True)
class Stages:
    """Clusters give the order of the pipelined body; within one, the program's order holds."""

    body: LoopBody
    stage: Mapping[Op, int]
    cluster: Mapping[Op, int]
    count: int

    def place(self, op: Op) -> tuple[int, int]:
        """Sorts ops as they stand in the pipelined body."""
        return self.cluster[op], self.body.position[op]

    def moment(self, op: Op) -> tuple[int, int, int]:
        """Sorts ops as they run for one iteration."""
        return self.stage[op], *self.place(op)

    def lead(self, op: Op) -> int:
        """How many iterations the op runs ahead of the last stage."""
        return self.count - 1 - self.stage[op]

    def use_before_definition(self) -> tuple[Op, Op] | None:
        """A producer and a user out of order, for which Triton leaves the loop unexpanded."""
        for distance, pairs in enumerate((self.body.graph.edges, self.body.carried)):
            for producer, user in pairs:
                stage, *place = self.moment(user)
                if self.moment(producer) >= (stage + distance, *place):
                    return producer, user
        return None


def why_no_stages(body: LoopBody, switches: PipelinerSwitches) -> str | None:
    blocker = next((op for op in body.loop.walk() if op.name in switches.blockers), None)
    return why_no_latencies(body) or (blocker and f"it holds a {blocker.name}") or None


def schedule_loop(
    body: LoopBody, latencies: Mapping[Op, int], switches: PipelinerSwitches
) -> Stages | None:
    """`None` where Triton writes no stages."""
    if not latencies or why_no_stages(body, switches):
        return None
    return _Scheduler(body, latencies).run()


def single_stage(body: LoopBody) -> Stages:
    return Stages(body, dict.fromkeys(body.ops, 0), dict.fromkeys(body.ops, 0), 1)


def written_stages(body: LoopBody) -> Stages | None:
    """The stages that the IR already holds."""
    if not body.ops or not all("loop.stage" in op.attrs for op in body.ops):
        return None
    stage = {op: op.attrs["loop.stage"] for op in body.ops}
    cluster = {op: op.attrs.get("loop.cluster", 0) for op in body.ops}
    count = max(body.loop.attrs.get("tt.scheduled_max_stage", 0), *stage.values()) + 1
    return Stages(body, stage, cluster, count)


def latencies_behind(stages: Stages) -> Latencies:
    """The latencies that gave these stages, as far as the stages show them."""
    body, latencies = stages.body, {}
    for op in body.named(ops.LOADS | ops.MMAV5):
        users = [stages.stage[user] for user in body.users(op)]
        idle = stages.count - 1 if op.name in ops.MMAV5 else stages.stage[op]
        if (ahead := min(users, default=idle) - stages.stage[op]) > 0:
            latencies[op] = ahead
    own = {op: op.attrs["tt.self_latency"] for op in body.ops if "tt.self_latency" in op.attrs}
    return Latencies(latencies, own, dict.fromkeys(body.all_loads, "by the stages in the file"))


def write_stages(stages: Stages) -> None:
    for op in stages.body.ops:
        op.set_attr("tt.latency", None)
        op.set_attr("loop.cluster", stages.cluster[op])
        op.set_attr("loop.stage", stages.stage[op])
    stages.body.loop.set_attr("tt.scheduled_max_stage", stages.count - 1)


class _Scheduler:
    def __init__(self, body: LoopBody, latencies: Mapping[Op, int]) -> None:
        self.body, self.latencies = body, latencies
        self.stage: dict[Op, int] = {}
        self.cluster: dict[Op, int] = {}
        self.order: list[int] = []
        """The clusters, first to last. Each keeps the number that it was made with."""
        self.last = 0

    def run(self) -> Stages:
        self._latency_ops_and_their_users()
        first_cluster = self.order[0]
        self._conditionals_at_the_ends()
        for op in sorted(self._in_order(), key=self.stage.__getitem__):
            self._pull_producers(op, self.stage[op], self.cluster[op], carried=False)
        self._producers_for_the_next_iteration()
        self._the_rest_last(first_cluster)
        rank = {cluster: index for index, cluster in enumerate(self.order)}
        clusters = {op: rank[cluster] for op, cluster in self.cluster.items()}
        return Stages(self.body, self.stage, clusters, self.last + 1)

    def _new_cluster(self, index: int | None = None) -> int:
        cluster = len(self.order)
        self.order.insert(cluster if index is None else index, cluster)
        return cluster

    def _put(self, op: Op, stage: int, cluster: int) -> None:
        self.stage[op], self.cluster[op] = stage, cluster

    def _in_order(self) -> list[Op]:
        placed = (op for op in self.body.ops if op in self.stage)
        return sorted(placed, key=lambda op: self.order.index(self.cluster[op]))

    def _latency_ops_and_their_users(self) -> None:
        body, reached = self.body, set(self.latencies)
        for op in body.ops:
            if op in reached:
                reached.update(body.users(op))
        lead: dict[Op, int] = {}
        for op in reversed(body.ops):
            if op in reached:
                users = max((lead[user] for user in body.users(op)), default=0)
                lead[op] = max(self.latencies.get(op, 0), 0) + users
        least = min(lead.values())
        lead = {op: ahead - least for op, ahead in lead.items()}
        self.last = max(lead.values())
        self.order = list(range(self.last + 1))
        ending = self._new_cluster()
        for op, ahead in lead.items():
            unused_if = op.name == "scf.if" and op not in self.latencies and not body.users(op)
            self._put(op, self.last - ahead, ending if unused_if else ahead)

    def _conditionals_at_the_ends(self) -> None:
        conditionals = self.body.named(["scf.if"])
        needed_at = {
            op: min(stages)
            for op in conditionals
            if (stages := [self.stage[u] for u in self.body.downstream(op) if u in self.stage])
        }
        opening = self._new_cluster(0) if needed_at else None
        ending = self._new_cluster()
        for op in conditionals:
            if op not in self.stage:
                if op in needed_at and opening is not None:
                    self._put(op, needed_at[op], opening)
                else:
                    self._put(op, self.last, ending)

    def _pull_producers(self, user: Op, stage: int, cluster: int, carried: bool) -> None:
        """Move what an op needs to its stage and cluster, unless that is earlier already."""
        target = stage, self.order.index(cluster)
        pending = [user]
        while pending:
            for op in self._producers(pending.pop(), carried):
                now = (
                    (self.stage[op], self.order.index(self.cluster[op]))
                    if op in self.stage
                    else None
                )
                if now is None or target < now:
                    self._put(op, stage, cluster)
                    pending.append(op)

    def _producers(self, op: Op, carried: bool) -> Iterable[Op]:
        if not carried:
            return self.body.producers(op)
        previous = (self.body.producer_of_argument(value) for value in self.body.operands[op])
        return [*self.body.producers(op), *(producer for producer in previous if producer)]

    def _producers_for_the_next_iteration(self) -> None:
        cluster_before: dict[int, int] = {}
        for op in self.body.ops:
            stage, cluster = self.stage.get(op, self.last), self.cluster.get(op, 0)
            if stage == self.last:
                continue
            for producer in map(self.body.producer_of_argument, self.body.operands[op]):
                if producer is None or producer in self.stage:
                    continue
                place = stage, cluster
                if producer.name != "tt.load":
                    if cluster not in cluster_before:
                        cluster_before[cluster] = self._new_cluster(self.order.index(cluster))
                    place = stage + 1, cluster_before[cluster]
                self._put(producer, *place)
                self._pull_producers(producer, *place, carried=True)

    def _the_rest_last(self, first_cluster: int) -> None:
        for op in self.body.ops:
            if op not in self.stage:
                needed = [p for p in self.body.producers(op) if self.stage[p] == self.last]
                clusters = [first_cluster, *(self.cluster[producer] for producer in needed)]
                self._put(op, self.last, max(clusters, key=self.order.index))
