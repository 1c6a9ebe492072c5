"""The race checker: it executes final TTGIR, and knows nothing of who scheduled it."""

from ttsolve.solver.schedule.races.check import findings_of
from ttsolve.solver.schedule.races.findings import Finding, Hazard
from ttsolve.solver.schedule.races.rings import FollowedRing, rings_of

__all__ = ["Finding", "FollowedRing", "Hazard", "findings_of", "rings_of"]
