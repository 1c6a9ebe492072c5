"""The result of `--search options`, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ttsolve.compiler.trial import LaunchOptions
from ttsolve.ir.rewrite.loop_plan import LoopPlan
from ttsolve.solver.schedule.option_search import Rated


@dataclass(frozen=True, kw_only=True)
class OptionsBuild:
    """Compiled by Triton and ptxas. Only the time is modelled."""

    options: LaunchOptions
    plans: tuple[LoopPlan, ...]
    """Empty if Triton chooses the latencies, so that the options are all it takes."""
    microseconds: float
    shared: int
    registers: int
    spilled_bytes: int
    serialised: bool
    blocks: int
    doubt: str | None
    """Why it is no reason to give up the kernel's own options."""
    lifts_the_cap: bool = False
    """The kernel has a `maxnreg`, and this build has none."""

    @staticmethod
    def of(rated: Rated, own: LaunchOptions, clock_mhz: float, doubt: str | None) -> OptionsBuild:
        candidate, binary = rated.candidate, rated.binary
        return OptionsBuild(
            options=candidate.options,
            plans=candidate.plans,
            microseconds=round(rated.cycles / clock_mhz, 1),
            shared=candidate.work.shared,
            registers=binary.registers,
            spilled_bytes=binary.spilled_bytes,
            serialised=binary.serialised,
            blocks=rated.blocks,
            doubt=doubt,
            lifts_the_cap=bool(own.maxnreg and not candidate.options.maxnreg),
        )

    @property
    def line(self) -> str:
        return str(self.options) + ", maxnreg=None" * self.lifts_the_cap

    def to_json(self) -> dict[str, Any]:
        hidden = ("options", "plans", "lifts_the_cap")
        figures = {key: it for key, it in vars(self).items() if key not in hidden}
        latencies = [{"loop": x.loop, "latencies": [*x.latencies.items()]} for x in self.plans]
        return {**self.options._asdict(), "plans": latencies, **figures}


@dataclass(frozen=True, kw_only=True)
class OptionsResult:
    own: LaunchOptions
    reason: str | None = None
    """Why nothing was found."""
    heuristic: OptionsBuild | None = None
    """The kernel's own options; `None` if those do not fit."""
    builds: tuple[OptionsBuild, ...] = ()
    """The best first."""
    considered: int = 0
    grid: int | None = None
    grid_assumed: bool = False
    notes: tuple[str, ...] = ()

    @property
    def best(self) -> OptionsBuild | None:
        return next(iter(self.builds), None)

    @property
    def to_paste(self) -> OptionsBuild | None:
        """The best that needs no ttsolve at run time, if that is worth the change."""
        best = next((each for each in self.builds if not each.plans), None)
        return best if best and not best.doubt else None

    @property
    def recommended(self) -> str:
        return "best" if self.best and not self.best.doubt else "heuristic"

    def to_json(self) -> dict[str, Any]:
        return {
            "heuristic": self.heuristic.to_json() if self.heuristic else self.own._asdict(),
            "best": self.best and self.best.to_json(),
            "recommended": self.recommended,
            "paste": self.to_paste and self.to_paste.line,
            "reason": self.reason,
            "builds": [each.to_json() for each in self.builds],
            "considered": self.considered,
            "grid": self.grid,
            "grid_assumed": self.grid_assumed,
            "notes": list(self.notes),
        }
