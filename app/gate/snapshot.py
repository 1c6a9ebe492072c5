"""What is kept of a kernel, to compare it with a later build: plain data, as in a baseline."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from ttsolve.ir.files import is_ir_name
from ttsolve.ir.locations import Source
from ttsolve.ir.types import Type

GAP_KINDS = ("cycles", "shared", "tmem")
ANALYSIS_OF = {
    "cycles": "schedule",
    "launch": "schedule",
    "pipelined shared": "schedule",
    "pipelined tmem": "schedule",
    "pipelining": "schedule",
    "schedule fault": "schedule",
    "recorded shared": "memory",
    "shared": "memory",
    "tmem": "memory",
    "fault": "memory",
    "axis": "axis",
    "width": "axis",
}
"""For each kind of figure or finding, what `--only` calls the analysis that gives it."""


@dataclass(frozen=True)
class Figure:
    """What Triton's heuristic comes to. Less is better."""

    value: int
    estimated: bool = False
    """By ttsolve's copy of Triton's rules and not read from the file or asked of Triton."""
    estimate: int | None = None
    """What the copied rules give, where `value` was asked of Triton."""
    of_final: int | None = None
    """The cycles of the loops as recovered from final IR, which also show what later passes did."""
    recovered: bool = False
    """Whether `value` is that too, for want of the unscheduled IR."""


@dataclass(frozen=True, kw_only=True)
class Placed:
    name: str = ""
    """The Python variable."""
    where: str = ""
    """`kernels.py:18`; empty if the IR has no locations."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.where})" if self.name and self.where else self.where


class _PlacedFields(TypedDict):
    name: str
    where: str


def place_of(source: Source) -> _PlacedFields:
    """Folders differ between machines, and IR lines between builds."""
    file = Path(source.file.replace("\\", "/"))
    where = "" if is_ir_name(file) or " " in file.name else f"{file.name}:{source.line}"
    return {"name": source.name or "", "where": where}


def tile_of(type_: Type) -> str:
    return "x".join([*map(str, type_.shape), str(type_.scalar)])


@dataclass(frozen=True, kw_only=True)
class BufferRecord(Placed):
    space: str
    cause: str
    tile: str
    slots: int
    size: int
    offset: int | None = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class Load(Placed):
    """A load in a loop."""

    tile: str
    ahead: int
    """Iterations. For a load that is not `observed`, its `tt.latency`."""
    slots: int
    observed: bool
    """Read from final IR, and not derived from Triton's rules."""
    reason: str = ""
    """Why those rules pipeline it, or do not."""
    waited_early: int = 0
    """By how many iterations a wait completes it before it is needed."""

    @property
    def is_pipelined(self) -> bool:
        return self.ahead > 0 or self.slots > 1


@dataclass(frozen=True, kw_only=True)
class DotRecord(Placed):
    """A dot in a loop of final IR."""

    op: str
    ahead: int
    """The stages that follow its own."""
    runs_on: bool
    """Whether later ops are issued before it is waited for."""


@dataclass(frozen=True, kw_only=True)
class StagedOp(Placed):
    op: str
    stage: int


@dataclass(frozen=True, kw_only=True)
class LoopRecord(Placed):
    stages: int
    interval: int
    """Modelled cycles between iterations, in a block that has the SM to itself."""
    unexpanded: str = ""
    """The cause and the cure, if it has rings but no pipeline."""
    ops: tuple[StagedOp, ...] = field(default=(), compare=False)
    """Of scheduled IR, in the order of the pipelined body."""


@dataclass(frozen=True, kw_only=True)
class AccessRecord(Placed):
    role: str
    bytes: int
    """What one thread moves in one instruction."""


@dataclass(frozen=True, kw_only=True)
class Finding(Placed):
    """Something that is wrong whatever the figures, or that could not be ruled out."""

    kind: str
    what: str
    """Free of SSA names and line numbers, so that it outlasts edits elsewhere."""
    proved: bool = True
    message: str = field(default="", compare=False)


@dataclass(frozen=True)
class GapRecord:
    heuristic: int
    best: int | None
    """`None` if Triton's schedule does not fit."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    path: str
    """Absolute in memory; in a baseline, relative to that file."""
    name: str
    variant: str
    """Tells apart the compilations of one function: target, warps, stages, tiles, arguments."""
    arguments: str = ""
    """`a_ptr: *f16:16, n: i32`: each with the multiple that Triton knew it to be."""
    triton: str = ""
    """The version that built it, if that is recorded."""
    rules: str
    analyses: tuple[str, ...]
    model: str = ""
    """What `cycles` was modelled under."""
    search: str = ""
    """What the gaps in cycles were measured under. Empty in a baseline of version 1."""
    loops: int = 0
    """How many loops `cycles` counts."""
    read_from: str = ""
    """Of the schedule: "compiled", "rules" or "nowhere". Empty in a baseline of version 1."""
    figures: dict[str, Figure] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    """In a baseline, these are accepted."""
    accepted_gaps: dict[str, GapRecord] = field(default_factory=dict)
    pipelines: tuple[LoopRecord, ...] = ()
    loads: tuple[Load, ...] = ()
    loads_if_final: tuple[Load, ...] = ()
    """For IR that may be unscheduled, or final with nothing pipelined: it looks the same."""
    dots: tuple[DotRecord, ...] = ()
    buffers: tuple[BufferRecord, ...] = ()
    accesses: tuple[AccessRecord, ...] = ()

    @property
    def signature(self) -> list[tuple[str, str, int]]:
        """The name, type and known multiple of each argument."""
        found = re.findall(r"([^ ]+): ([^:,]+)(?::(\d{1,18}))?", self.arguments)
        return [(name, kind, int(multiple or 1)) for name, kind, multiple in found]
