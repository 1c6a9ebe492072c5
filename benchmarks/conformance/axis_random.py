"""Verdicts on random kernels against brute force. Fails on any false verdict."""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))

from axis_oracle import RIGHT, compare, random_kernel

from ttsolve.solver.status import CheckFailed

MOST_UNKNOWN = 0.15
"""Many random kernels have premises that contradict each other, and then "unknown" is right."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", action="store_true", help="print each kernel")
    arguments = parser.parse_args()
    verdicts, features, wrong = Counter[str](), Counter[str](), 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        truth = random_kernel(seed)
        if arguments.show:
            print(truth.kernel.ir)
        try:
            outcomes = list(compare(truth))
        except CheckFailed as failure:
            outcomes = [f"internal error: {failure}"]
        features.update(truth.kernel.features)
        verdicts.update(outcome for outcome in outcomes if outcome in RIGHT)
        if faults := [outcome for outcome in outcomes if outcome not in RIGHT]:
            wrong += 1
            print(f"seed {seed}: {faults[0]}", flush=True)
    print(f"kernels with each feature: {dict(features.most_common())}")
    print(f"claims: {dict(verdicts.most_common())}")
    print(f"{wrong} of {arguments.count} kernels have a false verdict")
    print(f"{time.process_time():.0f} CPU seconds")
    return bool(wrong) or verdicts["unknown"] > MOST_UNKNOWN * verdicts.total()


if __name__ == "__main__":
    sys.exit(main())
