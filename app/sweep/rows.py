"""The rows of one point: one for each kernel or loop, and one for each unreadable input."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from ttsolve.batch.runner import Batch, died_on
from ttsolve.reports.report import KernelReport, Report
from ttsolve.solver.machine.gpu import find_gpu
from ttsolve.sweep.points import SweepPoint, versions

if TYPE_CHECKING:
    from ttsolve.analyses.schedule import ScheduleResult

FORMAT = 1
FIRST_COLUMNS = tuple(
    """
    format point row rows file kernel target num_stages max_stages smem_limit gpu rules error
    schedule_status schedule_heuristic schedule_best schedule_bound schedule_gap
    schedule_heuristic_allowed schedule_heuristic_shared schedule_best_shared
    schedule_heuristic_latencies schedule_best_latencies schedule_recommended schedule_reason
    shared_status shared_heuristic shared_best shared_bound shared_gap shared_reordered
    shared_fits shared_estimated shared_faults
    tmem_status tmem_heuristic tmem_best tmem_bound tmem_gap tmem_reordered
    tmem_fits tmem_estimated tmem_faults
    axis_proved axis_refuted axis_overflow_only axis_unknown
    seconds time_limit trip_count grid gpu_version gpu_calibrated
    ttsolve_version triton_version ortools_version z3_version cpsat_seed z3_seed
    """.split()
)
"""A CSV file that was begun with fewer columns goes on with them."""
PROPOSED_COLUMNS = (
    "heuristic",
    *(f"schedule_proposed{end}" for end in ("", "_gap", "_latencies", "_refusal")),
)
_OF_A_SCHEDULE = ("latencies", "cycles", "interval", "blocks", "limited_by")
LOOP_COLUMNS = (
    *"loop loop_source loop_status loop_trips loop_bound loop_res_mii loop_rec_mii".split(),
    *"loop_gap loop_cause loop_proposed_gap loop_proposed_cause".split(),
    *(f"loop_{x}_{name}" for x in ("heuristic", "best", "proposed") for name in _OF_A_SCHEDULE),
)
COLUMNS = (
    *FIRST_COLUMNS,
    *"schedule_read_from schedule_faults num_stages_from shared_recorded".split(),
    *"schedule_cause schedule_search".split(),
    *PROPOSED_COLUMNS,
    *LOOP_COLUMNS,
    "schedule_proposed_against",
)

Row = dict[str, Any]


def analysed(point: SweepPoint) -> list[Row]:
    started = time.monotonic()
    report = Batch(point.options, point.only).of_file(point.path)
    return _rows(point, report, round(time.monotonic() - started, 3))


def died(point: SweepPoint) -> list[Row]:
    return _rows(point, died_on(point.path), None)


def _rows(point: SweepPoint, report: Report, seconds: float | None) -> list[Row]:
    of_kernels = {str(error) for kernel in report.kernels for error in kernel.errors}
    rows = []
    for kernel in report.kernels:
        loops = [*_loops(kernel.schedule)] if point.per_loop and kernel.schedule else []
        rows += [dict(_figures(kernel)) | loop for loop in loops or [{}]]
    rows += [{"error": str(error)} for error in report.errors if str(error) not in of_kernels]
    shared = {
        **{name: value for name, value in vars(point.options).items() if name in COLUMNS},
        **{f"{name}_version": version for name, version in versions().items()},
        **_seeds(point.options.seed),
        "heuristic": getattr(point.options.heuristic, "path", None),
        "gpu": point.options.gpu and find_gpu(point.options.gpu).name,
        "format": FORMAT,
        "point": point.key,
        "rows": len(rows),
        "file": point.path,
        "seconds": seconds,
    }
    if not point.options.use_triton:
        shared["triton_version"] = None
    return [dict.fromkeys(COLUMNS) | shared | row | {"row": at} for at, row in enumerate(rows, 1)]


@cache
def _seeds(given: int | None) -> dict[str, int]:
    """Every search runs on one thread, by default with its solver's own seed."""
    if given is not None:
        return {"cpsat_seed": given, "z3_seed": given}
    import z3
    from ortools.sat.python.cp_model_helper import SatParameters

    return {
        "cpsat_seed": SatParameters().random_seed,
        "z3_seed": int(z3.get_param("sat.random_seed")),
    }


def _loops(schedule: ScheduleResult) -> Iterator[Row]:
    narrowest = schedule.of_latencies or schedule
    for at, (loop, of_latencies) in enumerate(zip(schedule.loops, narrowest.loops, strict=True)):
        row = {
            "source": str(loop.source),
            "status": loop.status.value,
            "trips": loop.trips,
            "bound": loop.bound,
            "res_mii": loop.mii and loop.mii.resource,
            "rec_mii": loop.mii and loop.mii.recurrence,
            "gap": loop.gap if schedule.heuristic_allowed else None,
            "cause": loop.cause,
            "proposed_gap": of_latencies.gap_of(loop.proposed),
            "proposed_cause": loop.proposed_cause,
        }
        for which in ("heuristic", "best", "proposed"):
            if plan := getattr(loop, which):
                figures = vars(plan) | {"latencies": json.dumps(plan.load_latencies)}
                row |= {f"{which}_{name}": figures[name] for name in _OF_A_SCHEDULE}
        yield {"loop": at} | {f"loop_{name}": value for name, value in row.items()}


def _figures(kernel: KernelReport) -> Iterator[tuple[str, Any]]:
    yield "kernel", kernel.name
    for name in ("target", "num_stages", "smem_limit", "rules"):
        yield name, getattr(kernel, name)
    yield "gpu", kernel.gpu.name
    yield "gpu_version", kernel.gpu.version
    yield "gpu_calibrated", kernel.gpu.calibrated
    yield "error", "; ".join(map(str, kernel.errors)) or None
    yield "num_stages_from", kernel.num_stages_from
    yield "shared_recorded", kernel.recorded_shared
    if schedule := kernel.schedule:
        yield "schedule_read_from", schedule.read_from
        yield "schedule_faults", len(schedule.decided_faults)
        yield "schedule_status", schedule.status.value
        yield "schedule_reason", schedule.reason or "; ".join(schedule.conflict) or None
    if schedule and schedule.heuristic is not None:
        for name in "heuristic best bound heuristic_allowed recommended cause search".split():
            yield f"schedule_{name}", getattr(schedule, name)
        yield "schedule_gap", schedule.gap if schedule.heuristic_allowed else None
        if proposed := schedule.proposed:
            yield "schedule_proposed", proposed.total
            yield "schedule_proposed_against", (schedule.of_latencies or schedule).best
            yield "schedule_proposed_gap", proposed.gap
            yield "schedule_proposed_latencies", json.dumps(proposed.load_latencies)
            yield "schedule_proposed_refusal", proposed.refusal
        for which in ("heuristic", "best"):
            if plans := [plan for loop in schedule.loops if (plan := getattr(loop, which))]:
                latencies = (str(list(plan.load_latencies)) for plan in plans)
                yield f"schedule_{which}_shared", plans[0].shared
                yield f"schedule_{which}_latencies", f"[{', '.join(latencies)}]"
    if kernel.memory and kernel.memory.skipped:
        yield "shared_status", "skipped"
    for kind, space in kernel.memory.spaces.items() if kernel.memory else ():
        for name in ("heuristic", "best", "bound", "gap", "fits", "estimated"):
            yield f"{kind}_{name}", getattr(space, name)
        yield f"{kind}_status", space.status.value
        yield f"{kind}_reordered", space.reordered and space.reordered.best
        yield f"{kind}_faults", len(space.faults)
    if kernel.axis:
        claims = kernel.axis.claims
        counts = Counter("overflow_only" if c.overflow_only else c.verdict for c in claims)
        for verdict in ("proved", "refuted", "overflow_only", "unknown"):
            yield f"axis_{verdict}", counts[verdict]
