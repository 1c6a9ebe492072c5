"""Packing in which lives are chosen too, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ttsolve.ir.problems.packing import PackingProblem

Positions = tuple[int, ...]
"""For each mover, the index of the option that it takes."""


@dataclass(frozen=True)
class Mover:
    """An op that may run at any of several times. Option 0 is where it stands, at no cost."""

    buffer: int
    sets: Literal["start", "stop", "both"]
    """Which ends of the buffer's life are at this op."""
    times: tuple[int, ...]
    costs: tuple[int, ...]


@dataclass(frozen=True)
class ReorderProblem:
    packing: PackingProblem
    """With every mover where it stands. No buffer has gaps."""
    movers: tuple[Mover, ...]
    precedences: tuple[tuple[int, int], ...] = ()
    """Pairs of movers of which the first, which has the lower index, must run earlier."""

    @property
    def unmoved(self) -> Positions:
        return (0,) * len(self.movers)

    def allows(self, choice: Positions) -> bool:
        times = [mover.times[option] for mover, option in zip(self.movers, choice, strict=True)]
        return all(times[first] < times[second] for first, second in self.precedences)

    def cost(self, choice: Positions) -> int:
        return sum(mover.costs[option] for mover, option in zip(self.movers, choice, strict=True))

    def moved_lives(self, lives: Sequence[range], choice: Positions) -> list[range]:
        result = list(lives)
        for mover, option in zip(self.movers, choice, strict=True):
            life, time = result[mover.buffer], mover.times[option]
            result[mover.buffer] = range(
                life.start if mover.sets == "stop" else time,
                life.stop if mover.sets == "start" else time + 1,
            )
        return result

    def fixed(self, choice: Positions) -> PackingProblem:
        """The plain packing problem that a choice leaves."""
        buffers = self.packing.buffers
        lives = self.moved_lives([buffer.live for buffer in buffers], choice)
        placed = (replace(one, live=life) for one, life in zip(buffers, lives, strict=True))
        return replace(self.packing, buffers=tuple(placed))
