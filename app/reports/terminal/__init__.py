"""The terminal report: a few lines for each kernel, and a table of them all.

The views import the results' types only for checking, so that showing one loads no other solver.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ttsolve.analyses.results import BatchResult, KernelResult
from ttsolve.options import ANALYSES
from ttsolve.reports.printing import TextConsole
from ttsolve.reports.terminal import axis, memory, schedule

_WIDTH_OF_A_PIPE = 120


def console(stderr: bool = False) -> Console:
    """Names and paths from the IR are printed as they are, never read as markup."""
    output = TextConsole(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = _WIDTH_OF_A_PIPE
    return output


def print_kernel(kernel: KernelResult, verbose: bool = False, stderr: bool = False) -> None:
    output = console(stderr)
    for part in render(kernel, verbose):
        _print_trimmed(output, part)
    output.print()


def _print_trimmed(output: Console, part: RenderableType) -> None:
    """Rich pads every line to the width of its table, which clutters a log."""
    for line in output.render_lines(part, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        output.print(text, soft_wrap=True)


def render(kernel: KernelResult, verbose: bool = False) -> Iterator[RenderableType]:
    yield Text.assemble((kernel.name, "bold"), "  ", (kernel.file, "dim"))
    facts = [kernel.gpu.label, f"rules {kernel.rules} (from {kernel.rules_from})"]
    facts += [num_stages_of(kernel), f"{kernel.stage} IR"]
    lines: list[RenderableType] = [Text(", ".join(facts), "dim")]
    lines += schedule.render_faults(kernel.schedule, verbose) if kernel.schedule else ()
    if kernel.shared_mismatch:
        lines.append(Text(f"mismatch: {kernel.shared_mismatch}", "red"))
    lines += [Text(f"note: {note}", "yellow") for note in kernel.notes]
    if kernel.unknown_ops:
        unknown = ", ".join(kernel.unknown_ops)
        lines.append(Text(f"note: assumed to touch all memory, being unknown: {unknown}", "yellow"))
    lines += axis.render_widenings(kernel.axis) if kernel.axis else ()
    lines += schedule.render(kernel.schedule, verbose) if kernel.schedule else ()
    lines += memory.render(kernel.memory, verbose) if kernel.memory else ()
    lines += axis.render(kernel.axis, verbose) if kernel.axis else ()
    for line in lines:
        yield Padding(line, (0, 0, 0, 2), expand=False)


def num_stages_of(kernel: KernelResult) -> str:
    likely = kernel.schedule.likely_num_stages if kernel.schedule else None
    if not kernel.num_stages_guessed:
        return f"num_stages {kernel.num_stages}"
    if likely or kernel.num_stages_from == "inferred":
        return f"num_stages {likely or kernel.num_stages} (guessed from the IR)"
    return f"num_stages {kernel.num_stages} (assumed)"


def print_summary(report: BatchResult) -> None:
    """One row for each kernel: how far Triton is from the optimum in each analysis."""
    table = Table(box=None, header_style="dim", pad_edge=False)
    shown = [name for name in ANALYSES if any(getattr(kernel, name) for kernel in report.kernels)]
    for heading in ("kernel", *shown):
        table.add_column(heading, overflow="fold")
    names = Counter(kernel.name for kernel in report.kernels)
    files = Counter(PurePath(kernel.file).name for kernel in report.kernels)
    for kernel in report.kernels:
        file = PurePath(kernel.file).name
        where = f" ({file if files[file] == 1 else kernel.file})" if names[kernel.name] > 1 else ""
        cells = (_summary(kernel, name) for name in shown)
        table.add_row(Text.assemble(kernel.name, (where, "dim")), *cells)
    _print_trimmed(console(), table)


def _summary(kernel: KernelResult, analysis: str) -> Text:
    if analysis == "schedule" and kernel.schedule:
        return schedule.summary(kernel.schedule)
    if analysis == "memory" and kernel.memory:
        return memory.summary(kernel.memory).append(
            "; unlike the metadata" * bool(kernel.shared_mismatch), "red"
        )
    if analysis == "axis" and kernel.axis:
        return axis.summary(kernel.axis)
    return Text("error", "red")
