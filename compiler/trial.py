"""Ask the installed Triton what it makes of some IR, stopping before LLVM.

Each function here runs in the child process and raises `TritonFailed`. Answers are remembered.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ttsolve.compiler import child
from ttsolve.ir.target import Target

if TYPE_CHECKING:
    from ttsolve.compiler.passes import Backend, Pass, TritonModule
    from ttsolve.ir.core import Module

# Environment variables that steer the passes, and that Triton records among a kernel's options.
SWITCHES = (
    "ALLOW_LHS_TMEM_LAYOUT_CONVERSION",
    "DISABLE_MMA_V3",
    "DISABLE_MMA_V5",
    "TRITON_PREFER_TMEM_16x256_LAYOUT",
)
_OPS_IN_A_SECOND = 500
_ALLOCATORS = ("add_allocate_shared_memory", "add_allocate_tensor_memory")


class LaunchOptions(NamedTuple):
    num_warps: int
    num_stages: int
    maxnreg: int | None = None

    def __str__(self) -> str:
        """To paste into a launch or a `triton.Config`."""
        given = self._asdict().items()
        return ", ".join(f"{name}={value}" for name, value in given if value is not None)


@dataclass(frozen=True)
class Build:
    """What Triton is told besides the IR."""

    target: Target
    num_stages: int = 3
    options: tuple[tuple[str, Any], ...] = ()
    """Other compile options, and `SWITCHES`. `num_warps` and `num_ctas` matter only to TTIR."""


@dataclass(frozen=True)
class Trial:
    final: str
    """The `.ttgir` that Triton's cache would hold."""
    shared: int
    tmem: int
    """Columns."""
    scheduled: str | None = None
    allocated: str | None = None


def work_of(module: Module) -> float:
    """Roughly the seconds that a trial of a module takes, for a limit that knows no clock."""
    return (sum(1 for _ in module.op.walk()) / _OPS_IN_A_SECOND) ** 3


@lru_cache(maxsize=32)
def unscheduled(ttir: str, build: Build) -> str:
    """TTIR, as Triton's cache holds it, taken to just before latencies are assigned."""
    return child.call(_unscheduled, ttir, build)


@lru_cache(maxsize=32)
def trial_compile(
    before: str, build: Build, *, scheduled: bool = False, allocated: bool = False
) -> Trial:
    """Pipeline and allocate unscheduled TTGIR, which may have `tt.latency` set."""
    return child.call(_trial_compile, before, build, scheduled, allocated)


@lru_cache(maxsize=32)
def trial_expand(scheduled: str, build: Build) -> Trial:
    """As `trial_compile`, but the stages that the IR holds are kept."""
    return child.call(_trial_expand, scheduled, build)


@lru_cache(maxsize=32)
def trial_from_ttir(ttir: str, build: Build) -> Trial:
    """Compile and allocate TTIR as Triton does alone. This works for every target."""
    return child.call(_trial_from_ttir, ttir, build)


@lru_cache(maxsize=32)
def trial_allocate(final: str, build: Build, *, allocated: bool = False) -> Trial:
    """Allocate final TTGIR."""
    return child.call(_trial_allocate, final, build, allocated)


def trial_lower(final: str, build: Build) -> None:
    """Take final TTGIR through all of Triton's own passes, which is where it may abort."""
    child.call(_trial_lower, final, build)


def load(text: str, build: Build) -> tuple[Backend, TritonModule]:
    from ttsolve.compiler.passes import Backend

    options = {**dict(build.options), "num_stages": build.num_stages}
    for switch in SWITCHES:
        os.environ[switch] = str(options.get(switch, "0"))
    backend = Backend(build.target, options)
    return backend, backend.parse(text)


def _find(passes: list[Pass], name: str) -> int:
    from ttsolve.compiler.passes import position

    index = position(passes, name)
    if index is None:
        raise LookupError(f"Triton does not run {name.removeprefix('add_')} for this target")
    return index


def _unscheduled(ttir: str, build: Build) -> str:
    from ttsolve.compiler.passes import ASSIGN_LATENCIES, run

    backend, module = load(ttir, build)
    passes = backend.passes("make_ttgir", module)
    run(passes[: _find(passes, ASSIGN_LATENCIES)], module)
    return str(module)


def _trial_compile(before: str, build: Build, scheduled: bool, allocated: bool) -> Trial:
    from ttsolve.compiler.passes import ASSIGN_LATENCIES, SCHEDULE_LOOPS, run, with_planned_depth

    backend, module = load(before, build)
    passes = with_planned_depth(backend.passes("make_ttgir", module), before)
    middle = _find(passes, SCHEDULE_LOOPS) + 1
    run(passes[_find(passes, ASSIGN_LATENCIES) : middle], module)
    with_stages = str(module) if scheduled else None
    run(passes[middle:], module)
    return _allocate(backend, module, allocated, with_stages)


def _trial_expand(scheduled: str, build: Build) -> Trial:
    from ttsolve.compiler.passes import run

    backend, module = load(scheduled, build)
    passes = backend.passes("make_ttgir", module)
    run(passes[_find(passes, "add_pipeline") :], module)
    return _allocate(backend, module, False, None)


def _trial_from_ttir(ttir: str, build: Build) -> Trial:
    backend, module = load(ttir, build)
    return _allocate(backend, backend.make("make_ttgir", module), False, None)


def _trial_allocate(final: str, build: Build, allocated: bool) -> Trial:
    return _allocate(*load(final, build), allocated, None)


def _trial_lower(final: str, build: Build) -> None:
    from ttsolve.compiler.passes import run

    backend, module = load(final, build)
    run(backend.passes("make_llir", module), module)


def _allocate(
    backend: Backend, module: TritonModule, allocated: bool, scheduled: str | None
) -> Trial:
    from ttsolve.compiler.passes import run

    final = str(module)
    passes = backend.passes("make_llir", module)
    last = max(at for at, each in enumerate(passes) if each.name.startswith(_ALLOCATORS))
    run(passes[: last + 1], module)
    return Trial(
        final,
        module.get_int_attr("ttg.shared") or 0,
        module.get_int_attr("ttg.tensor_memory_size") or 0,
        scheduled,
        str(module) if allocated else None,
    )
