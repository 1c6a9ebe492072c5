"""What is wrong with Triton's offsets, or with the layouts that move data to tensor memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ttsolve.heuristics.memory.buffers import FunctionBuffers
from ttsolve.heuristics.memory.tmem_layouts import suitable_layout, suits
from ttsolve.ir.core import Op
from ttsolve.ir.layouts import LayoutError
from ttsolve.ir.types import MemDescType, TensorType
from ttsolve.solver.memory.audit import Overlap
from ttsolve.solver.memory.results import BufferReport, MemoryFault, ProgramPoint

_TMEM_ACCESSES = ("ttng.tmem_load", "ttng.tmem_store", "ttng.tmem_alloc")


def point_of(op: Op) -> ProgramPoint:
    return ProgramPoint(op.name, op.line, op.source, tuple(result.name for result in op.results))


def overlap_fault(overlap: Overlap, buffers: Sequence[BufferReport]) -> MemoryFault:
    victim, intruder = buffers[overlap.victim], buffers[overlap.intruder]
    if overlap.concurrent:
        why = "which another region of the same warp_specialize uses meanwhile"
    elif overlap.through:
        why = (
            f"which is still in use through the {overlap.through.name} at {overlap.through.source}"
        )
    else:
        why = "which is still in use"
    message = f"{_name(intruder)} overlaps {_name(victim)}, {why}"
    if "estimated" in (victim.size_from, intruder.size_from):
        message += " (if the estimated size is right)"
    return MemoryFault("overlap", message, intruder.owner, (overlap.victim, overlap.intruder))


def _name(buffer: BufferReport) -> str:
    return f"the {buffer.cause} at {buffer.source}"


def placement_faults(buffers: Sequence[BufferReport], total: int) -> Iterator[MemoryFault]:
    for at, buffer in enumerate(buffers):
        if buffer.offset % buffer.alignment:
            message = f"{_name(buffer)} lies at {buffer.offset}, no multiple of {buffer.alignment}"
            yield MemoryFault("alignment", message, buffer.owner, (at,))
        if buffer.offset + buffer.size > total and buffer.size_from != "estimated":
            end = buffer.offset + buffer.size
            message = f"{_name(buffer)} ends at {end}, past the kernel's total of {total}"
            yield MemoryFault("total", message, buffer.owner, (at,))


def layout_faults(function: FunctionBuffers) -> Iterator[MemoryFault]:
    for op in function.function.walk():
        types = [value.type for value in op.operands + op.results if op.name in _TMEM_ACCESSES]
        tensor = next((one for one in types if isinstance(one, TensorType)), None)
        tile = next((one for one in types if isinstance(one, MemDescType) and one.in_tmem), None)
        if not (tensor and tensor.encoding and tile):
            continue
        try:
            if suits(tensor, tile, op.num_warps, function.rules):
                continue
            better = suitable_layout(tile, op.num_warps, function.rules)
        except LayoutError:
            continue  # a view whose shape has no layout of its own
        advice = f"{better} would" if better else f"with {op.num_warps} warps, none would"
        message = f"the layout of the {op.name} at {op.source} does not suit its tile; {advice}"
        yield MemoryFault("layout", message, point_of(op))
