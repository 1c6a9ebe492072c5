"""How much is known about an answer, and how much search it may take."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

DEFAULT_SECONDS = 10.0


class Status(str, Enum):
    OPTIMAL = "optimal"
    FEASIBLE = "feasible"
    """An answer that passed the checker, found before the limit, but not proved the best."""
    INFEASIBLE = "infeasible"
    TIMEOUT = "timeout"
    """The limit came before any answer or proof."""
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Limit:
    """The search allowed for one problem.

    A deterministic limit counts the solver's own units of work, scaled to about a second each, so
    that a slow or busy machine reaches the same answer. Otherwise `seconds` is wall-clock time.
    """

    seconds: float = DEFAULT_SECONDS
    deterministic: bool = False
    seed: int | None = None
    """Of the solvers' random choices; by default their own."""


class CheckFailed(Exception):
    """A solver's answer did not pass its independent checker: a bug in ttsolve."""


def gap(heuristic: float, best: float) -> float:
    """How much worse the heuristic is, as a fraction of the best."""
    return (heuristic - best) / best if best else 0.0
