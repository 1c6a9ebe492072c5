"""A copy of Triton's axis-info analysis."""

from ttsolve.heuristics.axis.dataflow import infer_axis_info
from ttsolve.heuristics.axis.info import Axis, AxisInfo
from ttsolve.heuristics.axis.widths import AxisClaims

__all__ = ["Axis", "AxisClaims", "AxisInfo", "infer_axis_info"]
