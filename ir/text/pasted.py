"""Find the IR in text that holds more: an issue's comment, an e-mail, a failed test's output.

Only what lies outside of modules and aliases is ever left out, so a damaged op is still an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_PREFIXES = (
    r">",  # quoting
    r"E(?=\s)",  # pytest
    r"\[rank\d+\]:",  # torchrun
    r"\([^()]*\bpid=\d+[^()]*\)",  # Ray, and vLLM's workers
    r"(?:DEBUG|INFO|WARNING|ERROR) \d\d-\d\d [\d:]+ \[?[\w/]+\.py:\d+\]",  # vLLM
    r"\d{4}-\d\d-\d\dT[\d:.]+Z",  # GitHub Actions, Docker
)
_PREFIX = re.compile(rf"^(?:\s*(?:{'|'.join(_PREFIXES)}))*")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FENCE = re.compile(r"\s*(```|~~~)")
_ALIAS = re.compile(r"\s*([#!][\w$.]+)\s*=\s*(loc\()?")
_OPENER = re.compile(
    r'\s*(module\s*(@\S+\s*)?(\{|attributes\s*\{)|"builtin\.module"\(|(tt|func)\.func\s.*@)'
)
_NOT_CODE = re.compile(r'"(?:[^"\\]|\\.)*"?|//.*')


@dataclass
class Excerpt:
    """One module with its aliases. Lines between them that are not IR are blank."""

    first_line: int
    lines: list[str] = field(default_factory=list)
    aliases: set[str] = field(default_factory=set)
    has_code: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def last_line(self) -> int:
        return self.first_line + len(self.lines) - 1

    def add(self, number: int, line: str) -> None:
        self.lines += [""] * (number - self.last_line - 1) + [line]


def excerpts(text: str, first_line: int = 1) -> list[Excerpt]:
    """None unless the text is more than IR."""
    found: list[Excerpt] = []
    depth, is_more = 0, False
    for number, line, was_dressed in _undressed(text, first_line):
        alias, opener = _ALIAS.match(line), _OPENER.match(line)
        if _FENCE.match(line) or not (depth or alias or opener):
            depth, is_more = 0, is_more or bool(_NOT_CODE.sub("", line).strip())
            continue
        if not depth:
            if not found or _begins_another(found[-1], alias, opener):
                found.append(Excerpt(number))
            found[-1].has_code |= bool(opener)
            found[-1].aliases.update([alias[1]] if alias else [])
        found[-1].add(number, line)
        code = _NOT_CODE.sub("", line)
        depth = max(depth + sum(map(code.count, "{([")) - sum(map(code.count, "})]")), 0)
        is_more |= was_dressed
    return [one for one in found if one.has_code and is_more]


def _undressed(text: str, first_line: int) -> Iterator[tuple[int, str, bool]]:
    for number, line in enumerate(text.split("\n"), first_line):
        bare = _PREFIX.sub("", _COLOUR.sub("", line)).replace("\N{NO-BREAK SPACE}", " ")
        yield number, bare, bare != line


def _begins_another(
    last: Excerpt, alias: re.Match[str] | None, opener: re.Match[str] | None
) -> bool:
    """Only locations are defined after their module, and functions may stand without one."""
    if alias:
        return last.has_code and (not alias[2] or alias[1] in last.aliases)
    return last.has_code and not (opener and opener[4])
