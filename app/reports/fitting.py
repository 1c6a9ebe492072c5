"""Why a kernel does not fit and what would, in the words that every view uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ttsolve.reports.words import MEMORIES, UNITS, place

if TYPE_CHECKING:
    from ttsolve.solver.memory.advice import Advice
    from ttsolve.solver.memory.results import Space

_CASTS = (
    *"arith.sitofp arith.uitofp arith.fptosi arith.fptoui arith.ext arith.trunc".split(),
    *"tt.fp_to_fp ttg.fp4_to_fp".split(),
)
_MOST_CAUSES = 3


def advice_in_words(advice: Sequence[Advice]) -> list[str]:
    """A line for each, and one on how far they can be trusted."""
    if not advice:
        return []
    return [str(advice[0]), *(f"or {one}" for one in advice[1:]), caveat_on(advice)]


def caveat_on(advice: Sequence[Advice]) -> str:
    if all(one.confirmed for one in advice):
        return "(confirmed by Triton's allocator; the launcher's grid may depend on the sizes)"
    return "(sizes estimated from the IR; `ttsolve run` names the constexprs and confirms them)"


def causes_at_peak(space: Space, label: str) -> list[str]:
    """The ops that give a dot's operand a buffer of its own."""
    lines = []
    for buffer in (space.buffers[at] for at in (space.peak.buffers if space.peak else ())):
        if op := buffer.filled_by:
            what = "cast" if op.op.startswith(_CASTS) else op.op
            lines.append(
                f"the {what} at {place(op.source)} puts the {buffer.cause} in {MEMORIES[label]}: "
                f"{UNITS[label](buffer.size)}"
            )
    return list(dict.fromkeys(lines))[:_MOST_CAUSES]
