"""The terminal report: a few lines for each kernel, and a table of them all."""

from __future__ import annotations

import importlib
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from ttsolve.options import ANALYSES
from ttsolve.results import KernelReport, Report

_WIDTH_OF_A_PIPE = 120


def console(stderr: bool = False) -> Console:
    """Names and paths from the IR are printed as they are, never read as markup."""
    output = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = _WIDTH_OF_A_PIPE
    return output


def print_kernel(kernel: KernelReport, verbose: bool = False, stderr: bool = False) -> None:
    output = console(stderr)
    for line in render(kernel, verbose):
        output.print(line)
    output.print()


def render(kernel: KernelReport, verbose: bool = False) -> Iterator[RenderableType]:
    yield Text.assemble((kernel.name, "bold"), "  ", (kernel.file, "dim"))
    gpu = kernel.gpu.name + ("" if kernel.gpu.calibrated else " (uncalibrated)")
    facts = [gpu, f"rules {kernel.rules} (from {kernel.rules_from})"]
    facts += [f"num_stages {kernel.num_stages}", f"{kernel.stage} IR"]
    lines: list[RenderableType] = [Text(", ".join(facts), "dim")]
    lines += [Text(f"note: {note}", "yellow") for note in kernel.notes]
    if kernel.unknown_ops:
        unknown = ", ".join(kernel.unknown_ops)
        lines.append(Text(f"note: assumed to touch all memory, being unknown: {unknown}", "yellow"))
    for name in ANALYSES:
        if part := getattr(kernel, name):
            module = importlib.import_module(f"ttsolve.reports.terminal_{name}")
            lines += module.render(part, verbose)
    for line in lines:
        yield Padding(line, (0, 0, 0, 2), expand=False)


def print_summary(report: Report) -> None:
    pass
