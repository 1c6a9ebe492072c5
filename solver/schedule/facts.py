"""A loop as a latency heuristic sees it: what a compiler pass could know, and no timing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ttsolve.heuristics.memory.buffer_sizes import buffer_bytes
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody, trip_count
from ttsolve.ir.core import Op
from ttsolve.solver.machine.registers import registers_in_loop
from ttsolve.solver.schedule.kernel_model import KernelModel


@dataclass(frozen=True, kw_only=True)
class LoadFacts:
    name: str
    shape: tuple[int, ...]
    bytes: int
    width: int
    is_tma: bool
    is_streamed: bool
    indirection: int
    feeds: tuple[int, ...]
    users: tuple[str, ...]
    dots: tuple[int, ...]
    slot_bytes: int
    extra_slots: int
    staged_bytes: int
    allowed: tuple[int, ...]
    tritons: int


@dataclass(frozen=True, kw_only=True)
class DotFacts:
    op: str
    m: int
    n: int
    k: int
    bits: int
    only_accumulates: bool


@dataclass(frozen=True, kw_only=True)
class LoopFacts:
    """docs/heuristics.md defines each field."""

    loads: tuple[LoadFacts, ...]
    dots: tuple[DotFacts, ...]
    num_warps: int
    num_stages: int
    max_stages: int
    trips: int | None
    writes: bool
    registers: int
    other_shared: int
    target: str
    shared_limit: int
    shared_per_sm: int


LatencyHeuristic = Callable[[LoopFacts], Sequence[int]]
"""Gives a latency for each of the loop's `loads`."""


def facts_of(model: KernelModel, index: int) -> LoopFacts:
    space, setting = model.spaces[index], model.setting
    body, moments = space.body, model.problem.loops[index].shared
    fixed = (sum(term.amount for term in moment if not term.when) for moment in moments)
    return LoopFacts(
        loads=tuple(_loads(model, index)),
        dots=tuple(_dot(dot, body) for dot in body.named(ops.DOTS)),
        num_warps=model.costs.warps,
        num_stages=setting.num_stages_of(body.loop),
        max_stages=space.max_stages,
        trips=trip_count(body.loop),
        writes=bool(space.hazards.writes),
        registers=registers_in_loop(body, model.costs),
        other_shared=max(fixed, default=0),
        target=setting.gpu.target.short_name,
        shared_limit=setting.shared_limit,
        shared_per_sm=setting.gpu.shared_per_sm,
    )


def _loads(model: KernelModel, index: int) -> Iterator[LoadFacts]:
    space, copies = model.spaces[index], model.copies
    body, loads = space.body, space.loads
    later = {load: body.downstream(load) for load in loads}
    indirection: dict[Op, int] = {}
    for load in loads:
        tile, is_tma = load.result.type, load.name in ops.DESCRIPTOR_LOADS
        indirection[load] = max(
            (n + 1 for x, n in indirection.items() if load in later[x]), default=0
        )
        has_ring = copies.is_asynchronous(load)
        yield LoadFacts(
            name=load.source.name or load.name,
            shape=tuple(tile.shape),
            bytes=tile.bytes,
            width=tile.bytes if is_tma else copies.vector_bytes(load),
            is_tma=is_tma,
            is_streamed=load in model.costs.streamed,
            indirection=indirection[load],
            feeds=tuple(at for at, other in enumerate(loads) if other in later[load]),
            users=tuple(user.name for user in body.users(load)),
            dots=tuple(_dots_fed(load, body)),
            slot_bytes=buffer_bytes(copies.slot_type(load)) if has_ring else 0,
            extra_slots=int(has_ring and copies.needs_wgmma_slot(load)),
            staged_bytes=model.footprint.staged_bytes(load),
            allowed=space.usable(load),
            tritons=space.tritons.latency(load),
        )


def _dots_fed(load: Op, body: LoopBody) -> Iterator[int]:
    """Those that multiply its tile, with no other dot or load between."""
    reached = {load}
    for op in body.ops:
        if op.name not in ops.DOTS | ops.LOADS and reached.intersection(body.producers(op)):
            reached.add(op)
    for at, dot in enumerate(body.named(ops.DOTS)):
        if any(operand.op in reached for operand in dot.operands[:2]):
            yield at


def _dot(dot: Op, body: LoopBody) -> DotFacts:
    left, (m, n) = dot.operands[0].type, dot.operands[2].type.shape[-2:]
    results = {*dot.results, *(x for x in body.block.args if body.yielded(x) in dot.results)}
    is_read = any(
        op.name not in ops.DOTS or not results.isdisjoint(op.operands[:2])
        for op in body.ops
        if not results.isdisjoint(body.operands[op])
    )
    return DotFacts(
        op=dot.name, m=m, n=n, k=left.shape[-1], bits=left.bits, only_accumulates=not is_read
    )
