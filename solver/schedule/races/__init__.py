"""The race checker: it executes final TTGIR, and knows nothing of who scheduled it."""

from ttsolve.solver.schedule.races.check import findings_of
from ttsolve.solver.schedule.races.findings import Hazard, RaceFinding
from ttsolve.solver.schedule.races.rings import FollowedRing, rings_of

__all__ = ["FollowedRing", "Hazard", "RaceFinding", "findings_of", "rings_of"]
