"""Check that the installed Triton parses what ttsolve prints to the module that it read."""

from __future__ import annotations

import sys
from importlib.metadata import version

from corpus import argument_parser, cases

from ttsolve.compiler.passes import Backend
from ttsolve.ir.files import read_text
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module

STAGES = ("before", "scheduled", "final", "allocated")


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    checked = same = 0
    for case in cases(arguments):
        if case.record["triton"] != version("triton"):
            continue
        for stage in STAGES:
            backend = Backend(Target.cuda(case.record["sm"]), {})
            original = read_text(case.path(stage))
            printed = print_module(parse_module(original))
            # Without locations, Triton would record its own temporary file as each op's.
            first, second = (
                str(module) if "loc(" in original else module.str_nodebug()
                for module in map(backend.parse, (original, printed))
            )
            checked += 1
            same += first == second
            if first != second:
                print(f"{case.name}/{stage} differs", flush=True)
    print(f"Triton {version('triton')}: {same} of {checked} files give the same module")
    return int(same != checked or not checked)


if __name__ == "__main__":
    sys.exit(main())
