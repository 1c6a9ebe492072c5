"""The bounds that `check` enforces, and the `[tool.ttsolve.check]` table of a pyproject.toml."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Annotated, Any

from ttsolve.gate.pairing import stable_path
from ttsolve.gate.snapshot import GAP_KINDS, Snapshot
from ttsolve.heuristics.rules import RULE_SETS
from ttsolve.ir.documents import Decoder, Must, within
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import errors_in, read_text, read_toml
from ttsolve.options import RANGES, Options, search_of

MaxGap = float | Mapping[str, float]
"""Percent: one bound for all of "cycles", "shared" and "tmem", or one for each that is named."""

_TABLE = "tool.ttsolve.check"
_OPTIONS = {
    "rules": Annotated[str, Must(f"one of {RULE_SETS}", lambda name: name in RULE_SETS)],
    "gpu": str,
    "search": str,
    "time-limit": Annotated[float, Must("a positive number", lambda seconds: seconds > 0)],
    **{
        name.replace("_", "-"): Annotated[int, within(int, allowed[0], allowed[-1])]
        for name, allowed in RANGES.items()
    },
}
_KEYS = {"max-gap": Any, "kernels": tuple[Any, ...], "baseline": str, "strict": bool, **_OPTIONS}
_KEYS_OF_AN_OVERRIDE = {"name": str, "path": str, "max-gap": Any}


@dataclass(frozen=True)
class Override:
    name: str
    path: str
    bounds: Mapping[str, float]
    named: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Settings:
    bounds: Mapping[str, float] = field(default_factory=dict)
    named: frozenset[str] = frozenset()
    """The kinds that were given a bound of their own, and not only the one number for all."""
    overrides: tuple[Override, ...] = ()
    baseline: str | None = None
    strict: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for `Options`."""
    file: Path | None = None

    def overridden(self, max_gap: MaxGap | None, strict: bool) -> Settings:
        """The bounds of single kernels stay, being exceptions to whatever holds for the rest."""
        given = {} if max_gap is None else bounds_from(max_gap)
        bounds, named = {**self.bounds, **given}, self.named.difference(given) | _named(max_gap)
        return replace(self, bounds=bounds, named=named, strict=strict or self.strict)

    def names(self, kind: str) -> bool:
        return any(kind in one.named for one in self.overrides) or kind in self.named

    def bounds_of(self, kernel: Snapshot) -> dict[str, float]:
        """A later override wins, and an infinite bound is none."""
        bounds = dict(self.bounds)
        for override in self.overrides:
            bounds |= override.bounds if self.applies(override, kernel) else {}
        return {kind: bound for kind, bound in bounds.items() if bound != math.inf}

    def applies(self, override: Override, kernel: Snapshot) -> bool:
        path = stable_path(os.path.relpath(kernel.path, self.file and self.file.parent))
        pattern = PurePath(override.path).as_posix().removesuffix(".gz")
        return fnmatchcase(kernel.name, override.name) and any(
            fnmatchcase(place.as_posix(), pattern) for place in (path, *path.parents)
        )

    def completing(self, options: Options, given: Collection[str]) -> Options:
        """With this file's defaults for the options that were not given."""
        return replace(options, **{k: v for k, v in self.options.items() if k not in given})


def bounds_from(max_gap: Any) -> dict[str, float]:
    table = max_gap if isinstance(max_gap, Mapping) else dict.fromkeys(GAP_KINDS, max_gap)
    for kind, bound in table.items():
        if kind not in GAP_KINDS:
            raise InputError(f"max-gap is for {', '.join(GAP_KINDS)}, not '{kind}'")
        if type(bound) not in (int, float) or not bound >= 0:
            raise InputError(f"max-gap must be a percentage of 0 or more, not {bound!r}")
    return dict(table)


def _named(max_gap: Any) -> frozenset[str]:
    return frozenset(max_gap if isinstance(max_gap, Mapping) else ())


def find_settings(paths: Iterable[str]) -> Settings:
    """From the nearest pyproject.toml with the table, above the paths or else above here."""
    absolute = [os.path.abspath(path) for path in paths]
    for start in (Path(os.path.commonpath(absolute or [os.getcwd()])), Path.cwd()):
        for file in (folder / "pyproject.toml" for folder in (start, *start.parents)):
            if os.path.isfile(file) and "ttsolve" in read_text(file) and _table(file) is not None:
                return read_settings(file)
    return Settings()


def read_settings(file: str | Path) -> Settings:
    with errors_in(file):
        if (table := _table(file)) is None:
            raise InputError(f"no [{_TABLE}] table")
        return _settings(Decoder().table(_KEYS, table, _TABLE), Path(os.path.abspath(file)))


def _table(file: str | Path) -> Any:
    tool = read_toml(file).get("tool")
    ours = tool.get("ttsolve", {}) if isinstance(tool, dict) else {}
    with errors_in(file):
        return Decoder().table({"check": Any}, ours, "tool.ttsolve").get("check")


def _settings(table: Mapping[str, Any], file: Path) -> Settings:
    overrides = []
    for at, entry in enumerate(table.get("kernels", ())):
        entry = Decoder().table(_KEYS_OF_AN_OVERRIDE, entry, f"{_TABLE}.kernels[{at}]")
        name, path = entry.get("name", "*"), entry.get("path", "*")
        max_gap = entry.get("max-gap")
        overrides.append(Override(name, path, bounds_from(max_gap), _named(max_gap)))
    options = {key.replace("-", "_"): table[key] for key in _OPTIONS if key in table}
    if "search" in options:
        options["search"] = search_of(options["search"])
    if "gpu" in options and (beside := file.parent / options["gpu"]).is_file():
        options["gpu"] = str(beside)
    baseline = table.get("baseline")
    return Settings(
        bounds=bounds_from(table.get("max-gap", {})),
        named=_named(table.get("max-gap")),
        overrides=tuple(overrides),
        baseline=baseline and str(file.parent / baseline),
        strict=table.get("strict", False),
        options=options,
        file=file,
    )
