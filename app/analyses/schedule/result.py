"""The result of the schedule analysis, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ttsolve.analyses.schedule.options_result import OptionsResult
from ttsolve.ir.analysis.schedule import Role
from ttsolve.ir.analysis.schedule import ScheduleFault as ScheduleFault
from ttsolve.ir.documents import encode
from ttsolve.ir.locations import Source
from ttsolve.ir.rewrite.loop_plan import LoopPlan
from ttsolve.ir.rewrite.op_plan import OpPlan
from ttsolve.solver.schedule.facts import LoopFacts
from ttsolve.solver.status import Status, gap

COMPILED, RULES = "compiled", "rules"


@dataclass(frozen=True)
class Bar:
    """A stretch of work in the steady state, which repeats every `interval` cycles."""

    name: str
    source: Source
    unit: str
    stage: int
    start: int
    """Cycles from the top of the pipelined body. A copy may end in a later iteration."""
    cycles: int
    role: str = Role.ALL.value


@dataclass(frozen=True, kw_only=True)
class ScheduledOp:
    """A load, a dot, or the ops of one Python line that run together."""

    name: str
    op: str
    source: Source
    unit: str
    stage: int
    start: int
    """Cycles from the beginning of its role's stage 0."""
    role: str
    wait: int | None = None
    """The start of the wait for an asynchronous dot."""


@dataclass(frozen=True)
class Mii:
    """Lower bounds on the initiation interval, in cycles: ResMII and RecMII."""

    resource: int
    recurrence: int
    unit: str
    through: tuple[str, ...]

    @property
    def least(self) -> int:
        return max(self.resource, self.recurrence)


@dataclass(frozen=True)
class OpBuild:
    """A schedule of every op that Triton compiled, and that passed the race checker and ptxas."""

    plan: OpPlan
    final: str
    what: str


@dataclass(frozen=True, kw_only=True)
class LoopSchedule:
    latencies: tuple[tuple[str, int], ...]
    """The ops that get a `tt.latency`, in program order. A latency counts iterations."""
    self_latencies: tuple[tuple[str, int], ...] = ()
    load_latencies: tuple[int, ...]
    slots: tuple[int, ...]
    """For each load, the depth of its ring; 0 for none."""
    stages: int
    op_stages: tuple[int, ...]
    """`loop.stage` for each op of the body."""
    op_order: tuple[int, ...] = ()
    """The positions of the body's ops, in the order of the pipelined body."""
    read_from: str | None = None
    """Of Triton's schedule: `COMPILED` if the IR shows it, or `RULES` if it is predicted."""
    num_stages: int | None = None
    """The depth that a warp-specialised loop is given."""
    cycles: int | None = None
    """Modelled: what one iteration costs its SM, with its share of the work around the loop."""
    interval: int | None = None
    """Modelled: the initiation interval of a block that has the SM to itself."""
    limited_by: str | None = None
    shared: int
    """This and what follows are the whole kernel's."""
    tmem: int
    blocks: int
    fits: bool
    estimated: bool
    """Whether `shared`, `tmem` and `fits` are estimated rather than Triton's own figures."""
    timeline: tuple[Bar, ...] = ()
    ops: tuple[ScheduledOp, ...] = ()
    """Only from a search of ops."""
    consumers: int = 0
    """The groups of warps that go at their own pace beside a producer."""

    def to_json(self) -> dict[str, Any]:
        plain = {name: _listed(value) for name, value in vars(self).items() if name != "timeline"}
        return plain | {"ops": [{**vars(op), "source": str(op.source)} for op in self.ops]}


@dataclass(frozen=True)
class LoadReport:
    op: str
    source: Source
    bytes: int
    reason: str
    """Why Triton pipelines it, or does not."""
    held: str | None = None
    """Why the solver may not move it further ahead than Triton does."""
    choice: int | None = None
    """Its place in the problem's `choices`; less 1, in the `loads` of the loop's facts."""


@dataclass(frozen=True, kw_only=True)
class LoopReport:
    source: Source
    status: Status
    reason: str | None = None
    trips: int | None = None
    """In all runs of the loop in one block."""
    trips_assumed: bool = False
    """Neither the code, nor the launch, nor `--trip-count` gives them."""
    max_stages: int | None = None
    loads: tuple[LoadReport, ...] = ()
    heuristic: LoopSchedule | None = None
    best: LoopSchedule | None = None
    recommended: str = "heuristic"
    bound: int | None = None
    mii: Mii | None = None
    warnings: tuple[str, ...] = ()
    unexpanded: str | None = None
    """The cause and the cure, if Triton gave the loop rings but no pipeline."""
    differences: tuple[str, ...] = ()
    """Where the schedule that was read is not the one that the rules give."""
    cause: str | None = None
    """Why Triton's schedule is slower than the best."""
    proposed: LoopSchedule | None = None
    """That of `Options.heuristic`."""
    proposed_cause: str | None = None
    facts: LoopFacts | None = None

    @property
    def gap(self) -> float | None:
        return self.gap_of(self.heuristic)

    def gap_of(self, schedule: LoopSchedule | None) -> float | None:
        """Never negative, although the kernel's best may slow one loop down for another's sake."""
        own, best = (each.cycles if each else None for each in (schedule, self.best))
        return max(gap(own, best), 0) if own and best else None

    def to_json(self) -> dict[str, Any]:
        return {
            "source": str(self.source),
            "heuristic": self.heuristic and self.heuristic.to_json(),
            "best": self.best and self.best.to_json(),
            "cause": self.cause,
            **(
                {"proposed": self.proposed.to_json() | {"cause": self.proposed_cause}}
                if self.proposed
                else {}
            ),
            "facts": self.facts and encode(self.facts),
            "recommended": self.recommended,
            "bound": self.bound,
            "mii": self.mii and {name: _listed(each) for name, each in vars(self.mii).items()},
            "status": self.status.value,
            **({"reason": self.reason} if self.reason else {}),
            "trips": self.trips,
            "trips_assumed": self.trips_assumed,
            "max_stages": self.max_stages,
            "loads": [
                {**vars(load), "source": str(load.source), "name": load.source.name}
                for load in self.loads
            ],
            "warnings": list(self.warnings),
            "unexpanded": self.unexpanded,
            "differences": list(self.differences),
        }


@dataclass(frozen=True)
class CurvePoint:
    shared: int
    cycles: int
    """Cycles times trips, summed over the loops."""
    load_latencies: tuple[tuple[int, ...], ...]
    fits: bool = True
    num_stages: int | None = None
    """Set for a schedule of Triton's own."""
    estimated: bool = True
    """Whether `shared` and `fits` are estimated rather than Triton's own figures."""
    as_compiled: bool = False


def pareto_front(points: Sequence[CurvePoint]) -> list[CurvePoint]:
    """Those that fit, and are faster than all that take no more memory. The smallest first."""
    front: list[CurvePoint] = []
    for point in sorted(points, key=lambda point: (point.shared, point.cycles, point.estimated)):
        if point.fits and (not front or point.cycles < front[-1].cycles):
            front.append(point)
    return front


@dataclass(frozen=True, kw_only=True)
class Proposed:
    """What `Options.heuristic` made of a kernel."""

    load_latencies: tuple[tuple[int, ...], ...]
    """For each loop that can be pipelined."""
    total: int | None = None
    gap: float | None = None
    """To the best latencies."""
    refusal: str | None = None
    """Why the schedule is not allowed. It then has no total and no gap."""
    plans: tuple[LoopPlan, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {name: _listed(value) for name, value in vars(self).items() if name != "plans"}


@dataclass(frozen=True, kw_only=True)
class ScheduleResult:
    """`heuristic`, `best` and `bound` are cycles times trips, summed over the loops."""

    loops: tuple[LoopReport, ...] = ()
    status: Status
    reason: str | None = None
    heuristic: int | None = None
    heuristic_allowed: bool = True
    """Whether Triton's schedule keeps to the limits on memory and stages, and has no fault."""
    faults: tuple[ScheduleFault, ...] = ()
    """Also where the status is `SKIPPED`."""
    best: int | None = None
    bound: int | None = None
    recommended: str = "heuristic"
    doubt: str | None = None
    """Why Triton's schedule is recommended although there is a best one."""
    conflict: tuple[str, ...] = ()
    """If no schedule fits, the rules and buffers that are to blame."""
    curve: tuple[CurvePoint, ...] = ()
    curve_of_loops: tuple[CurvePoint, ...] = ()
    """Triton's own schedules, by the `num_stages` of the loops that have their own."""
    while_loops: tuple[str, ...] = ()
    """For each that has loads, its place and the cure. `notes` or `reason` has them too."""
    notes: tuple[str, ...] = ()
    best_plans: tuple[LoopPlan, ...] = ()
    """Empty where only final IR was given: a plan names the ops of the unscheduled IR."""
    likely_num_stages: int | None = None
    """Where `num_stages` is not recorded: the one under which the rules give what was read."""
    may_be_gluon: bool = False
    """`run --apply` never changes a Gluon kernel."""
    counted_shared: int | None = None
    """The bytes that the final IR's buffers take, whatever the metadata says."""
    options: OptionsResult | None = None
    """With `--search options`."""
    search: str = "latencies"
    """The space in which `best` is the best: "latencies", "ops" or "roles"."""
    op_build: OpBuild | None = None
    not_emitted: str | None = None
    """Why a search of ops gave no IR."""
    of_latencies: ScheduleResult | None = None
    """Beside a wider search, the answer of the narrower."""
    room: float | None = None
    """How far Triton's intervals are above their bounds, if a search of ops may close that."""
    proposed: Proposed | None = None

    @property
    def gap(self) -> float | None:
        return (
            None if self.heuristic is None or self.best is None else gap(self.heuristic, self.best)
        )

    @property
    def cause(self) -> str | None:
        """That of the loops that lose the most cycles."""
        lost: Counter[str] = Counter()
        for loop in self.loops:
            if loop.cause and loop.heuristic and loop.best:
                each = (loop.heuristic.cycles or 0) - (loop.best.cycles or 0)
                lost[loop.cause] += each * (loop.trips or 0)
        return max(lost, key=lost.__getitem__, default=None) if self.gap else None

    @property
    def decided_faults(self) -> tuple[ScheduleFault, ...]:
        return tuple(fault for fault in self.faults if fault.decided)

    @property
    def tritons_build(self) -> LoopSchedule | None:
        """Any loop's schedule holds the totals of the whole kernel."""
        return next((loop.heuristic for loop in self.loops if loop.heuristic), None)

    @property
    def read_from(self) -> str | None:
        """`COMPILED` if that holds of every loop that has a schedule."""
        origins = {loop.heuristic.read_from for loop in self.loops if loop.heuristic}
        return RULES if RULES in origins else next(iter(origins), None)

    def plans(self, which: str = "recommended") -> list[LoopPlan]:
        """For the loops in which "best" or "recommended" differs from Triton's own schedule."""
        if self.of_latencies:
            return self.of_latencies.plans(which)
        return list(self.best_plans) if "best" in (which, self.recommended) else []

    def to_json(self) -> dict[str, Any]:
        whole = {
            "status": self.status.value,
            "reason": self.reason,
            "heuristic": self.heuristic,
            "heuristic_allowed": self.heuristic_allowed,
            "read_from": self.read_from,
            "faults": [fault.to_json() for fault in self.faults],
            "likely_num_stages": self.likely_num_stages,
            "best": self.best,
            "bound": self.bound,
            "gap": self.gap,
            "cause": self.cause,
            **({"proposed": self.proposed.to_json()} if self.proposed else {}),
            "recommended": self.recommended,
            "doubt": self.doubt,
            "search": self.search,
            "emitted": self.op_build is not None,
            "not_emitted": self.not_emitted,
            "room": self.room,
            "conflict": list(self.conflict),
            "curve": [asdict(point) for point in self.curve],
            "curve_of_loops": [asdict(point) for point in self.curve_of_loops],
            "notes": list(self.notes),
            **({"options": self.options.to_json()} if self.options else {}),
        }
        return {"loops": [loop.to_json() for loop in self.loops], "schedule": whole}


def _listed(value: object) -> object:
    return [_listed(item) for item in value] if isinstance(value, tuple) else value
