"""The points of a sweep: one input under one choice of each setting."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ttsolve.compiler import installed
from ttsolve.inputs.heuristic import HeuristicFile
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import find_gpu

SETTINGS = ("num_stages", "max_stages", "smem_limit", "gpu", "rules", "heuristic", "seed")
"""The fields of `Options` that take several values."""

_PARTS = (".before.ttgir", ".ttgir", ".ttir", ".json")
_PART = re.compile(rf"({'|'.join(map(re.escape, _PARTS))})(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class SweepPoint:
    key: str
    """Changes with whatever the results depend on, and not with how a path was spelt."""
    path: str
    options: Options
    only: tuple[str, ...]
    per_loop: bool = False


def points(
    paths: Iterable[str],
    settings: Mapping[str, Sequence[Any]],
    options: Options,
    only: Sequence[str],
    root: Path,
    per_loop: bool = False,
) -> Iterator[SweepPoint]:
    """Paths count as relative to `root`, so that a sweep can move together with its inputs."""
    choices = [dict.fromkeys(settings[name]) or [None] for name in SETTINGS]
    variants = {}
    for values in itertools.product(*choices):
        chosen: dict[str, Any] = dict(zip(SETTINGS, values, strict=True))
        variant = replace(options, **chosen)
        variants[_digest(_meaning(variant), sorted(only), *["per loop"] * per_loop)] = variant
    places = {os.path.relpath(os.path.realpath(path), root.resolve()): path for path in paths}
    for place, path in places.items():
        contents = [_digest_of_file(file) for file in files_of(path)]
        for meaning, variant in variants.items():
            key = _digest(place, contents, meaning)
            yield SweepPoint(key, path, variant, tuple(only), per_loop)


def files_of(path: str) -> list[Path]:
    """The file, and the other forms of its IR and the metadata that are read along with it."""
    file = Path(path)
    stem = _PART.sub("", file.name)
    names = (stem + part + packed for part in _PARTS for packed in ("", ".gz"))
    beside = [file.with_name(name) for name in names] if stem != file.name else []
    return [each for each in dict.fromkeys([file, *beside]) if each.is_file()]


@cache
def versions() -> dict[str, str | None]:
    packages = {"ttsolve": "ttsolve", "ortools": "ortools", "z3": "z3-solver"}
    found = {name: metadata.version(package) for name, package in packages.items()}
    return {**found, "triton": installed.triton_version()}


def _meaning(options: Options) -> dict[str, Any]:
    chosen = {name: value for name, value in vars(options).items() if value is not None}
    if options.search == Options().search:
        del chosen["search"]  # the keys of stored sweeps are older than this option
    if isinstance(options.heuristic, HeuristicFile):
        chosen["heuristic"] = options.heuristic.text
    gpu = options.gpu and find_gpu(options.gpu).figures()
    triton = options.use_triton and versions()["triton"]
    return chosen | {"gpu": gpu, "triton": triton, "ttsolve": versions()["ttsolve"]}


def _digest(*facts: object) -> str:
    # The letter keeps a spreadsheet from reading a key such as 1234e567 as a number.
    return "p" + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:15]


def _digest_of_file(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return None  # the analysis will say what is wrong with it
