"""Triton's schedule-loops pass: from latencies to a stage and a cluster for every op."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ttsolve.heuristics.schedule.latencies import Latencies, why_no_latencies
from ttsolve.heuristics.schedule.versions import PipelinerSwitches
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.core import Op


def why_no_stages(body: LoopBody, switches: PipelinerSwitches) -> str | None:
    blocker = next((op for op in body.loop.walk() if op.name in switches.blockers), None)
    return why_no_latencies(body) or (blocker and f"it holds a {blocker.name}") or None


def schedule_loop(
    body: LoopBody, latencies: Latencies, switches: PipelinerSwitches
) -> Schedule | None:
    """`None` where Triton writes no stages."""
    if not latencies.of or why_no_stages(body, switches):
        return None
    return replace(_Scheduler(body, latencies.of).run(), self_latencies=latencies.self_of)


def written_stages(body: LoopBody) -> Schedule | None:
    """The stages that the IR already holds."""
    if not body.ops or not all("loop.stage" in op.attrs for op in body.ops):
        return None
    stage = {op: op.attrs["loop.stage"] for op in body.ops}
    cluster = {op: op.attrs.get("loop.cluster", 0) for op in body.ops}
    count = max(body.loop.attrs.get("tt.scheduled_max_stage", 0), *stage.values()) + 1
    return Schedule(body, stage, cluster, count)


def latencies_behind(schedule: Schedule) -> Latencies:
    """The latencies that gave these stages, as far as the stages show them."""
    body, latencies = schedule.body, {}
    for op in body.named(ops.LOADS | ops.MMAV5):
        users = [schedule.stage[user] for user in body.users(op)]
        idle = schedule.stages - 1 if op.name in ops.MMAV5 else schedule.stage[op]
        if (ahead := min(users, default=idle) - schedule.stage[op]) > 0:
            latencies[op] = ahead
    own = {op: op.attrs["tt.self_latency"] for op in body.ops if "tt.self_latency" in op.attrs}
    # A final MMA's latency adds no stage, but without one the loop would have been given none.
    latencies = latencies or {op: 1 for op in own if not body.users(op)}
    return Latencies(latencies, own, dict.fromkeys(body.all_loads, "by the stages in the file"))


def write_stages(schedule: Schedule) -> None:
    for op in schedule.body.ops:
        op.set_attr("tt.latency", None)
        op.set_attr("loop.cluster", schedule.cluster[op])
        op.set_attr("loop.stage", schedule.stage[op])
    schedule.body.loop.set_attr("tt.scheduled_max_stage", schedule.stages - 1)


class _Scheduler:
    def __init__(self, body: LoopBody, latencies: Mapping[Op, int]) -> None:
        self.body, self.latencies = body, latencies
        self.stage: dict[Op, int] = {}
        self.cluster: dict[Op, int] = {}
        self.order: list[int] = []
        """The clusters, first to last. Each keeps the number that it was made with."""
        self.last = 0

    def run(self) -> Schedule:
        self._latency_ops_and_their_users()
        first_cluster = self.order[0]
        self._conditionals_at_the_ends()
        for op in sorted(self._in_order(), key=self.stage.__getitem__):
            self._pull_producers(op, self.stage[op], self.cluster[op], carried=False)
        self._producers_for_the_next_iteration()
        self._the_rest_last(first_cluster)
        rank = {cluster: index for index, cluster in enumerate(self.order)}
        clusters = {op: rank[cluster] for op, cluster in self.cluster.items()}
        return Schedule(self.body, self.stage, clusters, self.last + 1, self.latencies)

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
