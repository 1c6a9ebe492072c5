"""Verdict, overflow flag and strongest fact on the axis cases, and the claims of each rule set.

With Triton installed, the claims read from it are compared with the recorded ones too.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ttsolve.analyses.axis import analyze_axis
from ttsolve.compiler.installed import triton_version
from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.files import read_modules
from ttsolve.options import Options

RECORDED = {"2022": "2022 rules", "3.4": "3.4.0", "3.6": "3.6.0", "3.9": "3.9.0"}


def analysed(path: Path, version: str | None = None, **choices: Any) -> tuple[dict[str, Any], str]:
    options = Options(value="%v", use_triton=bool(version), **choices)
    result = analyze_axis(kernels_of(read_modules(path)[0], options, Metadata(version))[0], options)
    return result.claims[0].to_json(), result.claimed_by


def misses(path: Path, expected: dict[str, Any]) -> Iterator[str]:
    found, _ = analysed(path, claim=json.dumps(expected["claim"]))
    wanted = {
        "verdict": "proved" if expected["claim_holds"] else "refuted",
        "overflow_only": expected["needs_signed_overflow"],
        "strongest": expected["truth"],
        "strongest_is_exact": True,
    }
    yield from (
        f"{key} {found[key]}, not {value}" for key, value in wanted.items() if found[key] != value
    )
    runs = [(name, analysed(path, rules=rules)[0]) for rules, name in RECORDED.items()]
    if (version := triton_version()) in expected["claims"]:
        found, claimed_by = analysed(path, version)
        if claimed_by != f"Triton {version}":
            yield "the installed Triton was not asked"
        runs.append((version, found))
    for name, found in runs:
        recorded = expected["claims"][name]
        if found["claim"] != {field: recorded[field] for field in FIELDS}:
            yield f"{name} claims {found['claim']}, not {recorded}"
        elif found["verdict"] != ("proved" if recorded["holds"] else "refuted"):
            yield f"the claim of {name} is {found['verdict']}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds axis-cases/")
    folder = parser.parse_args().data / "axis-cases"
    cases = json.loads((folder / "expected.json").read_text())
    wrong = set()
    for name, expected in cases.items():
        for miss in misses(folder / f"{name}.ttir", expected):
            print(f"{name}: {miss}")
            wrong.add(name)
    print(f"{len(cases) - len(wrong)} of {len(cases)} cases right (Triton: {triton_version()})")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
