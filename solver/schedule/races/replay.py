"""Play a trace with happens-before, so that one run decides all of its interleavings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ttsolve.ir.core import Op
from ttsolve.ir.target import WARP_SIZE
from ttsolve.solver.schedule.races import actions
from ttsolve.solver.schedule.races.actions import Action
from ttsolve.solver.schedule.races.clocks import Clock, Partition, merge
from ttsolve.solver.schedule.races.engines import Engines
from ttsolve.solver.schedule.races.findings import Hazard, RaceFinding, named, not_followed
from ttsolve.solver.schedule.races.outline import Outline
from ttsolve.solver.schedule.races.tracing import Event, Trace

_Blocked = list[RaceFinding]
"""What to report if nothing can go on."""


@dataclass
class _NamedBarrier:
    threads: int = 0
    known: Clock = field(default_factory=dict)


def replay(outline: Outline, trace: Trace) -> list[RaceFinding]:
    return _Replay(outline).run(trace)


class _Replay:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._findings: dict[RaceFinding, None] = {}
        self._engines = Engines(outline, self._findings.setdefault)
        self._named: dict[str, _NamedBarrier] = defaultdict(_NamedBarrier)
        self._played = 0

    def run(self, trace: Trace) -> list[RaceFinding]:
        function = self._outline.function.op
        block, stalled_at = Partition(function.num_warps), -1
        for blocked in self._play(block, trace.events):
            if self._played == stalled_at:
                return [*self._findings, *blocked]
            stalled_at = self._played
        self._engines.memory.end_all(function, block.knowledge())
        return list(self._findings)

    def _play(self, partition: Partition, events: Sequence[Event]) -> Iterator[_Blocked]:
        outline, engines = self._outline, self._engines
        for event in events:
            op, action = event.op, outline.actions.get(event.op)
            self._played += 1
            if op in outline.membar.before:
                partition.synchronise()
            if op.name == "ttg.local_alloc" or op in outline.membar.scratch_users:
                engines.memory.take_free_bytes(op, partition, outline.lifetimes)
            if op in outline.result_uses:
                engines.use_results(partition, event)
            if action is Action.WAIT:
                yield from self._wait(partition, event)
            elif action is Action.FORK:
                yield from self._fork(partition, event)
            elif action is Action.NAMED_BARRIER:
                yield from self._meet(partition, op)
            elif action is Action.UNKNOWN:
                self._findings[not_followed(op, f"the effect of {named(op)} is not known")] = None
            elif action:
                engines.perform(action, partition, event)
            elif op.name == "scf.yield":
                engines.memory.skips += 1
            if op in outline.membar.after:
                partition.synchronise()

    def _wait(self, partition: Partition, event: Event) -> Iterator[_Blocked]:
        op, (view, parity, *_) = event
        barrier = self._engines.barrier(op, view) if self._engines.is_on(event) else None
        if barrier is None:
            return
        if parity is None:
            self._findings[not_followed(op, f"the parity of {named(op)} is not known")] = None
            return
        moments, in_step = partition.tick(), self._outline.membar.directly_precedes(op)
        for warps, moment in zip(partition.warps, moments, strict=True):
            phases = barrier.awaited(warps.clock, parity)
            while phases >= len(barrier.ended):
                yield [
                    RaceFinding(
                        Hazard.DEADLOCK, op, view.alloc, f"at {named(op)}, {barrier.shortfall}"
                    )
                ]
            barrier.waited(op, moment, moments[0], warps.clock, phases, in_step)

    def _fork(self, block: Partition, event: Event) -> Iterator[_Blocked]:
        others = [Partition(warps) for warps in event.op.attrs["partitionNumWarps"]]
        for partition in others:
            partition.learn(block.first.clock)
        running = list(map(self._play, (block, *others), event.operands))
        while running:
            stops = {each: next(each, None) for each in running}
            running = [each for each in running if stops[each] is not None]
            if running:
                yield [finding for each in running for finding in stops[each] or ()]
        for partition in (block, *others):
            block.learn(partition.knowledge())

    def _meet(self, partition: Partition, op: Op) -> Iterator[_Blocked]:
        spelt = actions.NAMED_BARRIER.search(op.attrs["asm_string"])
        assert spelt
        kind, name, threads = spelt.groups()
        meeting = self._named[name]
        meeting.threads += WARP_SIZE * sum(warps.count for warps in partition.warps)
        merge(meeting.known, partition.knowledge())
        if meeting.threads >= int(threads):
            del self._named[name]
        if kind == "sync":
            while meeting.threads < int(threads):
                yield [RaceFinding(Hazard.DEADLOCK, op, None, f"too few threads reach {named(op)}")]
            partition.learn(meeting.known)
