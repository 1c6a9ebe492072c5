"""Run the race checker on the corpus's final IR, and on copies with one fault planted in each."""

from __future__ import annotations

import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from corpus import argument_parser, cases

from ttsolve.ir.files import read_text
from ttsolve.solver.schedule.races import findings_of

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))

from planted_faults import mutants, verdict

KNOWN_FAULTS = re.compile(
    r"wy_dqkg\.gdn128-128x64-w4s3\.sm90"
    r"|fused_chunk_fwd_kernel\.fused128-128-w4s4\.sm100"
    r"|3\.[49]\.0/.*fused_chunk_bwd_kernel\.fused128-w4s4\.sm100"
    r"|3\.[46]\.0/.*h_blockdim64\.(delta256-64-w8s4|gdn128-32-w4s3|gdn128-64-w8s4)\.sm100"
)
"""docs/races.md explains each."""


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--plant", action="store_true", help="also damage each clean case")
    arguments = parser.parse_args()
    verdicts: Counter[str] = Counter()
    tried: Counter[str] = Counter()
    caught: Counter[str] = Counter()
    seconds, surprises = [], 0
    for case in cases(arguments):
        function, start = case.module("final").functions[0], time.process_time()
        outcome = verdict(function, case.rules)
        seconds.append(time.process_time() - start)
        verdicts[outcome] += 1
        surprises += (outcome == "fault") != bool(KNOWN_FAULTS.search(case.name))
        if outcome != "clean":
            print(f"{outcome}: {case.name}: {findings_of(function, case.rules)[0].message}")
        elif arguments.plant:
            for label, line, result in mutants(read_text(case.path("final")), case.rules):
                tried[label] += 1
                caught[label] += result == "fault"
                if result != "fault":
                    print(f"{result} after '{label}': {case.name}:{line}")
    slow = sum(each > 0.3 for each in seconds)
    print(dict(verdicts), f"{surprises} not as documented")
    print(
        f"median {statistics.median(seconds):.3f} s, most {max(seconds):.2f} s, {slow} over 0.3 s"
    )
    for label, count in tried.items():
        print(f"{caught[label]} of {count} caught: {label}")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
