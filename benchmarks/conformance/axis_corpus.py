"""How many of the corpus's pointer and mask claims are decided, how fast, and which are false."""

from __future__ import annotations

import statistics
import sys
import time
from collections import Counter

from corpus import argument_parser, cases

from ttsolve.analyses.axis import analyze_axis
from ttsolve.inputs.kernel import kernels_of
from ttsolve.options import Options

LEAST_DECIDED = 0.98


def main() -> int:
    parser = argument_parser(__doc__)
    stages = ("before", "scheduled", "final", "allocated")
    parser.add_argument("--stage", choices=stages, default=stages[0])
    arguments = parser.parse_args()
    verdicts, faults, seconds = Counter[str](), Counter[str](), []
    for case in cases(arguments):
        options = Options(rules=case.rules, use_triton=False, deterministic=True)
        kernel = kernels_of(case.module(arguments.stage), options)[0]
        started = time.process_time()
        result = analyze_axis(kernel, options)
        seconds.append(time.process_time() - started)
        for claim in result.claims:
            verdicts[claim.verdict] += 1
            text = claim.reason
            if (fault := claim.fault) and fault.cause:
                text = f"{fault.cause.kind}; trigger: {fault.trigger}; effect: {fault.effect}"
                faults[text] += 1
            if text and not claim.overflow_only:
                print(f"{case.name} {claim.value} {claim.verdict}: {text}", flush=True)
    for text, count in faults.most_common():
        print(f"{count:6} {text}")
    decided = 1 - verdicts["unknown"] / verdicts.total()
    print(f"{dict(verdicts)}: {decided:.2%} of {verdicts.total()} claims decided")
    print(
        f"CPU seconds for {len(seconds)} kernels: median {statistics.median(seconds):.2f}, "
        f"most {max(seconds):.1f}, total {sum(seconds):.0f}"
    )
    return decided < LEAST_DECIDED


if __name__ == "__main__":
    sys.exit(main())
