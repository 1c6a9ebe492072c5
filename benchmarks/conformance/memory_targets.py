"""Shared memory on AMD's GPUs and on older NVIDIA ones, against the installed compiler.

Builds the kernels of benchmarks/schedules (these need PyTorch) and of memory_kernels.py for each
target. Triton's total must equal the one that ttsolve asks for and the one that it computes, and
the two must agree on every size and offset.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import memory_kernels
import triton
from triton._C.libtriton import amd, nvidia
from triton.compiler import ASTSource

from ttsolve.analyses.memory import analyze_memory
from ttsolve.compiler.passes import gpu_target
from ttsolve.inputs.paths import load_kernels
from ttsolve.ir.analysis.form import unknown_ops
from ttsolve.ir.target import Target
from ttsolve.options import Options

sys.path.append(str(Path(__file__).parents[1] / "schedules"))

import binaries
from cases import CASES

TARGETS = ("hip:gfx942", "hip:gfx950", "cuda:75")


class Allocated(Exception):
    """Stops a compilation before LLVM, which takes minutes for a large tile."""


def sources() -> Iterator[tuple[str, Callable[[], ASTSource], dict[str, int]]]:
    for at, (name, case) in enumerate(CASES.items()):
        stages = (2, 3, 2, 1)[at % 4]
        source = partial(binaries.source, binaries.Recipe(name, 0, stages))
        yield name, source, {"num_warps": case.warps, "num_stages": stages}
    for kernel in memory_kernels.KERNELS:
        yield kernel.__name__, partial(memory_kernels.source_of, kernel), {"num_warps": 4}


def build(source: ASTSource, target: Target, options: dict[str, int], stem: Path) -> None:
    """Write what Triton's cache would hold, with the total that its own pipeline arrives at."""
    backend = type(triton.compiler.make_backend(gpu_target(target)))
    make_llir = backend.make_llir

    def until_allocated(*arguments):
        module, metadata = next(
            (one, arguments[at + 1]) for at, one in enumerate(arguments) if hasattr(one, "context")
        )
        final = module.str()

        def stop(manager, *_):
            manager.run(module, "allocate")
            raise Allocated(final, {**metadata, "shared": module.get_int_attr("ttg.shared")})

        passes = (nvidia if target.is_nvidia else amd).passes.ttgpuir
        with patch.object(passes, "add_to_llvmir", stop):
            make_llir(*arguments)

    hook = until_allocated if target.is_nvidia else staticmethod(until_allocated)
    try:
        with patch.object(backend, "make_llir", hook):
            triton.compile(source, gpu_target(target), options)
    except Allocated as allocated:
        final, metadata = allocated.args
        stem.with_suffix(".json").write_text(json.dumps(metadata, default=vars))
        stem.with_suffix(".ttgir").write_text(final)


def checks(file: Path) -> Iterator[tuple[str, bool]]:
    found = []
    for how in ("estimated", "asked"):
        options = Options(use_triton=how == "asked", reorder=False)
        [kernel] = load_kernels(str(file), options, replay=False)
        shared = analyze_memory(kernel, options).shared
        is_so = shared.heuristic_from == how or not shared.buffers
        yield f"{how} total", is_so and shared.heuristic == kernel.metadata.shared
        found.append(shared)
    estimated, asked = ([(one.size, one.offset) for one in each.buffers] for each in found)
    yield "sizes and offsets", estimated == asked
    yield "no fault or unknown op", not (found[1].faults or unknown_ops(kernel.function))


def main(scratch: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, type=str)
    parser.add_argument("--every", type=int, default=1, help="only every n-th kernel")
    parser.add_argument("--keep", type=Path, default=scratch, help="a folder to reuse builds from")
    arguments, failed = parser.parse_args(), False
    for target in map(Target.parse, arguments.targets):
        folder = arguments.keep / triton.__version__ / target.arch
        folder.mkdir(parents=True, exist_ok=True)
        counts: Counter[str] = Counter()
        for name, source, options in list(sources())[:: arguments.every]:
            file = folder / f"{name}.ttgir"
            try:
                if not file.exists():
                    build(source(), target, options, file)
            except (triton.CompilationError, RuntimeError):
                print(f"skipped {name}: Triton does not compile it for {target}")
                continue
            counts["compiled"] += 1
            for check, holds in checks(file):
                counts[check] += holds
                if not holds:
                    print(f"MISS {name} on {target}: {check}")
        figures = ", ".join(f"{check} {count}" for check, count in counts.items())
        print(f"Triton {triton.__version__}, {target}: {figures}")
        failed |= len(set(counts.values())) != 1
    return failed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TTSOLVE_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = scratch
        sys.exit(main(Path(scratch)))
