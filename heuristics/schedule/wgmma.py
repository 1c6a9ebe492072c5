"""Which of a loop's wgmma ops Triton leaves running when it goes on to the next op."""

from __future__ import annotations

from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import MemDescType

WGMMA = "ttng.warp_group_dot"
_FREE = ("tt.reshape", "tt.trans", "ttg.convert_layout")


def asynchronous_dots(body: LoopBody) -> dict[Op, list[Op]]:
    """Each wgmma that can stay in flight, with the loads that need a ring for it to."""
    found = {}
    first_wait = None
    for dot in body.named([WGMMA]):
        loads = _operand_loads(dot, body)
        if loads is not None and _only_accumulates(dot, body, first_wait):
            found[dot] = loads
        elif first_wait is None:
            first_wait = body.position[dot]
    return found


def outlasting_dots(body: LoopBody) -> list[Op]:
    """Those of them that no later wait of the same iteration completes."""
    running = asynchronous_dots(body)
    waited = [body.position[dot] for dot in body.named([WGMMA]) if dot not in running]
    return [dot for dot in running if body.position[dot] > max(waited, default=-1)]


def _operand_loads(dot: Op, body: LoopBody) -> list[Op] | None:
    """`None` if an operand in shared memory is overwritten in every iteration regardless."""
    loads = []
    for value in dot.operands[:2]:
        while value.op and value.op.name in ops.MEMDESC_VIEWS:
            value = value.op.operands[0]
        if body.is_outside(value) or not isinstance(value.type, MemDescType):
            continue
        source = value.op.operands[0].op if value.op and value.op.operands else None
        if source is None or source not in body.loads:
            return None
        loads.append(source)
    return loads


def _only_accumulates(dot: Op, body: LoopBody, first_wait: int | None) -> bool:
    """Whether the result goes only to the next iteration, and is not needed there too soon."""
    uses = _uses(dot.result, body)
    if str(dot.result.type.scalar) != "f32" or [user for user, _ in uses] != [
        body.block.terminator
    ]:
        return False
    later = _uses(body.block.args[1 + uses[0][1]], body)
    if all(user.name == WGMMA and index == 2 for user, index in later):
        return True
    return first_wait is not None and all(
        body.position.get(user, len(body.ops)) > first_wait for user, _ in later
    )


def _uses(value: Value, body: LoopBody) -> list[tuple[Op, int]]:
    """The unconditional uses, each with its operand's position."""
    uses, pending = [], [value]
    while pending:
        value = pending.pop()
        for user in dict.fromkeys(value.users):
            places = [index for index, operand in enumerate(user.operands) if operand is value]
            if user.block is not body.block:
                if user.name == "scf.yield" and user.parent:
                    pending += [user.parent.results[index] for index in places]
            elif user.name in _FREE:
                pending.append(user.result)
            else:
                uses += [(user, index) for index in places]
    return uses
