"""Between the JSON or TOML of users' files and typed data, and the versions of those files."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from ttsolve.ir.errors import InputError

Document = dict[str, Any]

_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


@dataclass(frozen=True)
class FileFormat:
    """A kind of file. Each migration adds a version, so that every older one keeps opening."""

    noun: str
    version_key: str = "format"
    name: str | None = None
    """Under "format", in files that say what they are."""
    migrations: tuple[Callable[[Document], Document], ...] = ()
    """From version 1 to 2, from 2 to 3, and so on."""
    advice: str = ""
    """Ends the message about a file of another kind."""

    @property
    def header(self) -> Document:
        named: Document = {"format": self.name} if self.name else {}
        return named | {self.version_key: len(self.migrations) + 1}

    def body(self, document: Any) -> Document:
        """What follows the header, brought up to the newest version."""
        document = document if isinstance(document, dict) else {}
        if self.version_key not in document or self.name not in (None, document.get("format")):
            header = json.dumps(self.header)[1:-1]
            raise InputError(f"not a {self.noun}: expected {header}{self.advice}")
        version, newest = document[self.version_key], self.header[self.version_key]
        if version not in range(1, newest + 1):
            cause = f"{self.noun} version {reprlib.repr(version)} is not supported"
            raise InputError(f"{cause}; this ttsolve reads up to {newest}")
        body = {key: value for key, value in document.items() if key not in self.header}
        for migrate in self.migrations[int(version) - 1 :]:
            body = migrate(body)
        return body


class Must(NamedTuple):
    """In `Annotated[int, Must(...)]`: what a value of that type must also be."""

    be: str
    holds: Callable[[Any], bool]


def within(kind: type, least: float, most: float) -> Must:
    return Must(f"{_WORDS[kind]} from {least} to {most}", lambda number: least <= number <= most)


@dataclass(frozen=True)
class Decoder:
    """Builds dataclasses by their annotations. An error names the path of keys to the fault."""

    lenient: tuple[type, ...] = ()
    """The classes in which unknown keys are ignored. Elsewhere they are refused."""
    stand_ins: Mapping[Any, Any] = field(default_factory=dict)
    """For a type, the one to read in its place."""

    def read(self, kind: Any, value: Any, path: str = "") -> Any:
        kind = self.stand_ins.get(kind, kind)
        origin, inner = get_origin(kind), get_args(kind)
        if kind is Any:
            return value
        if origin in (Union, UnionType):
            return None if value is None else self.read(inner[0], value, path)
        if origin is Annotated or kind in _WORDS:
            base, must = inner or (kind, None)
            is_typed = type(value) is base or (base is float and type(value) is int)
            if not is_typed or (must and not must.holds(value)):
                raise _wrong(path, must.be if must else _WORDS[base], value)
            return value
        if kind is range:
            return range(*self.read(tuple[int, int], value, path))
        if origin is tuple:
            if not isinstance(value, list):
                raise _wrong(path, "a list", value)
            kinds = inner[:1] * len(value) if inner[-1] is Ellipsis else inner
            if len(kinds) != len(value):
                raise _wrong(path, f"a list of {len(kinds)}", value)
            return tuple(self.read(kinds[at], one, f"{path}[{at}]") for at, one in enumerate(value))
        if not isinstance(value, dict):
            raise _wrong(path, "a table of keys", value)
        if origin in (dict, Mapping):
            return self.table(dict.fromkeys(value, inner[1]), value, path)
        kinds_by_key, required = keys_of(kind)
        if issubclass(kind, self.lenient):
            value = {key: one for key, one in value.items() if key in kinds_by_key}
        return kind(**self.table(kinds_by_key, value, path, required))

    def table(
        self, kinds: Mapping[str, Any], value: Any, path: str = "", required: Collection[str] = ()
    ) -> Document:
        """For keys that are no fields of a class. A misspelt one would be lost in silence."""
        if not isinstance(value, dict):
            raise _wrong(path, "a table of keys", value)
        found = {}
        for key, item in value.items():
            if key not in kinds:
                known = f"; it takes {', '.join(kinds)}" * (len(kinds) <= 20)
                raise InputError(f"unknown key '{key}'{f' in {path}' if path else ''}{known}")
            found[key] = self.read(kinds[key], item, f"{path}.{key}" if path else key)
        for key in required:
            if key not in found:
                raise InputError(f"'{key}' is missing{f' from {path}' if path else ''}")
        return found


@cache
def keys_of(record: Any) -> tuple[Mapping[str, Any], Collection[str]]:
    """The type of each field of a dataclass, and the fields that have no default."""
    required = [one.name for one in fields(record) if one.default is one.default_factory is MISSING]
    return get_type_hints(record, include_extras=True), required


def encode(value: Any, is_written: Callable[[Field[Any], Any], object] = lambda *_: True) -> Any:
    """What `Decoder` reads back, with those fields of each dataclass that `is_written` picks."""
    if is_dataclass(value):
        items = ((one, getattr(value, one.name)) for one in fields(value))
        return {one.name: encode(item, is_written) for one, item in items if is_written(one, item)}
    if isinstance(value, Mapping):
        return {key: encode(item, is_written) for key, item in value.items()}
    if isinstance(value, range):
        return [value.start, value.stop]
    return [encode(one, is_written) for one in value] if isinstance(value, tuple | list) else value


def _wrong(path: str, wanted: str, value: object) -> InputError:
    return InputError(f"'{path}' must be {wanted}, not {reprlib.repr(value)}")
