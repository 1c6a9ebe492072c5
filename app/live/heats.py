"""What an autotuner is doing in this thread, which decides how much a kernel is worth solving."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")

IN_HEATS = ContextVar("heats", default=False)
"""Whether it is timing all its configurations, most of which will never run again."""
WITHOUT_FACTS = ContextVar("without facts", default=False)
"""Whether the heats time Triton's own builds even where one with facts is at hand."""
_deadline = ContextVar("deadline", default=math.inf)


def heats() -> AbstractContextManager[None]:
    return _holding(IN_HEATS, True)


def without_facts() -> AbstractContextManager[None]:
    return _holding(WITHOUT_FACTS, True)


def finals_until(deadline: float) -> AbstractContextManager[None]:
    """By `time.monotonic`."""
    return _holding(_deadline, deadline)


def seconds_left() -> float:
    return _deadline.get() - time.monotonic()


@contextmanager
def _holding(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
