"""From MLIR's `loc(...)` to the Python line that a report should name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ttsolve.ir.literals import MAX_NESTING, unquote

_PART = re.compile(r'("(?:[^"\\]|\\.)*")(?::(\d{1,9})(?::(\d{1,9}))?)?|(#[\w$]+)')
_TRITON_LIBRARY = re.compile(r"(^|[/\\])triton[/\\](language|experimental)[/\\]")


@dataclass(frozen=True)
class Source:
    """A place in the user's Python, or in the IR file where that has no locations."""

    file: str
    line: int
    column: int = 0
    name: str | None = None
    """The Python variable, which Triton records from 3.5 on."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class _Found:
    place: tuple[str, int, int] | None
    name: str | None


class Locations:
    """Resolves locations on demand, since their aliases are defined at the end of a file."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases
        self._found: dict[str, _Found] = {}

    def source(self, text: str) -> Source | None:
        """The innermost frame of an inlined call that is not in Triton's own library."""
        found = self._resolve(text, 0)
        return Source(*found.place, found.name) if found.place else None

    def _resolve(self, text: str, depth: int) -> _Found:
        if text in self._found or depth > MAX_NESTING:
            return self._found.get(text, _Found(None, None))
        self._found[text] = _Found(None, None)
        parts = [self._part(match, depth) for match in _PART.finditer(text)]
        places = [part.place for part in parts if part.place]
        own = [place for place in places if not _TRITON_LIBRARY.search(place[0])]
        name = next((part.name for part in parts if part.name), None)
        self._found[text] = _Found(next(iter(own or places), None), name)
        return self._found[text]

    def _part(self, match: re.Match[str], depth: int) -> _Found:
        string, line, column, alias = match.groups()
        if alias:
            return self._resolve(self._aliases.get(alias, ""), depth + 1)
        if line:
            return _Found((unquote(string), int(line), int(column or 0)), None)
        return _Found(None, unquote(string))
