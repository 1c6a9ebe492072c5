"""What the race checker reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from ttsolve.ir.core import Op


class Hazard(Enum):
    """Each value is how a report words it."""

    EARLY_READ = "a slot is read before its data has arrived"
    OVERWRITE = "a slot is overwritten while in use"
    UNREAD = "a slot is refilled before it was read"
    OUT_OF_RANGE = "a slot past its end is used"
    IN_FLIGHT = "a buffer ends while it is still in use"
    MISSING_FENCE = "a store is read by the asynchronous proxy with no fence between"
    EARLY_RESULT = "the result of a wgmma is used before its wait"
    DEADLOCK = "a wait never ends"
    PHASE = "the phases of an mbarrier can be confused"
    UNINITIALISED = "an mbarrier is used while it is not initialised"
    INVALIDATED = "an mbarrier is invalidated while in use"
    MISALIGNED = "a slot is misaligned"
    LIMIT = "a limit of the hardware is exceeded"
    NOT_FOLLOWED = "its slots cannot be followed"


@dataclass(frozen=True)
class RaceFinding:
    kind: Hazard
    op: Op
    buffer: Op | None = None
    """The allocation concerned; `None` for the function as a whole."""
    detail: str = ""
    decided: bool = True
    """A fault if so. If not, it is neither a fault nor a pass."""
    other: Op | None = None
    """The earlier op of a race."""
    trips: tuple[tuple[Op, int], ...] = field(default=(), compare=False)
    """Each loop with its most trips, in the shortest run that showed it."""

    @property
    def message(self) -> str:
        cause = f"{self.kind.value}: {self.detail}" if self.detail else self.kind.value
        is_hedged = not self.decided and self.kind is not Hazard.NOT_FOLLOWED
        return f"it cannot be told whether {cause}" if is_hedged else cause


def not_followed(op: Op, reason: str, buffer: Op | None = None) -> RaceFinding:
    return RaceFinding(Hazard.NOT_FOLLOWED, op, buffer, reason, decided=False)


def named(op: Op) -> str:
    return f"the {op.name} at {op.source}"
