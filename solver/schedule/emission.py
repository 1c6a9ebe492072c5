"""From final IR whose loops Triton left alone, and a plan, to final IR that runs the plan."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from ttsolve.heuristics.schedule.copies import Copies, fills_with_zeros
from ttsolve.ir import effects, layouts, ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.analysis.loop_slices import LoopSlice, address_of
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.analysis.tasks import WGMMA, TaskKind, Tasks, why_not_scheduled
from ttsolve.ir.core import Function, Module, Op
from ttsolve.ir.errors import InputError
from ttsolve.ir.literals import UNIT
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import clone
from ttsolve.ir.rewrite.expansion import roles
from ttsolve.ir.rewrite.expansion.expander import expand
from ttsolve.ir.rewrite.expansion.fetching import has_fetch_layout
from ttsolve.ir.rewrite.expansion.normal_form import (
    Declined,
    normalise,
    route_through_slot,
    select_masked_elements,
)
from ttsolve.ir.rewrite.expansion.rings import RingMemory
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.rewrite.moves import Move, apply_moves
from ttsolve.ir.rewrite.op_plan import BodyPlan, OpPlan
from ttsolve.ir.target import WARP_GROUP, Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.ir.types import I1, MemDescType
from ttsolve.solver.machine.costs import VECTOR_BYTES
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.races import Hazard, RaceFinding, findings_of

BLOCK_BARRIERS = {"3.6": "ttg.local_barrier", "3.9": "ttg.barrier local"}
"""By the releases whose IR can be written."""
_HOPPER = 90
_MOST_WARPS = 32
_INVERTED_BY = "ttsolve.inverted_by"
_PTX_OF_THE_WHOLE_BLOCK = re.compile(r"\bbar(rier)?\.(?!warp)|%n?tid|%n?warpid|setmaxnreg")
_SCHEDULE_ATTRS = (
    "tt.latency tt.self_latency loop.stage loop.cluster tt.scheduled_max_stage".split()
)


class Workspace:
    """A copy of a kernel whose loops can be brought into normal form, and then expanded."""

    def __init__(self, module: Module, name: str, rules: str, loops: Iterable[int]) -> None:
        self.module = replace(module, op=clone(module.op))
        self.function = self.module.function(name)
        self.loops = loops_of(self.function)
        self.copies = Copies(self.module, rules)
        # Axis info is of the IR as Triton gave it.
        loads = [op for op in self.function.walk() if op.name == "tt.load"]
        self.vector_bytes = {load: self.copies.vector_bytes(load) for load in loads}
        self._too_narrow = {load for load in loads if not self.copies.is_asynchronous(load)}
        for loop in loops:
            normalise(self.loops[loop])

    def loads(self, loop: int) -> list[Op]:
        return LoopBody(self.loops[loop]).loads

    def ringable(self, loop: int) -> list[int]:
        """The loads, by position, that can be copied to a ring from addresses of their own."""
        return [at for at, reason in enumerate(self.why_no_rings(loop)) if not reason]

    def why_no_rings(self, loop: int) -> list[str | None]:
        """For each load."""
        body = LoopBody(self.loops[loop])
        hazards, reasons = Hazards(body), dict[Op, str | None]()
        indices = set[Op]()
        for load in reversed(body.loads):
            addresses = LoopSlice(body, address_of(load))
            is_carried = not load.users or body.block.terminator in load.users
            obstacles = {
                "an address needs it": load in indices or load in addresses.ops,
                "it is a scalar": not load.result.type.shape,
                "it gathers rows": load.name == "tt.descriptor_gather",
                "the next iteration uses it": is_carried,
                "it is too narrow": load in self._too_narrow,
                "its layout does not suit a copy": load.result.type.shape
                and not has_fetch_layout(load),
                "the loop may write what it reads": hazards.may_read_own_writes(load),
                "its address cannot be computed ahead": addresses.unrepeatable(hazards),
                "its address needs a load that has one": any(
                    other in addresses.ops for other, reason in reasons.items() if not reason
                ),
            }
            reasons[load] = next((reason for reason, holds in obstacles.items() if holds), None)
            indices.update(() if reasons[load] else addresses.ops)
        return [reasons[load] for load in body.loads]

    def tasks(self, loop: int, ringed: Collection[int]) -> Tasks:
        """This changes the loop, so it is asked once."""
        chosen, slots = [self.loads(loop)[position] for position in sorted(ringed)], {}
        for load, slot_type in [(load, self._slot_type(load)) for load in chosen]:
            if load.name == "tt.load":
                laid_out = layouts.copy_vector_bytes(
                    load.result.type, self.copies.shared_layout(load)
                )
                width = min(self.vector_bytes[load], laid_out, VECTOR_BYTES)
                load.attrs["contiguity"] = max(width // load.result.type.scalar.bytes, 1)
            if not fills_with_zeros(load):
                select_masked_elements(load)
            slots[load] = route_through_slot(load, slot_type)
        return Tasks(LoopBody(self.loops[loop]), slots)

    def _slot_type(self, load: Op) -> MemDescType:
        lowered = load.users[0].result.type if not load.result.type.encoding else None
        return lowered if isinstance(lowered, MemDescType) else self.copies.slot_type(load)


def why_no_emitter(target: Target | None, rules: str) -> str | None:
    if not target or target.capability != _HOPPER:
        return f"IR is written only for sm_{_HOPPER}"
    if rules not in BLOCK_BARRIERS:
        return f"IR is written only for Triton {' and '.join(BLOCK_BARRIERS)}"
    return None


def why_not_emitted(loop: Op) -> str | None:
    if loop.num_ctas != 1:
        return "it runs in a cluster of blocks"
    if any(op.name == "ttg.warp_specialize" for op in loop.ancestors()):
        return "Triton has specialised its warps"
    if not any(op.name == WGMMA for op in loop.children()):
        return "it has no wgmma outside a condition"
    return why_not_scheduled(loop)


def why_no_producer(function: Function) -> str | None:
    """Triton keeps further warps out of its own barriers, but not out of those of foreign code."""
    if function.op.num_warps + WARP_GROUP > _MOST_WARPS:
        return f"a block has at most {_MOST_WARPS} warps"
    for op in function.walk():
        callee = function.callee(op) if op.name == "tt.call" else None
        if callee and (reason := why_no_producer(callee)):
            return reason
        is_foreign = effects.of(op).opaque and not callee and "asm_string" not in op.attrs
        if is_foreign or _PTX_OF_THE_WHOLE_BLOCK.search(op.attrs.get("asm_string", "")):
            return f"the {op.name} at {op.source} may count on all the warps of the block"
    return None


def leave_unpipelined(function: Function, loops: Iterable[int]) -> None:
    """Mark loops of unscheduled IR, so that Triton gives them neither stages nor waits."""
    for loop in _numbered(function, list(loops)):
        loop.set_attr("tt.num_stages", 0)
        for op in (loop, *loop.body.ops):
            for name in _SCHEDULE_ATTRS:
                op.set_attr(name, None)


def with_moves(module: Module, name: str, moves: Collection[Move]) -> Module:
    if moves:
        module = replace(module, op=clone(module.op))
        try:
            apply_moves(module.function(name), moves)
        except InputError as error:
            raise Declined(error.cause) from None
    return module


def checked_text(
    module: Module, name: str, rules: str, plan: OpPlan, tidy: Callable[[str], str]
) -> str:
    """Final IR that runs the plan, and in which the race checker finds nothing new.

    A loop's own bounds and conditions may keep the checker from reaching some of its expansion.
    That part is then checked in the same kernel with loops that can make any number of trips, and
    conditions that can go either way.
    """

    def checked(emitted: Module) -> tuple[str, list[RaceFinding]]:
        text = tidy(print_module(emitted))
        return text, findings_of(parse_module(text).function(name), rules)

    module = with_moves(module, name, plan.moves)
    text, findings = checked(emit(module, module.function(name), rules, plan))
    if findings and all(each.kind is Hazard.NOT_FOLLOWED for each in findings):
        _, findings = checked(_emitted_with_free_paths(module, name, rules, plan))
    for finding in plan_check.races(findings, lambda: module.function(name), rules):
        raise Declined(f"the race checker refuses it: {finding}")
    return text


def _emitted_with_free_paths(module: Module, name: str, rules: str, plan: OpPlan) -> Module:
    """Conditions are freed in the expanded loops, since another op could make another task."""
    module = replace(module, op=clone(module.op))
    function = module.function(name)
    for loop in _numbered(function, [each.loop for each in plan.loops]):
        for choice in (op for op in loop.walk() if op.name == "scf.if"):
            choice.set_attr(_INVERTED_BY, edits.add_argument(function.op.body, I1).index)
        start, _, step, *carried = loop.operands
        builder, trips = KernelBuilder.before(loop), edits.add_argument(function.op.body, step.type)
        stop = builder.arith("addi", start, builder.arith("muli", trips, step))
        edits.link(loop, [start, stop, step, *carried])
    module = emit(module, function, rules, plan)
    function = module.function(name)
    for choice in [op for op in function.walk() if _INVERTED_BY in op.attrs]:
        inverts = function.args[choice.attrs[_INVERTED_BY]]
        edits.link(
            choice, [KernelBuilder.before(choice).arith("xori", choice.operands[0], inverts)]
        )
    for op in (op for op in function.walk() if op.name == "ttg.warp_specialize"):
        edits.capture_outer_values(op)
    return module


def emit(module: Module, function: Function, rules: str, plan: OpPlan) -> Module:
    """A changed copy of a module in which the moves are made. Raises `Declined` for a misfit."""
    numbers = [each.loop for each in plan.loops]
    has_producer = plan.producer_registers is not None
    reasons = [why_no_emitter(Target.of(function.op), rules)]
    reasons += [why_no_producer(function)] if has_producer else []
    if reason := next(
        filter(None, [*reasons, *map(why_not_emitted, _numbered(function, numbers))]), None
    ):
        raise Declined(reason)
    barrier = BLOCK_BARRIERS[rules]
    space = Workspace(module, function.name, rules, numbers)
    scheduled = [_scheduled(space, each, has_producer) for each in plan.loops]
    tritons = set(space.function.walk())
    space.module.op.set_attr("ttg.maxnreg", plan.registers or module.attrs.get("ttg.maxnreg"))
    ringed = [each for each in scheduled if each[0].slots and has_producer]
    # From the last to the first, so that a producer can still repeat what an earlier loop carries.
    for run in reversed(list(roles.runs_of_loops(ringed))):
        roles.specialise(run, plan.producer_registers or 0, barrier)
    for tasks, schedule in (each for each in scheduled if each not in ringed):
        loop = tasks.body.loop
        before, after = KernelBuilder.before(loop), KernelBuilder.after(loop)
        rings = {
            load: RingMemory.allocate(before, load, ring.slots, loop.num_warps, None)
            for load, ring in schedule.rings.items()
        }
        expand(tasks, schedule, rings, barrier)
        after.spell(barrier)
        for ring in rings.values():
            ring.deallocate(after)
    for op in space.function.walk() if rules == "3.9" else ():
        if op.name == "ttng.warp_group_dot_wait" and op not in tritons:
            op.set_attr("warpGroupLocal", UNIT)  # or a block barrier follows it
    return space.module


def _numbered(function: Function, numbers: list[int]) -> list[Op]:
    loops = loops_of(function)
    if numbers != sorted(set(numbers) & set(range(len(loops)))):
        raise Declined("the plan's loops are not those of the kernel")
    return [loops[at] for at in numbers]


def _scheduled(space: Workspace, plan: BodyPlan, has_producer: bool) -> tuple[Tasks, Schedule]:
    loads = space.loads(plan.loop)
    if (
        not set(plan.slots) <= set(space.ringable(plan.loop))
        or min(plan.slots.values(), default=1) < 1
    ):
        raise Declined("a load that the plan gives a ring cannot have it")
    reasons = dict(zip(loads, space.why_no_rings(plan.loop), strict=True))
    tasks = space.tasks(plan.loop, plan.slots)
    for op in tasks.live:
        is_copy = (
            op.name in ops.DESCRIPTOR_LOADS or effects.of(op).completed_by == effects.BARRIER_WAIT
        )
        if is_copy and op not in tasks.slots:
            why = f": {reason}" if (reason := reasons.get(op)) else ""
            raise Declined(f"the {op.name} at {op.source} cannot have a ring{why}")
    own = [
        at
        for at, task in enumerate(tasks.all)
        if not has_producer or task.kind is not TaskKind.FETCH
    ]
    if sorted(at for at, _ in plan.order) != own:
        raise Declined("the plan's tasks are not those of the loop")
    order = [(tasks.all[at], stage) for at, stage in plan.order]
    moment = {task: (stage, place) for place, (task, stage) in enumerate(order)}
    for source, target, distance, _ in tasks.dependences:
        if source in moment and source is not target:
            stage, place = moment[target]
            if moment[source] > (stage + distance, place):
                raise Declined(
                    f"the {target.ops[0].name} at {target.ops[0].source} comes too early"
                )
    slots = {loads[position]: count for position, count in plan.slots.items()}
    return tasks, tasks.schedule(order, slots, has_producer)
