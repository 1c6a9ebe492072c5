"""With the installed Triton, on the example kernels and with no GPU:

- a replay that changes nothing must give Triton's own PTX, line information aside;
- replaying a saved plan is timed beside a plain compilation, in alternation; the least CPU time
  of each counts.

Exits with 1 if any PTX differs.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import triton

import ttsolve
from ttsolve.analyses.schedule import model_of
from ttsolve.compiler.hooks import intercepted
from ttsolve.inputs.in_memory import from_compiled
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_module
from ttsolve.live.plans import KernelPlan, save_plans
from ttsolve.live.replay import key_of

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))

from regenerate import EXAMPLES, compile_example


class RoundTrip:
    """Both halves of the passes end in ttsolve's reader and printer."""

    def unscheduled(self, kernel):
        return self.final(kernel.text)

    def final(self, text):
        return print_module(parse_modules(text, "round trip")[0])

    def metadata(self):
        return {}


def instructions(kernel):
    code = kernel.asm["ptx"].partition(".section")[0]
    lines = (line.partition("//")[0].strip() for line in code.splitlines())
    return [line for line in lines if line and not re.match(r"\.loc\s|\$L__tmp", line)]


def cpu_seconds(work):
    """Of this process and of ptxas: on a busy machine, steadier than the clock."""

    def now():
        return time.process_time() + os.times().children_user + os.times().children_system

    start = now()
    work()
    return now() - start


def save_tritons_own(example, file):
    """A plan that spells out Triton's schedule, so that both sides compile the same code."""
    with intercepted(lambda request: request.unscheduled(), ""):
        found = compile_example(example)
    options = ttsolve.Options()
    model = model_of(from_compiled(compile_example(example), options, found.text), options)
    loops = tuple(model.plan(index, values) for index, values in enumerate(model.heuristic))
    save_plans(file, [KernelPlan(key_of(found), loops)])
    return True


def save_solved(example, file):
    options = ttsolve.Options(max_stages=5)
    with ttsolve.session(options, save_plan=file, verbosity=0) as session:
        compile_example(example)
    return session.outcomes[0].action == "planned"


def side_by_side(example, plan, rounds):
    def replay():
        with ttsolve.session(options, plan=plan, strict=True, verbosity=0) as session:
            compile_example(example)
        assert [outcome.action for outcome in session.outcomes] == ["replayed"]

    options = ttsolve.Options(smem_limit=2**20)  # some examples overflow on purpose
    pairs = [
        (cpu_seconds(lambda: compile_example(example)), cpu_seconds(replay)) for _ in range(rounds)
    ]
    return [min(column) for column in zip(*pairs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="0 compares only the PTX")
    parser.add_argument(
        "--solved", action="store_true", help="replay the solver's plans, which give other code"
    )
    arguments = parser.parse_args()
    differing = []
    for name, example in EXAMPLES.items():
        plain = compile_example(example)
        with intercepted(lambda request: request.edited(RoundTrip(), str(time.time())), ""):
            if instructions(compile_example(example)) != instructions(plain):
                differing.append(name)
    print(f"Triton {triton.__version__}: {len(EXAMPLES)} kernels, PTX differs: {differing}")
    triton.knobs.compilation.always_compile = True
    totals = [0.0, 0.0]
    for name, example in EXAMPLES.items() if arguments.rounds else ():
        with tempfile.TemporaryDirectory() as folder:
            plan = Path(folder, "plan.json")
            if (save_solved if arguments.solved else save_tritons_own)(example, plan):
                plain, replayed = side_by_side(example, plan, arguments.rounds)
                totals = [totals[0] + plain, totals[1] + replayed]
                print(f"{name}: {plain:.2f} s plain, {replayed / plain:.3f}x replayed", flush=True)
    if totals[0]:
        print(f"in all: {totals[1] / totals[0]:.3f}x")
    sys.exit(1 if differing else 0)


if __name__ == "__main__":
    main()
