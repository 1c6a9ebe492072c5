"""A loop's schedule drawn in time: prologue, a few passes of the steady state, and epilogue.

In pass p of the pipelined body, an op of stage s works on iteration p - s. Only the steady state
is to scale, since the model prices the other two as a whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ttsolve.analyses.schedule.result import Bar, LoopReport, LoopSchedule
from ttsolve.ir.analysis.schedule import Role
from ttsolve.reports.html.drawing import Box, Label, Scale, centred, outline, shortened
from ttsolve.reports.words import place
from ttsolve.solver.schedule.timing import ISSUE, MEMORY, TENSOR

LEFT, RIGHT = 88, 558
STEADY_PASSES = 3
FOLLOWED = 2
"""The iteration that is drawn in full colour."""

_TOP, _RAMP, _ROW, _SPACE, _FOOT = 20, 66, 15, 6, 26
_STEADY = RIGHT - LEFT - 2 * _RAMP
_INSTRUCTIONS = "instructions"
_KINDS = {MEMORY: "load", TENSOR: "tensor", ISSUE: "issue"}


class BarInstance(NamedTuple):
    """One iteration's instance of a bar."""

    iteration: int
    start: int
    end: int


@dataclass(frozen=True)
class BarShape:
    kind: str
    title: str
    followed: str
    others: str
    labels: list[Label]


@dataclass(frozen=True)
class Timeline:
    height: int
    phases: list[tuple[str, Box, list[Label]]]
    passes: list[float]
    """Where each pass of the steady state begins, and where the last one ends."""
    lanes: list[Label]
    shapes: list[BarShape]


def runs(schedule: LoopSchedule, bar: Bar) -> Iterator[BarInstance]:
    for iteration in range(_stages(schedule) - 1 + STEADY_PASSES):
        start = (iteration + bar.stage) * (schedule.interval or 0) + bar.start
        yield BarInstance(iteration, start, start + bar.cycles)


def _stages(schedule: LoopSchedule) -> int:
    """A producer's stages come before its consumers' first."""
    others = (bar.stage + 1 for bar in schedule.timeline if bar.role != Role.ALL)
    return max([schedule.stages, *others])


def load_names(loop: LoopReport) -> list[str]:
    """The Python variable if that tells a load from the others, or else its position."""
    names = [shortened(load.source.name or "", 9) for load in loop.loads]
    return [
        f"load {name if name and names.count(name) == 1 else position}"
        for position, name in enumerate(names, 1)
    ]


def timelines(loop: LoopReport, schedules: Sequence[LoopSchedule]) -> list[Timeline]:
    """With one scale, and the loads' lanes alike, so that they can be compared by eye."""
    longest = max(schedule.interval or 1 for schedule in schedules)
    placed = [list(_in_lanes(loop, schedule)) for schedule in schedules]
    common = dict.fromkeys([*load_names(loop), TENSOR], 0)
    for schedule, bars in zip(schedules, placed, strict=True):
        for lane, bar in (each for each in bars if each[0] in common):
            at_once = -(-bar.cycles // (schedule.interval or 1)) if bar.unit == MEMORY else 1
            common[lane] = max(common[lane], min(at_once, _stages(schedule)), 1)
    drawn = []
    for schedule, bars in zip(schedules, placed, strict=True):
        own = sorted({lane for lane, _ in bars} - set(common), key=_by_role)
        depths = {lane: depth for lane, depth in common.items() if depth} | dict.fromkeys(own, 1)
        if TENSOR in depths:
            depths[TENSOR] = max(len(_issuers(schedule)), 1)
        drawn.append(_draw(schedule, bars, longest, depths))
    return drawn


def _by_role(lane: str) -> tuple[bool, str]:
    return lane != Role.PRODUCER, lane


def _issuers(schedule: LoopSchedule) -> list[str]:
    """Each has a row in the lane of the tensor cores, which shows them take turns."""
    return sorted({bar.role for bar in schedule.timeline if bar.unit == TENSOR})


def _in_lanes(loop: LoopReport, schedule: LoopSchedule) -> Iterator[tuple[str, Bar]]:
    """A lane for each load, since loads overlap, and one for each other unit."""
    lanes = defaultdict(list)
    for load, name in zip(loop.loads, load_names(loop), strict=True):
        lanes[load.source].append(name)
    for bar in schedule.timeline:
        if bar.unit == MEMORY and lanes[bar.source]:
            yield lanes[bar.source].pop(0), bar
        elif bar.unit == ISSUE:
            yield _INSTRUCTIONS if bar.role == Role.ALL else bar.role, bar
        else:
            yield bar.unit, bar


def _draw(
    schedule: LoopSchedule, bars: list[tuple[str, Bar]], longest: int, depths: dict[str, int]
) -> Timeline:
    tops, y = {}, _TOP + _SPACE
    for lane, depth in depths.items():
        tops[lane] = y
        y += depth * _ROW + _SPACE
    interval = schedule.interval or 1
    begins = (_stages(schedule) - 1) * interval
    ends = begins + STEADY_PASSES * interval
    last = max((run.end for bar in schedule.timeline for run in runs(schedule, bar)), default=0)
    steady = LEFT + _RAMP, LEFT + _RAMP + round(_STEADY * interval / longest, 1)
    tail = min(_RAMP, _STEADY * max(last - ends, 0) / (STEADY_PASSES * longest))
    x = Scale((0, begins, ends, max(last, ends)), (LEFT, *steady, steady[1] + tail))
    edges = (LEFT, *steady, steady[1] + _RAMP)
    phases = []
    for index, name in enumerate(("prologue", "steady state", "epilogue")):
        if index == 1 or _stages(schedule) > 1:
            box = Box(edges[index], _TOP, round(edges[index + 1] - edges[index], 1), y - _TOP)
            phases.append(
                (name, box, centred(box._replace(y=0, height=_TOP), name, name[:3] + "."))
            )
    return Timeline(
        height=y + _FOOT,
        phases=phases,
        passes=[x(begins + count * interval) for count in range(STEADY_PASSES + 1)],
        lanes=[Label(LEFT - 6, tops[lane] + depths[lane] * _ROW / 2, lane) for lane in depths],
        shapes=[_shape(schedule, bar, x, tops[lane], depths[lane]) for lane, bar in bars],
    )


def _shape(schedule: LoopSchedule, bar: Bar, x: Scale, top: int, depth: int) -> BarShape:
    if bar.unit == TENSOR:
        top, depth = top + _issuers(schedule).index(bar.role) * _ROW, 1
    boxes = {
        run.iteration: Box(
            x(run.start),
            top + run.iteration % depth * _ROW,
            max(x(run.end) - x(run.start) - 0.6, 0.7),
            _ROW - 1,
        )
        for run in runs(schedule, bar)
    }
    what = f"instructions up to {bar.name}" if bar.unit == ISSUE and not schedule.ops else bar.name
    what += "" if bar.role == Role.ALL else f", by {bar.role}"
    return BarShape(
        kind=_KINDS.get(bar.unit, "issue"),
        title=f"{what}\n{place(bar.source)}\nstage {bar.stage}, {bar.cycles:,} cycles (modelled)",
        followed=outline([boxes[FOLLOWED]]),
        others=outline(box for iteration, box in boxes.items() if iteration != FOLLOWED),
        labels=[label for at, box in boxes.items() for label in centred(box, str(at))],
    )
