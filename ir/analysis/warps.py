"""Whether a kernel is written for its number of warps, so that no other may be tried."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.core import Module, Op, Value

_THREAD_REGISTERS = re.compile(r"%n?(tid|warpid|laneid)|\b(bar|barrier|shfl|vote|elect)\.")
_ASKS = re.compile(r"^[^#\n]*(num_?warps|num_threads)", re.IGNORECASE)
_EXCHANGES = ops.DOTS | {"tt.reduce", "tt.scan"}
"""Their results wait for what other threads have loaded."""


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
        if load := unordered_load(function.op):
            unordered = "with no barrier between (tl.debug_barrier)"
            yield f"{load.source} may read what another thread stores, {unordered}"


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


def unordered_load(function: Op) -> Op | None:
    """One that no barrier sets apart from a store to the same tensor.

    Which thread holds an element depends on the warps and the widths, so it works by luck.
    """
    stores: dict[Op, Hazards] = {}
    loads: set[Op] = set()
    for op, loop in _with_second_iterations(function):
        if effects.of(op).synchronises is effects.Sync.BLOCK:
            stores.clear()
            loads.clear()
        elif op.name in _EXCHANGES:
            loads.clear()
        elif op.name in ops.LOADS:
            address = op.operands[0]
            # Each iteration of an update in place has a tile of its own.
            is_fresh = loop is not None and _changes_in(loop, address)
            others = (x for at, x in stores.items() if not (is_fresh and at.operands[0] is address))
            if any(each.may_read_own_writes(op) for each in others):
                return op
            loads.add(op)
        elif op.name == "tt.store":
            written = stores[op] = Hazards(op)
            others_loads = (load for load in loads if load.operands[0] is not op.operands[0])
            if late := [*filter(written.may_read_own_writes, others_loads)]:
                return min(late, key=lambda load: load.source.line)
    return None


def _with_second_iterations(outer: Op) -> Iterator[tuple[Op, Op | None]]:
    """Each op in the order of the text, and each loop's once more, beside that loop."""
    for op in outer.children():
        yield op, None
        yield from _with_second_iterations(op)
        if op.name in ("scf.for", "scf.while"):
            yield from ((inner, op) for inner in op.walk())


def _changes_in(loop: Op, value: Value) -> bool:
    found = [value]
    for each in found:
        if each.op is None and each.home.region.op is loop:
            return True
        found += set(each.op.operands if each.op else _first_value(each)).difference(found)
    return False


def _first_value(argument: Value) -> list[Value]:
    """Of what an inner loop carries. Its counter is left out, since the ranges may overlap."""
    loop = argument.home.region.op
    if loop.name == "scf.for" and argument.index:
        return [loop.operands[2 + argument.index]]
    return []
