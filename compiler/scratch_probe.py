"""Ask the installed Triton where it puts a module's buffers, and how large their scratch is.

Before 3.9 Triton writes no scratch sizes, so each op is then allocated alone in a function.
Answers are kept on disk, under the IR and the build of Triton that gave them.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from ttsolve.compiler import child, installed
from ttsolve.compiler.trial import Build, trial_allocate
from ttsolve.ir.analysis.placements import Placements, read_placements
from ttsolve.ir.core import Module, Op
from ttsolve.ir.documents import Decoder, encode
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import make_folder, read_json, write_whole
from ttsolve.ir.ops import nested_operands
from ttsolve.ir.rewrite.edits import detach
from ttsolve.ir.target import Target, threads_per_warp
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.printer import print_op

FORMAT = 2
_SIZED_BY_RULE = ("ttg.local_alloc", "tt.call", "tt.func", "ttg.warp_specialize")


@lru_cache(maxsize=8)
def ask_placements(text: str, build: Build) -> Placements | str:
    """What Triton's allocators make of TTGIR, with every scratch size; or why they refused it."""
    key = json.dumps([FORMAT, _identity(), repr(build), text])
    path = _cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    with suppress(InputError):
        placements: Placements = Decoder().read(Placements, read_json(path))
        return placements
    try:
        placements = _ask(text, build)
    except (child.TritonFailed, InputError) as error:
        return str(error)
    with suppress(OSError, InputError):  # a cache that cannot be written only costs time
        make_folder(path.parent)
        stored = encode(placements, lambda field, value: value != field.default)
        write_whole(path, json.dumps(stored))
    return placements


def _cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ttsolve"
    return Path(os.environ.get("TTSOLVE_CACHE_DIR") or default) / "placements"


@cache
def _identity() -> list[object]:
    """A Triton that is rebuilt from source keeps its version, but not its files' dates."""
    spec = find_spec("triton")
    root = Path(spec.origin).parent if spec and spec.origin else Path()
    files = [*sorted(root.glob("_C/libtriton*")), *sorted(root.glob("backends/*/compiler.py"))]
    return [installed.triton_version(), *(file.stat().st_mtime_ns for file in files)]


def _ask(text: str, build: Build) -> Placements:
    allocated = trial_allocate(text, build, allocated=True).allocated
    assert allocated
    module = parse_modules(allocated, "Triton's output")[0]
    alike: dict[object, list[Op]] = {}
    for op in module.op.walk():
        is_unsized = "allocation.offset" in op.attrs and "allocation.size" not in op.attrs
        if is_unsized and op.name not in _SIZED_BY_RULE:
            types = [str(value.type) for value in op.operands + op.results]
            alike.setdefault((op.name, op.attrs.get("axis"), _is_padded(op), *types), []).append(op)
    probes = [_alone(ops[0], module) for ops in alike.values()]
    sizes = child.call(shared_totals, probes, build.target) if probes else []
    for ops, size in zip(alike.values(), sizes, strict=True):
        for op in ops:
            op.set_attr("allocation.size", size)
    if build.target.is_amd:
        _join_splits(module, parse_modules(text)[0])
    return read_placements(module)


def _is_padded(op: Op) -> bool:
    return any("padded" in name for name in op.attrs)


def _join_splits(allocated: Module, given: Module) -> None:
    """Where AMD's backend split a conversion, the step that reaches highest stands for both."""
    written, found = (
        [op for op in module.op.walk() if op.name == "ttg.convert_layout"]
        for module in (given, allocated)
    )
    for op in written:
        steps = found[:1] if found and found[0].result.type == op.result.type else found[:2]
        if not steps or steps[-1].result.type != op.result.type:
            return
        del found[: len(steps)]
        for step in sorted(steps, key=_end_of_scratch)[:-1]:
            detach(step)


def _end_of_scratch(op: Op) -> int:
    return int(op.attrs.get("allocation.offset", 0) + op.attrs.get("allocation.size", 0))


def _alone(op: Op, module: Module) -> str:
    """A module that holds only this op. Its results are used, or an atomic would need nothing."""
    body, arguments = print_op(op), []
    for number, value in enumerate(dict.fromkeys(nested_operands(op))):
        body = re.sub(rf"{re.escape(value.name)}(?![\w$.#-])", f"%probe.{number}", body)
        arguments.append(f"%probe.{number}: {value.type}")
    uses = [
        f"builtin.unrealized_conversion_cast {one.name} : {one.type} to i1" for one in op.results
    ]
    settings = {
        "ttg.num-warps": op.num_warps,
        "ttg.num-ctas": op.inherited("ttg.num-ctas", 1),
        "ttg.threads-per-warp": threads_per_warp(op),
    }
    attrs = [f'"{name}" = {value} : i32' for name, value in settings.items()]
    attrs += [f'ttg.target = "{target}"' for target in [Target.of(op)] if target]
    return "\n".join(
        [
            *(f"{name} = {text}" for name, text in module.aliases.items()),
            f"module attributes {{{', '.join(attrs)}}} {{",
            f"tt.func @probe({', '.join(arguments)}) {{",
            body,
            *uses,
            "tt.return\n}\n}",
        ]
    )


def shared_totals(texts: Sequence[str], target: Target) -> list[int]:
    """`ttg.shared` of each module after the shared-memory allocator alone. Runs in the child."""
    from ttsolve.compiler.passes import Backend, parse, run

    backend = Backend(target, {})
    empty = backend.parse("module {}")
    passes = [one for one in backend.passes("make_llir", empty) if "allocate_shared" in one.name]
    totals = []
    for text in texts:
        module = parse(text, empty.context)
        run(passes, module)
        totals.append(module.get_int_attr("ttg.shared"))
    return totals
