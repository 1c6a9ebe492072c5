"""Time and memory to read a kernel, and one ten times its size. Both should grow tenfold.

Besides the largest kernel under the given folders, texts that stress one part of the reader each.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from ttsolve.ir.files import ir_files_under, read_text
from ttsolve.ir.text.parser import parse_module

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "ir"
FACTOR, WORST_RATIO, REPEATS = 10, 15, 3
ITEMS = 1000


def lengthened(text: str, copies: int) -> str:
    """One function that holds its body, and its locations, several times under new names."""
    match = re.fullmatch(
        r"(.*?tt\.func [^\n]*\n)(.*\n)( *tt\.return.*?)(#loc\d+ = .*|)", text, re.S
    )
    assert match
    head, body, tail, locations = match.groups()
    shared = set(re.findall(r"%[\w.$-]+|#loc\d*", head))

    def renamed(part: str, copy: int) -> str:
        names = r"%[\w.$-]+|#loc\d+"
        return re.sub(names, lambda n: n[0] if n[0] in shared else f"{n[0]}_c{copy}", part)

    bodies, aliases = ([renamed(one, n) for n in range(1, copies)] for one in (body, locations))
    return "".join([head, body, *bodies, tail, locations, *aliases])


def repeated(line: str, head: str = "", tail: str = "") -> Callable[[int], str]:
    def text(copies: int) -> str:
        lines = (line.format(n=n, next=n + 1) for n in range(ITEMS * copies))
        end = tail.format(n=ITEMS * copies)
        return f"tt.func @f(%x0: i32) {{\n{head}{''.join(lines)}{end}\ntt.return\n}}"

    return text


STRESSES = {
    "a chain of uses": repeated("%x{next} = arith.addi %x{n}, %x0 : i32\n"),
    "many blocks": repeated("cf.br ^b{n}\n^b{n}:\n"),
    "many operands": repeated(", %x0", head="some.op %x0"),
    "many attributes": repeated(", a{n} = {n}", head="some.op {b", tail="}}"),
    "many types": repeated("%x{next} = some.op : tensor<{next}xi8>\n"),
}


def cost(text: str) -> tuple[float, int]:
    """The least CPU time of a few runs, and the peak of allocated bytes."""
    seconds = []
    for _ in range(REPEATS):
        started = time.process_time()
        parse_module(text)
        seconds.append(time.process_time() - started)
    tracemalloc.start()
    parse_module(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[EXAMPLES])
    files = (file for folder in parser.parse_args().folders for file in ir_files_under(folder))
    largest = max((text for text in map(read_text, files) if "cf.br" not in text), key=len)
    worst = 0.0
    for name, make in {"the largest kernel": lambda n: lengthened(largest, n), **STRESSES}.items():
        small, large = make(1), make(FACTOR)
        (seconds, peak), (more_seconds, more_peak) = cost(small), cost(large)
        worst = max(worst, more_seconds / seconds, more_peak / peak)
        print(
            f"{name}: {len(small) / 1e3:.0f} kB in {seconds * 1e3:.0f} ms and {peak / 1e6:.1f} MB; "
            f"{len(large) / len(small):.1f}x the text takes {more_seconds / seconds:.1f}x the time "
            f"and {more_peak / peak:.1f}x the memory",
            flush=True,
        )
    return int(worst > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
