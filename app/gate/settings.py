"""The bounds that `check` enforces, and the `[tool.ttsolve.check]` table of a pyproject.toml."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any

from ttsolve.api import RANGES
from ttsolve.gate.pairing import stable_path
from ttsolve.gate.snapshot import GAP_KINDS, Snapshot
from ttsolve.heuristics.rules import RULE_SETS
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_text
from ttsolve.options import Options

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MaxGap = float | Mapping[str, float]
"""Percent: one bound for all of "cycles", "shared" and "tmem", or one for each that is named."""

_TABLE = "[tool.ttsolve.check]"
_RANGES = {name.replace("_", "-"): allowed for name, allowed in RANGES.items()}
_OPTIONS = ("rules", "gpu", "time-limit", *_RANGES)


@dataclass(frozen=True)
class Override:
    name: str
    path: str
    bounds: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Settings:
    bounds: Mapping[str, float] = field(default_factory=dict)
    overrides: tuple[Override, ...] = ()
    baseline: str | None = None
    strict: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for `Options`."""
    file: Path | None = None

    def overridden(self, max_gap: MaxGap | None, strict: bool) -> Settings:
        """The bounds of single kernels stay, being exceptions to whatever holds for the rest."""
        given = {} if max_gap is None else bounds_from(max_gap)
        return replace(self, bounds={**self.bounds, **given}, strict=strict or self.strict)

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


def find_settings(paths: Iterable[str]) -> Settings:
    """From the nearest pyproject.toml with the table, above the paths or else above here."""
    absolute = [os.path.abspath(path) for path in paths]
    for start in (Path(os.path.commonpath(absolute or [os.getcwd()])), Path.cwd()):
        for file in (folder / "pyproject.toml" for folder in (start, *start.parents)):
            if file.is_file() and "ttsolve" in read_text(file) and _table(file) is not None:
                return read_settings(file)
    return Settings()


def read_settings(file: str | Path) -> Settings:
    table = _table(Path(file))
    try:
        if table is None:
            raise InputError(f"no {_TABLE} table")
        return _settings(table, Path(os.path.abspath(file)))
    except InputError as error:
        raise error.at(str(file)) from None


def _table(file: Path) -> Any:
    try:
        tool = tomllib.loads(read_text(file)).get("tool")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(str(error), str(file)) from None
    ours = tool.get("ttsolve") if isinstance(tool, dict) else None
    if ours is None:
        return None
    try:
        return _keys(ours, ["check"], "[tool.ttsolve]").get("check")
    except InputError as error:
        raise error.at(str(file)) from None


def _keys(table: object, known: Collection[str], title: str) -> dict[str, Any]:
    """A misspelt key would otherwise switch a check off in silence."""
    if not isinstance(table, dict):
        raise InputError(f"{title} must be a table")
    for key in table:
        if key not in known:
            raise InputError(f"unknown key '{key}' in {title}; it takes {', '.join(known)}")
    return table


def _typed(table: Mapping[str, Any], key: str, kind: type, default: Any) -> Any:
    if key in table and type(table[key]) is not kind:
        raise InputError(f"'{key}' must be of type {kind.__name__}, not {table[key]!r}")
    return table.get(key, default)


def _settings(table: Any, file: Path) -> Settings:
    _keys(table, ["max-gap", "kernels", "baseline", "strict", *_OPTIONS], _TABLE)
    overrides = []
    for entry in _typed(table, "kernels", list, []):
        _keys(entry, ["name", "path", "max-gap"], "[[tool.ttsolve.check.kernels]]")
        name, path = (_typed(entry, key, str, "*") for key in ("name", "path"))
        overrides.append(Override(name, path, bounds_from(entry.get("max-gap"))))
    baseline = _typed(table, "baseline", str, None)
    return Settings(
        bounds=bounds_from(table.get("max-gap", {})),
        overrides=tuple(overrides),
        baseline=baseline and str(file.parent / baseline),
        strict=_typed(table, "strict", bool, False),
        options={k.replace("-", "_"): _option(table, k, file) for k in _OPTIONS if k in table},
        file=file,
    )


def _option(table: Mapping[str, Any], key: str, file: Path) -> object:
    value = table[key]
    if key == "gpu":
        beside = file.parent / _typed(table, key, str, None)
        return str(beside) if beside.is_file() else value
    if key == "rules":
        valid, wanted = value in RULE_SETS, f"one of {', '.join(map(repr, RULE_SETS))}"
    elif key == "time-limit":
        valid, wanted = type(value) in (int, float) and value > 0, "a positive number"
    else:
        valid = type(value) is int and value in _RANGES[key]
        wanted = f"a whole number from {_RANGES[key][0]} to {_RANGES[key][-1]}"
    if not valid:
        raise InputError(f"'{key}' must be {wanted}, not {value!r}")
    return value
