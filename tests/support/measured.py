"""The scripts of benchmarks/schedules, which read the tables that were measured on a GPU."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks" / "schedules"))

import assignments
import heuristic
import judge
import table

del sys.path[0]  # its `kernels` would hide that of the examples

__all__ = ["assignments", "heuristic", "judge", "table"]
