"""Tell a program whose kernel is out of memory which sizes would fit."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ttsolve.compiler.recipe import Recipe
from ttsolve.compiler.trial import trial_compile
from ttsolve.inputs.in_memory import from_compiled, from_texts, record_of
from ttsolve.inputs.kernel import Kernel
from ttsolve.live.replay import build_of
from ttsolve.options import Options
from ttsolve.reports.fitting import advice_in_words, causes_at_peak


def sizes_that_fit(options: Options, compiled: Any, error: Any) -> str:
    """For Triton's `OutOfResources`, whose limit is the driver's."""
    if "shared" in error.name:
        options = replace(options, smem_limit=error.limit)
    with suppress(Exception):  # the program's own error must still be shown
        return _advice_on(from_compiled(compiled, options), options)
    return ""


def say_what_fits(
    tuner: Any,
    configs: Sequence[Any],
    positional: Mapping[str, Any],
    keywords: Mapping[str, Any],
    options: Options,
) -> None:
    """For an autotuner none of whose configurations fits, starting from its smallest."""
    from ttsolve.compiler.autotuning import launch_of

    smallest = min(configs, key=_size)
    with suppress(Exception):
        if launch := launch_of(tuner, smallest, positional, keywords):
            found = launch.kernel
            final = trial_compile(found.text, build_of(found)).final
            record = record_of(found.target, found.options)
            kernel = from_texts(found.name, record, options, before=found.text, final=final)
            kernel = replace(kernel, recipe=Recipe(launch.source, found.target, {}))
            lead = f"ttsolve: no configuration of {found.name} fits. From {smallest}"
            print(lead, _advice_on(kernel, options), sep="\n", file=sys.stderr)


def _size(config: Any) -> int:
    sizes = (value for value in config.kwargs.values() if type(value) is int and value > 0)
    return int(math.prod(sizes) * max(config.num_stages, 1))


def _advice_on(kernel: Kernel, options: Options) -> str:
    from ttsolve.analyses.memory import analyze_memory

    memory = analyze_memory(kernel, replace(options, reorder=False))
    full = {label: space for label, space in memory.spaces.items() if not space.fits}
    causes = [line for label, space in full.items() for line in causes_at_peak(space, label)]
    advice = advice_in_words(memory.advice)
    return "\n".join([*causes, *["To fit:"] * bool(advice), *(f"  {line}" for line in advice)])
