"""A user's latency heuristic: read from its file, and asked about a loop."""

from __future__ import annotations

import operator
import os
import reprlib
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from types import ModuleType
from typing import TYPE_CHECKING

from ttsolve.inputs.users_code import as_users_code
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
    count = len(loop.loads)
    try:
        with as_users_code(file):
            answer = function(loop)
            if isinstance(answer, Iterable) and not isinstance(answer, str | dict | set):
                answer = list(islice(answer, count + 1))
        if isinstance(answer, list) and len(answer) == count:
            with suppress(TypeError):
                return tuple(map(operator.index, answer))
        wanted = f"a list of {count} whole numbers, one for each load"
        cause = f"the heuristic must give {wanted}, not {reprlib.repr(answer)}"
        raise InputError(cause, file, line)
    except InputError as error:
        cause = f"{error.cause}; in the loop with {loop.loads[0].name}"
        raise InputError(cause, error.file, error.line) from None


@cache
def _function_in(file: HeuristicFile) -> LatencyHeuristic:
    module = sys.modules["ttsolve_heuristic"] = ModuleType("ttsolve_heuristic")
    module.__file__ = file.path
    sys.path.append(os.path.dirname(os.path.abspath(file.path)))  # for the modules beside it
    with as_users_code(file.path):
        exec(compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
    function: LatencyHeuristic | None = vars(module).get("latencies")
    if not callable(function):
        raise InputError("it must define a function latencies(loop)", file.path)
    return function
