"""Hold the block barriers that the race checker counts on against those that Triton really adds."""

from __future__ import annotations

import gzip
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from corpus import argument_parser, cases
from triton._C.libtriton import llvm
from triton.backends.compiler import GPUTarget

from ttsolve.ir.text.parser import parse_module
from ttsolve.solver.schedule.races.actions import action_of
from ttsolve.solver.schedule.races.flow import Flow
from ttsolve.solver.schedule.races.membar import Membar

BARRIER = re.compile(
    r"(?:nvvm\.barrier|bar\.warp\.sync|bar(?:rier)?\.(?:cta\.)?sync).* loc\((#\w+)\)$"
)


class Lowered(Exception):
    """Carries the LLVM dialect out of the compiler, before LLVM merges barriers."""


def lines_with_barriers(text: str, capability: int) -> set[int]:
    def stop(module: Any, context: Any) -> None:
        raise Lowered(module.str())

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(llvm, "to_module", stop):
        path = Path(folder, "kernel.ttgir")
        path.write_text(text)
        try:
            triton.compile(str(path), target=GPUTarget("cuda", capability, 32))
        except Lowered as lowered:
            output = str(lowered)
    line_of = dict(re.findall(r'(?m)^(#\w+) = loc\("[^"]*":(\d+)', output))
    found = (BARRIER.search(line) for line in output.splitlines())
    return {int(line_of[each[1]]) for each in found if each and each[1] in line_of}


def without_locations(text: str) -> str:
    """Each op is then located at its own line."""
    text = re.sub(r"(?m)^#loc.*", "", text)
    return re.sub(r" loc\((?:[^()]|\([^()]*\))*\)", "", text)


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    tally: Counter[str] = Counter()
    for case in cases(arguments):
        if case.record["triton"] != triton.__version__:
            continue
        text = without_locations(gzip.decompress(case.path("final").read_bytes()).decode())
        real = lines_with_barriers(text, case.record["sm"])
        for function in parse_module(text).functions:
            membar = Membar(function, Flow(function), case.rules)
            for op in sorted(membar.before | membar.after, key=lambda op: op.line):
                if op.name == "ttg.warp_specialize":
                    continue
                is_there = op.line in real or (op in membar.after and op.line + 1 in real)
                tally["confirmed" if is_there else "elsewhere"] += 1
                if not is_there:
                    print(f"{case.name}:{op.line}: no barrier at {op.name}")
            expected = {op.line for op in membar.before | membar.after}
            for op in function.walk():
                if action_of(op) and op.line in real - expected:
                    tally[f"not counted on: {op.name}"] += 1
    print(*(f"{count} {label}" for label, count in tally.most_common()), sep="\n")
    return int(tally["elsewhere"] > 0.05 * tally["confirmed"])


if __name__ == "__main__":
    sys.exit(main())
