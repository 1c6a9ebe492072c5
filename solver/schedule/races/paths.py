"""Sample inputs for the orders in which a loop's trips can go through all its branches.

`streaks.py` steers one branch by one size. A fault may also need two branches to be skipped
together, a size that is a multiple of the step, or a loop that ends in the middle of a streak.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from ttsolve.ir.core import Op
from ttsolve.solver.schedule.races.outline import Outline
from ttsolve.solver.schedule.races.tracing import Inputs, Side, Tracer

_SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 12, 16, 24, 64, 128, 192, 256, 512, 1024)
_STEPS = (-64, -1, 1, 64)
_MOST_PROBES = 300
_PATIENCE = 100
_MOST_RUNS = 16
_MOST_LONG_RUNS = 2


class _Streak(NamedTuple):
    path: tuple[Side, ...] | None
    """`None` stands between two runs of the loop."""
    length: int


_Turn = tuple[_Streak, _Streak]
"""One streak after another."""


class _Sample(NamedTuple):
    inputs: Inputs
    turns: frozenset[_Turn]
    trips: int
    """Of all loops."""


class Paths:
    def __init__(self, outline: Outline, loop: Op, seeds: Iterable[Inputs]) -> None:
        branches = outline.branches_of(loop)
        self._outline, self._branches = outline, branches
        own = (variable for each in branches for variable in outline.operand_inputs(each))
        self._variables = list(dict.fromkeys([*own, *outline.inputs_of(loop)]))
        self._prober = Tracer(outline, is_probe=True, watched=branches)
        self._longest = outline.outlasting(loop)
        self._random = random.Random(0)
        self._samples: dict[object, _Sample] = {}
        self._shortest: dict[_Turn, _Sample] = {}
        for seed in seeds:
            self._sample(seed)
        self._explore()

    def sides_never_seen(self) -> Iterator[Side]:
        """Of the branches that were reached, and that inputs decide."""
        sides = {side for turn in self._shortest for each in turn for side in each.path or ()}
        for branch in filter(self._outline.operand_inputs, self._branches):
            for taken in (False, True):
                if (branch, not taken) in sides and (branch, taken) not in sides:
                    yield branch, taken

    def further(self, done: Iterable[Inputs], most_trips: int) -> Iterator[Inputs]:
        """Short runs with new turns; then long ones, for streaks that outlast the rings."""
        seen = {turn for inputs in done for turn in self._sample(inputs).turns}

        def news(sample: _Sample) -> int:
            return sum(1 + first.length + second.length for first, second in sample.turns - seen)

        short = [each for each in self._best() if each.trips <= most_trips]
        for _ in range(_MOST_RUNS):
            chosen = max(short, key=news, default=None)
            if not chosen or not news(chosen):
                break
            seen |= chosen.turns
            yield chosen.inputs
        seen.update(*(each.turns for each in short))
        for _ in range(_MOST_LONG_RUNS):
            lasted = self._lasting(seen)
            long = (each for each in self._best() if self._lasting(each.turns) - lasted)
            if chosen := min(long, key=lambda each: each.trips, default=None):
                seen |= chosen.turns
                yield chosen.inputs

    def _lasting(self, turns: Iterable[_Turn]) -> set[_Streak]:
        return {each for turn in turns for each in turn if each.length == self._longest}

    def _best(self) -> list[_Sample]:
        """Those that are the shortest with some turn, in the order in which they were drawn."""
        kept = set(map(id, self._shortest.values()))
        return [each for each in self._samples.values() if id(each) in kept]

    def _explore(self) -> None:
        stale = 0
        for _ in range(_MOST_PROBES if self._variables else 0):
            known = len(self._shortest)
            parent = self._random.choice(self._best() or list(self._samples.values()))
            self._sample(self._mutated(parent.inputs))
            stale = stale + 1 if len(self._shortest) == known else 0
            if stale == _PATIENCE:
                return

    def _mutated(self, inputs: Inputs) -> Inputs:
        draw = self._random
        if draw.random() < 1 / 3:
            variable = draw.choice(self._variables)
            return {**inputs, variable: max(0, inputs.get(variable, 1) + draw.choice(_STEPS))}
        changed = draw.sample(self._variables, draw.randint(1, len(self._variables)))
        return {**inputs, **{variable: draw.choice(_SIZES) for variable in changed}}

    def _sample(self, inputs: Inputs) -> _Sample:
        key = frozenset(inputs.items())
        if key not in self._samples:
            trace = self._prober.run(inputs)
            paths = [None, *trace.paths] if trace.is_whole else []
            streaks = (
                _Streak(path, min(len(list(run)), self._longest) if path is not None else 0)
                for path, run in groupby(paths)
            )
            most = {loop: max(trips) for loop, trips in trace.trips.items()}
            trips = sum(math.prod(most.get(x, 1) for x in (op, *op.ancestors())) for op in most)
            sample = self._samples[key] = _Sample(inputs, frozenset(pairwise(streaks)), trips)
            for turn in sample.turns:
                if turn not in self._shortest or trips < self._shortest[turn].trips:
                    self._shortest[turn] = sample
        return self._samples[key]
