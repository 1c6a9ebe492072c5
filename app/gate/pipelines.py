"""The loops, loads and dots of a snapshot: read from the IR, or else given by the rules."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from ttsolve.gate.snapshot import DotRecord, Load, LoopRecord, StagedOp, place_of, tile_of
from ttsolve.heuristics.schedule.stages import written_stages
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.analysis.pipelines import LoopReading
from ttsolve.ir.analysis.prefetches import prefetches_of
from ttsolve.ir.core import Function
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.rewrite.unpipeline import read_loops
from ttsolve.reports.report import KernelReport


def pipeline_fields(kernel: Kernel, report: KernelReport) -> dict[str, Any]:
    """Those of a `Snapshot` that say how its loops are pipelined."""
    if not report.schedule:
        return {}
    is_read = kernel.is_final and report.schedule.read_from
    functions = [kernel.function, *kernel.function.called()]
    read = functions if is_read else functions[1:] if kernel.is_final else []
    readings = [reading for function in read for reading in read_loops(function)]
    loads = tuple(_by_rules(kernel.before or kernel, report))
    if kernel.is_final:
        reasons = {(one.where, one.is_pipelined): one.reason for one in loads if one.where}
        loads = tuple(_observed(functions, reasons if kernel.before else {}, readings))
    return {
        "read_from": report.schedule.read_from or "nowhere",
        "pipelines": tuple(_loops(kernel, report)),
        "loads": loads,
        "loads_if_final": tuple(_observed(functions, {}, [])) if kernel.may_be_final else (),
        "dots": tuple(_dots(readings)),
    }


def _loops(kernel: Kernel, report: KernelReport) -> Iterator[LoopRecord]:
    assert report.schedule
    staged = loops_of(kernel.function) if kernel.is_scheduled else []
    for at, loop in enumerate(report.schedule.loops):
        if (own := loop.heuristic) and own.interval is not None:
            written = written_stages(LoopBody(staged[at])) if staged else None
            yield LoopRecord(
                where=place_of(loop.source)["where"],
                stages=written.stages if written else own.stages,
                interval=own.interval,
                unexpanded=loop.unexpanded or "",
                ops=tuple(
                    StagedOp(**place_of(op.source), op=op.name, stage=written.stage[op])
                    for op in written.order
                )
                if written
                else (),
            )


def _dots(readings: list[LoopReading]) -> Iterator[DotRecord]:
    for op, dot in (pair for reading in readings for pair in reading.dots.items()):
        runs_on = op.name in ops.MMAV5 | {"ttng.warp_group_dot"} and not dot.waited_at_once
        yield DotRecord(**place_of(op.source), op=op.name, ahead=dot.lead, runs_on=runs_on)


def _by_rules(kernel: Kernel, report: KernelReport) -> Iterator[Load]:
    assert report.schedule
    if kernel.form in (Form.FINAL, Form.ALLOCATED):
        return
    for op, loop in zip(loops_of(kernel.function), report.schedule.loops, strict=False):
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


def _observed(
    functions: list[Function], reasons: dict[tuple[str, bool], str], readings: list[LoopReading]
) -> Iterator[Load]:
    fetches = {op: fetch for reading in readings for op, fetch in reading.fetches.items()}
    for op, tile, ahead, slots in chain.from_iterable(map(prefetches_of, functions)):
        place, fetch = place_of(op.source), fetches.get(op)
        yield Load(
            **place,
            tile=tile_of(tile),
            ahead=ahead,
            slots=slots,
            observed=True,
            reason=reasons.get((place["where"], ahead > 0 or slots > 1), ""),
            waited_early=fetch.ahead - fetch.in_flight if fetch else 0,
        )
