"""Kernels for the axis analysis, built by the real compiler."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from ttsolve.compiler.frontend import source_of


def build(function, constexprs=None, **signature):
    return triton.compile(
        source_of(function, signature, constexprs or {}), GPUTarget("cuda", 90, 32)
    )


@triton.jit
def ring_while(x, y, n):
    lanes = tl.arange(0, 512)
    i = 0
    while i < n:
        tl.store(y + i * 512 + lanes, tl.load(x + (32 - i * 16 + lanes) % 16))
        i += 1
