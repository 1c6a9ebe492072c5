"""Run the CHECK lines of Triton's latency and loop-schedule tests against the copied passes.

Needs Triton 3.9, whose wheel holds LLVM's FileCheck.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import assign_latencies, given_latencies, num_stages_of
from ttsolve.heuristics.schedule.stages import schedule_loop, write_stages
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_op

FILECHECK = Path(find_spec("triton").origin).with_name("FileCheck")
KNOWN_MISSES = {
    "@backwards_prop_existing": "stages inside a warp-specialised partition are not derived",
}


def run_assign_latencies(body: LoopBody, copies: Copies) -> None:
    latencies = assign_latencies(body, num_stages_of(body.loop, 3), copies)
    for op in body.ops:
        op.set_attr("tt.latency", latencies.of.get(op))
        op.set_attr("tt.self_latency", latencies.self_of.get(op))


def run_schedule_loops(body: LoopBody, copies: Copies) -> None:
    latencies = given_latencies(body)
    if stages := schedule_loop(body, latencies, copies.switches):
        write_stages(stages)
    for op in body.ops:
        kept = op.name.startswith("ttng.tc_gen5") and not copies.switches.self_latency
        op.set_attr("tt.latency", latencies.of.get(op) if kept else None)


PASSES = {
    "pipeline-assign-latencies.mlir": run_assign_latencies,
    "pipeline-schedule-loop.mlir": run_schedule_loops,
}


def output_of(text: str, rules: str, run) -> str:
    module = parse_module(text)
    copies = Copies(module, rules, several_mmas=True)
    for function in module.functions:
        for loop in loops_of(function):
            run(LoopBody(loop), copies)
    return re.sub(r"//.*", "", print_op(module.op))


def failure(checks: str, output: str) -> str | None:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(checks)
        file.flush()
        command = [FILECHECK, file.name]
        result = subprocess.run(command, input=output, capture_output=True, text=True)
    return (result.stdout + result.stderr).splitlines()[0] if result.returncode else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds triton-tests/")
    tests = parser.parse_args().data / "triton-tests"
    missed = 0
    for rules in ("2025-05", "3.6"):
        for name, run in PASSES.items():
            parts = re.split(r"(?m)^// -----$", (tests / rules / name).read_text())
            results = []
            for part in parts:
                output = output_of(part, rules, run)
                for checks in re.split(r"(?=// CHECK-LABEL)", part)[1:]:
                    label = checks.splitlines()[0].split(":", 1)[1].strip()
                    function = output[output.index(label) :].split("tt.func", 2)
                    own = "tt.func".join(function[: 2 if label.startswith("tt.func") else 1])
                    results.append(cause := failure(checks, own))
                    if cause:
                        print(f"  {label}: {KNOWN_MISSES.get(label, cause)}")
                        missed += label not in KNOWN_MISSES
            print(f"{rules}/{name}: {results.count(None)} of {len(results)} functions")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
