"""The JSON form of a scheduling problem: its dataclasses, field by field."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.schedule import ScheduleProblem

FORMAT = "ttsolve schedule problem"
VERSION = 1
LARGEST = 2**31

_types_of = cache(get_type_hints)


def dump_json(problem: ScheduleProblem) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION} | _written(problem)) + "\n"


def from_document(document: Mapping[str, Any]) -> ScheduleProblem:
    if (version := document.get("version")) != VERSION:
        raise InputError(f"version {version} is not supported; this ttsolve reads {VERSION}")
    rest = {key: value for key, value in document.items() if key not in ("format", "version")}
    problem: ScheduleProblem = _read(ScheduleProblem, rest, "problem")
    for weights in (problem.weights, *(level.weights for level in problem.occupancies)):
        if not weights or min(map(min, weights)) < 0:
            raise InputError("a list of weights is empty, or has a negative one")
    _expect(problem.spill_cycles >= 0, "problem.spill_cycles", "0 or more")
    return problem


def _written(value: Any) -> Any:
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        # Only what is empty is left out, so that a file keeps its meaning if a default changes.
        return {
            field.name: _written(item) for field, item in pairs if item or item != field.default
        }
    if isinstance(value, Mapping):
        return {key: _written(item) for key, item in value.items()}
    return [_written(item) for item in value] if isinstance(value, tuple | list) else value


def _read(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _read(arguments[0], value, where)
    if origin is tuple:
        _expect(isinstance(value, list), where, "a list")
        kinds = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        _expect(len(kinds) == len(value), where, f"a list of {len(kinds)}")
        return tuple(_read(kinds[at], item, f"{where}[{at}]") for at, item in enumerate(value))
    if kind is int:
        _expect(type(value) is int and abs(value) <= LARGEST, where, f"an integer up to {LARGEST}")
        return value
    if kind is str:
        _expect(isinstance(value, str), where, "text")
        return value
    _expect(isinstance(value, dict), where, "an object")
    if origin is Mapping:
        return {key: _read(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    types = _types_of(kind)
    for key in value.keys() - types.keys():
        raise InputError(f"{where} has the unknown key '{key}'")
    for field in fields(kind):
        if field.name not in value and field.default is field.default_factory is MISSING:
            raise InputError(f"{where} lacks the key '{field.name}'")
    return kind(**{key: _read(types[key], item, f"{where}.{key}") for key, item in value.items()})


def _expect(condition: bool, where: str, what: str) -> None:
    if not condition:
        raise InputError(f"{where} must be {what}")
