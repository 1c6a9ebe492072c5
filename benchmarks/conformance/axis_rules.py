"""The copied axis-info rules against Triton's own tests and, if installed, against Triton.

The installed compiler is asked about each pointer and mask in the corpus cases of its version.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from corpus import Case, argument_parser, cases

from ttsolve.compiler.axis_probe import read_claims
from ttsolve.compiler.installed import triton_version
from ttsolve.heuristics.axis import AxisInfo, infer_axis_info
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import parse_splits, read_text
from ttsolve.solver.axis.accesses import accesses_of

LEAST_AGREEMENT = 0.99
_FIGURES = re.compile(r"(contiguity|divisibility|constancy)(?::| =) \[([\d, ]+)\]", re.IGNORECASE)
_CONSTANT = re.compile(r"constant_value = (-?\d+|<none>)")


def expectations(text: str) -> Iterator[tuple[int, dict[str, object]]]:
    """A comment that gives figures speaks of the next line of IR."""
    lines = text.splitlines()
    for number, line in enumerate(lines):
        if not re.search(r"// *(CHECK|expected-remark)", line):
            continue
        wanted: dict[str, object] = {
            name.lower(): tuple(map(int, figures.split(",")))
            for name, figures in _FIGURES.findall(line)
        }
        if constant := _CONSTANT.search(line):
            wanted["constant"] = None if constant[1] == "<none>" else int(constant[1])
        if wanted:
            later = (n for n in range(number, len(lines)) if lines[n].partition("//")[0].strip())
            yield next(later) + 1, wanted


def check_tests(path: Path, rules: str) -> bool:
    text, found = read_text(path), dict[int, list[AxisInfo]]()
    for module in parse_splits(text, str(path)):
        if isinstance(module, InputError):
            print(f"  {module}")
            continue
        claims = infer_axis_info(module, rules)
        found |= {op.line: [claims.of(v) for v in op.results] for op in module.op.walk()}
    met = total = 0
    for line, wanted in expectations(text):
        total += 1
        results = found.get(line, [])
        if any(all(getattr(info, name) == wanted[name] for name in wanted) for info in results):
            met += 1
        else:
            print(f"  {path.name}:{line}: {results}, not {wanted}")
    print(f"{rules}: {met} of {total} expectations met")
    return met == total > 0


def check_corpus(chosen: list[Case]) -> bool:
    agreed = total = 0
    for case in chosen:
        for stage in ("before", "final"):
            module = case.module(stage)
            accesses = [each for f in module.functions if f.is_public for each in accesses_of(f)]
            values = list(dict.fromkeys(v for a in accesses for v in (a.pointer, a.mask) if v))
            by_rules = infer_axis_info(module, case.rules)
            for value, claim in read_claims(module, values).items():
                total += 1
                if claim.axes == by_rules.of(value).axes:
                    agreed += 1
                else:
                    print(f"  {case.name} {stage} {value}: {by_rules.of(value)}, not {claim}")
    print(f"Triton {triton_version()}: {agreed} of {total} pointers and masks agree")
    return agreed >= LEAST_AGREEMENT * total


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    tests = sorted((arguments.data / "triton-tests").glob("*/test-alignment.mlir"))
    passed = [check_tests(path, path.parent.name) for path in tests]
    if own := [case for case in cases(arguments) if case.record["triton"] == triton_version()]:
        passed.append(check_corpus(own))
    return not (passed and all(passed))


if __name__ == "__main__":
    sys.exit(main())
