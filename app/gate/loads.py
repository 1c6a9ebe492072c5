"""The loads of a snapshot: read from final IR, or else as Triton's rules will pipeline them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ttsolve.gate.snapshot import Load, place_of, tile_of
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.analysis.prefetches import prefetches_of
from ttsolve.ir.core import Function
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.reports.report import KernelReport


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
    by_rules = tuple(_by_rules(kernel.before or kernel, report))
    if not is_final(kernel):
        return by_rules
    reasons = {(load.where, load.is_pipelined): load.reason for load in by_rules if load.where}
    reasons = reasons if kernel.before else {}
    return tuple(_observed(kernel.function, reasons))


def _by_rules(kernel: Kernel, report: KernelReport) -> Iterator[Load]:
    loops = report.schedule.loops if report.schedule else ()
    for op, loop in zip(loops_of(kernel.function), loops, strict=False):
        for at, load in enumerate(LoopBody(op).all_loads if loop.heuristic else ()):
            assert loop.heuristic
            yield Load(
                **place_of(load.source),
                tile=tile_of(load.result.type),
                ahead=loop.heuristic.load_latencies[at],
                slots=loop.heuristic.slots[at],
                observed=False,
                reason=loop.loads[at].reason,
            )


def _observed(function: Function, reasons: dict[tuple[str, bool], str]) -> Iterator[Load]:
    for op, tile, ahead, slots in prefetches_of(function):
        place = place_of(op.source)
        reason = reasons.get((place["where"], ahead > 0 or slots > 1), "")
        yield Load(
            **place, tile=tile_of(tile), ahead=ahead, slots=slots, observed=True, reason=reason
        )
