"""The memory analysis in the terminal: totals, what fills the peak, and what would help."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ttsolve.ir.locations import Source
from ttsolve.reports.fitting import advice_in_words, causes_at_peak
from ttsolve.reports.words import UNITS, Unit, in_bytes, place
from ttsolve.solver.status import Status

if TYPE_CHECKING:
    from ttsolve.solver.memory.moves import MovedOp, Reordered
    from ttsolve.solver.memory.results import BufferReport, LiveSet, MemoryResult, Space

_LABEL = 9
_SHOWN = 5
_MOVES_SHOWN = 3
_ORIGINS = {"read": "read from the file", "asked": "asked of Triton", "estimated": "estimated"}


def render(result: MemoryResult, verbose: bool = False) -> Iterator[RenderableType]:
    if result.skipped:
        yield _labelled("shared", Text(f"skipped: {result.skipped}", "dim"))
    for label, space in result.spaces.items():
        unit = UNITS[label]
        yield _labelled(label, _headline(space, unit))
        details = list(_details(space, unit, verbose))
        if space is result.shared:
            details += [*_room(result), *(Text(f"note: {note}", "yellow") for note in result.notes)]
        if not space.fits or verbose:
            details += (Text(line) for line in causes_at_peak(space, label))
        yield from (Padding(line, (0, 0, 0, _LABEL), expand=False) for line in details)
    for at, line in enumerate(advice_in_words(result.advice)):
        yield _labelled(
            "" if at else "to fit", Text(line, "green" if at < len(result.advice) else "dim")
        )


def summary(result: MemoryResult) -> Text:
    """A few words for the table of all kernels."""
    parts = [_verdict(space, UNITS[label]) for label, space in result.spaces.items()]
    return Text("; ").join(parts) if parts else Text("-", "dim")


def _verdict(space: Space, unit: Unit) -> Text:
    moved = space.reordered
    if space.faults:
        words, style = f"{len(space.faults)} fault{'s' * (len(space.faults) > 1)}", "red"
    elif not space.fits:
        words, style = "does not fit", "red"
    elif moved and moved.moves:
        words, style = f"{unit(moved.allocated)} if reordered", "yellow"
    elif space.gap:
        words, style = f"gap {unit(space.heuristic - space.best)}", "yellow"
    else:
        words, style = ("optimal", "green") if space.status == Status.OPTIMAL else ("unproved", "")
    return Text(f"{unit(space.heuristic)}, {words}", style)


def render_snapshot(label: str, space: Space, snapshot: LiveSet) -> Iterator[RenderableType]:
    unit = UNITS[label]
    yield _labelled(label, Text(f"{unit(snapshot.total)} live at {_where(snapshot)}"))
    if snapshot.buffers:
        table = _table([space.buffers[at] for at in snapshot.buffers], unit, placed=True)
        yield Padding(table, (0, 0, 0, _LABEL), expand=False)


def _labelled(label: str, text: Text) -> Text:
    return Text.assemble((label.ljust(_LABEL), "bold"), text)


def _headline(space: Space, unit: Unit) -> Text:
    origin = _ORIGINS[space.heuristic_from]
    if space.estimated and space.heuristic_from != "estimated":
        origin += "; some sizes estimated"
    text = Text.assemble(f"Triton {unit(space.heuristic)} ", (f"({origin})", "dim"), ", ")
    saving = space.heuristic - space.best
    if space.status != Status.OPTIMAL:
        proof = f"best found {unit(space.best)}, at least {unit(space.bound)} (out of time)"
        text.append(proof, "yellow")
    elif saving > 0:
        text.append(f"optimum {unit(space.best)}, gap {unit(saving)} ({space.gap:.1%})", "yellow")
    elif saving < 0:
        text.append(f"but a safe packing needs {unit(space.best)}", "red")
    else:
        text.append("optimal for these lifetimes", "green")
    return text


def _details(space: Space, unit: Unit, verbose: bool) -> Iterator[RenderableType]:
    for fault in space.faults if verbose else space.faults[:_SHOWN]:
        yield Text(f"fault: {fault.message}", "red")
    if not verbose and space.faults[_SHOWN:]:
        yield Text(f"and {len(space.faults) - _SHOWN} more faults (--verbose)", "red")
    if not space.fits:
        over = f"{unit(space.heuristic - space.limit)} over the limit of {unit(space.limit)}"
        yield Text(f"does not fit: {over}", "red")
    if space.peak:
        yield Text(f"peak {unit(space.peak.total)} at {_where(space.peak)}:")
        live = [space.buffers[at] for at in space.peak.buffers]
        shown = live if verbose or len(live) == _SHOWN + 1 else live[:_SHOWN]
        yield _table(shown, unit, rest=live[len(shown) :])
    if space.reordered and space.buffers:
        yield from render_moves(space.reordered, space.heuristic, unit, verbose)
    if verbose and space.buffers:
        yield Text("all buffers, in program order:")
        yield _table(space.buffers, unit, placed=True)


def render_moves(
    result: Reordered, heuristic: int, unit: Unit, verbose: bool = False
) -> Iterator[Text]:
    if not result.moves:
        if verbose:
            yield Text(f"no order of the ops needs less than {unit(result.bound)}", "dim")
        return
    count, saving = len(result.moves), heuristic - result.allocated
    line = Text(
        f"moving {count} op{'s' * (count != 1)} gives {unit(result.allocated)}, "
        f"{unit(saving)} ({saving / heuristic:.0%}) less",
        "green",
    )
    how = "confirmed by Triton's allocator" if result.confirmed else "estimated"
    cost = f"about {result.added_registers}" if result.added_registers else "no"
    yield line.append(f" ({how}; {cost} more registers a thread)", "dim")
    moves = sorted(result.moves, key=lambda move: -move.size)
    shown = moves if verbose or count == _MOVES_SHOWN + 1 else moves[:_MOVES_SHOWN]
    yield from (Text(f"  {_describe(move, unit)}") for move in shown)
    if count > len(shown):
        yield Text(f"  and {count - len(shown)} more (--verbose)", "dim")
    if result.may_be_gluon:
        yield Text("  in a Gluon kernel, which ttsolve never changes, move it in the source", "dim")
    elif result.hazard:
        yield Text(f"  not applied: {result.hazard}", "yellow")
    else:
        yield Text("  `ttsolve run --apply` performs this, unless it makes registers spill", "dim")


def _describe(move: MovedOp, unit: Unit) -> str:
    verb = "sink" if move.sinks else "hoist"
    return (
        f"{verb} the {unit(move.size)} {move.op} of {place(move.source)} "
        f"to before the {move.before_op} of {place(move.before_source)}"
    )


def _room(result: MemoryResult) -> Iterator[Text]:
    room = result.occupancy
    if room and room.blocks:
        words = f"up to {room.blocks} blocks per SM" if room.blocks > 1 else "1 block per SM"
        if room.bytes_to_next is None:
            words += f", limited by {room.limited_by}"
        else:
            words += f"; {in_bytes(room.bytes_to_next)} less would allow {room.blocks + 1}"
        yield Text(words)
    roomy, cramped = ([name for name, fits in result.fits if fits == one] for one in (True, False))
    if cramped:
        yield Text(f"fits {', '.join(roomy) or 'no known GPU'}; not {', '.join(cramped)}", "dim")


def _place(source: Source) -> str:
    return place(source) + (f" ({source.name})" if source.name else "")


def _where(snapshot: LiveSet) -> str:
    return f"{_place(snapshot.where.source)}, {snapshot.where.op}"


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
        cells.append(_place(buffer.source))
        if placed:
            cells.append(f"{buffer.live.start}-{buffer.live.stop}")
            places = ((buffer.offset, buffer.half), (buffer.best_offset, buffer.best_half))
            cells += [f"{offset}{' (second half)' * half}" for offset, half in places]
        table.add_row(*map(Text, cells))
    if rest:
        total = unit(sum(buffer.size for buffer in rest))
        table.add_row(total, "", f"{len(rest)} smaller buffers", style="dim")
    return table
