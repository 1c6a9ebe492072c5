"""Reduce the false claims of the examples and the corpus, and judge each test on its own.

A test must have at most 25 ops, parse in the installed Triton, and be refuted when it is read back.
A script's kernel must compile to one in which a vector access rests on a false claim.
"""

from __future__ import annotations

import runpy
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from corpus import argument_parser, cases

import ttsolve
from ttsolve.compiler.installed import triton_rules
from ttsolve.compiler.passes import Backend
from ttsolve.ir.files import read_modules
from ttsolve.ir.target import Target
from ttsolve.solver.axis.results import ReducedTest

MOST_OPS = 25
EXAMPLES = Path(__file__).parents[2] / "examples" / "axis_faults.py"


def faults_of(test: ReducedTest, rules: str) -> list[str]:
    if not test.file:
        return [str(test.note)]
    (module,) = read_modules(test.file)
    ops = sum(1 for function in module.functions for _ in function.walk())
    faults = [f"{ops} ops"] * (ops > MOST_OPS)
    try:
        Backend(Target.cuda(90), {}).parse(Path(test.file).read_text())
    except RuntimeError:
        faults.append("Triton does not parse it")
    (again,) = ttsolve.analyze(test.file, ttsolve.Options(rules=rules), only="axis").kernels
    remarked = (claim for claim in again.axis.claims if claim.line in module.remarks)
    faults += ["it is not refuted"] * (not any(each.verdict == "refuted" for each in remarked))
    if test.script and rules == triton_rules():
        kernel = runpy.run_path(test.script)["kernel"]
        types = dict.fromkeys(kernel.arg_names, "i32") | {"table": "*i8", "out": "*i8"}
        jit = ttsolve.Jit(kernel, types, target="sm_90", compile_options={"num_warps": 1})
        found = ttsolve.analyze(jit, only="axis").kernels[0].axis.faults
        shows = any(claim.fault.effect == "access" for claim in found)
        faults += ["no access of its script rests on a false claim"] * (not shows)
    return faults


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--out", help="keep the tests in this folder")
    parser.add_argument("--stage", choices=("before", "final"), default="before")
    arguments, example = parser.parse_args(), runpy.run_path(str(EXAMPLES))
    inputs = [(kernel, None) for kernel in example["kernels"]()]
    if (arguments.data / "corpus").is_dir():
        inputs += ((case.path(arguments.stage), case.rules) for case in cases(arguments))
    sizes, scripts, failed = defaultdict(list), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for source, rules in inputs:
            options = ttsolve.Options(
                reduce=arguments.out or folder, rules=rules, use_triton=not rules
            )
            (kernel,) = ttsolve.analyze(source, options, only="axis").kernels
            kinds = {c.fault.cause.kind for c in kernel.axis.claims if c.fault and c.fault.cause}
            for test in (test for test in kernel.axis.reduced if test.kind in kinds):
                sizes[test.kind].append(test.ops or 0)
                scripts += bool(test.script)
                if faults := faults_of(test, kernel.rules):
                    failed += 1
                    print(f"{kernel.file}: {test.kind}: {', '.join(faults)}", flush=True)
    for kind, counts in sizes.items():
        print(f"{len(counts):4} of {kind}: {min(counts)} to {max(counts)} ops")
    total = sum(map(len, sizes.values()))
    print(f"{total - failed} of {total} tests pass, {scripts} with a script")
    print(f"{time.process_time():.0f} CPU seconds")
    return bool(failed or not total)


if __name__ == "__main__":
    sys.exit(main())
