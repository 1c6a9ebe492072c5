"""The results as users get them: able to show themselves as text and as a page."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ttsolve.analyses.results import BatchResult, KernelResult
from ttsolve.ir.files import write_whole
from ttsolve.reports.words import printable


@dataclass(frozen=True, kw_only=True)
class KernelReport(KernelResult):
    def __repr__(self) -> str:
        return f"<KernelReport of {self.name} in {self.file}>"

    def __str__(self) -> str:
        return str(Report((self,)))

    def _repr_html_(self) -> str:
        return Report((self,))._repr_html_()


@dataclass(frozen=True)
class Report(BatchResult):
    kernels: tuple[KernelReport, ...] = ()

    @staticmethod
    def of(parts: Iterable[Report], interrupted: bool = False) -> Report:
        parts = list(parts)
        kernels = tuple(kernel for part in parts for kernel in part.kernels)
        return Report(kernels, tuple(error for part in parts for error in part.errors), interrupted)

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
            terminal.print_kernels(output, self.kernels)
        lines = [line.rstrip() for line in captured.get().splitlines()]
        return "\n".join(
            [*lines, *(printable(f"error: {error}") for error in self.errors)]
        ).rstrip()

    def _repr_html_(self) -> str:
        from ttsolve.reports import html

        return html.fragment(self)
