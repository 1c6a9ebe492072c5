"""One limit, shared by several searches of CP-SAT, Z3 or a heuristic."""

from __future__ import annotations

import math
import time

from ttsolve.solver.status import Limit


class Budget:
    """What is left of a limit, in seconds or their worth in the solvers' units of work.

    A wall-clock limit runs from now on. With `solver_time_only`, it counts only what is charged,
    so that encoding a large kernel does not use up the time of its many small queries.
    """

    def __init__(self, limit: Limit, *, solver_time_only: bool = False) -> None:
        self.deterministic, self.seed = limit.deterministic, limit.seed
        self._seconds = limit.seconds
        self._started = None if solver_time_only or limit.deterministic else time.monotonic()
        self._charged = 0.0
        self._whole: Budget | None = None

    @property
    def left(self) -> float:
        spent = self._charged if self._started is None else time.monotonic() - self._started
        return max(0.0, self._seconds - spent)

    def charge(self, seconds: float) -> None:
        self._charged += seconds
        if self._whole:
            self._whole.charge(seconds)

    def share(self, fraction: float = 1.0) -> Limit:
        """For a search that keeps its own account, and is charged by its caller if at all."""
        return Limit(self.left * fraction, self.deterministic, self.seed)

    def part(self, fraction: float, most: float = math.inf) -> Budget:
        """A smaller budget, whose charges count against this one too."""
        limit = Limit(min(self.left * fraction, most), self.deterministic, self.seed)
        part = Budget(limit, solver_time_only=self._started is None)
        part._whole = self
        return part
