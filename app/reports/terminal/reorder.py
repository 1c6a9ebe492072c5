"""What moving ops would save, as detail lines of the memory report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING

from rich.text import Text

from ttsolve.ir.locations import Source

if TYPE_CHECKING:
    from ttsolve.solver.memory.moves import MovedOp, Reordered

_SHOWN = 3


def render(
    result: Reordered, heuristic: int, unit: Callable[[int], str], verbose: bool = False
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
    shown = moves if verbose or count == _SHOWN + 1 else moves[:_SHOWN]
    yield from (Text(f"  {_describe(move, unit)}") for move in shown)
    if count > len(shown):
        yield Text(f"  and {count - len(shown)} more (--verbose)", "dim")
    if result.hazard:
        yield Text(f"  not applied: {result.hazard}", "yellow")
    else:
        yield Text("  `ttsolve run --apply` performs this", "dim")


def _describe(move: MovedOp, unit: Callable[[int], str]) -> str:
    verb = "sink" if move.sinks else "hoist"
    return (
        f"{verb} the {unit(move.size)} {move.op} of {_place(move.source)} "
        f"to before the {move.before_op} of {_place(move.before_source)}"
    )


def _place(source: Source) -> str:
    return f"{PurePath(source.file).name}:{source.line}"
