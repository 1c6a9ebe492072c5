"""A user's latency heuristic: read from its file, and asked about a loop."""

from __future__ import annotations

import operator
import os
import reprlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_text

if TYPE_CHECKING:
    from ttsolve.solver.schedule.facts import LatencyHeuristic, LoopFacts


@dataclass(frozen=True)
class HeuristicFile:
    """It holds the text, so that other processes and machines run the same code."""

    path: str
    text: str

    def __call__(self, loop: LoopFacts) -> Sequence[int]:
        return _function_in(self)(loop)


def heuristic_of(given: str | os.PathLike[str] | LatencyHeuristic) -> LatencyHeuristic:
    if callable(given):
        return given
    file = HeuristicFile(os.fspath(given), read_text(os.fspath(given)))
    _function_in(file)
    return file


def latencies_from(heuristic: LatencyHeuristic, loop: LoopFacts) -> tuple[int, ...]:
    function = _function_in(heuristic) if isinstance(heuristic, HeuristicFile) else heuristic
    code = getattr(function, "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else (None, None)
    with _as_users_code(file):
        answer = function(loop)
        answer = list(answer) if isinstance(answer, Iterator) else answer
    try:
        latencies = tuple(map(operator.index, answer))
        if len(latencies) == len(loop.loads) and not isinstance(answer, dict | set):
            return latencies
    except TypeError:
        pass
    wanted = f"a list of {len(loop.loads)} whole numbers, one for each load"
    raise InputError(f"the heuristic must give {wanted}, not {reprlib.repr(answer)}", file, line)


@cache
def _function_in(file: HeuristicFile) -> LatencyHeuristic:
    module = sys.modules["ttsolve_heuristic"] = ModuleType("ttsolve_heuristic")
    module.__file__ = file.path
    with _as_users_code(file.path):
        exec(compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
    function: LatencyHeuristic | None = vars(module).get("latencies")
    if not callable(function):
        raise InputError("it must define a function latencies(loop)", file.path)
    return function


@contextmanager
def _as_users_code(file: str | None) -> Iterator[None]:
    """What it prints stays out of a JSON document, and what it raises is bad input."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        raise InputError(f"{type(error).__name__}: {error}", file, line) from None
