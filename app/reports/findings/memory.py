"""Kernels that do not fit, with every cure that is known; and memory that could be saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ttsolve.ir.locations import Source
from ttsolve.reports.findings import schedule
from ttsolve.reports.findings.finding import (
    WHY,
    KernelFinding,
    Statement,
    Topic,
    abridged,
    alternatives,
    under,
)
from ttsolve.reports.fitting import causes_at_peak, caveat_on
from ttsolve.reports.words import MEMORIES, UNITS, Unit, counted, in_bytes, place, some_of
from ttsolve.solver.status import Status

if TYPE_CHECKING:
    from ttsolve.analyses.results import KernelResult
    from ttsolve.solver.memory.moves import Reordered
    from ttsolve.solver.memory.results import BufferReport, MemoryResult, Space

_MOVES_SHOWN = 3
_KINDS_SHOWN = 4
_BUFFERS_SHOWN = 5
_UNEXPLAINED = 0.1
_ORIGINS = {"read": "read from the file", "asked": "asked of Triton", "estimated": "estimated"}


def findings(kernel: KernelResult) -> Iterator[KernelFinding]:
    if too_large := _too_large(kernel):
        yield too_large
    if kernel.shared_mismatch:
        yield KernelFinding(Topic.UNDECIDED, "memory", kernel.shared_mismatch, weight=1)
    for label, space in _spaces(kernel).items():
        for fault in space.faults:
            headline = f"{fault.kind} in {MEMORIES[label]}: {fault.message}"
            yield KernelFinding(Topic.FAULT, "memory", headline, source=fault.where.source)
        if space.status is not Status.OPTIMAL:
            yield KernelFinding(
                Topic.UNDECIDED, "memory", f"{MEMORIES[label]}: {verdict(label, space)}"
            )
        moved = space.reordered
        if moved and moved.moves and label not in _cured_by_moves(kernel):
            saved = space.heuristic - moved.allocated
            headline = (
                f"moving {counted(len(moved.moves), 'op')} saves {UNITS[label](saved)} of "
                f"{MEMORIES[label]} ({saved / space.heuristic:.0%})"
            )
            fix = alternatives([way_to_moves(kernel, moved, UNITS[label])])
            yield KernelFinding(
                Topic.SMALLER, "memory", headline, (*fix,), None, saved / space.heuristic
            )


def _spaces(kernel: KernelResult) -> dict[str, Space]:
    """None where the rings are missing from them."""
    memory = kernel.memory and kernel.memory.as_launched
    return memory.spaces if memory and not memory.pipelined else {}


def totals(kernel: KernelResult) -> tuple[dict[str, int], bool]:
    """What a launch asks of each memory, and whether that is only estimated by the model."""
    if kernel.memory and (pipelined := kernel.memory.pipelined):
        return vars(pipelined.memory), not pipelined.compiled
    if spaces := _spaces(kernel):
        return {label: space.heuristic for label, space in spaces.items()}, False
    own = kernel.schedule and kernel.schedule.tritons_build
    return ({"shared": own.shared, "tmem": own.tmem}, own.estimated) if own else ({}, False)


def limits_of(kernel: KernelResult) -> dict[str, int]:
    return {"shared": kernel.smem_limit, "tmem": kernel.gpu.tmem_columns}


def _too_large(kernel: KernelResult) -> KernelFinding | None:
    result, limits = kernel.schedule, limits_of(kernel)
    taken, estimated = totals(kernel)
    over = {label: total for label, total in taken.items() if total > limits[label]}
    needs = [
        f"{'about ' * estimated}{UNITS[label](total)} of {MEMORIES[label]}, "
        f"{UNITS[label](total - limits[label])} over the limit of {UNITS[label](limits[label])}"
        for label, total in over.items()
    ]
    if needs:
        once = "once pipelined, " * bool(kernel.memory and kernel.memory.pipelined)
        headline = f"{once}it needs {'; and '.join(needs)}"
    elif result and not (result.heuristic_allowed or result.decided_faults):
        headline = schedule.verdict(result)
    else:
        return None
    fixes = [*alternatives(_cures(kernel))]
    why = under(WHY, _causes(kernel, list(over)))
    weight = max((total / max(limits[label], 1) for label, total in over.items()), default=0)
    return KernelFinding(Topic.TOO_LARGE, "memory", headline, (*fixes, *why), weight=weight)


def _cures(kernel: KernelResult) -> Iterator[list[Statement]]:
    result, spaces = kernel.schedule, _spaces(kernel)
    if result and not result.heuristic_allowed:
        yield schedule.way_to_best(kernel, result)
    if result and result.options and not result.options.heuristic:
        yield schedule.way_to_options(result.options)
    if cures := [
        way_to_moves(kernel, moved, UNITS[label])
        for label, moved in _cured_by_moves(kernel).items()
    ]:
        yield list(dict.fromkeys(said for cure in cures for said in cure))
    advice = kernel.memory.as_launched.advice if kernel.memory and spaces else ()
    is_scheduled = result and result.status is not Status.SKIPPED
    if not (is_scheduled or any(one.confirmed for one in advice)):
        yield list(_shorter_rings(spaces))
    for one in advice:
        yield [Statement(str(one)), *[Statement(caveat_on(advice))] * (one is advice[-1])]


def _cured_by_moves(kernel: KernelResult) -> dict[str, Reordered]:
    """The moves for each memory that overflows, if together they make the kernel fit."""
    full = {label: space for label, space in _spaces(kernel).items() if not space.fits}
    cured = {
        label: space.reordered
        for label, space in full.items()
        if space.reordered and space.reordered.allocated <= space.limit
    }
    return cured if len(cured) == len(full) else {}


def _shorter_rings(spaces: dict[str, Space]) -> Iterator[Statement]:
    if [label for label, space in spaces.items() if not space.fits] != ["shared"]:
        return
    space = spaces["shared"]
    rings = [one for one in _live_at_peak(space) if one.slots > 1 and "load" in one.cause]
    if space.heuristic - sum(one.size - one.size // one.slots for one in rings) <= space.limit:
        yield Statement(
            f"fewer slots, as with a smaller num_stages, should fit: the loads' rings take "
            f"{in_bytes(_size(rings))}"
        )


def _live_at_peak(space: Space) -> list[BufferReport]:
    return [space.buffers[at] for at in (space.peak.buffers if space.peak else ())]


def _causes(kernel: KernelResult, full: Sequence[str]) -> Iterator[str]:
    result, spaces = kernel.schedule, _spaces(kernel)
    for label in (label for label in full if label in spaces):
        yield from causes_at_peak(spaces[label], label)
        yield from _at_peak(spaces[label], UNITS[label])
    if result and result.status is not Status.SKIPPED and result.best is None:
        yield schedule.verdict(result)
        yield from result.conflict if not spaces else ()
    peers = kernel.memory.as_launched.fits if kernel.memory and spaces else ()
    if kernel.memory and len({fits for _, fits in peers}) > 1:
        yield gpus_that_fit(kernel.memory.as_launched)


def _at_peak(space: Space, unit: Unit) -> Iterator[str]:
    """Buffers of one kind share a line, so that many small ones cannot hide their sum."""
    kinds: dict[tuple[str, str], list[BufferReport]] = {}
    for buffer in _live_at_peak(space):
        kinds.setdefault((buffer.holds, buffer.cause), []).append(buffer)
    groups = sorted(kinds.values(), key=lambda group: -_size(group))
    shown = groups if len(groups) == _KINDS_SHOWN + 1 else groups[:_KINDS_SHOWN]
    for group in shown:
        first, places = group[0], some_of(named_place(buffer.source) for buffer in group)
        what = ", ".join(filter(None, (first.holds, first.cause)))
        each = f" in {len(group)} buffers" * (len(group) > 1)
        yield f"{unit(_size(group))}{each}: {what}, at {places}"
    if rest := [buffer for group in groups[len(shown) :] for buffer in group]:
        yield f"{unit(_size(rest))} in {counted(len(rest), 'other buffer')}"


def largest_at_peak(space: Space) -> tuple[list[BufferReport], list[BufferReport]]:
    """Enough buffers to explain nearly all of the peak, and the others."""
    live, shown = _live_at_peak(space), _BUFFERS_SHOWN
    while _size(live[shown:]) > _UNEXPLAINED * _size(live) or len(live) == shown + 1:
        shown += 1
    return live[:shown], live[shown:]


def _size(buffers: Sequence[BufferReport]) -> int:
    return sum(buffer.size for buffer in buffers)


def named_place(source: Source) -> str:
    return place(source) + (f" ({source.name})" if source.name else "")


def way_to_moves(kernel: KernelResult, result: Reordered, unit: Unit) -> list[Statement]:
    if result.may_be_gluon:
        how = Statement("in a Gluon kernel, which ttsolve never changes, move it in the source")
    elif result.hazard:
        how = Statement(f"not applied: {result.hazard}")
    else:
        how = schedule.apply_command(kernel)
    return [how, *moves_in_words(result, unit)]


def moves_in_words(result: Reordered, unit: Unit) -> list[Statement]:
    origin = "confirmed by Triton's allocator" if result.confirmed else "estimated"
    cost = f"about {result.added_registers}" if result.added_registers else "no"
    proviso = ", unless registers then spill" * bool(result.added_registers)
    taken = (
        f"takes {unit(result.allocated)} ({origin}) and {cost} more registers a thread{proviso}:"
    )
    moves = sorted(result.moves, key=lambda move: -move.size)
    told = Counter(
        f"{'sink' if move.sinks else 'hoist'} the {unit(move.size)} {move.op} of "
        f"{place(move.source)} to before the {move.before_op} of {place(move.before_source)}"
        for move in moves
    )
    lines = (text + f" ({count} times)" * (count > 1) for text, count in told.items())
    return [Statement(taken), *abridged(lines, _MOVES_SHOWN)]


def verdict(label: str, space: Space) -> str:
    unit, origin = UNITS[label], _ORIGINS[space.heuristic_from]
    if space.estimated and space.heuristic_from != "estimated":
        origin += "; some sizes estimated"
    words = f"Triton {unit(space.heuristic)} ({origin}), "
    words += f"over the limit of {unit(space.limit)}, " * (not space.fits)
    saving = space.heuristic - space.best
    if space.status is not Status.OPTIMAL:
        return f"{words}best found {unit(space.best)}, at least {unit(space.bound)} (out of time)"
    if saving > 0:
        return f"{words}optimum {unit(space.best)}, gap {unit(saving)} ({space.gap:.1%})"
    if saving < 0:
        return f"{words}but a safe packing needs {unit(space.best)}"
    return f"{words}optimal for these lifetimes"


def once_pipelined(kernel: KernelResult) -> str | None:
    """For unscheduled IR, whose own buffers are not all that it will need."""
    if not (kernel.memory and kernel.memory.pipelined and kernel.memory.shared):
        return None
    written = in_bytes(kernel.memory.shared.heuristic)
    if kernel.memory.pipelined.compiled:
        return f"as Triton pipelines it, rings included; the IR as written holds {written}"
    return f"{_taken(kernel)} once pipelined; the {written} of the IR as written lack the rings"


def blocks_per_sm(kernel: KernelResult) -> str | None:
    """The schedule's figure where there is one, since that also counts registers and the grid."""
    room = kernel.memory and kernel.memory.as_launched.occupancy
    if not (room and room.blocks and _spaces(kernel)):
        return None
    own = kernel.schedule and kernel.schedule.tritons_build
    if own and kernel.schedule and kernel.schedule.heuristic and 0 < own.blocks < room.blocks:
        blocks = counted(own.blocks, "block")
        return f"{blocks} per SM in the model, which less shared memory would not raise"
    words = f"{'up to ' * (room.blocks > 1)}{counted(room.blocks, 'block')} per SM"
    if room.bytes_to_next is None:
        return f"{words}, limited by {room.limited_by}"
    return f"{words}; {in_bytes(room.bytes_to_next)} less would allow another"


def gpus_that_fit(result: MemoryResult) -> str:
    roomy, cramped = ([name for name, fits in result.fits if fits == one] for one in (True, False))
    if not (roomy and cramped):
        return f"fits {'every' if roomy else 'no'} known GPU" if result.fits else ""
    return f"fits {', '.join(roomy)}; not {', '.join(cramped)}"


def _taken(kernel: KernelResult) -> str:
    taken, estimated = totals(kernel)
    sizes = (UNITS[label](total) for label, total in taken.items() if total or label == "shared")
    return "about " * estimated + " and ".join(sizes)


def standing(kernel: KernelResult) -> str:
    if not kernel.memory:
        return ""
    if kernel.memory.skipped:
        return f"memory skipped: {kernel.memory.skipped}"
    gaps = (
        f" ({UNITS[label](space.heuristic - space.best)} over the best packing)"
        for label, space in _spaces(kernel).items()
        if space.gap > 0
    )
    once = " once pipelined" * bool(kernel.memory.pipelined)
    return f"takes {_taken(kernel)}{once}{''.join(gaps)}"


def notes(result: MemoryResult | None) -> Sequence[str]:
    if result is None:
        return ()
    # The first says that the rings are missing.
    return result.notes[1:] if result.pipelined else result.notes
