"""The global loads and stores of a kernel, and what their width rests on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.ir import ops
from ttsolve.ir.analysis.program.graph import Program
from ttsolve.ir.analysis.program.statements import Property, step_of
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.locations import Source
from ttsolve.ir.target import threads_per_warp
from ttsolve.ir.types import pointee

WIDEST_BYTES = 16
PIPELINED_FROM_BYTES = 4
_PLAIN = ("tt.load", "tt.store", "ttg.async_copy_global_to_local")


class Access(NamedTuple):
    op: Op
    pointer: Value
    mask: Value | None


@dataclass(frozen=True)
class Widening:
    """An access that could move more elements at once, and the hints that tell Triton so."""

    op: str
    source: Source
    width: int
    possible: int
    element_bytes: int
    hints: tuple[str, ...]
    unblocks_pipelining: bool
    """It is a load in a loop that is too narrow to be pipelined, and would no longer be."""


def ops_of(function: Function) -> Iterator[Op]:
    """Those of the function, and once those of each function that it calls."""
    functions = [function]
    for each in functions:
        for op in each.walk():
            yield op
            if op.name == "tt.call" and (callee := each.callee(op)) and callee not in functions:
                functions.append(callee)


def accesses_of(function: Function) -> list[Access]:
    found = []
    for op in ops_of(function):
        if (op.name in _PLAIN or op.name in ops.ATOMICS) and op.operands:
            target = pointee(op.operands[0].type)
            if target and not target.shape:  # a block pointer carries no axis info
                found.append(Access(op, op.operands[0], ops.mask_of(op)))
    return found


def width_of(access: Access, claims: AxisClaims) -> int:
    """How many elements one instruction moves."""
    widest = max(WIDEST_BYTES // step_of(access.pointer.type), 1)
    width = min(claims.pointer_vector_size(access.pointer), widest)
    if access.mask and access.mask.type.shape:
        width = min(width, claims.of(access.mask).constancy[claims.fastest_axis(access.pointer)])
    return width


def relied_on(access: Access, value: Value, claims: AxisClaims) -> list[Property]:
    """What must be true of the pointer or mask for an access of its width to be right."""
    width = width_of(access, claims)
    if width == 1:
        return []
    axis = claims.fastest_axis(access.pointer)
    if value is not access.pointer:
        return [Property("constancy", axis, width)]
    aligned = Property("divisibility", axis, width * step_of(value.type), width)
    return [Property("contiguity", axis, width), aligned]


def dependents(program: Program, value: Value, accesses: list[Access]) -> list[Access]:
    """The accesses with an operand that is computed from a value."""
    feeds: dict[Value, list[Value]] = defaultdict(list)
    for node in program.nodes:
        for op in node.ops:
            for operand in op.operands:
                feeds[operand] += op.results
        for way in node.exits:
            for source, argument in zip(way.values, way.to.args, strict=True):
                feeds[source].append(argument)
    reached, pending = set(), list(program.copies[value])
    while pending:
        if (each := pending.pop()) not in reached:
            reached.add(each)
            pending += feeds[each]
    originals = {program.originals.get(each) for each in reached}
    return [access for access in accesses if originals.intersection(access.op.operands)]


def widening(
    access: Access, claims: AxisClaims, truth: dict[Value, AxisInfo], names: dict[Value, str]
) -> Widening | None:
    """Compares what the claims allow with what the truth does, under the best layout for each."""
    op, pointer, mask = access
    if (
        op.name not in _PLAIN
        or not pointer.type.shape
        or not {pointer, mask or pointer} <= set(truth)
    ):
        return None
    step = step_of(pointer.type)
    threads = op.num_warps * threads_per_warp(op)
    widest = max(min(WIDEST_BYTES // step, pointer.type.elements // threads), 1)

    def allowed(info: AxisInfo, value: Value, axis: int) -> int:
        figures = info.axes[axis]
        aligned = min(figures.contiguity, max(figures.divisibility // step, 1))
        return min(aligned if value is pointer else figures.constancy, widest)

    values, axes = [pointer, *([mask] if mask else [])], range(len(pointer.type.shape))
    width = max(min(allowed(claims.of(v), v, axis) for v in values) for axis in axes)
    possible, best = max((min(allowed(truth[v], v, axis) for v in values), axis) for axis in axes)
    if possible <= width:
        return None

    def figures(number: int) -> str:
        return str([number if axis == best else 1 for axis in axes] if len(axes) > 1 else number)

    hints = []
    for value in values:
        if allowed(claims.of(value), value, best) < possible:
            name = names[value]
            aligned = f"tl.multiple_of({name}, {figures(possible * step)})"
            hint = f"max_contiguous({aligned}" if value is pointer else f"max_constancy({name}"
            hints.append(f"{name} = tl.{hint}, {figures(possible)})")
    in_loop = op.name == "tt.load" and any(outer.name == "scf.for" for outer in op.ancestors())
    unblocks = in_loop and width * step < PIPELINED_FROM_BYTES <= possible * step
    return Widening(op.name, op.source, width, possible, step, tuple(hints), unblocks)
