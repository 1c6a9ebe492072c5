"""The fewest cycles for each amount of shared memory, with Triton's own schedules beside them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ttsolve.analyses.schedule.result import CurvePoint, ScheduleResult
from ttsolve.reports.html.drawing import Label, Scale, ticks
from ttsolve.reports.words import in_bytes

WIDTH, HEIGHT = 560, 230
LEFT, RIGHT, TOP, BOTTOM = 58, 548, 14, 192


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    text: str = ""
    current: bool = False
    fits: bool = True


@dataclass(frozen=True)
class Curve:
    across: list[Label]
    up: list[Label]
    steps: str
    optima: list[Mark]
    tritons: list[Mark]
    limit: float | None


def curve(result: ScheduleResult, limit: int, num_stages: int) -> Curve | None:
    if len({(point.shared, point.cycles) for point in result.curve}) < 2:
        return None
    widest = max(point.shared for point in result.curve)
    widest = int(1.06 * max(widest, limit if limit < 1.5 * widest else 0, 1024))
    slowest = 1.12 * max(1, *(point.cycles for point in result.curve))
    x, y = Scale((0, widest), (LEFT, RIGHT)), Scale((0, slowest), (BOTTOM, TOP))

    # The search skips points that lie close together, and Triton's may be among those.
    front: list[CurvePoint] = []
    for point in sorted(result.curve, key=lambda point: (point.shared, point.cycles)):
        if point.fits and (not front or point.cycles < front[-1].cycles):
            front.append(point)
    optima = [Mark(x(one.shared), y(one.cycles), _title("best found", one)) for one in front]
    steps = "".join(f"H{mark.x:g}V{mark.y:g}" for mark in optima[1:])
    coinciding: dict[tuple[int, int], list[CurvePoint]] = defaultdict(list)
    for point in result.curve:
        if point.num_stages is not None:
            coinciding[round(x(point.shared) / 4), round(y(point.cycles) / 4)].append(point)
    tritons = []
    for points in coinciding.values():
        point, counts = points[0], [each.num_stages for each in points]
        text = ", ".join(map(str, counts))
        title = _title(f"Triton, num_stages={text}", point)
        tritons.append(
            Mark(x(point.shared), y(point.cycles), title, text, num_stages in counts, point.fits)
        )
    across = (value * 1024 for value in ticks(widest / 1024, 8, binary=True))
    return Curve(
        across=[Label(x(value), BOTTOM + 12, str(value // 1024)) for value in across],
        up=[Label(LEFT - 6, y(value), _abbreviated(value)) for value in ticks(slowest)],
        steps=f"M{optima[0].x:g} {optima[0].y:g}{steps}H{x(limit):g}" if optima else "",
        optima=optima,
        tritons=tritons,
        limit=x(limit) if limit < widest else None,
    )


def _title(what: str, point: CurvePoint) -> str:
    latencies = " | ".join(" ".join(map(str, loop)) for loop in point.load_latencies)
    size = in_bytes(point.shared) + ("" if point.fits else ", too large")
    return f"{what}\n{point.cycles:,} cycles (modelled)\n{size}\nlatencies {latencies}"


def _abbreviated(value: int) -> str:
    units = ((10**9, "G"), (10**6, "M"), (10**3, "k"))
    return next((f"{value / size:g}{unit}" for size, unit in units if value >= size), str(value))
