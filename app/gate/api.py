"""`check`, called from Python and from tests."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import fields, replace

from ttsolve import api
from ttsolve.api import Source
from ttsolve.batch.runner import Batch
from ttsolve.gate import judge
from ttsolve.gate.baseline import entries_to_keep, read_baseline
from ttsolve.gate.reports.check import plain_text
from ttsolve.gate.settings import MaxGap, find_settings
from ttsolve.gate.survey import surveying
from ttsolve.gate.verdict import Verdict
from ttsolve.inputs.paths import find_inputs
from ttsolve.ir.errors import InputError
from ttsolve.options import ANALYSES, Options
from ttsolve.reports.report import Report


def check(
    source: Source | Iterable[Source],
    options: Options | None = None,
    *,
    only: str | Collection[str] = ANALYSES,
    max_gap: MaxGap | None = None,
    baseline: str | os.PathLike[str] | None = None,
    write_baseline: str | os.PathLike[str] | None = None,
    strict: bool = False,
    jobs: int = 1,
) -> Verdict:
    """Judge what `analyze` takes, as `ttsolve check` does and under the same pyproject.toml."""
    sources = api.sources_in(source)
    only = [only] if isinstance(only, str) else list(only)
    if not sources or not only or set(only) - set(ANALYSES):
        raise InputError(f"give a kernel to check, and only some of {', '.join(ANALYSES)}")
    paths = [os.path.expanduser(str(one)) for one in sources if api.is_path(one)]
    settings = find_settings(paths).overridden(max_gap, strict)
    options = options or Options()
    given = [one.name for one in fields(options) if getattr(options, one.name) != one.default]
    options = api.checked(settings.completing(options, given))
    file = baseline or (None if write_baseline else settings.baseline)
    entries = read_baseline(str(file)) if file else None
    target = None if write_baseline is None else str(write_baseline)
    if target:
        entries_to_keep(target)
    options = replace(options, deterministic=True, reorder=False)
    batch = Batch(options, only, surveying(entries, bool(target)))
    in_memory = api.kernels_in((one for one in sources if not api.is_path(one)), options)
    parts = [*batch.of_files(list(find_inputs(paths)), jobs), *map(batch.of_kernel, in_memory)]
    return judge.conclude(Report.of(parts), settings, entries, paths, target, only)


def assert_passes(
    source: Source | Iterable[Source],
    options: Options | None = None,
    *,
    only: str | Collection[str] = ANALYSES,
    max_gap: MaxGap | None = None,
    baseline: str | os.PathLike[str] | None = None,
    strict: bool = False,
) -> Verdict:
    """For tests: raises `AssertionError` unless `check` passes. Undecided is no pass."""
    __tracebackhide__ = True  # pytest then shows the caller's line, not this one
    verdict = check(source, options, only=only, max_gap=max_gap, baseline=baseline, strict=strict)
    if not verdict.passed:
        raise AssertionError(plain_text(verdict))
    return verdict
