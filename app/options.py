"""What a user can choose about an analysis."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ttsolve.ir.core import Op
from ttsolve.ir.errors import InputError
from ttsolve.solver.status import DEFAULT_SECONDS, Limit

if TYPE_CHECKING:
    from ttsolve.solver.schedule.facts import LatencyHeuristic

ANALYSES = ("schedule", "memory", "axis")
SEARCHES = ("latencies", "ops", "roles", "options", "facts", "all")
_INCLUDED = {"ops": ("latencies",), "roles": ("latencies", "ops"), "all": SEARCHES}
MAX_STAGES = 32
SEEDS = range(2**31)
RANGES = {
    "num_stages": range(MAX_STAGES + 1),
    "max_stages": range(1, MAX_STAGES + 1),
    "smem_limit": range(2**40),
    "trip_count": range(1, 2**20 + 1),
    "grid": range(1, 2**40),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the command-line option of the same name. `None` means its default."""

    rules: str | None = None
    num_stages: int | None = None
    max_stages: int | None = None
    search: tuple[str, ...] = ("latencies",)
    gpu: str | None = None
    smem_limit: int | None = None
    trip_count: int | None = None
    grid: int | None = None
    curve: bool = False
    time_limit: float = DEFAULT_SECONDS
    deterministic: bool = False
    use_triton: bool = True
    value: str | None = None
    claim: str | None = None
    strongest: bool = False
    smtlib: str | None = None
    reduce: str | None = None
    rule: str | None = None
    reorder: bool = True
    heuristic: str | os.PathLike[str] | LatencyHeuristic | None = None
    """A file, or in Python also the function itself."""
    seed: int | None = None
    scratch_size: Callable[[Op, int], int] | None = None
    """Python only: from an op and Triton's scratch bytes for it, the bytes to use instead."""

    @property
    def limit(self) -> Limit:
        return Limit(self.time_limit, self.deterministic, self.seed)

    def searches(self, what: str) -> bool:
        return any(what in (name, *_INCLUDED.get(name, ())) for name in self.search)

    @property
    def without_ops(self) -> Options:
        others = (name for name in SEARCHES if name not in _INCLUDED)
        return replace(self, search=tuple(filter(self.searches, others)))


def search_of(names: str | Iterable[str]) -> tuple[str, ...]:
    """One spelling for each meaning, so that a sweep knows a point again."""
    listed = names.split(",") if isinstance(names, str) else names
    given = {name.strip().lower() for name in listed}
    if not given or given - set(SEARCHES):
        raise InputError(f"search takes one or more of {', '.join(SEARCHES)}, not {names!r}")
    given -= {part for name in given for part in _INCLUDED.get(name, ()) if part != name}
    return tuple(name for name in SEARCHES if name in given)
