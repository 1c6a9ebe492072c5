"""Time the search of ops and roles to its proof on the corpus's attention kernels, without Triton.

Also holds each answer against its bounds. One that is not proved counts as infinitely slow.
"""

from __future__ import annotations

import math
import re
import statistics
import sys
import time
from collections import defaultdict

from corpus import argument_parser, cases

from ttsolve.analyses.schedule import op_comparison
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.options import Options
from ttsolve.solver.schedule.bounds import bounds_of
from ttsolve.solver.status import Status

_ATTENTION = re.compile("attn|flash_|nsa")


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--time-limit", type=float, default=10)
    arguments = parser.parse_args()
    every, arguments.every = arguments.every, 1
    limit = arguments.time_limit
    options = Options(search=("roles",), time_limit=limit, deterministic=True, use_triton=False)
    seconds, below_bounds = defaultdict(list), 0
    for case in [x for x in cases(arguments) if _ATTENTION.search(x.name.split(".")[3])][::every]:
        metadata = Metadata(case.record["triton"], num_stages=case.record["num_stages"])
        (kernel,) = kernels_of(case.module("before"), options, metadata)
        started = time.process_time()
        try:
            outcome = op_comparison(kernel, options).outcome(must_change=True)
        except Declined as cause:
            print(f"{case.name}: declined: {cause}", flush=True)
            continue
        spent = time.process_time() - started
        print(f"{case.name}: {outcome.status.value} in {spent:.1f} s", flush=True)
        is_proved = outcome.status in (Status.OPTIMAL, Status.INFEASIBLE)
        for group in ("all", f"sm_{case.record['sm']}"):
            seconds[group].append(spent if is_proved else math.inf)
        for body in outcome.optimum.bodies.values() if outcome.optimum else ():
            below_bounds += body.interval < bounds_of(body.model).of_one_consumer
    for group, own in sorted(seconds.items()):
        proved, median = sum(map(math.isfinite, own)), statistics.median(own)
        print(f"{group}: {proved} of {len(own)} proved; median {median:.1f} s of CPU time")
    print(f"{below_bounds} intervals are below their bounds")
    return int(below_bounds > 0)


if __name__ == "__main__":
    sys.exit(main())
