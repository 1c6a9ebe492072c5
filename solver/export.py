"""A problem's model in the formats of other solvers."""

from __future__ import annotations

from typing import Literal

from ttsolve.encodings.linear_smtlib import to_smtlib
from ttsolve.encodings.schedule import ScheduleModel
from ttsolve.ir.errors import InputError
from ttsolve.ir.problems.files import Problem
from ttsolve.ir.problems.packing import PackingProblem
from ttsolve.solver.cpsat import model_text
from ttsolve.solver.memory.packing import packing_model


def export_model(problem: Problem, form: Literal["cpsat", "smtlib"] = "cpsat") -> str:
    """The model that minimises total cycles or memory: a text `CpModelProto`, or SMT-LIB 2."""
    if form not in ("cpsat", "smtlib"):
        raise InputError(f"'{form}' is neither 'cpsat' nor 'smtlib'")
    if isinstance(problem, PackingProblem):
        model = packing_model(problem).model
    else:
        encoded = ScheduleModel(problem)
        model = encoded.model
        model.minimize(encoded.total)
    return model_text(model) if form == "cpsat" else to_smtlib(model.proto)
