"""Take final TTGIR that ttsolve has written through Triton and ptxas, in the child process."""

from __future__ import annotations

from functools import lru_cache

from ttsolve.compiler import child
from ttsolve.compiler.binary import Binary, read_binary
from ttsolve.compiler.trial import Build, load


def tidied(final: str, build: Build) -> str:
    return child.call(_tidied, final, build)


@lru_cache(maxsize=32)
def assembled(final: str, build: Build) -> tuple[int, Binary]:
    """The bytes of shared memory that it needs, and its machine code."""
    return child.call(_assembled, final, build)


def _tidied(final: str, build: Build) -> str:
    from ttsolve.compiler.passes import tidy

    return tidy(load(final, build)[1])


def _assembled(final: str, build: Build) -> tuple[int, Binary]:
    backend, module = load(final, build)
    metadata, ptx, cubin = backend.assemble(module)
    return metadata["shared"], read_binary(cubin, ptx)
