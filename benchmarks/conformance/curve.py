"""Each `num_stages` mark of the curve must be the total that the installed Triton arrives at.

The total comes from the backend's own `make_ttgir` and `make_llir`, without any code of ttsolve.
At the case's own `num_stages` it must also be the one that the corpus recorded from the source.
"""

from __future__ import annotations

import gzip
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import triton
from corpus import Case, argument_parser, cases
from triton._C.libtriton import ir, nvidia, passes
from triton.backends.compiler import GPUTarget

import ttsolve
from ttsolve.analyses.schedule.curve import TradeOff

AFTER_ALLOCATION = ("add_proxy_fence_insertion", "add_membar", "add_to_llvmir")
LOOPS_STAGES = re.compile(r"(?<=tt\.num_stages = )\d+")


class Allocated(Exception):
    """Stops a compilation before LLVM."""


def adders(module: ModuleType) -> Iterator[tuple[ModuleType, str]]:
    for name, member in vars(module).items():
        if isinstance(member, ModuleType):
            yield from adders(member)
        elif name.startswith("add_"):
            yield module, name


def compilers_total(text: str, sm: int, num_stages: int, scratch: Path) -> int:
    """The text is past the passes before `add_assign_latencies`, so those are left out."""
    backend = triton.compiler.make_backend(GPUTarget("cuda", sm, 32))
    options, context = backend.parse_options({"num_stages": num_stages}), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    (file := scratch / "before.ttgir").write_text(text)
    module = ir.parse_mlir_module(str(file), context)
    module.context, has_begun = context, False

    def add(name, real, manager, *arguments):
        nonlocal has_begun
        has_begun |= name == "add_assign_latencies"
        if name in AFTER_ALLOCATION:
            manager.run(module, "allocate")
            raise Allocated
        if has_begun:
            real(manager, *arguments)

    with ExitStack() as stack, suppress(Allocated):
        for owner, name in [*adders(passes), *adders(nvidia.passes)]:
            stack.enter_context(patch.object(owner, name, partial(add, name, getattr(owner, name))))
        backend.make_llir(backend.make_ttgir(module, {}, options, sm), {}, options, sm)
    return module.get_int_attr("ttg.shared")


def checks(case: Case, max_stages: int | None, scratch: Path) -> Iterator[tuple[str, str, bool]]:
    """What is compared, the figures, and whether they agree."""
    own, text = (
        case.record["num_stages"],
        gzip.decompress(case.path("before").read_bytes()).decode(),
    )
    options = ttsolve.Options(
        rules=case.rules, num_stages=own, max_stages=max_stages, curve=True, time_limit=30
    )
    with patch.object(TradeOff, "optima", lambda *_: []):  # slow, and no mark depends on them
        report = ttsolve.analyze(case.path("before"), options, only="schedule")
    result = report.kernels[0].schedule
    marks = [("marks", it, text, it.num_stages) for it in result.curve if it.num_stages]
    marks += [
        ("marks of loops", it, LOOPS_STAGES.sub(str(it.num_stages), text), own)
        for it in result.curve_of_loops
    ]
    for kind, mark, source, num_stages in marks:
        total = compilers_total(source, case.record["sm"], num_stages, scratch)
        figures = f"num_stages {mark.num_stages}: {'~' * mark.estimated}{mark.shared}, not {total}"
        yield kind, figures, mark.shared == total and not mark.estimated
        if mark.as_compiled:
            yield "as recorded", figures, mark.shared == total == case.record["shared"]
    if result.status != "skipped":
        yield "curves", "no mark as compiled", any(it.as_compiled for it in result.curve)


def main(scratch: Path) -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--max-stages", type=int, help="marks up to this num_stages")
    arguments = parser.parse_args()
    tried, held, count = Counter(), Counter(), 0
    for case in cases(arguments):
        if case.record["triton"] != triton.__version__:
            continue
        count += 1
        for kind, figures, holds in checks(case, arguments.max_stages, scratch):
            tried[kind] += 1
            held[kind] += holds
            if not holds:
                print(f"MISS {case.name}, {kind}: {figures}", flush=True)
    figures = ", ".join(f"{kind} {held[kind]} of {tried[kind]}" for kind in tried)
    print(f"Triton {triton.__version__}, {count} cases: {figures}")
    return not tried or held != tried


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TTSOLVE_CACHE_DIR"] = scratch
        sys.exit(main(Path(scratch)))
