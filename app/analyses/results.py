"""The results of analysing kernels, as plain data, and the JSON document made from them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole

if TYPE_CHECKING:
    from ttsolve.analyses.axis import AxisResult
    from ttsolve.analyses.memory import MemoryResult
    from ttsolve.analyses.schedule import ScheduleResult
    from ttsolve.solver.machine.gpu import Gpu

SCHEMA = 1


@dataclass(frozen=True, kw_only=True)
class KernelReport:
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
    notes: tuple[str, ...] = ()
    unknown_ops: tuple[str, ...] = ()
    schedule: ScheduleResult | None = None
    memory: MemoryResult | None = None
    axis: AxisResult | None = None
    errors: tuple[InputError, ...] = ()

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {
            "file": self.file,
            "name": self.name,
            "target": self.target,
            "rules": self.rules,
            "rules_from": self.rules_from,
            "stage": self.stage,
            "num_stages": self.num_stages,
            "gpu": {
                "name": self.gpu.name,
                "version": self.gpu.version,
                "calibrated": self.gpu.calibrated,
            },
            "smem_limit": self.smem_limit,
            "notes": list(self.notes),
            "unknown_ops": list(self.unknown_ops),
        }
        for part in (self.schedule, self.memory, self.axis):
            document |= part.to_json() if part else {}
        return document

    def __repr__(self) -> str:
        return f"<KernelReport of {self.name} in {self.file}>"

    def __str__(self) -> str:
        return str(Report((self,)))

    def _repr_html_(self) -> str:
        return Report((self,))._repr_html_()


@dataclass(frozen=True)
class Report:
    kernels: tuple[KernelReport, ...] = ()
    errors: tuple[InputError, ...] = ()
    """Those of the kernels too."""
    interrupted: bool = False

    @staticmethod
    def of(parts: Iterable[Report], interrupted: bool = False) -> Report:
        parts = list(parts)
        kernels = tuple(kernel for part in parts for kernel in part.kernels)
        return Report(kernels, tuple(error for part in parts for error in part.errors), interrupted)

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

    def save_html(self, path: str | Path) -> None:
        """Write the self-contained page that `--html` writes."""
        from ttsolve.reports import html

        write_whole(path, html.page(self))

    def __repr__(self) -> str:
        return f"<Report: {len(self.kernels)} kernels, {len(self.errors)} errors>"

    def __str__(self) -> str:
        """What the command line prints."""
        from ttsolve.reports import terminal

        output = terminal.console()
        with output.capture() as captured:
            for kernel in self.kernels:
                output.print(*terminal.render(kernel), "", sep="\n")
        lines = [line.rstrip() for line in captured.get().splitlines()]
        return "\n".join([*lines, *(f"error: {error}" for error in self.errors)]).rstrip()

    def _repr_html_(self) -> str:
        from ttsolve.reports import html

        return html.fragment(self)
