"""Mutate IR at random. Each mutant must be analysed, or refused with a file and line, in time.

A mutant that parses is also printed, read again, analysed and reported.
"""

from __future__ import annotations

import argparse
import io
import os
import random
import re
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

from ttsolve.gate.survey import survey
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import ir_files_under, read_text
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_module
from ttsolve.options import ANALYSES, Options
from ttsolve.reports.terminal import print_kernel

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "ir"
CPU_SECONDS = 20
NUMBERS = ["0", "1", "2", "3", "7", "-1", "64", "256", "65536", "2147483647", "9" * 19, "1.5"]
VALUES = ["true", '"x"', "[]", "[1, 2, 3]", "{}", "i32", "-4", "dense<0>", "#ttg.shared_memory"]
ELEMENTS = ["i1", "i4", "i64", "f64", "index", "!tt.ptr<i8>", "!x.y"]
Mutation = Callable[[str, random.Random], str]


def replacing(pattern: str, others: list[str] | None = None) -> Mutation:
    """Replaces one match by one of `others`, or else by another match. Sometimes all like it."""

    def mutate(text: str, rng: random.Random) -> str:
        body = text.partition("\n#loc1 =")[0]
        found = list(re.finditer(pattern, body))
        if not found:
            return text
        # Rare spellings get as many turns as common ones.
        spelling = rng.choice(sorted({match[0] for match in found}))
        at = rng.choice([at for at, match in enumerate(found) if match[0] == spelling])
        nearby = found[max(at - 30, 0) : at + 3] if rng.random() < 0.7 else found
        new = rng.choice(others) if others else rng.choice(nearby)[0]
        if len(spelling) > 5 and rng.random() < 0.4:
            return text.replace(spelling, new)
        return text[: found[at].start()] + new + text[found[at].end() :]

    return mutate


def on_lines(text: str, rng: random.Random) -> str:
    lines = text.split("\n")
    at = rng.choice([n for n, line in enumerate(lines) if not line.startswith("#loc")] or [0])
    line = lines.pop(at)
    for _ in range(rng.choice((0, 1, 1, 2))):
        lines.insert(max(at + rng.randint(-20, 20), 0), line)
    return "\n".join(lines)


def on_characters(text: str, rng: random.Random) -> str:
    at = rng.randrange(len(text) + 1)
    inserted = rng.choice(["", *'(){}[]<>,:="%#!^@x0- \n\\\0é²٣'])
    return text[:at] + inserted + text[at + rng.choice((0, 1, 1, 8, len(text))) :]


MUTATIONS = [
    replacing(r"(?<![\w%#.])\d+(?![\w.])", NUMBERS),
    replacing(r"(?<=[<x])\d+(?=x)", NUMBERS[:9]),
    replacing(r"(?<=[<x])\d+x", ["", "2x2x"]),
    replacing(r"%[\w#]+(?= *[,:\]\[)])"),
    replacing(r", %[\w#]+", [""]),
    replacing(r"\b(?:tt|ttg|ttng|arith|scf|cf|math)\.[a-z_.0-9]+(?= )"),
    replacing(r"(?:tensor|!ttg\.memdesc|!tt\.\w+)<(?:[^<>]|<[^<>]*>)*>|\b[if]\d\d?\b"),
    replacing(r"(?<=[x<])(?:b?f\d+|i\d+)", ELEMENTS),
    replacing(r"#(?!loc)\w+(?=[,>}])"),
    replacing(r", #(?!loc)\w+", [""]),
    replacing(r'(?<=\w = )(?:\[[^]=]*\]+|-?\d+(?: : i\d+)?|true|false|"[^"]*")', VALUES),
    replacing(r"[\w.]+ = (?:\[[^]=]*\]+|-?\d+(?: : i\d+)?|true|false),? ?", [""]),
    replacing(r"(?<=\{)(?=[a-z])", [f"{name} = {n} : i32, " for n in (-1, 0, 5, 2**30) for name in (
        "tt.latency", "tt.num_stages", "loop.stage", "tt.divisibility", "allocation.offset"
    )]),
    on_lines,
    on_characters,
]  # fmt: skip


class Hang(BaseException):
    """Not an `Exception`, so that nothing under test catches it."""


def _give_up(*_: object) -> None:
    raise Hang


def mutant(text: str, rng: random.Random) -> str:
    for _ in range(rng.choice((1, 1, 1, 2))):
        text = rng.choice(MUTATIONS)(text, rng)
    return text


def fate_of(text: str, only: list[str], use_triton: bool = False) -> str:
    try:
        modules = parse_modules(text, "mutant.ttgir")
    except InputError as error:
        assert error.file and error.line, f"no place: {error}"
        return "refused by the reader"
    options = Options(use_triton=use_triton, time_limit=0.05, deterministic=True)
    fate = "analysed"
    for module in modules:
        again = parse_modules(print_module(module))[0]
        assert [op.name for op in again.op.walk()] == [op.name for op in module.op.walk()]
        for kernel in kernels_of(module, options):
            report = survey(kernel, options, only)
            report.to_json()
            with redirect_stdout(io.StringIO()):
                print_kernel(report, verbose=True)
            fate = "refused by an analysis" if report.errors else fate
    return fate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[EXAMPLES])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="each mutant's number is its seed")
    parser.add_argument("--only", nargs="*", choices=ANALYSES, default=ANALYSES)
    parser.add_argument("--triton", action="store_true", help="also ask the installed Triton")
    parser.add_argument("--keep", type=Path, help="a folder for the mutants that find a fault")
    arguments = parser.parse_args()
    os.environ["TTSOLVE_TRACEBACK"] = "1"
    signal.signal(signal.SIGPROF, _give_up)
    files = [file for folder in arguments.folders for file in ir_files_under(folder)]
    fates, faults = Counter[str](), Counter[str]()
    for seed in range(arguments.first, arguments.first + arguments.count):
        rng = random.Random(seed)
        file = rng.choice(files)
        text = mutant(rng.choice(re.split(r"(?m)^// -----$", read_text(file))), rng)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            fates[fate_of(text, arguments.only, arguments.triton)] += 1
        except (Exception, Hang) as error:
            frame = traceback.extract_tb(error.__traceback__)[-2 if isinstance(error, Hang) else -1]
            place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            faults[place] += 1
            print(f"{seed} ({file.name}): {place}: {str(error)[:100]}", flush=True)
            if arguments.keep:
                (arguments.keep / f"{seed}.ttgir").write_text(text, encoding="utf-8")
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{arguments.count} mutants: {dict(fates)}; faults: {faults.total()}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
