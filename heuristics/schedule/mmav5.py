"""When an MMAv5 may run on while the loop goes ahead: with itself, and with its users."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ttsolve.heuristics.schedule.versions import PipelinerSwitches
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import TOKEN, MemDescType

_LAYOUT_VIEWS = ("ttg.memdesc_trans", "ttg.memdesc_reshape")


@dataclass(frozen=True)
class Operands:
    """Whether an MMA's operands stay intact while it runs into the next iteration."""

    understood: bool
    hoisted_accumulator: bool = True
    overwriters: tuple[Op, ...] = ()
    """The ops that fill a single-buffered operand, and so must wait for the previous MMA."""

    @property
    def all_buffered(self) -> bool:
        return self.understood and self.hoisted_accumulator and not self.overwriters


def accumulator(mma: Op) -> Value:
    return mma.operands[2]


def scales(mma: Op) -> list[Value]:
    return ops.without_tokens(mma.operands)[3:5] if mma.name.endswith("scaled") else []


def inputs(mma: Op) -> list[Value]:
    return [*mma.operands[:2], *scales(mma)]


def hoisted_accumulator(mma: Op, body: LoopBody) -> Value | None:
    """The accumulator, if it is allocated outside the loop."""
    value = accumulator(mma)
    allocated = value.op is not None and value.op.name == "ttng.tmem_alloc"
    return value if allocated and body.is_outside(value) else None


def accumulator_uses(mma: Op, body: LoopBody, name: str) -> list[Op]:
    return [user for user in accumulator(mma).users if user.name == name and body.contains(user)]


def classify_operands(
    mma: Op, body: LoopBody, switches: PipelinerSwitches, has_ring: Callable[[Op], bool]
) -> Operands:
    if not hoisted_accumulator(mma, body):
        return Operands(understood=True, hoisted_accumulator=False)
    understood = True
    overwriters: list[Op] = []
    for pair in (mma.operands[:2], scales(mma)):
        if pair != mma.operands[:2] and any(_made_in_tmem(scale, body) for scale in pair):
            return Operands(understood=False, overwriters=tuple(overwriters))
        # Triton lets the second of a pair inherit the culprit that it found for the first.
        culprit = None
        for value in pair:
            buffered, found = _trace(value, body, switches, has_ring)
            culprit = found or culprit
            if not buffered and culprit:
                overwriters.append(culprit)
            understood &= buffered or culprit is not None
    return Operands(understood, overwriters=tuple(overwriters))


def _made_in_tmem(value: Value, body: LoopBody) -> bool:
    return isinstance(value.type, MemDescType) and value.type.in_tmem and not body.is_outside(value)


def _trace(
    value: Value, body: LoopBody, switches: PipelinerSwitches, has_ring: Callable[[Op], bool]
) -> tuple[bool, Op | None]:
    """Whether an operand is safe from being overwritten, and the op that fills it."""
    if body.is_outside(value):
        return True, None
    while value.op and value.op.name in _LAYOUT_VIEWS:
        value = value.op.operands[0]
    maker = value.op
    if maker and maker.name == "ttng.tmem_alloc" and switches.tmem_operands_are_understood:
        return False, maker
    if not maker or maker.name != "ttg.local_alloc":
        return False, None
    filler = maker if switches.computed_operands_are_understood else None
    if not maker.operands:
        return False, filler
    stored = maker.operands[0]
    if body.is_outside(stored):
        return True, filler
    if stored.op and stored.op.name in ops.LOADS:
        return has_ring(stored.op), stored.op
    return False, filler


def assign_mma_latencies(
    body: LoopBody, switches: PipelinerSwitches, has_ring: Callable[[Op], bool]
) -> tuple[dict[Op, int], dict[Op, int]]:
    """The `tt.latency` and the `tt.self_latency` of the loop's MMAv5 ops."""
    latencies: dict[Op, int] = {}
    self_latencies: dict[Op, int] = {}
    mmas = body.named(ops.MMAV5)
    if (len(mmas) > 1 and not switches.several_mmas) or (
        switches.self_latency and body.named(["tt.dot"])
    ):
        return latencies, self_latencies
    for mma in mmas:
        operands = classify_operands(mma, body, switches, has_ring)
        if not (operands.all_buffered or (operands.understood and not _read_after(mma, body))):
            continue
        if _can_run_ahead_of_users(mma, body, switches):
            latencies[mma] = 1
        if not switches.self_latency:
            continue
        self_latencies[mma] = 1
        if not is_warp_specialised(body.loop, switches):
            continue
        if _accumulator_is_rescaled(mma, body):
            latencies.pop(mma, None)
        else:
            latencies[mma] = latencies.get(mma, 0) + 1
        if switches.specialised_mmas_do_not_wait and _fed_by_tma(mma, body, switches, has_ring):
            self_latencies[mma] = 0
    if switches.avoids_mma_cycles:
        latencies = {mma: n for mma, n in latencies.items() if not _in_cycle_of_mmas(mma, body)}
    return latencies, self_latencies


def _in_cycle_of_mmas(mma: Op, body: LoopBody) -> bool:
    pending = [(value, False) for value in mma.operands if value.type == TOKEN]
    seen = set(pending)
    while pending:
        value, via_another = pending.pop()
        if value.op is mma:
            if via_another:
                return True
            continue
        if earlier := body.yielded(value):
            sources = [earlier]
        elif value.op and body.contains(value.op):
            sources = ops.nested_operands(value.op)
            via_another |= value.op.name in ops.MMAV5
        else:
            continue
        onward = {(source, via_another) for source in sources} - seen
        seen |= onward
        pending += onward
    return False


def is_warp_specialised(loop: Op, switches: PipelinerSwitches) -> bool:
    around = loop.ancestors() if switches.specialisation_is_inherited else ()
    return any("tt.warp_specialize" in op.attrs for op in (loop, *around))


def _fed_by_tma(
    mma: Op, body: LoopBody, switches: PipelinerSwitches, has_ring: Callable[[Op], bool]
) -> bool:
    operands = classify_operands(
        mma, body, switches, lambda load: has_ring(load) and load.name != "tt.load"
    )
    return operands.understood and all(op.name != "tt.load" for op in operands.overwriters)


def _read_after(mma: Op, body: LoopBody) -> bool:
    readers = (body.block.enclosing(op) for op in accumulator_uses(mma, body, "ttng.tmem_load"))
    return bool(hoisted_accumulator(mma, body)) and any(
        body.position[reader] > body.position[mma] for reader in readers if reader
    )


def _can_run_ahead_of_users(mma: Op, body: LoopBody, switches: PipelinerSwitches) -> bool:
    """An accumulator that the loop reads needs a second copy, which needs a point to swap at."""
    hoisted = hoisted_accumulator(mma, body)
    if hoisted and not accumulator_uses(mma, body, "ttng.tmem_load"):
        return True
    overwritten = bool(hoisted and accumulator_uses(mma, body, "ttng.tmem_store"))
    return (
        overwritten or _may_ignore_accumulator(mma, body, switches)
    ) and "tt.disallow_acc_multi_buffer" not in body.loop.attrs


def _use_accumulator(mma: Op) -> Value:
    return ops.without_tokens(mma.operands)[3 + len(scales(mma))]


def ignores_accumulator(mma: Op) -> bool:
    return ops.constant_int(_use_accumulator(mma)) == 0


def _may_ignore_accumulator(mma: Op, body: LoopBody, switches: PipelinerSwitches) -> bool:
    if ignores_accumulator(mma):
        return True
    first, flag = None, _use_accumulator(mma)
    for _ in body.block.args:
        if following := body.yielded(flag):
            first, flag = body.loop.operands[flag.index + 2], following
    only_at_first = first and ops.constant_int(first) == 0 and ops.constant_int(flag) == 1
    if only_at_first and switches.first_iteration_overwrites:
        return True
    return flag.op is not None and body.contains(flag.op)


def _accumulator_is_rescaled(mma: Op, body: LoopBody) -> bool:
    """Whether the loop reads the accumulator, computes with it, and stores the result back."""
    if not hoisted_accumulator(mma, body):
        return True
    stores = accumulator_uses(mma, body, "ttng.tmem_store")
    pending = [(load.result, False) for load in accumulator_uses(mma, body, "ttng.tmem_load")]
    seen = set(pending)
    while pending:
        value, changed = pending.pop()
        for user in value.users:
            if user in stores and changed:
                return True
            onward = [
                (result, changed or user.name != "scf.yield")
                for result in _flows_to(value, user, body)
                if user not in stores
            ]
            pending += [item for item in onward if item not in seen]
            seen.update(onward)
    return False


def _flows_to(value: Value, user: Op, body: LoopBody) -> Iterator[Value]:
    if user.name != "scf.yield" or not user.parent:
        yield from user.results
        return
    receivers = body.block.args[1:] if user.parent is body.loop else user.parent.results
    for given, receiver in zip(user.operands, receivers, strict=False):
        if given is value:
            yield receiver
