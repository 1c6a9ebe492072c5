"""What moving ops saves on the corpus, and whether the real allocator agrees.

Cases of the installed Triton's version are moved, printed and given to Triton. `--all` adds the
other versions, with ttsolve's copy of Triton's rules.
"""

import statistics
import sys
import time
from collections import Counter

from corpus import argument_parser, cases

from ttsolve.analyses.memory import analyze_memory
from ttsolve.compiler.installed import triton_version
from ttsolve.compiler.trial import Build, trial_allocate, trial_lower
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.rewrite.moves import apply_moves
from ttsolve.ir.target import Target
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options

LARGE_SAVING = 0.05
EXPECTED_LARGE_SAVINGS = {"3.9.0": 26}


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--all", action="store_true", help="cases of every version")
    arguments = parser.parse_args()
    options = Options(use_triton=False, deterministic=True)
    counts: dict[str, Counter[str]] = {}
    seconds, misses = [], 0
    for case in cases(arguments):
        version = case.record["triton"]
        is_installed = version == triton_version()
        if not (is_installed or arguments.all):
            continue
        kernel = kernels_of(case.module("final"), options, Metadata(version))[0]
        start = time.process_time()
        spaces = analyze_memory(kernel, options).spaces
        seconds.append(time.process_time() - start)
        totals = {name: space.reordered.allocated for name, space in spaces.items()}
        if moves := [one.move for space in spaces.values() for one in space.reordered.moves]:
            apply_moves(kernel.function, moves)
            if is_installed:
                text, build = print_module(kernel.module), Build(Target.cuda(case.record["sm"]))
                trial_lower(text, build)
                real = trial_allocate(text, build)
                totals = {name: getattr(real, name) for name in spaces}
        count = counts.setdefault(version, Counter())
        count["cases"] += 1
        for name, space in spaces.items():
            result, own = space.reordered, case.record[name]
            if not result.bound <= result.best <= result.allocated == totals[name] <= own:
                print(f"{case.name}: {name} is {own}, then {totals[name]}; expected {result}")
                misses += 1
            count[f"{name} smaller"] += totals[name] < own
            count[f"{name} 5% smaller"] += totals[name] < own and totals[name] <= own * (
                1 - LARGE_SAVING
            )
            count["not proved optimal"] += result.status != "optimal"
            count["not safe to apply"] += result.hazard is not None
    for version, count in counts.items():
        origin = "real allocator" if version == triton_version() else "estimated"
        print(f"{version} ({origin}):", ", ".join(f"{n} {what}" for what, n in count.items()))
        if arguments.every == 1 and not arguments.match:
            misses += count["shared 5% smaller"] < EXPECTED_LARGE_SAVINGS.get(version, 0)
    if not seconds:
        sys.exit("the corpus has no case for the installed Triton; try --all")
    print(f"memory analysis: median {statistics.median(seconds):.3f} s, most {max(seconds):.2f} s")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
