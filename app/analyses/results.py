"""The results of analysing kernels, as plain data, and the JSON document made from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ttsolve.ir.errors import InputError

if TYPE_CHECKING:
    from ttsolve.analyses.axis import AxisResult
    from ttsolve.analyses.memory import MemoryResult
    from ttsolve.analyses.schedule import ScheduleResult
    from ttsolve.solver.machine.gpu import Gpu

SCHEMA = 1


@dataclass(frozen=True, kw_only=True)
class KernelResult:
    """An analysis that was not asked for, or that ended in an error, is `None`."""

    file: str
    name: str
    target: str | None
    rules: str
    rules_from: str
    stage: str
    num_stages: int
    gpu: Gpu
    smem_limit: int
    num_stages_from: str = "default"
    """"option" or "metadata"; or else a guess: "inferred" from the IR, or "default"."""
    num_warps: int | None = None
    tiles: tuple[tuple[int, ...], ...] = ()
    """The shapes of its largest loads, which tell an autotuner's builds apart."""
    max_stages: int | None = None
    """The option, where it was given."""
    recorded_shared: int | None = None
    """`shared` in Triton's metadata, where that is of the build analysed."""
    notes: tuple[str, ...] = ()
    unknown_ops: tuple[str, ...] = ()
    schedule: ScheduleResult | None = None
    memory: MemoryResult | None = None
    axis: AxisResult | None = None
    errors: tuple[InputError, ...] = ()

    @property
    def num_stages_guessed(self) -> bool:
        return self.num_stages_from not in ("option", "metadata")

    @property
    def has_own_limit(self) -> bool:
        return self.smem_limit != self.gpu.shared_per_block

    @property
    def shared_mismatch(self) -> str | None:
        """Says so if the buffers that were found do not add up to what Triton recorded."""
        recorded = self.recorded_shared
        counted = self.schedule.counted_shared if self.schedule else None
        counted = self.memory.shared.heuristic if self.memory and self.memory.shared else counted
        if recorded is None or counted in (None, recorded):
            return None
        return (
            f"Triton's metadata records {recorded:,} bytes of shared memory, but the buffers found "
            f"in this IR take {counted:,}: the launch uses Triton's figure"
        )

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {
            "file": self.file,
            "name": self.name,
            "target": self.target,
            "rules": self.rules,
            "rules_from": self.rules_from,
            "stage": self.stage,
            "num_stages": self.num_stages,
            "num_stages_from": self.num_stages_from,
            "num_warps": self.num_warps,
            "tiles": [list(shape) for shape in self.tiles],
            "recorded_shared": self.recorded_shared,
            "shared_mismatch": self.shared_mismatch,
            "gpu": {
                "name": self.gpu.name,
                "version": self.gpu.version,
                "calibrated": self.gpu.calibrated,
                "borrowed_from": self.gpu.timing_lender,
                **({"fitted_to": self.gpu.fitted_to} if self.gpu.fitted_to else {}),
            },
            "smem_limit": self.smem_limit,
            "notes": list(self.notes),
            "unknown_ops": list(self.unknown_ops),
        }
        for part in (self.schedule, self.memory, self.axis):
            document |= part.to_json() if part else {}
        return document


@dataclass(frozen=True)
class BatchResult:
    kernels: tuple[KernelResult, ...] = ()
    errors: tuple[InputError, ...] = ()
    """Those of the kernels too."""
    interrupted: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "errors": [
                {"file": error.file, "line": error.line, "message": str(error)}
                for error in self.errors
            ],
            "kernels": [kernel.to_json() for kernel in self.kernels],
            "interrupted": self.interrupted,
        }
