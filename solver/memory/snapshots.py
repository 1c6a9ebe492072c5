"""The buffers that are live at an op, and at the peak."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import PurePath

from ttsolve.ir.errors import InputError
from ttsolve.solver.memory.results import BufferReport, LiveSet, ProgramPoint

Buffers = Sequence[BufferReport]


def fullest(buffers: Buffers, points: Sequence[ProgramPoint], among: Iterable[int]) -> LiveSet:
    """Of some points, the first that has the most memory live."""
    changes: Counter[int] = Counter()
    for buffer in buffers:
        changes[buffer.live.start] += int(2 * buffer.weight)
        changes[buffer.live.stop] -= int(2 * buffer.weight)
    load = list(accumulate(changes[point] for point in range(len(points))))
    point = max(among, key=load.__getitem__)
    live = [at for at, buffer in enumerate(buffers) if point in buffer.live]
    return _snapshot(buffers, points, point, live)


def peak(
    buffers: Buffers, points: Sequence[ProgramPoint], concurrent: Sequence[tuple[int, int]]
) -> LiveSet | None:
    """The fullest point. Other regions of a `ttg.warp_specialize` may be anywhere meanwhile."""
    if not buffers:
        return None
    rivals: dict[int, set[int]] = {}
    for one, other in concurrent:
        rivals.setdefault(one, set()).add(other)
        rivals.setdefault(other, set()).add(one)
    found = [fullest(buffers, points, range(len(points)))]
    for point in sorted({buffers[at].live.start for at in rivals}):
        live = [at for at, buffer in enumerate(buffers) if point in buffer.live]
        elsewhere = set().union(*(rivals.get(at, ()) for at in live)) - set(live)
        while elsewhere:
            together = _heaviest_together(buffers, elsewhere)
            live += together
            elsewhere = (elsewhere & rivals[together[0]]) - set(together)
        found.append(_snapshot(buffers, points, point, live))
    return max(found, key=lambda snapshot: snapshot.total)


def _heaviest_together(buffers: Buffers, among: set[int]) -> list[int]:
    starts = sorted(buffers[at].live.start for at in among)
    groups = ([at for at in sorted(among) if start in buffers[at].live] for start in starts)
    return max(groups, key=lambda group: sum(buffers[at].weight for at in group))


def _snapshot(
    buffers: Buffers, points: Sequence[ProgramPoint], point: int, live: list[int]
) -> LiveSet:
    whole = sum(buffers[at].size for at in live if buffers[at].rows != 64)
    halves: Counter[int] = Counter()
    for at in (at for at in live if buffers[at].rows == 64):
        group = buffers[at].half_group
        halves[at if group is None else group] += buffers[at].size
    total = whole + max([math.ceil(halves.total() / 2), *halves.values()])
    largest_first = sorted(live, key=lambda at: (-buffers[at].size, at))
    return LiveSet(point, points[point], total, tuple(largest_first))


def find_points(points: Sequence[ProgramPoint], place: str) -> list[int]:
    """The points that `%value`, `LINE`, `FILE:LINE` or `ir:LINE` names."""
    if place.startswith("%"):
        group = place.partition("#")[0]
        return [
            at
            for at, point in enumerate(points)
            if any(name.partition("#")[0] == group for name in point.results)
        ]
    file, _, line = place.rpartition(":")
    if not line.isdecimal() or len(line) > 9:
        raise InputError(f"'{place}' is none of %value, LINE, FILE:LINE and ir:LINE")
    if file == "ir":
        return [at for at, point in enumerate(points) if point.ir_line == int(line)]
    parts = PurePath(file).parts
    return [
        at
        for at, point in enumerate(points)
        if point.source.line == int(line)
        and PurePath(point.source.file).parts[::-1][: len(parts)] == parts[::-1]
    ]
