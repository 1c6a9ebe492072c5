"""The fewest cycles for each amount of shared memory, with Triton's own schedules beside them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ttsolve.reports.html.drawing import Label, Scale, ticks
from ttsolve.reports.words import in_bytes

if TYPE_CHECKING:
    from ttsolve.analyses.schedule.result import CurvePoint, ScheduleResult

HEIGHT = 230
LEFT, RIGHT, TOP, BOTTOM = 58, 548, 14, 192
_LABELLED = 0.96
"""Of the width. A number at the very end would be cut off."""


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    text: str = ""
    current: bool = False
    fits: bool = True
    estimated: bool = False


@dataclass(frozen=True)
class Curve:
    across: list[Label]
    up: list[Label]
    steps: str
    optima: list[Mark]
    tritons: list[Mark]
    limit: float | None
    option: str
    """What the numbers beside Triton's schedules set."""


def curve(result: ScheduleResult, limit: int) -> Curve | None:
    from ttsolve.analyses.schedule.result import pareto_front

    points = [*result.curve, *result.curve_of_loops]
    if len({(point.shared, point.cycles) for point in points}) < 2:
        return None
    widest = max(point.shared for point in points)
    widest = int(1.08 * max(widest, limit if limit < 1.5 * widest else 0, 1024))
    slowest = 1.12 * max(1, *(point.cycles for point in points))
    x, y = Scale((0, widest), (LEFT, RIGHT)), Scale((0, slowest), (BOTTOM, TOP))

    def mark(what: str, point: CurvePoint) -> Mark:
        place = x(point.shared), y(point.cycles)
        return Mark(*place, _title(what, point), fits=point.fits, estimated=point.estimated)

    # The search skips points that lie close together, and Triton's may be among those.
    sound = [point for point in points if not (point.num_stages and result.faults)]
    optima = [mark("best found", point) for point in pareto_front(sound)]
    steps = "".join(f"H{mark.x:g}V{mark.y:g}" for mark in optima[1:])
    option = "tl.range's num_stages" if result.curve_of_loops else "num_stages"
    coinciding: dict[tuple[int, int], list[CurvePoint]] = defaultdict(list)
    for point in _tritons(result):
        coinciding[round(x(point.shared) / 4), round(y(point.cycles) / 4)].append(point)
    tritons = []
    for alike in coinciding.values():
        point = max(alike, key=lambda each: each.as_compiled)
        text = ", ".join(str(each.num_stages) for each in alike if each.num_stages)
        what = f"Triton{f', {option}={text}' * bool(text)}{', as compiled' * point.as_compiled}"
        tritons.append(replace(mark(what, point), text=text, current=point.as_compiled))
    across = (value * 1024 for value in ticks(_LABELLED * widest / 1024, 8, binary=True))
    return Curve(
        across=[Label(x(value), BOTTOM + 12, str(value // 1024)) for value in across],
        up=[Label(LEFT - 6, y(value), _abbreviated(value)) for value in ticks(slowest)],
        steps=f"M{optima[0].x:g} {optima[0].y:g}{steps}H{min(x(limit), RIGHT):g}" if optima else "",
        optima=optima,
        tritons=tritons,
        limit=x(limit) if limit < widest else None,
        option=option,
    )


def _tritons(result: ScheduleResult) -> list[CurvePoint]:
    """Where loops have a `num_stages` of their own, that is the one to turn."""
    if not result.curve_of_loops:
        return [point for point in result.curve if point.num_stages is not None]
    is_marked = any(point.as_compiled for point in result.curve_of_loops)
    own = (point for point in result.curve if point.as_compiled and not is_marked)
    return [*result.curve_of_loops, *(replace(point, num_stages=None) for point in own)]


def _title(what: str, point: CurvePoint) -> str:
    latencies = " | ".join(" ".join(map(str, loop)) for loop in point.load_latencies)
    origin = "estimated" if point.estimated else "Triton's figure"
    size = f"{in_bytes(point.shared)} ({origin})" + ", too large" * (not point.fits)
    return f"{what}\n{point.cycles:,} cycles (modelled)\n{size}\nlatencies {latencies}"


def _abbreviated(value: int) -> str:
    units = ((10**9, "G"), (10**6, "M"), (10**3, "k"))
    return next((f"{value / size:g}{unit}" for size, unit in units if value >= size), str(value))
