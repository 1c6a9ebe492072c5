"""How far ahead each load of a loop runs.

Final IR shows this for any Triton, also one whose rules are unknown: the prologue holds one copy
of a load for each iteration that it runs ahead.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ttsolve.gate.snapshot import Load
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import ops
from ttsolve.ir.analysis.aliases import Aliases
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.files import is_ir_name
from ttsolve.ir.locations import Source
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.types import MemDescType, Type
from ttsolve.reports.report import KernelReport

_COPIES = {
    "ttg.async_copy_global_to_local",
    "ttng.async_tma_copy_global_to_local",
    "ttng.async_tma_gather",
}


def place_of(source: Source) -> dict[str, str]:
    """The fields of a `Placed`. Folders differ between machines, and IR lines between builds."""
    file = Path(source.file.replace("\\", "/"))
    where = "" if is_ir_name(file) or " " in file.name else f"{file.name}:{source.line}"
    return {"name": source.name or "", "where": where}


def is_final(kernel: Kernel) -> bool:
    """Final IR in which nothing was pipelined looks unscheduled, unless something tells."""
    if kernel.form is Form.BEFORE:
        from_cache = kernel.metadata.triton_version and not _is_named(kernel, "before")
        return bool(kernel.before or from_cache or _is_named(kernel, "final"))
    return kernel.form in (Form.FINAL, Form.ALLOCATED)


def _is_named(kernel: Kernel, stage: str) -> bool:
    return stage in Path(kernel.module.file).name.split(".")


def loads_if_final(kernel: Kernel) -> tuple[Load, ...]:
    in_doubt = kernel.form is Form.BEFORE and not (is_final(kernel) or _is_named(kernel, "before"))
    return tuple(_observed(kernel.function, {})) if in_doubt else ()


def loads_of(kernel: Kernel, report: KernelReport) -> tuple[Load, ...]:
    foreseen = tuple(_foreseen(kernel.before or kernel, report))
    if not is_final(kernel):
        return foreseen
    reasons = {(load.where, load.is_pipelined): load.reason for load in foreseen if load.where}
    reasons = reasons if kernel.before else {}
    return tuple(_observed(kernel.function, reasons))


def _foreseen(kernel: Kernel, report: KernelReport) -> Iterator[Load]:
    loops = report.schedule.loops if report.schedule else ()
    for op, loop in zip(loops_of(kernel.function), loops, strict=False):
        for at, load in enumerate(LoopBody(op).all_loads if loop.heuristic else ()):
            assert loop.heuristic
            yield Load(
                **place_of(load.source),
                tile=_tile(load.result.type),
                ahead=loop.heuristic.load_latencies[at],
                slots=loop.heuristic.slots[at],
                observed=False,
                reason=loop.loads[at].reason,
            )


def _observed(function: Function, reasons: dict[tuple[str, bool], str]) -> Iterator[Load]:
    aliases = Aliases(function)
    allocations = (op.result for op in function.walk() if op.name == "ttg.local_alloc")
    ring_of = {view: whole for whole in allocations for view in aliases.of(whole)}
    loads = [op for op in function.walk() if op.name in _COPIES or op.name in ops.LOADS]
    copies: dict[object, list[Op]] = {}
    for op in loads:
        copies.setdefault(ring_of.get(_loaded(op)) or op.loc or op, []).append(op)
    found: dict[Op, int] = {}
    for group in copies.values():
        ahead = 0
        for op, following in zip(group, [*group[1:], None], strict=True):
            if following and _is_prologue(op, group):
                ahead += 1
            else:
                found[op], ahead = ahead, 0
    for op in loads:
        if op in found and _loop_of(op):
            loaded = _loaded(op)
            whole = ring_of.get(loaded, loaded).type
            is_ring = len(whole.shape) > len(loaded.type.shape)
            slots = whole.shape[0] if is_ring else int(op.name in _COPIES)
            place = place_of(op.source)
            reason = reasons.get((place["where"], found[op] > 0 or slots > 1), "")
            tile = _tile(loaded.type)
            yield Load(
                **place, tile=tile, ahead=found[op], slots=slots, observed=True, reason=reason
            )


def _is_prologue(op: Op, copies: list[Op]) -> bool:
    loops = (_loop_of(other) for other in copies[copies.index(op) + 1 :])
    return any(loop and loop.block is op.block for loop in loops)


def _loop_of(op: Op) -> Op | None:
    return next((outer for outer in op.ancestors() if outer.name == "scf.for"), None)


def _loaded(op: Op) -> Value:
    """The result of a load, or where a copy puts it: the largest buffer, as against a barrier."""
    buffers = [value for value in op.operands if isinstance(value.type, MemDescType)]
    return max(buffers or op.results or op.operands, key=lambda value: value.type.bytes)


def _tile(type_: Type) -> str:
    return "x".join([*map(str, type_.shape), str(type_.scalar)])
