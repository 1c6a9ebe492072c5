"""What a compiled kernel needs in order to launch, and what is said when it cannot."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel
from triton.runtime.errors import OutOfResources

from ttsolve.compiler.patching import replaced


class DoesNotFit(OutOfResources):  # type: ignore[misc]
    """Still an `OutOfResources`, so that autotuners skip the configuration."""

    def __init__(self, required: int, limit: int, name: str, explanation: str) -> None:
        super().__init__(required, limit, name)
        self.explanation = explanation

    def __str__(self) -> str:
        return (
            f"out of resource: {self.name}, Required: {self.required}, "
            f"Hardware limit: {self.limit}.\n{self.explanation}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.required, self.limit, self.name, self.explanation)


@contextmanager
def explained_overflows(explain: Callable[[Any], str | None]) -> Iterator[None]:
    """Add `explain(kernel)` to the error of a kernel that has too little memory."""
    original = CompiledKernel._init_handles

    def load(kernel: Any) -> None:
        try:
            original(kernel)
        except OutOfResources as error:
            explanation = explain(kernel) if "memory" in error.name else None
            if explanation is None:
                raise
            raise DoesNotFit(error.required, error.limit, error.name, explanation) from None

    with replaced(CompiledKernel, "_init_handles", load):
        yield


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
