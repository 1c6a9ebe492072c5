"""A memory's buffers drawn by time and offset.

Stretches in which no life begins or ends are shortened, so that a scratch buffer of one op can be
seen beside a ring that lasts the whole loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ttsolve.reports.html.drawing import Box, Label, Scale, centred, outline, ticks
from ttsolve.reports.words import UNITS, place
from ttsolve.solver.memory.results import BufferReport, ProgramPoint, Space

HEIGHT = 236
LEFT, RIGHT, TOP, BOTTOM = 58, 552, 20, 200
_BETWEEN_HALVES = 14
_BETWEEN_LINES = 52


@dataclass(frozen=True)
class BufferShape:
    kind: str
    title: str
    path: str
    between_slots: str
    labels: list[Label]
    faulty: bool


@dataclass(frozen=True)
class MemoryMap:
    unit: str
    halved: bool
    across: list[Label]
    up: list[Label]
    shapes: list[BufferShape]
    peak: Label | None
    limits: list[float]


def kind_of(buffer: BufferReport) -> str:
    if buffer.kind != "explicit":
        return "scratch"
    if buffer.cause.startswith(("pipelined load", "TMA")):
        return "load"
    return "tensor" if "dot" in buffer.cause else "issue"


def memory_map(name: str, space: Space, points: Sequence[ProgramPoint], best: bool) -> MemoryMap:
    """Triton's placement or the best one, both on the same scale."""
    moments = sorted({end for one in space.buffers for end in (one.live.start, one.live.stop)})
    steps = list(accumulate(((b - a) ** 0.4 for a, b in pairwise(moments)), initial=0.0))
    x = Scale(moments, [LEFT + (RIGHT - LEFT) * step / max(steps[-1], 1) for step in steps])
    highest = max(1, space.heuristic, space.best, *(one.offset + one.size for one in space.buffers))
    highest = max(highest, space.limit if space.limit <= 1.25 * highest else 0)
    halved = any(buffer.rows == 64 for buffer in space.buffers)
    middle = (TOP + BOTTOM) / 2
    bands = [(BOTTOM, middle + _BETWEEN_HALVES / 2), (middle - _BETWEEN_HALVES / 2, TOP)]
    ys = [Scale((0, highest), band) for band in (bands if halved else [(BOTTOM, TOP)])]

    faulty = set() if best else {index for fault in space.faults for index in fault.buffers}
    shapes = [
        _shape(name, buffer, best, x, ys, index in faulty)
        for index, buffer in enumerate(space.buffers)
        if buffer.size and buffer.live
    ]
    divisor = 1024 if name == "shared" and highest >= 4096 else 1
    marks = ticks(highest / divisor, 8 // len(ys), binary=True)
    peak = None
    if space.peak:
        peak = Label(x(space.peak.point + 0.5), TOP - 10, f"peak {UNITS[name](space.peak.total)}")
    return MemoryMap(
        unit="columns" if name == "tmem" else "KiB" if divisor > 1 else "bytes",
        halved=halved,
        across=list(_lines(moments, x, points)),
        up=[Label(LEFT - 6, y(mark * divisor), str(mark)) for y in ys for mark in marks],
        shapes=shapes,
        peak=peak,
        limits=[y(space.limit) for y in ys if space.limit <= highest],
    )


def _lines(moments: Sequence[int], x: Scale, points: Sequence[ProgramPoint]) -> Iterator[Label]:
    free = 0.0
    for moment in moments[:-1]:
        if x(moment) >= free and moment < len(points):
            yield Label(x(moment), BOTTOM + 12, str(points[moment].source.line))
            free = x(moment) + _BETWEEN_LINES


def _shape(
    name: str, buffer: BufferReport, best: bool, x: Scale, ys: Sequence[Scale], faulty: bool
) -> BufferShape:
    offset, half = (buffer.best_offset, buffer.best_half) if best else (buffer.offset, buffer.half)
    left, width = x(buffer.live.start), x(buffer.live.stop) - x(buffer.live.start)
    size = UNITS[name](buffer.size)
    short = buffer.source.name or buffer.cause.partition(",")[0]
    boxes, rules, labels = [], "", []
    for y in [ys[half]] if buffer.rows == 64 else ys:
        top = y(offset + buffer.size)
        box = Box(left, top, width, max(y(offset) - top, 1.5))
        slot = box.height / max(buffer.slots, 1)
        for index in range(1, buffer.slots if slot >= 4 else 0):
            rules += f"M{left:g} {top + index * slot:.1f}h{width:.1f}"
        room = box._replace(height=slot) if slot >= 11 else box
        labels += centred(room, f"{short}: {buffer.holds or size}", f"{short}, {size}", short)
        boxes.append(box)
    facts = (buffer.cause, f"{size} at offset {offset:,}", buffer.holds, place(buffer.source))
    title = "\n".join(filter(None, facts))
    return BufferShape(kind_of(buffer), title, outline(boxes), rules, labels, faulty)
