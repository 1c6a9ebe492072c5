"""The findings of a function, ring by ring."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ttsolve.ir import ops
from ttsolve.ir.core import Function, Op
from ttsolve.solver.schedule.races.actions import FILLS, action_of, tile_of
from ttsolve.solver.schedule.races.check import findings_of
from ttsolve.solver.schedule.races.findings import RaceFinding
from ttsolve.solver.schedule.races.flow import Flow


@dataclass(frozen=True)
class FollowedRing:
    alloc: Op
    loop: Op | None
    """The loop that fills it, unless partitions share it."""
    prefilled: bool
    """Whether its first fill comes before that loop."""
    faults: tuple[str, ...]
    undecided: tuple[str, ...] = ()
    """What could not be followed: never a fault, and never a pass."""

    @property
    def slots(self) -> int:
        return self.alloc.result.type.shape[0]

    @property
    def slot_bytes(self) -> int:
        return self.alloc.result.type.bytes // self.slots


def rings_of(
    function: Function, findings: Sequence[RaceFinding] | None = None
) -> list[FollowedRing]:
    """Each buffer that is filled asynchronously slot by slot, with what goes wrong in it.

    That includes the mbarriers that its copies signal. Other findings belong to no ring.
    """
    flow = Flow(function)
    fills: dict[Op, list[Op]] = defaultdict(list)
    for op in function.walk():
        if action_of(op) in FILLS:
            for alloc in flow.allocs(tile_of(op)):
                if len(alloc.result.type.shape) > len(tile_of(op).type.shape):
                    fills[alloc].append(op)
    if findings is None:
        findings = findings_of(function) if fills else ()
    return [_ring(alloc, copies, flow, findings) for alloc, copies in fills.items()]


def _ring(
    alloc: Op, fills: Sequence[Op], flow: Flow, findings: Sequence[RaceFinding]
) -> FollowedRing:
    is_shared = any(user.name == "ttg.warp_specialize" for user in alloc.users)
    loops = [] if is_shared else [fill.nearest("scf.for") for fill in fills]
    loop = next((each for each in loops if each is not alloc.nearest("scf.for")), None)
    copies = (fill for fill in fills if fill.name in ops.TMA_LOADS)
    own = {alloc, *(each for op in copies for value in op.operands for each in flow.allocs(value))}
    return FollowedRing(
        alloc,
        loop,
        prefilled=bool(loops) and loops[0] is not loop,
        faults=tuple(
            dict.fromkeys(
                each.kind.value for each in findings if each.decided and each.buffer in own
            )
        ),
        undecided=tuple(
            dict.fromkeys(
                each.message
                for each in findings
                if not each.decided and each.buffer in {*own, None}
            )
        ),
    )
