"""How long buffers are really in use, which can be longer than Triton's allocators believe.

They end a life at the last op that names the buffer, though that op may only have started a copy or
an MMA. Triton's own IR leaves nothing in between; moved ops must not land there either.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ttsolve.heuristics.memory.buffers import FunctionBuffers, OpBuffer, is_barrier
from ttsolve.ir import effects, ops
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite.moves import DEALLOC

_LOOPS = ("scf.for", "scf.while")


def with_held_lives(function: FunctionBuffers, buffers: Sequence[OpBuffer]) -> list[OpBuffer]:
    """The buffers, each live through all its aliases and until its last access has completed."""
    return [replace(one, live=_held(function, one)) if one.values else one for one in buffers]


def _held(function: FunctionBuffers, buffer: OpBuffer) -> range:
    liveness = function.liveness
    values = function.aliases.of(buffer.op.result)
    life = function.true_life(buffer)
    users = [user for value in values for user in value.users]
    if any(user.name == DEALLOC for user in users):
        return life
    start, stop = life.start, life.stop
    in_order = sorted(filter(_outlasts_itself, users), key=liveness.point.__getitem__)
    for access in {user.name: user for user in in_order}.values():
        done = _completion(function, access, values)
        stop = max(stop, done + 1)
        # An access that is still in flight at the end of a loop's body also meets its beginning.
        for loop in (op for op in buffer.op.ancestors() if op.name in _LOOPS):
            if done > liveness.point[loop.regions[-1].blocks[0].terminator]:
                start = min(start, liveness.point[loop])
    return range(start, stop)


def _outlasts_itself(op: Op) -> bool:
    if op.name == "ttng.warp_group_dot":
        return bool(op.attrs.get("isAsync"))
    if op.name in ops.MMAV5:
        return "is_async" in op.attrs or any(map(is_barrier, op.operands))
    return effects.of(op).completed_by is not None


def _completion(function: FunctionBuffers, access: Op, values: list[Value]) -> int:
    """The point of the first wait that is sure to cover an access, or else the last point."""
    points, wait = function.liveness.ops, effects.of(access).completed_by
    waits = [
        point
        for point in range(function.liveness.point[access], len(points))
        if points[point].name == wait
        and not points[point].attrs.get("pendings", points[point].attrs.get("num"))
    ]
    if wait == effects.BARRIER_WAIT:
        signalled = set(filter(is_barrier, access.operands))
        related = set(values)
        for other in function.shared:
            if signalled.intersection(other.values):
                related.update(other.values)
        # With no wait on its barrier, the access was committed by another op, or is masked off.
        waits = [at for at in waits if related.intersection(points[at].operands)] or waits
    return waits[0] if waits else len(points) - 1
