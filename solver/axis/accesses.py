"""The global loads and stores of a kernel, and what their width rests on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ttsolve.heuristics.axis import AxisClaims
from ttsolve.ir import ops
from ttsolve.ir.analysis.program.graph import Program
from ttsolve.ir.analysis.program.statements import Property, step_of
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.types import pointee

WIDEST_BYTES = 16
PIPELINED_FROM_BYTES = 4
PLAIN = ("tt.load", "tt.store", "ttg.async_copy_global_to_local")


class Access(NamedTuple):
    op: Op
    pointer: Value
    mask: Value | None


def ops_of(function: Function) -> Iterator[Op]:
    """Those of the function, and once those of each function that it calls."""
    return (op for each in (function, *function.called()) for op in each.walk())


def accesses_of(function: Function) -> list[Access]:
    found = []
    for op in ops_of(function):
        if (op.name in PLAIN or op.name in ops.ATOMICS) and op.operands:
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
