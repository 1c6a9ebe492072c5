"""Problems in files: their dataclasses as JSON, field by field, or else MiniMalloc's CSV."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from ttsolve.ir.documents import Decoder, FileFormat, encode, within
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import errors_in, read_json, read_text, write_whole
from ttsolve.ir.problems.packing import Gap, Packing, PackingProblem
from ttsolve.ir.problems.packing_csv import dump_csv, parse_csv
from ttsolve.ir.problems.schedule import ScheduleProblem

Problem = ScheduleProblem | PackingProblem

_PACKING = FileFormat("packing problem", "version", "ttsolve packing problem")
# Version 2 only adds a loop's `ordering`.
_SCHEDULE = FileFormat("schedule problem", "version", "ttsolve schedule problem", (dict,))


def save_problem(path: str | Path, problem: Problem) -> None:
    """As versioned JSON, or a packing problem as MiniMalloc's CSV unless the name ends in .json."""
    if isinstance(problem, PackingProblem):
        save_packing(path, problem)
    elif Path(path).suffix.lower() == ".json":
        # Only what is empty is left out, so that a file keeps its meaning if a default changes.
        body = encode(problem, lambda field, value: value or value != field.default)
        version = {"version": 2 if any(loop.ordering for loop in problem.loops) else 1}
        write_whole(path, json.dumps(_SCHEDULE.header | version | body) + "\n")
    else:
        raise InputError("a schedule problem is saved as JSON: end the name in .json", str(path))


def save_packing(path: str | Path, problem: PackingProblem, packing: Packing | None = None) -> None:
    """With a packing, every buffer is written as pinned to its offset."""
    if not _is_json(path):
        write_whole(path, dump_csv(problem, packing))
        return
    if packing:
        places = zip(problem.buffers, packing.offsets, strict=True)
        problem = replace(problem, buffers=tuple(replace(b, pinned=at) for b, at in places))
    write_whole(path, json.dumps(_PACKING.header | encode(problem), indent=1) + "\n")


def load_problem(path: str | Path) -> Problem:
    """What `save_problem` or `ttsolve export` wrote, or any CSV file of MiniMalloc's."""
    if not _is_json(path):
        return read_packing(path)[0]
    document = read_json(path)
    is_schedule = isinstance(document, dict) and document.get("format") == _SCHEDULE.name
    with errors_in(path):
        return _schedule(document) if is_schedule else _packing(document)


def read_packing(path: str | Path) -> tuple[PackingProblem, tuple[str, ...]]:
    """The problem, and notes on what the reader assumed or ignored."""
    if not _is_json(path):
        return parse_csv(read_text(path), str(path))
    with errors_in(path):
        return _packing(read_json(path)), ()


def _packing(document: Any) -> PackingProblem:
    # `Buffer` takes anything true or false for `half`, and it is saved as it was given.
    decoder = Decoder(lenient=(Gap,), stand_ins={bool: Any})
    problem: PackingProblem = decoder.read(PackingProblem, _PACKING.body(document))
    return problem


def _schedule(document: Any) -> ScheduleProblem:
    decoder = Decoder(stand_ins={int: Annotated[int, within(int, -(2**31), 2**31)]})
    problem: ScheduleProblem = decoder.read(ScheduleProblem, _SCHEDULE.body(document))
    for weights in (problem.weights, *(level.weights for level in problem.occupancies)):
        if not weights or min(map(min, weights)) < 0:
            raise InputError("a list of weights is empty, or has a negative one")
    if problem.spill_cycles < 0:
        raise InputError("'spill_cycles' must be 0 or more")
    return problem


def _is_json(path: str | Path) -> bool:
    return str(path).lower().removesuffix(".gz").endswith(".json")
