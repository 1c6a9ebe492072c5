"""Are hidden facts found again? Each kernel of the corpus loses what Triton knew of its integers.

An access in a loop that gets narrower by that must be given needs that win the width back.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections import Counter

from corpus import argument_parser, cases

from ttsolve.analyses.widening import Widenings
from ttsolve.heuristics.axis import infer_axis_info
from ttsolve.inputs.kernel import Kernel, kernels_of
from ttsolve.ir.types import is_integer
from ttsolve.options import Options
from ttsolve.solver.axis.accesses import Access, accesses_of
from ttsolve.solver.axis.needs import ops_in_loops
from ttsolve.solver.axis.widening import vector_of, widest

LEAST_FOUND = 0.9


def widths(kernel: Kernel) -> dict[Access, int]:
    claims, repeated = infer_axis_info(kernel.module, kernel.rules), ops_in_loops(kernel.function)
    accesses = (access for access in accesses_of(kernel.function) if access.op in repeated)
    return {a: vector_of(a, claims.of, widest(a)).width for a in accesses if widest(a) > 1}


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--stage", choices=("before", "final", "allocated"), default="before")
    arguments = parser.parse_args()
    counts, seconds = Counter[str](), []
    for case in cases(arguments):
        options = Options(rules=case.rules, deterministic=True)
        kernel = kernels_of(case.module(arguments.stage), options)[0]
        known = widths(kernel)
        for argument in kernel.function.args:
            if is_integer(argument.type):
                argument.set_attr("tt.divisibility", None)
        lost = {a: known[a] for a, width in widths(kernel).items() if width < known[a]}
        if not lost:
            continue
        started = time.process_time()
        claims = infer_axis_info(kernel.module, kernel.rules)
        found, doubts = Widenings(kernel, claims).by_facts(options)
        seconds.append(time.process_time() - started)
        for access, width in lost.items():
            same = (w for w in found if (w.op, w.source) == (access.op.name, access.op.source))
            if best := next((each for each in same if each.possible >= width), None):
                counts["found"] += 1
                counts["confirmed by Triton"] += bool(best.confirmed_by)
                counts["barring overflow"] += best.barring_overflow
                counts["given other assumptions"] += bool(best.provided)
            else:
                counts["missed"] += 1
                print(f"{case.name} {access.op.source}: missed {doubts[:1]}", flush=True)
    print(f"accesses that got narrower: {dict(counts)}")
    print(
        f"CPU seconds for {len(seconds)} kernels: median {statistics.median(seconds):.2f}, "
        f"most {max(seconds):.1f}"
    )
    return counts["found"] < LEAST_FOUND * (counts["found"] + counts["missed"])


if __name__ == "__main__":
    sys.exit(main())
