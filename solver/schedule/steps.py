"""The stage of each op as a function of the latencies, and the limits on it."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.ir.core import Op
from ttsolve.ir.problems.schedule import Condition, LeadLimit, Step, Summand
from ttsolve.solver.schedule.space import LoopSpace, Variant, describe

WHOLE_LOOP = 0
"""The step before all others, whose lead is that of the first stage."""


class Steps:
    """The dependence graph, cut down to the ops whose stage a rule speaks of."""

    def __init__(self, space: LoopSpace) -> None:
        self.space = space
        body = space.body
        self._timed = [
            op
            for op in body.ops
            if any(space.options.get(op, ()))
            or any(op in each.latencies for each in space.variants)
        ]
        self._after = {op: body.downstream(op) | {op} for op in self._timed}
        moving = set(self._timed).union(*map(body.upstream, self._timed))
        self._carried = [
            (producer, user)
            for producer, user in body.carried
            if user in moving and any(producer in later for later in self._after.values())
        ]
        kept = {
            *self._timed,
            *(moving & set(space.pinned)),
            *(op for e in self._carried for op in e),
        }
        self.ops = [op for op in body.ops if op in kept]
        self._index = {op: index for index, op in enumerate(self.ops, 1)}

    def steps(self) -> tuple[Step, ...]:
        body = self.space.body
        nearest: dict[Op, set[int]] = {}
        for op in reversed(body.ops):
            onward = ({self._index[u]} if u in self._index else nearest[u] for u in body.users(op))
            nearest[op] = set().union(*onward)
        steps = (
            Step(describe(op), tuple(self._latency(op)), tuple(sorted(nearest[op])))
            for op in self.ops
        )
        return (Step("the loop", (), tuple(self._index.values())), *steps)

    def limits(self) -> Iterator[LeadLimit]:
        space = self.space
        for variant in space.variants:
            for source in self._timed:
                for active in self._when_ahead(source, variant):
                    yield self._stage_count(source, variant, active)
                    yield from self._recurrences(source, active)
        for op, reason in space.pinned.items():
            if op in self._index:
                most = space.tritons.lead(op) + self._idle_under_triton()
                yield LeadLimit(self._index[op], most, f"{describe(op)} stays put: {reason}")

    def _latency(self, op: Op) -> Iterator[Summand]:
        space = self.space
        yield from (Summand(n, space.has(op, n)) for n in space.options.get(op, ()) if n)
        yield from (
            Summand(each.latencies[op], space.under(each))
            for each in space.variants
            if op in each.latencies
        )

    def _when_ahead(self, op: Op, variant: Variant) -> list[Condition]:
        if op in self.space.options:
            return [self.space.under(variant) + self.space.ahead(op)]
        return [self.space.under(variant)] if op in variant.latencies else []

    def _idle(self, source: Op, variant: Variant) -> int:
        """A final MMA's latency adds no stage, since no op is left to put in it."""
        ends = (op for op in self._after[source] if not self.space.body.users(op))
        return min(variant.latencies.get(op, 0) for op in ends)

    def _idle_under_triton(self) -> int:
        space = self.space
        variant = space.variant(space.heuristic_values)
        active = (op for op in self._timed if space.tritons.latency(op))
        return min((self._idle(op, variant) for op in active), default=0)

    def _stage_count(self, source: Op, variant: Variant, active: Condition) -> LeadLimit:
        most = self.space.max_stages - 1 + self._idle(source, variant)
        return LeadLimit(WHOLE_LOOP, most, f"at most {self.space.max_stages} stages", when=active)

    def _recurrences(self, source: Op, active: Condition) -> Iterator[LeadLimit]:
        """Triton moves a carried value's producer up to its user, unless a latency has fixed it."""
        # The partitions of a warp-specialised loop wait for each other instead.
        for producer, user in () if self.space.specialised else self._carried:
            if producer in self._after[source] and producer is not user:
                reason = f"{describe(user)} needs the last iteration's {describe(producer)}"
                yield LeadLimit(self._index[user], 1, reason, self._index[producer], active)
