"""Say why a kernel does not fit, whatever its schedule."""

from __future__ import annotations

from collections.abc import Iterator

from ttsolve.analyses.memory import analyze_memory
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import ops
from ttsolve.ir.core import Function
from ttsolve.ir.rewrite.loop_plan import LoopPlan, loops_of
from ttsolve.options import Options
from ttsolve.solver.memory.results import Space

_LISTED_BUFFERS = 8


def unpipelined(function: Function) -> tuple[LoopPlan, ...]:
    """No load or MMA runs ahead, except that warp-specialised loops keep rings of two slots."""
    plans = []
    for number, loop in enumerate(loops_of(function)):
        names = dict(enumerate(op.name for op in loop.body.ops))
        copies = [at for at, name in names.items() if name in ops.DESCRIPTOR_LOADS]
        timed = [at for at, name in names.items() if name in ops.LOADS | ops.MMAV5]
        if copies and loop.inherited("tt.warp_specialize") and ops.MMAV5 & {*names.values()}:
            ahead, slots = dict.fromkeys(copies, 1), dict.fromkeys(copies, 2)
            plans.append(LoopPlan(number, ahead, slots=slots, stages=2, num_stages=2))
        elif timed:
            plans.append(LoopPlan(number, {timed[0]: 0}))
    return tuple(plans)


def what_must_go(kernel: Kernel, options: Options) -> Iterator[str]:
    """For each memory that overflows: by how much, and what is live at its peak."""
    for label, space in analyze_memory(kernel, options).spaces.items():
        if not space.fits:
            name, unit = ("shared", "bytes") if label == "shared" else ("tensor", "columns")
            yield (
                f"{space.heuristic:,} {unit} of {name} memory are needed and {space.limit:,} "
                f"are there: {space.heuristic - space.limit:,} {unit} must go."
            )
            yield from _peak(space, unit)


def _peak(space: Space, unit: str) -> Iterator[str]:
    if space.peak is None:
        return
    yield f"Live at the peak ({space.peak.where.source}):"
    live = [space.buffers[index] for index in space.peak.buffers]
    for buffer in live[:_LISTED_BUFFERS]:
        slots = f"{buffer.slots} slots of" * (buffer.slots > 1)
        what = " ".join(filter(None, (buffer.source.name, slots, buffer.tile)))
        yield f"  {buffer.size:>9,} {unit}  {buffer.source}  {what} ({buffer.cause})"
    if rest := live[_LISTED_BUFFERS:]:
        yield f"  {sum(buffer.size for buffer in rest):>9,} {unit}  in {len(rest)} smaller buffers"
