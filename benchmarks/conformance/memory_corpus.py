"""Shared and tensor memory against the corpus.

From `final`: the totals and offsets that `ttsolve memory` reports, and how fast it proves the best
packing. From `allocated`, with the offsets taken out: what the copied allocators give. With
--ask, only the cases of the installed Triton's version are run, and that Triton is asked.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

from corpus import Case, argument_parser, cases

from ttsolve.analyses.memory import MemoryResult, analyze_memory
from ttsolve.compiler.installed import triton_version
from ttsolve.heuristics.memory.buffers import FunctionBuffers
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.core import Module
from ttsolve.options import Options
from ttsolve.solver.memory.packing import pack
from ttsolve.solver.status import Limit, Status

WRITTEN = (
    "allocation.offset allocation.size tensor_memory_col_offset tensor_memory_row_offset "
    "ttg.shared ttg.tensor_memory_size"
).split()


def analysed(module: Module, case: Case, ask: bool) -> MemoryResult:
    options = Options(rules=case.rules, use_triton=ask, reorder=False)
    return analyze_memory(kernels_of(module, options)[0], options)


def totals(result: MemoryResult) -> tuple[int, int]:
    return result.shared.heuristic, result.tmem.heuristic if result.tmem else 0


def places(result: MemoryResult) -> list[tuple[int, int, int]]:
    buffers = [buffer for space in result.spaces.values() for buffer in space.buffers]
    return [(buffer.offset, buffer.half, buffer.size) for buffer in buffers]


def proved_in_a_second(result: MemoryResult) -> bool:
    """From nothing: Triton's packing is not given as a start."""
    started = time.process_time()
    answers = [pack(space.problem, Limit(1.0)) for space in result.spaces.values()]
    is_quick = time.process_time() - started < 1
    return is_quick and all(answer.status == Status.OPTIMAL for answer in answers)


def checks(case: Case, ask: bool, saving: list[int]) -> Iterator[tuple[str, bool]]:
    expected = case.record["shared"], case.record["tmem"]
    final = analysed(case.module("final"), case, ask)
    yield "totals from final IR", totals(final) == expected
    yield "no fault reported", not any(space.faults for space in final.spaces.values())
    if ask:
        yield "nothing estimated", not any(space.estimated for space in final.spaces.values())
        computed = analysed(case.module("final"), case, False)
        yield "computed sizes and offsets equal the asked", places(computed) == places(final)
        return
    yield "best packing proved in 1 s", proved_in_a_second(final)
    saving.append(final.shared.heuristic - final.shared.best)
    module = case.module("allocated")
    written = analysed(module, case, False)
    yield "offsets from final IR", places(final) == places(written)
    kernel = next(function for function in module.functions if function.is_public)
    placed = sum("allocation.offset" in op.attrs for op in kernel.op.walk())
    for op in module.op.walk():
        for name in WRITTEN:
            op.set_attr(name, None)
    stripped = analysed(module, case, False)
    yield (
        "offsets and totals from allocated IR without them",
        (places(stripped), totals(stripped)) == (places(written), expected)
        and len(FunctionBuffers(kernel, case.rules).shared) == placed,
    )


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--ask", action="store_true", help="ask the installed Triton")
    arguments = parser.parse_args()
    chosen = cases(arguments)
    if arguments.ask:
        chosen = [case for case in chosen if case.record["triton"] == triton_version()]
    passed: Counter[str] = Counter()
    saving: list[int] = []
    with tempfile.TemporaryDirectory() as os.environ["TTSOLVE_CACHE_DIR"]:
        for case in chosen:
            for check, holds in checks(case, arguments.ask, saving):
                passed[check] += holds
                if not holds:
                    print(f"MISS {case.name}: {check}")
    for check, count in passed.items():
        print(f"{check}: {count} of {len(chosen)}")
    if saving:
        print(f"Triton's packing is the best on {saving.count(0)}; largest gap {max(saving)} bytes")
    return not chosen or any(count < len(chosen) for count in passed.values())


if __name__ == "__main__":
    sys.exit(main())
