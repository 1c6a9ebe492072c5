"""Search for inputs under which a branch in a loop goes the same way for several trips in a row.

A wait in a branch hides a race for as long as the branch is taken often. In a flattened loop, the
streak is the inner loop's length, which need not grow with the trips.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from ttsolve.ir.core import Op, Value
from ttsolve.solver.schedule.races.ladder import reaching
from ttsolve.solver.schedule.races.outline import Outline
from ttsolve.solver.schedule.races.tracing import Inputs, Tracer

_MOST_PROBES = 600
_REPEATS = 3
"""After so many tiles, an accumulator with two copies is back at its first."""


class Streaks:
    def __init__(self, outline: Outline, branch: Op, groups: Sequence[Sequence[Value]]) -> None:
        self._groups = groups
        self._prober = Tracer(outline, is_probe=True, watched=[branch])
        self._probes: dict[frozenset[tuple[Value, int]], list[bool]] = {}
        loop = outline.branches[branch]
        self._longest, self._trips = outline.outlasting(loop), outline.trips_needed(loop)

    def inputs(self, base: Inputs) -> Iterator[Inputs]:
        """For each side, a streak that outlasts the rings; and each shorter one, if it recurs."""
        for side in (False, True):
            lasting = base if self._streak(side, base) >= self._longest else None
            for group in self._groups:
                found = reaching(partial(self._streak, side), self._longest, base, group)
                lasting = lasting or found
                if found and self._recurring(side, found):
                    yield from self._each_length(side, base, group)
                    break
            else:
                yield from filter(None, [lasting])

    def _each_length(self, side: bool, base: Inputs, group: Sequence[Value]) -> Iterator[Inputs]:
        for length in range(self._longest + 1):
            if found := reaching(partial(self._streak, side), length, base, group):
                yield self._recurring(side, found) or found

    def _recurring(self, side: bool, base: Inputs) -> Inputs | None:
        """Just enough trips to have the same streak several times."""
        streak = self._streak(side, base)
        wanted = max(_REPEATS * (streak + 1), self._trips)
        options = (reaching(self._visits, wanted, base, group) for group in self._groups)
        for option in filter(None, options):
            if self._streak(side, option) == streak:
                return option
        return base if self._visits(base) >= wanted else None

    def _streak(self, side: bool, inputs: Inputs) -> int:
        """The longest; -1 if the branch is not reached."""
        sides = self._sides(inputs)
        lengths = (len(list(run)) for each, run in groupby(sides) if each == side)
        return max(lengths, default=0 if sides else -1)

    def _visits(self, inputs: Inputs) -> int:
        return len(self._sides(inputs))

    def _sides(self, inputs: Inputs) -> list[bool]:
        key = frozenset(inputs.items())
        if key not in self._probes and len(self._probes) < _MOST_PROBES:
            trace = self._prober.run(inputs)
            paths = trace.paths if trace.is_whole else []
            self._probes[key] = [taken for path in paths for _, taken in path or ()]
        return self._probes.get(key, [])
