"""Analyse a kernel, and take its snapshot."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from ttsolve.batch.runner import analyze_kernel
from ttsolve.gate.doubts import Doubt, doubts_about
from ttsolve.gate.model import has_first_timing_rules, model_in_words, search_in_words
from ttsolve.gate.pipelines import pipeline_fields
from ttsolve.gate.snapshot import AccessRecord, BufferRecord, Figure, Finding, Snapshot, place_of
from ttsolve.heuristics.rules import rules_for_version
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.core import Value
from ttsolve.ir.layouts import LayoutError
from ttsolve.ir.types import PointerType, TensorDescType
from ttsolve.options import Options
from ttsolve.reports.report import KernelReport, Report

if TYPE_CHECKING:
    from ttsolve.analyses.axis import AxisResult
    from ttsolve.analyses.memory import MemoryResult
    from ttsolve.analyses.schedule import ScheduleResult
    from ttsolve.gate.threads import ThreadUse
    from ttsolve.solver.axis.results import AxisFault

NO_SEARCH = 1e-6
"""A time limit for when only Triton's own figures are wanted."""


@dataclass(frozen=True, kw_only=True)
class Surveyed(KernelReport):
    snapshot: Snapshot
    doubts: tuple[Doubt, ...] = ()
    unscored: tuple[str, ...] = ()
    """Why some loops count for no cycles."""
    has_grid: bool = False
    threads: ThreadUse | None = None
    """Only `diff` needs this."""


def surveyed(report: Report) -> list[Surveyed]:
    return [kernel for kernel in report.kernels if isinstance(kernel, Surveyed)]


def survey(
    kernel: Kernel,
    options: Options,
    only: Collection[str],
    with_estimates: bool = False,
    first_timing_rules: bool = False,
) -> Surveyed:
    """`with_estimates` lets the figures be compared with those of a run without Triton."""
    from ttsolve.analyses.schedule.reading import called_loops

    if first_timing_rules:
        kernel = replace(kernel, gpu=replace(kernel.gpu, timing_rules=1))
    searched = analyze_kernel(kernel, options, only)
    # What Triton built is the same under every search, and so is scored in one way.
    narrower = searched.schedule and searched.schedule.of_latencies
    report = replace(searched, schedule=narrower) if narrower else searched
    figures = _figures(kernel, report)
    if with_estimates and kernel.build:
        figures = _with_estimates(figures, kernel, options, only)
    if with_estimates and "cycles" in figures and kernel.is_final:
        figures["cycles"] = _with_cycles_of_final(figures["cycles"], kernel, options, report)
    loops = report.schedule.loops if report.schedule else ()
    snapshot = Snapshot(
        # A kernel from memory is named by the line of its `def`.
        path=os.path.abspath(re.sub(r"(?<=\.py):\d+$", "", kernel.file)),
        name=kernel.name,
        variant=_variant(kernel),
        arguments=", ".join(map(_argument, kernel.function.args)),
        triton=kernel.metadata.triton_version or "",
        rules=kernel.rules,
        analyses=tuple(name for name in only if getattr(report, name)),
        model=model_in_words(kernel.gpu, options) if report.schedule else "",
        search=search_in_words(options) if report.schedule else "",
        loops=sum(loop.trips is not None for loop in loops),
        figures=figures,
        findings=(
            *_schedule_faults(kernel, report.schedule),
            *_faults(report.memory),
            *_false_claims(report.axis),
        ),
        **pipeline_fields(kernel, report),
        buffers=tuple(_buffers(report.memory)),
        accesses=_accesses(kernel.addressed, report.axis) if report.axis else (),
    )
    doubts = tuple(doubts_about(kernel, options, only))
    return Surveyed(
        **vars(searched),
        snapshot=snapshot,
        doubts=doubts,
        unscored=tuple(called_loops(kernel)) if report.schedule else (),
        has_grid=bool(options.grid),
    )


def surveying(baseline: Iterable[Snapshot] | None, writes_one: bool) -> partial[Surveyed]:
    """As a comparison with a baseline, or the writing of one, needs it."""
    return partial(
        survey,
        with_estimates=writes_one or baseline is not None,
        first_timing_rules=has_first_timing_rules(baseline),
    )


def _figures(kernel: Kernel, report: KernelReport) -> dict[str, Figure]:
    figures = {}
    loops = report.schedule.loops if report.schedule else ()
    if own := next((loop.heuristic for loop in loops if loop.heuristic), None):
        assert report.schedule
        if report.schedule.heuristic is not None:
            figures["cycles"] = Figure(report.schedule.heuristic, own.estimated)
        if not kernel.is_final:
            # The memory analysis takes such IR as written, without its rings.
            figures["pipelined shared"] = Figure(own.shared, own.estimated)
            figures["pipelined tmem"] = Figure(own.tmem, own.estimated)
    if report.memory and not report.memory.skipped:
        figures["tmem"] = Figure(0, estimate=0)
        for kind, space in report.memory.spaces.items():
            figures[kind] = Figure(space.heuristic, space.heuristic_from == "estimated")
        if kernel.recorded_shared is not None:
            figures["recorded shared"] = Figure(kernel.recorded_shared)
    return dict(sorted(figures.items()))


def _with_cycles_of_final(
    cycles: Figure, kernel: Kernel, options: Options, report: KernelReport
) -> Figure:
    """A replay shows the installed Triton's loops. Only final IR shows those that were built."""
    from ttsolve.analyses.schedule import cycles_of_final

    assert report.schedule
    if report.schedule.read_from != "compiled":
        return cycles
    if not kernel.before:
        return replace(cycles, of_final=cycles.value, recovered=kernel.form is not Form.BEFORE)
    return replace(cycles, of_final=cycles_of_final(kernel, options, report.schedule))


def _with_estimates(
    figures: dict[str, Figure], kernel: Kernel, options: Options, only: Collection[str]
) -> dict[str, Figure]:
    alone = replace(kernel, build=None, before=kernel.before and replace(kernel.before, build=None))
    options = replace(options, time_limit=NO_SEARCH, reorder=False, search=Options.search)
    estimates = _figures(alone, analyze_kernel(alone, options, set(only) - {"axis"}))
    return {
        kind: replace(figure, estimate=estimates[kind].value)
        if kind in estimates and estimates[kind].estimated and not figure.estimated
        else figure
        for kind, figure in figures.items()
    }


def _variant(kernel: Kernel) -> str:
    """Only what a launch fixes, and so is the same under every Triton."""
    function = kernel.function
    sizes = {op.result.type.elements for op in function.walk() if op.name == "tt.make_range"}
    arguments = []
    for argument in function.args:
        type_ = argument.type
        if isinstance(type_, TensorDescType):
            sizes.update(type_.block.shape)
            type_ = type_.block.scalar
        arguments.append(f"{type_.scalar}:{argument.attrs.get('tt.divisibility', 1)}")
    stages = kernel.metadata.num_stages
    facts = (
        str(kernel.target) if kernel.target else None,
        f"{function.op.num_warps} warps",
        stages is not None and f"{stages} stages",
        sizes and f"tiles {' '.join(map(str, sorted(sizes)))}",
        f"arguments {zlib.crc32(' '.join(arguments).encode()):08x}",
    )
    return ", ".join(fact for fact in facts if isinstance(fact, str))


def _argument(value: Value) -> str:
    type_ = value.type
    kind = f"*{type_.pointee}" if isinstance(type_, PointerType) else str(type_.scalar)
    kind = "descriptor" if isinstance(type_, TensorDescType) else kind
    multiple = value.attrs.get("tt.divisibility", 1)
    return f"{value.name.lstrip('%')}: {kind}" + (f":{multiple}" if multiple != 1 else "")


def _buffers(memory: MemoryResult | None) -> Iterator[BufferRecord]:
    for name, space in memory.spaces.items() if memory else ():
        for one in space.buffers:
            yield BufferRecord(
                **place_of(one.source),
                space=name,
                cause=one.cause,
                tile=one.tile,
                slots=one.slots,
                size=one.size,
                offset=one.offset,
            )


def _schedule_faults(kernel: Kernel, schedule: ScheduleResult | None) -> Iterator[Finding]:
    """An option that asks what Triton would do otherwise does not hide what it did."""
    faults = schedule.faults if schedule else ()
    if schedule and schedule.read_from == "rules" and kernel.form is Form.FINAL:
        from ttsolve.analyses.schedule.faults import faults_in

        version = kernel.metadata.triton_version
        built = faults_in(kernel.function, rules_for_version(version) if version else kernel.rules)
        known = {(fault.kind, fault.source) for fault in built}
        faults = (*built, *(one for one in faults if (one.kind, one.source) not in known))
    for fault in faults:
        yield Finding(
            **place_of(fault.source),
            kind="schedule fault",
            what=fault.kind,
            proved=fault.decided,
            message=fault.message,
        )


def _faults(memory: MemoryResult | None) -> Iterator[Finding]:
    for name, space in memory.spaces.items() if memory else ():
        for fault in space.faults:
            buffers = [space.buffers[at] for at in fault.buffers]
            involved = " and ".join(f"{one.cause} {one.tile}".strip() for one in buffers)
            guessed = any(one.size_from == "estimated" for one in buffers)
            yield Finding(
                **place_of(fault.where.source),
                kind="fault",
                what=f"{name} {fault.kind}: {involved or fault.where.op}",
                proved=not (fault.kind == "overlap" and guessed),
                message=fault.message,
            )


def _false_claims(axis: AxisResult | None) -> Iterator[Finding]:
    for claim in axis.claims if axis else ():
        if claim.verdict == "proved" or claim.overflow_only or claim.holds_barring_overflow:
            continue
        figures = claim.claim.to_json()
        fields = claim.fault.false_fields if claim.fault else figures
        stated = ", ".join(f"{name} {figures[name]}" for name in fields if name in figures)
        subject = f"{claim.value} at {claim.source}: {stated}"
        cause = f"is false{_why_false(claim.fault)}" if claim.fault else f"is open: {claim.reason}"
        yield Finding(
            **place_of(claim.source),
            kind="axis",
            what=", ".join(f"{name} {values}" for name, values in figures.items()),
            proved=claim.verdict == "refuted",
            message=f"{subject} {cause}",
        )


def _why_false(fault: AxisFault) -> str:
    cause = f" ({fault.cause.kind}, at {fault.cause.source})" if fault.cause else ""
    return f"{cause}; `ttsolve axis` gives a witness"


def _accesses(kernel: Kernel, axis: AxisResult) -> tuple[AccessRecord, ...]:
    """One for each load or store of the Python source, however often the pipeliner copied it."""
    from ttsolve.heuristics.axis import infer_axis_info
    from ttsolve.ir.analysis.program.statements import step_of
    from ttsolve.solver.axis.accesses import accesses_of, width_of

    accesses = [one for one in accesses_of(kernel.function) if place_of(one.op.source)["where"]]
    if kernel.form is Form.TTIR or not accesses:
        return ()
    # The claims that were judged may be those of a development build.
    by_rules = infer_axis_info(kernel.module, kernel.rules)
    judged = {(claim.value, claim.line): claim.claim for claim in axis.claims}
    values = (value for one in accesses for value in (one.pointer, one.mask) if value)
    keys = {value: (value.name, (value.op or value.home.region.op).line) for value in values}
    known = {value: judged[key] for value, key in keys.items() if key in judged}
    claims = replace(by_rules, known={**by_rules.known, **known})
    narrowest: dict[object, AccessRecord] = {}
    for one in accesses:
        role = "store" if one.op.name == "tt.store" else "load"
        role = "atomic" if "atomic" in one.op.name else role
        try:
            size = width_of(one, claims) * step_of(one.pointer.type)
        except LayoutError:
            continue  # such as another vendor's
        key = role, one.op.source
        if key not in narrowest or size < narrowest[key].bytes:
            narrowest[key] = AccessRecord(**place_of(one.op.source), role=role, bytes=size)
    return tuple(narrowest.values())
