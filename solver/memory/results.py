"""What the memory analysis finds, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ttsolve.ir.locations import Source
from ttsolve.ir.problems.packing import PackingProblem
from ttsolve.ir.target import OnChipMemory
from ttsolve.solver.machine.occupancy import Occupancy
from ttsolve.solver.memory.advice import Advice
from ttsolve.solver.memory.moves import Reordered
from ttsolve.solver.status import Status, gap


class ProgramPoint(NamedTuple):
    """The op at a program point."""

    op: str
    ir_line: int
    source: Source
    results: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"op": self.op, "ir_line": self.ir_line, "source": asdict(self.source)}


@dataclass(frozen=True, kw_only=True)
class BufferReport:
    """Sizes and offsets are bytes, or columns of tensor memory."""

    kind: str
    """"explicit", "scratch" or "call"."""
    size: int
    alignment: int
    live: range
    offset: int
    """Where Triton puts it."""
    best_offset: int
    rows: int | None = None
    """In tensor memory: 128, or 64 for a buffer in one `half` of the rows."""
    half: int = 0
    best_half: int = 0
    half_group: int | None = None
    """Buffers with the same number here must lie in the same half."""
    slots: int
    tile: str
    """What one slot holds, such as `128x64xf16`; empty if that has no type."""
    cause: str
    owner: ProgramPoint
    size_from: str
    """"type", "read" (from the file), "asked" (of Triton), "estimated" or "user"."""
    filled_by: ProgramPoint | None = None
    """For an operand that passes through registers: the op that computes it, if that is no load."""

    @property
    def source(self) -> Source:
        return self.owner.source

    @property
    def holds(self) -> str:
        return f"{self.slots} slots of {self.tile}" if self.slots > 1 else self.tile

    @property
    def weight(self) -> float:
        """Its share of the total: two buffers of 64 rows fit in the same columns."""
        return self.size / 2 if self.rows == 64 else self.size

    def to_json(self) -> dict[str, Any]:
        keys = "kind size alignment offset best_offset slots tile cause size_from".split()
        keys += ["rows", "half", "best_half", "half_group"] if self.rows else []
        return {
            **{key: getattr(self, key) for key in keys},
            "live": [self.live.start, self.live.stop],
            "value": next(iter(self.owner.results), None) if self.kind == "explicit" else None,
            "filled_by": self.filled_by and self.filled_by.to_json(),
            **self.owner.to_json(),
        }


@dataclass(frozen=True)
class MemoryFault:
    """Something in the IR, or in Triton's offsets for it, that cannot work."""

    kind: str
    """"overlap", "alignment", "total" or "layout"."""
    message: str
    where: ProgramPoint
    buffers: tuple[int, ...] = ()

    def to_json(self) -> dict[str, Any]:
        facts = {"kind": self.kind, "message": self.message, "buffers": list(self.buffers)}
        return facts | self.where.to_json()


@dataclass(frozen=True)
class LiveSet:
    """The buffers that are live at one point, largest first."""

    point: int
    where: ProgramPoint
    total: int
    buffers: tuple[int, ...]

    def to_json(self) -> dict[str, Any]:
        facts = {"point": self.point, "total": self.total, "buffers": list(self.buffers)}
        return facts | self.where.to_json()


@dataclass(frozen=True, kw_only=True)
class Space:
    """Shared memory in bytes, or tensor memory in columns. Buffers are known by their index."""

    heuristic: int
    heuristic_from: str
    """"read" (from the file), "asked" (of Triton) or "estimated" (by the copied rules)."""
    best: int
    bound: int
    status: Status
    limit: int
    buffers: tuple[BufferReport, ...]
    peak: LiveSet | None
    faults: tuple[MemoryFault, ...]
    problem: PackingProblem
    """What `best` solves."""
    reordered: Reordered | None = None
    """With lifetimes chosen too; `None` if that search was switched off."""

    @property
    def gap(self) -> float:
        return gap(self.heuristic, self.best)

    @property
    def fits(self) -> bool:
        return self.heuristic <= self.limit

    @property
    def estimated(self) -> bool:
        """Whether a figure rests on the copied rules and not on Triton's own word."""
        return "estimated" in (self.heuristic_from, *(one.size_from for one in self.buffers))

    def to_json(self) -> dict[str, Any]:
        keys = "heuristic best bound gap heuristic_from estimated limit fits".split()
        return {
            **{key: getattr(self, key) for key in keys},
            "status": self.status.value,
            "buffers": [buffer.to_json() for buffer in self.buffers],
            "peak": self.peak and self.peak.to_json(),
            "faults": [fault.to_json() for fault in self.faults],
            "reordered": self.reordered and self.reordered.to_json(),
        }


@dataclass(frozen=True)
class Pipelined:
    """What unscheduled IR will need under Triton's schedule, rings included."""

    memory: OnChipMemory
    fits: bool
    compiled: MemoryResult | None = None
    """The analysis of Triton's build. Without it, `memory` is estimated."""

    def to_json(self) -> dict[str, Any]:
        advice = [one.to_json() for one in self.compiled.advice] if self.compiled else []
        facts = {"fits": self.fits, "estimated": not self.compiled, "advice": advice}
        return asdict(self.memory) | facts


@dataclass(frozen=True, kw_only=True)
class MemoryResult:
    shared: Space | None = None
    """`None` only if the analysis was skipped."""
    tmem: Space | None = None
    skipped: str | None = None
    points: tuple[ProgramPoint, ...] = ()
    """What the buffers' `live` ranges count."""
    gpu: str = ""
    occupancy: Occupancy | None = None
    fits: tuple[tuple[str, bool], ...] = ()
    """For each known GPU, whether it has room for these totals."""
    advice: tuple[Advice, ...] = ()
    """Where the kernel does not fit, the least changes of its sizes that do; the best first."""
    pipelined: Pipelined | None = None
    """Where the IR is still to be pipelined, and that changes its totals."""
    notes: tuple[str, ...] = ()

    @property
    def as_launched(self) -> MemoryResult:
        return (self.pipelined and self.pipelined.compiled) or self

    @property
    def spaces(self) -> dict[str, Space]:
        """Those of "shared" and "tmem" that the kernel has."""
        both = {"shared": self.shared, "tmem": self.tmem}
        return {label: space for label, space in both.items() if space}

    def to_json(self) -> dict[str, Any]:
        if self.shared is None:
            empty = dict.fromkeys(("heuristic", "best", "bound", "reordered"))
            status = {"status": Status.SKIPPED.value, "reason": self.skipped}
            return {"shared": {**empty, **status, "buffers": []}, "tmem": None}
        return {
            "shared": self.shared.to_json() | {"notes": list(self.notes)},
            "tmem": self.tmem and self.tmem.to_json(),
            "occupancy": self.occupancy and asdict(self.occupancy),
            "fits": dict(self.fits),
            "advice": [one.to_json() for one in self.advice],
            "pipelined": self.pipelined and self.pipelined.to_json(),
        }
