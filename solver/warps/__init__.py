"""Whether a kernel is written for its number of warps, so that no other may be tried."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from ttsolve.ir import effects
from ttsolve.ir.core import Module
from ttsolve.solver.warps.exchanges import unordered_access

_THREAD_REGISTERS = re.compile(r"%n?(tid|warpid|laneid)|\b(bar|barrier|shfl|vote|elect)\.")
_ASKS = re.compile(r"^[^#\n]*(num_?warps|num_threads)", re.IGNORECASE)


def why_warps_stay(ttir: Module, read_source: Callable[[str], str | None]) -> str | None:
    """`read_source` gives a Python file's text, if it is at hand."""
    return next(_reasons(ttir, read_source), None)


def _reasons(ttir: Module, read_source: Callable[[str], str | None]) -> Iterator[str]:
    for op in ttir.op.walk():
        if "tt.warp_specialize" in op.attrs:
            yield f"the loop at {op.source} is warp-specialised"
        if _THREAD_REGISTERS.search(str(op.attrs.get("asm_string", ""))):
            yield f"the assembly at {op.source} speaks of threads"
    yield from _asks_in_python(ttir, read_source)
    for function in ttir.functions:
        if function.is_public and (access := unordered_access(function)):
            verb = "overwrite" if effects.writes_global(access) else "read"
            unordered = "with no barrier between (tl.debug_barrier)"
            yield f"{access.source} may {verb} what another thread stores, {unordered}"


def _asks_in_python(ttir: Module, read_source: Callable[[str], str | None]) -> Iterator[str]:
    """The number is a constant by the time there is IR, so only the source shows the question."""
    lines: dict[str, set[int]] = defaultdict(set)
    for op in ttir.op.walk():
        if source := op.origin.locations.source(op.loc):
            lines[source.file].add(source.line)
    for file, used in lines.items():
        text = (read_source(file) or "").splitlines()
        for number in _of_functions_with(text, used):
            if _ASKS.search(text[number - 1]):
                yield f"{file}:{number} uses their number"


def _of_functions_with(text: list[str], used: set[int]) -> Iterator[int]:
    """The line numbers from each such `def` to the last of its lines that gave an op."""
    starts = [number for number, line in enumerate(text, 1) if re.match(r"\s*def ", line)]
    for start, stop in zip(starts, [*starts[1:], len(text) + 1], strict=False):
        yield from range(start, max((n for n in used if start <= n < stop), default=0) + 1)
