"""Problems of either kind in files, and their models in the formats of other solvers."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from ttsolve.inputs.metadata import read_json
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole
from ttsolve.ir.problems import packing_files, schedule_json
from ttsolve.ir.problems.packing import PackingProblem
from ttsolve.ir.problems.schedule import ScheduleProblem

Problem = ScheduleProblem | PackingProblem


def save_problem(path: str | Path, problem: Problem) -> None:
    """As versioned JSON, or a packing problem as MiniMalloc's CSV unless the name ends in .json."""
    if isinstance(problem, PackingProblem):
        packing_files.save_problem(path, problem)
    elif Path(path).suffix.lower() == ".json":
        write_whole(path, schedule_json.dump_json(problem))
    else:
        raise InputError("a schedule problem is saved as JSON: end the name in .json", str(path))


def load_problem(path: str | Path) -> Problem:
    """What `save_problem` or `ttsolve export` wrote, or any CSV file of MiniMalloc's."""
    document = read_json(path) if str(path).lower().endswith((".json", ".json.gz")) else None
    if not (isinstance(document, dict) and document.get("format") == schedule_json.FORMAT):
        return packing_files.load_problem(path)
    try:
        return schedule_json.from_document(document)
    except InputError as error:
        raise error.at(str(path)) from None


def export_model(problem: Problem, form: Literal["cpsat", "smtlib"] = "cpsat") -> str:
    """The model that minimises total cycles or memory: a text `CpModelProto`, or SMT-LIB 2."""
    from ttsolve.encodings.linear_smtlib import to_smtlib
    from ttsolve.encodings.schedule import ScheduleModel
    from ttsolve.solver.cpsat import model_text
    from ttsolve.solver.memory.packing import packing_model

    if form not in ("cpsat", "smtlib"):
        raise InputError(f"'{form}' is neither 'cpsat' nor 'smtlib'")
    if isinstance(problem, PackingProblem):
        model = packing_model(problem).model
    else:
        encoded = ScheduleModel(problem)
        model = encoded.model
        model.minimize(encoded.total)
    return model_text(model) if form == "cpsat" else to_smtlib(model.proto)
