"""Compare Triton's heuristics with the proved optimum.

The names in `__all__` are the public API, which docs/api.md describes. Submodules are internal.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ttsolve.api import Jit, analyze, dependence_graphs, schedule_problems
    from ttsolve.gate.api import assert_passes, check
    from ttsolve.gate.verdict import Verdict
    from ttsolve.heuristics.axis import Axis, AxisInfo
    from ttsolve.heuristics.memory.tmem_tile import TmemTile
    from ttsolve.ir.errors import InputError
    from ttsolve.ir.problems.files import load_problem, save_problem
    from ttsolve.ir.problems.packing import Buffer, Gap, Packing, PackingProblem
    from ttsolve.ir.problems.schedule import ScheduleProblem
    from ttsolve.ir.problems.simple_loop import Operation, loop_problem
    from ttsolve.live.journal import PlanRefused
    from ttsolve.live.pruning import prune
    from ttsolve.live.session import session
    from ttsolve.options import Options
    from ttsolve.reports.report import KernelReport, Report
    from ttsolve.solver.export import export_model
    from ttsolve.solver.memory.packing import compare_packing, pack
    from ttsolve.solver.schedule.compare import compare_schedule
    from ttsolve.solver.schedule.facts import LoopFacts
    from ttsolve.solver.schedule.search import solve_schedule
    from ttsolve.solver.status import Limit, Status

__all__ = [
    "Axis",
    "AxisInfo",
    "Buffer",
    "Gap",
    "InputError",
    "Jit",
    "KernelReport",
    "Limit",
    "LoopFacts",
    "Operation",
    "Options",
    "Packing",
    "PackingProblem",
    "PlanRefused",
    "Report",
    "ScheduleProblem",
    "Status",
    "TmemTile",
    "Verdict",
    "analyze",
    "assert_passes",
    "check",
    "compare_packing",
    "compare_schedule",
    "dependence_graphs",
    "export_model",
    "load_problem",
    "loop_problem",
    "pack",
    "prune",
    "save_problem",
    "schedule_problems",
    "session",
    "solve_schedule",
]

# pip's default editable install cannot map encodings/, which has no __init__.py, into the package.
if os.path.basename(__path__[0]) == "app":
    __path__.append(os.path.dirname(__path__[0]))

# Each is imported on first use, so that `import ttsolve` loads no solver and no Triton.
_NAMES_IN = {
    "api": "Jit analyze dependence_graphs schedule_problems",
    "gate.api": "assert_passes check",
    "heuristics.axis": "Axis AxisInfo",
    "heuristics.memory.tmem_tile": "TmemTile",
    "gate.verdict": "Verdict",
    "ir.errors": "InputError",
    "ir.problems.packing": "Buffer Gap Packing PackingProblem",
    "ir.problems.schedule": "ScheduleProblem",
    "ir.problems.simple_loop": "Operation loop_problem",
    "live.journal": "PlanRefused",
    "live.pruning": "prune",
    "live.session": "session",
    "options": "Options",
    "ir.problems.files": "load_problem save_problem",
    "solver.export": "export_model",
    "reports.report": "KernelReport Report",
    "solver.memory.packing": "compare_packing pack",
    "solver.schedule.search": "solve_schedule",
    "solver.schedule.compare": "compare_schedule",
    "solver.schedule.facts": "LoopFacts",
    "solver.status": "Limit Status",
}

if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_IN.items():
            if name in names.split():
                return getattr(importlib.import_module(f"ttsolve.{module}"), name)
        raise AttributeError(f"module 'ttsolve' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
