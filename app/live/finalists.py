"""Tune with Triton's own builds first, and solve only for the configurations that may then win."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ttsolve.ir.target import WARP_GROUP
from ttsolve.live.heats import finals_until, heats, seconds_left, without_facts
from ttsolve.live.journal import Journal
from ttsolve.live.parallel import in_parallel
from ttsolve.live.remembering import KeptResults
from ttsolve.options import Options

if TYPE_CHECKING:
    from ttsolve.compiler.hooks import Request
    from ttsolve.compiler.tuning import Milliseconds, Tuning

FINALISTS = 2
WITHIN_REACH = 1.2
"""A finalist takes at most this many times as long as the fastest configuration."""
WITHIN_REACH_OF_ROLES = 1.35
_LONGEST_TUNING = 1.4
"""Under `--search all`, times as long as Triton alone would take with empty caches."""
# Seconds for a configuration. Below the first they came from a cache, and the second is assumed.
_CACHED_COMPILE, _USUAL_COMPILE = 0.05, 1.0


def tune(
    journal: Journal, answer: Callable[[Request], object], tuning: Tuning
) -> list[Milliseconds]:
    started, configs = time.monotonic(), tuning.configs
    with heats():
        requests = [each for each in map(tuning.request, configs) if each]
    kept = KeptResults(tuning.identity(requests), journal.salt)
    times = kept.times(len(configs))
    if times is not None and not journal.keeper:  # a plan needs an entry for each configuration
        return times
    with heats():
        alone = _compile_all(requests, answer)
        if times is not None:
            return times
        compiled = time.monotonic()
        times = list(map(tuning.time, configs))
    alone += time.monotonic() - compiled
    allowed = _LONGEST_TUNING * alone if journal.options.searches("all") else math.inf
    finals: dict[int, Milliseconds] = {}
    longest = 0.0
    with finals_until(started + allowed):
        for at in _finalists(configs, [each[0] for each in times], journal.options):
            if finals and seconds_left() < longest:
                break
            begun = time.monotonic()
            finals[at] = tuning.time(configs[at])  # outside the heats, a launch has it solved
            longest = max(longest, time.monotonic() - begun)
    lost_facts = any(final[0] > WITHIN_REACH * times[at][0] for at, final in finals.items())
    if lost_facts and journal.options.searches("facts"):  # the others might lose theirs too
        with heats(), without_facts():
            times = [finals.get(at) or tuning.time(each) for at, each in enumerate(configs)]
    for at, final in finals.items():
        times[at] = min(times[at], final)  # it is no slower for being solved, so more is noise
    if solved := len(finals):
        kept.keep_times(times)
        if solved < len(configs):
            journal.say(
                tuning.name,
                f"of {len(configs)} configurations, only the {solved} fastest and those "
                "that do not fit were solved",
            )
    return times


def _finalists(configs: Sequence[Any], times: Sequence[float], options: Options) -> list[int]:
    """Roles gain most where warp groups share a tile, so the fastest of those come too."""

    def one_for_each_tile(places: list[int]) -> list[int]:
        fastest = {str(configs[at].kwargs): at for at in reversed(places)}.values()
        return [at for at in places if at in fastest]

    ranked = sorted((at for at, x in enumerate(times) if x < math.inf), key=times.__getitem__)
    best = min(times, default=math.inf)
    near = [at for at in ranked if times[at] <= WITHIN_REACH * best]
    finalists = (one_for_each_tile(near) if options.searches("options") else near)[:FINALISTS]
    if options.searches("roles"):
        near = [at for at in ranked if times[at] <= WITHIN_REACH_OF_ROLES * best]
        shared = [at for at in near if configs[at].num_warps > WARP_GROUP]
        finalists += one_for_each_tile(shared)[:FINALISTS]
    return list(dict.fromkeys(finalists))


def _compile_all(requests: Sequence[Request], answer: Callable[[Request], object]) -> float:
    """Into Triton's cache, and the solver's, where the tuner's own compilations find them.

    Gives the seconds that Triton takes for that, one after the other, with an empty cache.
    """

    def prepare(request: Request) -> float:
        begun, seconds = time.thread_time(), 0.0
        with suppress(Exception):  # the tuner's own compilation raises it again
            request.plain()
            seconds = time.thread_time() - begun
            answer(request)
        return seconds

    in_ptxas = -os.times().children_user
    seconds = sum(in_parallel(prepare, requests))
    seconds += in_ptxas + os.times().children_user
    return seconds if seconds > _CACHED_COMPILE * len(requests) else _USUAL_COMPILE * len(requests)
