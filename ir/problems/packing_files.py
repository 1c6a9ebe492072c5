"""Packing problems in files: JSON if the name ends in `.json`, else MiniMalloc's CSV."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ttsolve.ir.files import read_text, write_whole
from ttsolve.ir.problems.packing import Packing, PackingProblem
from ttsolve.ir.problems.packing_csv import dump_csv, parse_csv
from ttsolve.ir.problems.packing_json import dump_json, parse_json


def read_problem(path: str | Path) -> tuple[PackingProblem, tuple[str, ...]]:
    """The problem, and notes on what the reader assumed or ignored."""
    if _is_json(path):
        return parse_json(read_text(path), str(path)), ()
    return parse_csv(read_text(path), str(path))


def load_problem(path: str | Path) -> PackingProblem:
    return read_problem(path)[0]


def save_problem(path: str | Path, problem: PackingProblem, packing: Packing | None = None) -> None:
    """With a packing, every buffer is written as pinned to its offset."""
    if not _is_json(path):
        write_whole(path, dump_csv(problem, packing))
        return
    if packing:
        places = zip(problem.buffers, packing.offsets, strict=True)
        problem = replace(problem, buffers=tuple(replace(b, pinned=at) for b, at in places))
    write_whole(path, dump_json(problem))


def _is_json(path: str | Path) -> bool:
    return str(path).lower().removesuffix(".gz").endswith(".json")
