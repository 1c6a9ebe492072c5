"""What goes into a trial launch, and what comes out. Needs neither Triton nor PyTorch."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

_LEAST_GAIN = 1.02
_LEAST_SHARE_OF_ROUNDS = 0.75


@dataclass(frozen=True)
class Entrant:
    build: Any
    keeps_order: bool = True
    """Whether its arithmetic is the reference's, in the same order, so that its bits must be."""


@dataclass(frozen=True)
class LaunchCall:
    grid: tuple[int, ...]
    stream: int
    arguments: tuple[Any, ...]
    """The kernel's own, constexprs included."""

    def on(self, build: Any, arguments: Sequence[Any]) -> None:
        """Unseen by the launch hooks, which profilers count launches by."""
        loaded = build.function, build.packed_metadata
        build.run(*self.grid, self.stream, *loaded, None, None, None, *arguments)


class GuardedBuild(NamedTuple):
    """A build, for the launches that pass its guard."""

    build: Any
    guard: tuple[tuple[int, int, int], ...] = ()
    """Each is an argument's place, a mask, and the bits that the argument must have under it."""

    def serves(self, call: LaunchCall) -> bool:
        given = dict(enumerate(call.arguments))
        return all(
            isinstance(number := given.get(at), int) and number & mask == bits
            for at, mask, bits in self.guard
        )


class Agreement(Enum):
    SAME = "same"
    DIFFERENT = "different"
    NOT_COMPARED = "not compared"
    BEATEN = "beaten"
    """Too slow to be worth comparing."""


@dataclass(frozen=True)
class Placing:
    agreement: Agreement
    why: str = ""
    rounds: tuple[float, ...] = ()
    """Milliseconds in each round, if it was timed."""


@dataclass(frozen=True)
class Findings:
    placings: Sequence[Placing]
    """One for each entrant."""
    reference_rounds: tuple[float, ...] = ()
    lasting: bool = True
    """Whether another launch of this size would show the same."""

    @classmethod
    def without_trial(
        cls, entrants: Sequence[Entrant], why: str, lasting: bool = False
    ) -> Findings:
        return cls([Placing(Agreement.NOT_COMPARED, why)] * len(entrants), lasting=lasting)

    @property
    def winner(self) -> int | None:
        """The fastest entrant of those that beat the reference by more than noise would."""
        winners = [
            at for at, each in enumerate(self.placings) if beats(each.rounds, self.reference_rounds)
        ]
        return min(winners, key=lambda at: typical(self.placings[at].rounds), default=None)


def beats(rounds: Sequence[float], reference: Sequence[float]) -> bool:
    if not rounds:
        return False
    won = sum(own < other for own, other in zip(rounds, reference, strict=True))
    clearly = typical(reference) >= _LEAST_GAIN * typical(rounds)
    return clearly and won >= _LEAST_SHARE_OF_ROUNDS * len(rounds)


def typical(rounds: Sequence[float]) -> float:
    return statistics.median(rounds)
