"""A loop's schedule: when each op runs, which warps run it, and what holds its result meanwhile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op
from ttsolve.ir.locations import Source
from ttsolve.ir.types import TOKEN


class Role(str, Enum):
    ALL = "all"
    """The loop is not warp-specialised, so every warp runs every op."""
    PRODUCER = "producer"
    CONSUMER = "consumer"


@dataclass(frozen=True)
class Wait:
    """Where the loop waits for an asynchronous op."""

    stage: int
    before: Op | None
    """`None`: right after the same op of that stage's iteration has been issued."""


@dataclass(frozen=True)
class Ring:
    """The slots in shared memory that a load fills in turn."""

    slots: int
    wait: Wait | None = None
    """`None` if nothing in the loop reads it."""


@dataclass(frozen=True)
class ScheduleFault:
    """Something in Triton's own build that can give wrong results, a crash or no code at all."""

    kind: str
    """"race", "alignment", "barrier", "hardware limit", "illegal stages" or "not followed"."""
    source: Source
    message: str
    decided: bool = True
    """`False` where ttsolve could not follow the code: then this is a doubt, not a fault."""

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "source": str(self.source)}


@dataclass(frozen=True)
class Schedule:
    """Clusters give the order of the pipelined body; within one, the program's order holds."""

    body: LoopBody
    stage: Mapping[Op, int]
    cluster: Mapping[Op, int]
    stages: int
    latencies: Mapping[Op, int] = field(default_factory=dict)
    """The `tt.latency`, in iterations, from which Triton derives these stages."""
    self_latencies: Mapping[Op, int] = field(default_factory=dict)
    roles: Mapping[Op, Role] = field(default_factory=dict)
    rings: Mapping[Op, Ring] = field(default_factory=dict)
    waits: Mapping[Op, Wait] = field(default_factory=dict)
    """For each dot that runs on while later ops are issued."""
    accumulator_copies: Mapping[Op, int] = field(default_factory=dict)
    hoisted: frozenset[Op] = frozenset()
    """Allocations in the body that move out of the loop, because an MMA outlasts the iteration."""

    @staticmethod
    def single_stage(body: LoopBody) -> Schedule:
        return Schedule(body, dict.fromkeys(body.ops, 0), dict.fromkeys(body.ops, 0), 1)

    def place(self, op: Op) -> tuple[int, int]:
        """Sorts ops as they stand in the pipelined body."""
        return self.cluster[op], self.body.position[op]

    @property
    def order(self) -> list[Op]:
        """The ops as they stand in the pipelined body."""
        return sorted(self.body.ops, key=self.place)

    def moment(self, op: Op) -> tuple[int, int, int]:
        """Sorts ops as they run for one iteration."""
        return self.stage[op], *self.place(op)

    def lead(self, op: Op) -> int:
        """How many iterations the op runs ahead of the last stage."""
        return self.stages - 1 - self.stage[op]

    def role(self, op: Op) -> Role:
        return self.roles.get(op, Role.ALL)

    def latency(self, op: Op) -> int:
        return max(self.latencies.get(op, 0), 0)

    def slots(self, load: Op) -> int:
        return self.rings[load].slots if load in self.rings else 0

    @property
    def producer_slots(self) -> int | None:
        """The depth of the rings that a producer fills; `None` without warp specialisation."""
        filled = (self.slots(load) for load in self.rings if self.role(load) is Role.PRODUCER)
        return max(filled, default=None)

    def use_before_definition(self) -> tuple[Op, Op] | None:
        """A producer and a user out of order, for which Triton leaves the loop unexpanded."""
        # The partitions of a warp-specialised loop wait for each other instead.
        edges = () if self.roles else (self.body.graph.edges, self._carried())
        for distance, pairs in enumerate(edges):
            for producer, user in pairs:
                stage, *place = self.moment(user)
                if self.moment(producer) >= (stage + distance, *place):
                    return producer, user
        return None

    def _carried(self) -> Iterator[tuple[Op, Op]]:
        """Triton drops the tokens of an accumulator once that has several copies."""
        copied = (mma.operands[2] for mma, count in self.accumulator_copies.items() if count > 1)
        unchained = {user for accumulator in copied for user in accumulator.users}
        for user, operands in self.body.operands.items():
            for value in operands:
                producer = self.body.producer_of_argument(value)
                if producer and not (value.type == TOKEN and unchained & {producer, user}):
                    yield producer, user


def describe(op: Op) -> str:
    """An op in the user's terms: `tt.load of b (kernel.py:31)`."""
    source = op.source
    return f"{op.name}{f' of {source.name}' if source.name else ''} ({source})"
