"""Tune with Triton's own builds first, and solve only for the configurations that may then win."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ttsolve.ir.target import WARP_GROUP
from ttsolve.live.adapting import IN_HEATS
from ttsolve.live.journal import Journal
from ttsolve.live.parallel import in_parallel
from ttsolve.live.remembering import KeptResults

if TYPE_CHECKING:
    from ttsolve.compiler.hooks import Request
    from ttsolve.compiler.tuning import Milliseconds, Tuning

FINALISTS = 2
WITHIN_REACH = 1.2
"""A finalist takes at most this many times as long as the fastest configuration."""
WITHIN_REACH_OF_ROLES = 1.35


def tune(
    journal: Journal, answer: Callable[[Request], object], tuning: Tuning
) -> list[Milliseconds]:
    kept, configs = KeptResults(tuning.identity, journal.salt), tuning.configs
    times = kept.times(len(configs))
    if times is None or journal.keeper:  # a plan needs an entry for each configuration
        with _heats():
            _compile_all(tuning, answer)
    if times is not None:
        return times
    with _heats():
        times = list(map(tuning.time, configs))
    finalists = _finalists(configs, [each[0] for each in times], journal.options.searches("roles"))
    for at in finalists:
        times[at] = tuning.time(configs[at])  # outside the heats, a launch has its kernel solved
    if finalists:
        kept.keep_times(times)
        if len(finalists) < len(configs):
            journal.say(
                tuning.name,
                f"of {len(configs)} configurations, only the {len(finalists)} fastest and those "
                "that do not fit were solved",
            )
    return times


def _finalists(configs: Sequence[Any], times: Sequence[float], with_roles: bool) -> list[int]:
    """Roles gain most where warp groups share a tile, so the fastest of those come too."""
    ranked = sorted((at for at, x in enumerate(times) if x < math.inf), key=times.__getitem__)
    best = min(times, default=math.inf)
    finalists = [at for at in ranked[:FINALISTS] if times[at] <= WITHIN_REACH * best]
    by_tile: dict[str, int] = {}
    for at in ranked if with_roles else ():
        if configs[at].num_warps > WARP_GROUP and times[at] <= WITHIN_REACH_OF_ROLES * best:
            by_tile.setdefault(str(configs[at].kwargs), at)
    return list(dict.fromkeys([*finalists, *list(by_tile.values())[:FINALISTS]]))


def _compile_all(tuning: Tuning, answer: Callable[[Request], object]) -> None:
    """Into Triton's cache, and the solver's, where the tuner's own compilations find them."""

    def prepare(request: Request) -> None:
        with suppress(Exception):  # the tuner's own compilation raises it again
            answer(request)

    in_parallel(prepare, [each for each in map(tuning.request, tuning.configs) if each])


@contextmanager
def _heats() -> Iterator[None]:
    token = IN_HEATS.set(True)
    try:
        yield
    finally:
        IN_HEATS.reset(token)
