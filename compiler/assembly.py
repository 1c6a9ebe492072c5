"""Take final TTGIR that ttsolve has written through Triton and ptxas, in the child process."""

from __future__ import annotations

from functools import lru_cache

from ttsolve.compiler import child
from ttsolve.compiler.binary import Binary, read_binary
from ttsolve.compiler.trial import Build, load
from ttsolve.ir.target import Target


def tidied(final: str, build: Build) -> str:
    return child.call(tidied_here, final, build.target)


@lru_cache(maxsize=32)
def assembled(final: str, build: Build) -> tuple[int, Binary]:
    """The bytes of shared memory that it needs, and its machine code."""
    return child.call(_assembled, final, build)


def tidied_here(final: str, target: Target) -> str:
    """For IR that is known not to abort Triton."""
    from ttsolve.compiler.passes import Backend, tidy

    return tidy(Backend(target, {}).parse(final))


def _assembled(final: str, build: Build) -> tuple[int, Binary]:
    backend, module = load(final, build)
    metadata, ptx, cubin = backend.assemble(module)
    return metadata["shared"], read_binary(cubin, ptx)
