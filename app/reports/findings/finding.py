"""One thing that a kernel's author may want to act on, as plain text for any view."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ttsolve.ir.locations import Source

FIX, WHY = "fix", "why"


class Topic(Enum):
    """The most valuable first."""

    FAULT = "fault"
    TOO_LARGE = "too large"
    ERROR = "error"
    WIDER = "wider"
    FASTER = "faster"
    SMALLER = "smaller"
    FALSE_CLAIM = "unsound"
    UNDECIDED = "undecided"
    MAYBE = "maybe"

    @property
    def rank(self) -> int:
        return list(Topic).index(self)

    @property
    def tone(self) -> str:
        if self is Topic.MAYBE:
            return "quiet"
        return "bad" if self.rank <= Topic.ERROR.rank else "warn"


class Statement(NamedTuple):
    text: str
    label: str = ""
    """`FIX`, "or" or `WHY`. Without one, it continues the statement before it."""
    is_code: bool = False
    is_detail: bool = False
    """The terminal keeps it for `--verbose`."""


@dataclass(frozen=True)
class KernelFinding:
    topic: Topic
    analysis: str
    headline: str
    statements: tuple[Statement, ...] = ()
    source: Source | None = None
    weight: float = 0
    """Ranks those of one topic."""

    @property
    def order(self) -> tuple[int, float]:
        return self.topic.rank, -self.weight


def under(label: str, texts: Iterable[str]) -> list[Statement]:
    return [Statement(text, "" if at else label) for at, text in enumerate(texts)]


def abridged(texts: Iterable[str], shown: int) -> list[Statement]:
    """The rest are detail, unless that is only one."""
    listed = list(texts)
    shown += len(listed) == shown + 1
    return [Statement(text, is_detail=at >= shown) for at, text in enumerate(listed)]


def alternatives(fixes: Iterable[Sequence[Statement]]) -> Iterator[Statement]:
    """Any one of them will do."""
    for at, (first, *rest) in enumerate(fix for fix in fixes if fix):
        yield first._replace(label="or" if at else FIX)
        yield from rest
