"""Find the loops to schedule, and what Triton made of each, in whatever forms are at hand."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ttsolve.heuristics.rules import rules_for_version
from ttsolve.heuristics.schedule.built import Built, as_compiled, before_pipelining, differences
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import assign_latencies, num_stages_of
from ttsolve.heuristics.schedule.stages import why_no_stages
from ttsolve.heuristics.schedule.versions import SWITCHES
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.analysis.pipelines import COPIES, LoopReading
from ttsolve.ir.core import Function, Op
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.rewrite.unpipeline import read_loops, unpipeline
from ttsolve.ir.types import MemDescType

_LIKELY_NUM_STAGES = (3, 2, 4, 1, 5, 6, 7, 8)
_PIPELINED = (Form.FINAL, Form.ALLOCATED)


@dataclass(frozen=True)
class Loops:
    function: Function
    """Unscheduled, or with stages that are still to be expanded."""
    copies: Copies
    built: Mapping[LoopBody, Built]
    compiled_from: Mapping[LoopBody, Op]
    """The loop of the final IR that each was read from."""
    is_recovered: bool
    """Whether `function` was made from final IR. Then it can be scored, but not compiled."""
    likely_num_stages: int | None
    """Where it is not known, the one under which the rules give what was read."""


def why_no_schedule(kernel: Kernel) -> str | None:
    if kernel.rules not in SWITCHES:
        return f"the rule set {kernel.rules} covers only axis info"
    for target in (kernel.built_for, kernel.gpu.target):
        if not target.is_nvidia:
            return f"only NVIDIA's pipeliner is modelled, and the target is {target}"
        if not target.assigns_latencies:
            return f"Triton pipelines nothing for {target.short_name}, whatever num_stages says"
    if kernel.form is Form.TTIR:
        return "TTIR has no layouts yet; with Triton installed, it is compiled first"
    if kernel.is_hand_scheduled:
        return "its copies and waits are written by hand, as in Gluon, which ttsolve never changes"
    is_lowered = len(kernel.function.blocks) > 1 and not loops_of(kernel.function)
    if kernel.form is Form.ALLOCATED and is_lowered and not kernel.before:
        return "its loops are already branches; give the kernel's .ttgir"
    return None


def called_loops(kernel: Kernel) -> Iterator[str]:
    """Why each loop with loads, in a function that the kernel calls, has no cycles."""
    for loop in (op for function in kernel.function.called() for op in loops_of(function)):
        if LoopBody(loop).named(ops.LOADS | COPIES):
            yield f"the loop at {loop.source} is in a `noinline` function, and is not scored"


def has_unscheduled_form(kernel: Kernel) -> bool:
    return (kernel.before or kernel).form not in _PIPELINED


def is_as_compiled(kernel: Kernel) -> bool:
    """Whether the final IR is Triton's build, and no option asks what it would do otherwise."""
    recorded = kernel.metadata
    if not kernel.is_final or recorded.num_stages not in (None, kernel.num_stages):
        return False
    version = recorded.triton_version
    is_other = recorded.optimised or (version and rules_for_version(version) != kernel.rules)
    return not (kernel.before and is_other)


def loops_to_schedule(kernel: Kernel) -> Loops:
    """Raises `Unrecoverable` if final IR alone cannot be taken back to its loops."""
    before = kernel.before or kernel
    module, function = before.module, before.function
    readings: Mapping[Op, LoopReading] = {}
    if is_recovered := not has_unscheduled_form(kernel):
        recovered = unpipeline(kernel.module, kernel.name)
        module, function, readings = recovered.module, recovered.function, recovered.readings
    elif is_as_compiled(kernel):
        readings = _matched(function, read_loops(kernel.function))
    several_mmas = os.environ.get("ENABLE_MMA_V5_ATT_PIPELINE", "").lower() in ("1", "on", "true")
    copies = Copies(module, kernel.rules, several_mmas)
    # The rules speak of the IR that they were made for, so only recovered IR may mislead them.
    rules = copies if is_recovered else copies.without_observations()
    for reading in readings.values():
        for load, fetch in reading.fetches.items():
            if fetch.slots or fetch.ahead:
                copies.observe(load, has_ring=fetch.slots > 0)
    bodies = [LoopBody(loop) for loop in loops_of(function)]
    reader = _Reader(kernel, copies, rules, readings if is_as_compiled(kernel) else {})
    num_stages, built = reader.read(bodies)
    compiled_from = {body: readings[body.loop].loop for body in bodies if body.loop in readings}
    return Loops(function, copies, built, compiled_from, is_recovered, num_stages)


@dataclass(frozen=True)
class _Reader:
    kernel: Kernel
    copies: Copies
    rules: Copies
    """Untouched by what was read."""
    readings: Mapping[Op, LoopReading]

    def read(self, bodies: Sequence[LoopBody]) -> tuple[int | None, dict[LoopBody, Built]]:
        """Where `num_stages` is not known, any that explains what was read is no difference."""
        given = self.kernel.num_stages
        built = {body: self._built(body, given) for body in bodies}
        if self.kernel.num_stages_from in ("option", "metadata"):
            return None, built
        if not any(each.is_read for each in built.values()):
            return None, built
        if not any(each.differences for each in built.values()):
            return given, built
        for count in (count for count in _LIKELY_NUM_STAGES if count != given):
            other = {body: self._built(body, count) for body in bodies}
            if not any(each.differences for each in other.values()):
                return count, other
        return None, built

    def _built(self, body: LoopBody, kernel_stages: int) -> Built:
        num_stages = num_stages_of(body.loop, kernel_stages)
        before = self.kernel.before or self.kernel
        given = before_pipelining(body, num_stages, self.rules, before.is_scheduled)
        if why_no_stages(body, self.copies.switches):
            return replace(given, is_read=given.is_read or body.loop in self.readings)
        read = ruled = given
        if before.is_scheduled and not given.unexpanded:
            ruled = Built(assign_latencies(body, num_stages, self.rules))
        if reading := self.readings.get(body.loop):
            read = as_compiled(body, reading, given, self.copies)
            shares_depth = self.copies.switches.specialised_depth_is_the_kernels
            ruled = replace(ruled, producer_slots=kernel_stages if shares_depth else num_stages)
        if read is ruled:
            return read
        found = differences(body, read, ruled, self.copies, not has_unscheduled_form(self.kernel))
        return replace(read, differences=tuple(found))


def _matched(function: Function, readings: Sequence[LoopReading]) -> dict[Op, LoopReading]:
    """The readings of final IR, as of the unscheduled function's loops and ops."""
    of_loop = {reading.loop: reading for reading in readings}
    matched = {}
    for loop, final in _pairs(loops_of(function), list(of_loop), _is_outer).items():
        body, reading = LoopBody(loop), of_loop[final]
        loads = _pairs(body.loads, list(reading.fetches), _tile_bytes)
        dots = _pairs(body.named(ops.DOTS), list(reading.dots), lambda op: op.name)
        mine = {theirs: op for op, theirs in (loads | dots).items()}
        matched[loop] = LoopReading(
            final,
            {load: reading.fetches[theirs] for load, theirs in loads.items()},
            {dot: reading.dots[theirs] for dot, theirs in dots.items()},
            tuple(mine[op] for op in reading.order if op in mine),
        )
    return matched


def _is_outer(loop: Op) -> bool:
    return any(op.name == "scf.for" for op in loop.walk() if op is not loop)


def _tile_bytes(op: Op) -> int:
    """Of a load, or of the slot that a copy fills."""
    slots = (value for value in op.operands if isinstance(value.type, MemDescType))
    return next(slots, op.results[0] if op.results else op.operands[0]).type.bytes


def _pairs(
    ours: Sequence[Op], theirs: Sequence[Op], kind: Callable[[Op], Hashable]
) -> dict[Op, Op]:
    """By Python line; and then by order, where as many of a kind are left on both sides."""
    pairs: dict[Op, Op] = {}
    for by_line in (True, False):
        groups: dict[Hashable, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
        taken = {*pairs, *pairs.values()}
        for side, some in enumerate((ours, theirs)):
            for op in (op for op in some if op not in taken):
                place = (op.source.line, op.source.column) if by_line and _is_located(op) else None
                if place or not by_line:
                    groups[kind(op), place][side].append(op)
        for left, right in groups.values():
            if len(left) == len(right) or (by_line and right):
                # Passes split a dot into several, and merge equal loads.
                for at, op in enumerate(left):
                    pairs[op] = right[at * len(right) // len(left)]
    return pairs


def _is_located(op: Op) -> bool:
    return op.origin.locations.source(op.loc) is not None
