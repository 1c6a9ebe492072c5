"""Spare `triton.autotune` the configurations that cannot fit, or that the model finds slow."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from ttsolve.analyses.schedule import analyze_schedule, model_of
from ttsolve.compiler.child import TritonFailed
from ttsolve.compiler.trial import trial_compile
from ttsolve.inputs.in_memory import from_texts, record_of
from ttsolve.ir.analysis.scalars import trip_counts
from ttsolve.ir.core import Op
from ttsolve.ir.errors import InputError
from ttsolve.live.advising import say_what_fits
from ttsolve.live.journal import ACTIVE
from ttsolve.live.launches import by_argument
from ttsolve.live.replay import build_of, key_of
from ttsolve.options import Options
from ttsolve.solver.schedule.check import score

if TYPE_CHECKING:
    from ttsolve.compiler.autotuning import Launch

_Tuner = TypeVar("_Tuner")


@dataclass(frozen=True)
class Estimate:
    fits: bool = True
    cycles: int | None = None
    """Modelled, for the whole launch. Unknown where a loop's length is, or there is no loop."""


def prune(keep: int | None = None, options: Options | None = None) -> Callable[[_Tuner], _Tuner]:
    """Put above `@triton.autotune`: drop what cannot fit, rank the rest, and keep the best `keep`.

    The tuner's own `early_config_prune` runs first. A configuration that the model cannot rank is
    always kept. If none fits, all are passed on, so that Triton raises its usual error,
    after the sizes that would fit have been printed.
    """
    if keep is not None and not (isinstance(keep, int) and keep >= 1):
        raise ValueError("write @ttsolve.prune(), or @ttsolve.prune(keep=N) with N at least 1")

    def decorate(function: _Tuner) -> _Tuner:
        from ttsolve.compiler.autotuning import autotuner_under, traced_by_torch

        tuner = autotuner_under(function)
        earlier = tuner.early_config_prune

        def pruned(configs: Sequence[Any], positional: Mapping[str, Any], **keywords: Any) -> Any:
            configs = list(earlier(configs, positional, **keywords) if earlier else configs)
            if traced_by_torch():
                return configs
            estimates = [_estimate(tuner, each, positional, keywords, options) for each in configs]
            fitting = [pair for pair in zip(estimates, configs, strict=True) if pair[0].fits]
            if configs and not (fitting or ACTIVE):  # in a session, the error itself says it
                say_what_fits(tuner, configs, positional, keywords, options or Options())
            ranked = sorted((pair for pair in fitting if pair[0].cycles), key=_cycles)
            unranked = [pair for pair in fitting if not pair[0].cycles]
            return [config for _, config in (*ranked[:keep], *unranked)] or configs

        tuner.early_config_prune = pruned
        return function

    return decorate


def _cycles(pair: tuple[Estimate, Any]) -> int:
    return pair[0].cycles or 0


def _estimate(
    tuner: Any,
    config: Any,
    positional: Mapping[str, Any],
    keywords: Mapping[str, Any],
    options: Options | None,
) -> Estimate:
    from ttsolve.compiler.autotuning import RuledOut, launch_of

    try:
        launch = launch_of(tuner, config, positional, keywords)
        options = options or (ACTIVE[-1].options if ACTIVE else Options())
        return estimate(launch, options) if launch else Estimate()
    except RuledOut:
        return Estimate(fits=False)
    except (TritonFailed, InputError):
        return Estimate()


def estimate(launch: Launch, options: Options) -> Estimate:
    """For the build that the program would get, which in a session may not be Triton's own."""
    found, journal = launch.kernel, ACTIVE[-1] if ACTIVE else None
    kernel = from_texts(
        found.name, record_of(found.target, found.options), options, before=found.text
    )
    given = by_argument(kernel.function, launch.arguments)
    numbers = {value: each for value, each in given.items() if isinstance(each, int)}
    trips = trip_counts(kernel.function, numbers, launch.grid)
    blocks = math.prod(launch.grid)
    longest = max((count or 0 for count in trips.values()), default=0)
    options = replace(options, grid=blocks or None, trip_count=longest or options.trip_count)

    if journal and any(each.changes for each in journal.loaded_for(key_of(found))):
        return Estimate()  # someone chose its schedule, and it was shown to fit
    if journal and journal.apply:
        result = analyze_schedule(kernel, options.without_ops)
        chosen = [
            loop.best if loop.recommended == "best" else loop.heuristic for loop in result.loops
        ]
        fits = all(each.fits for each in chosen if each)
        cycles = {
            op: each.cycles for op, each in zip(trips, chosen, strict=True) if each and each.cycles
        }
    else:
        trial = trial_compile(found.text, build_of(found))
        fits = trial.shared <= kernel.smem_limit and trial.tmem <= kernel.gpu.tmem_columns
        model, cycles = model_of(kernel, options), {}
        if fits and model.spaces:
            scored = score(model.problem, model.heuristic, trial.shared, trial.tmem)
            cycles = dict(
                zip((space.body.loop for space in model.spaces), scored.cycles, strict=True)
            )
    runs = [_iterations(loop, trips) for loop in cycles]
    if not (fits and runs and launch.grid) or None in runs:
        return Estimate(fits)
    per_block = sum(each * (count or 0) for each, count in zip(cycles.values(), runs, strict=True))
    return Estimate(
        True, per_block * math.ceil(blocks * kernel.function.op.num_ctas / kernel.gpu.sms)
    )


def _iterations(loop: Op, trips: Mapping[Op, int | None]) -> int | None:
    nest = [
        trips.get(op) for op in (loop, *loop.ancestors()) if op.name in ("scf.for", "scf.while")
    ]
    return None if None in nest else math.prod(count or 0 for count in nest)
