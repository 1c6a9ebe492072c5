"""What a compiled kernel needs in order to launch, and what is said when it cannot."""

from __future__ import annotations

import operator
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from types import FrameType
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel
from triton.runtime import jit
from triton.runtime.errors import OutOfResources

from ttsolve.compiler.entrants import LaunchCall
from ttsolve.compiler.patching import replaced


class DoesNotFit(OutOfResources):  # type: ignore[misc]
    """Still an `OutOfResources`, so that autotuners skip the configuration."""

    def __init__(
        self, required: int, limit: int, name: str, reason: str, advise: Callable[[], str] = str
    ) -> None:
        super().__init__(required, limit, name)
        self._reason, self._advise = reason, advise

    @cached_property
    def explanation(self) -> str:
        """Advice takes trial compiles, which an error that an autotuner skips is not worth."""
        return "\n".join(filter(None, (self._reason, self._advise())))

    def __str__(self) -> str:
        return (
            f"out of resource: {self.name}, Required: {self.required}, "
            f"Hardware limit: {self.limit}.\n{self.explanation}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.required, self.limit, self.name, self.explanation)


@contextmanager
def explained_overflows(
    explain: Callable[[Any], str | None], advise: Callable[[Any, Any], str]
) -> Iterator[None]:
    """Add `explain(kernel)` and `advise(kernel, error)` to the error of a kernel out of memory."""
    original = CompiledKernel._init_handles

    def load(kernel: Any) -> None:
        try:
            original(kernel)
        except OutOfResources as error:
            if "memory" not in error.name:
                raise
            words = explain(kernel) or "", partial(advise, kernel, error)
            raise DoesNotFit(error.required, error.limit, error.name, *words) from None

    with replaced(CompiledKernel, "_init_handles", load):
        yield


def launch_waiting_for(source: Any, or_warmup: bool) -> LaunchCall | None:
    """The launch for which `source` is being compiled. A warm-up's grid is mostly made up.

    It is read from the stack, since a hook on `JITFunction.run` would slow every launch.
    """
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name, frame.f_code.co_filename) != ("run", jit.__file__):
        frame = frame.f_back
    run = frame.f_locals if frame else {}
    with suppress(Exception):  # if the grid is at fault, the launch says so
        if run["self"] is source.fn and (or_warmup or not run["warmup"]):
            grid, arguments = run["grid"], run["bound_args"]
            sizes = map(operator.index, grid(arguments) if callable(grid) else grid)
            return LaunchCall((*sizes, 1, 1)[:3], run["stream"], tuple(arguments.values()))
    return None


def cache_folder() -> Path | None:
    """`None` if the user wants nothing taken from Triton's cache."""
    return None if triton.knobs.compilation.always_compile else Path(triton.knobs.cache.dir)


def failure_to_load(kernel: Any) -> Any | None:
    """Load it on the GPU; gives the `OutOfResources` if it has too many registers, say."""
    if "_failure" not in vars(kernel):  # Triton raises that one only once
        try:
            kernel._init_handles()
        except OutOfResources as error:
            kernel._failure = error.with_traceback(None)
    return vars(kernel).get("_failure")


def spilled_bytes(kernel: Any) -> int:
    """Each thread's stack, read from the binary; ptxas puts spilled registers there."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return sum(map(int, re.findall(r"STACK:(\d+)", usage)))
