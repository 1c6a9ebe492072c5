"""The figures of the memory analysis in the terminal: totals, and what fills the peak."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ttsolve.reports.findings import memory
from ttsolve.reports.findings.memory import named_place
from ttsolve.reports.fitting import causes_at_peak
from ttsolve.reports.terminal.layout import section
from ttsolve.reports.words import UNITS, Unit

if TYPE_CHECKING:
    from ttsolve.analyses.results import KernelResult
    from ttsolve.solver.memory.results import BufferReport, LiveSet, MemoryResult, Space


def render(kernel: KernelResult, result: MemoryResult, verbose: bool) -> Iterator[RenderableType]:
    if result.skipped:
        yield from section("shared", f"skipped: {result.skipped}")
    if pipelined := memory.once_pipelined(kernel):
        yield from section("memory", pipelined)
    result = result.as_launched
    for label, space in result.spaces.items():
        details = list(_details(label, space, verbose))
        if space is result.shared and not result.pipelined:
            room = memory.blocks_per_sm(kernel), memory.gpus_that_fit(result)
            details += (Text(line) for line in room if line)
        yield from section(label, memory.verdict(label, space), details)


def render_snapshot(label: str, space: Space, snapshot: LiveSet) -> Iterator[RenderableType]:
    unit, live = UNITS[label], [space.buffers[at] for at in snapshot.buffers]
    headline = f"{unit(snapshot.total)} live at {_where(snapshot)}"
    yield from section(label, headline, [_table(live, unit, placed=True)] if live else [])


def _details(label: str, space: Space, verbose: bool) -> Iterator[RenderableType]:
    unit, moved = UNITS[label], space.reordered
    if space.peak:
        yield Text(f"peak {unit(space.peak.total)} at {_where(space.peak)}:")
        shown, rest = memory.largest_at_peak(space)
        yield _table([*shown, *rest], unit) if verbose else _table(shown, unit, rest=rest)
    if verbose and space.buffers:
        yield from (Text(line) for line in causes_at_peak(space, label) if space.fits)
        if moved and not moved.moves:
            yield Text(f"no order of the ops needs less than {unit(moved.bound)}", "dim")
        yield Text("all buffers, in program order:")
        yield _table(space.buffers, unit, placed=True)


def _where(snapshot: LiveSet) -> str:
    return f"{named_place(snapshot.where.source)}, {snapshot.where.op}"


def _table(
    buffers: Sequence[BufferReport],
    unit: Unit,
    placed: bool = False,
    rest: Sequence[BufferReport] = (),
) -> Table:
    table = Table(box=None, show_header=placed, header_style="dim", padding=(0, 0, 0, 2))
    table.add_column("size", justify="right", no_wrap=True)
    for title in ("holds", "cause", "source", *("live", "offset", "best") * placed):
        table.add_column(title, overflow="fold")
    for buffer in buffers:
        size = "~" * (buffer.size_from == "estimated") + unit(buffer.size)
        cells = [size, buffer.holds + ", 64 rows" * (buffer.rows == 64), buffer.cause]
        cells.append(named_place(buffer.source))
        if placed:
            cells.append(f"{buffer.live.start}-{buffer.live.stop}")
            places = ((buffer.offset, buffer.half), (buffer.best_offset, buffer.best_half))
            cells += [f"{offset}{' (second half)' * half}" for offset, half in places]
        table.add_row(*map(Text, cells))
    if rest:
        total = unit(sum(buffer.size for buffer in rest))
        table.add_row(total, "", f"{len(rest)} smaller buffers", style="dim")
    return table
