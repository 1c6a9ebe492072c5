"""Kernels that each keep one part of an SM busy, and store the cycles that their loop took.

Importing this module imports Triton.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

_jit: Callable[[Callable[..., Any]], Any] = triton.jit

UNROLL = tl.constexpr(16)
"""Repeats in each step, so that the loop's own instructions hardly count."""
LINE_WORDS = tl.constexpr(32)

_ASYNC_FETCH = tl.constexpr("""{
    .shared .align 16 .b8 slot[16];
    cp.async.cg.shared.global [slot], [$1], 16;
    cp.async.wait_all;
    ld.volatile.shared.u32 $0, [slot];
}""")
_SHARED_SWEEP = tl.constexpr("""{
    .shared .align 16 .b8 row[512];
    .reg .u32 base, b, c, d;
    mov.u32 base, row;
    add.u32 base, base, $1;
    ld.volatile.shared.v4.u32 {$0, b, c, d}, [base];
    xor.b32 b, b, c;
    xor.b32 b, b, d;
    xor.b32 $0, $0, b;
}""")
_MMA_SYNC = tl.constexpr("""{
    .reg .b32 x;
    mov.b32 x, 0x2c00ac00;
    mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
        {$0, $1, $2, $3}, {x, x, x, x}, {x, x}, {$4, $5, $6, $7};
}""")


@_jit
def _now() -> tl.tensor:
    return tl.inline_asm_elementwise("mov.u64 $0, %clock64;", "=l", [], tl.int64, False, 1)


@_jit
def _finish(cycles: tl.tensor, start: tl.tensor, result: tl.tensor) -> None:
    """The second store keeps the measured work from being optimised away."""
    tl.debug_barrier()
    tl.store(cycles + tl.program_id(0), _now() - start)
    tl.store(cycles + tl.num_programs(0), result.to(tl.int64))


@_jit
def chase(cycles: tl.tensor, steps: int, links: tl.tensor, HOW: tl.constexpr) -> None:
    """Follow a chain in which each 128-byte line names the next."""
    line = 0
    start = _now()
    for _ in range(steps):
        if HOW == "load":
            line = tl.load(links + line * LINE_WORDS, cache_modifier=".cg")
        elif HOW == "cp.async":
            address = links + line * LINE_WORDS
            line = tl.inline_asm_elementwise(_ASYNC_FETCH, "=r,l", [address], tl.int32, False, 1)
        else:
            line = tl.max(links.load([line, 0]))
    _finish(cycles, start, line)


@_jit
def stream(cycles: tl.tensor, steps: int, data: tl.tensor, tiles: int, TILE: tl.constexpr) -> None:
    """Read tile after tile, past the L1 cache. `tiles` is a power of two."""
    total = tl.zeros((TILE,), tl.int32)
    start = _now()
    for step in tl.range(0, steps, loop_unroll_factor=4):
        tile = (step * tl.num_programs(0) + tl.program_id(0)) & (tiles - 1)
        total ^= tl.load(data + tile * TILE + tl.arange(0, TILE), cache_modifier=".cg")
    _finish(cycles, start, tl.sum(total))


@_jit
def repeat(
    cycles: tl.tensor, steps: int, data: tl.tensor, WHAT: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    """Apply one instruction over and over to `WIDTH` independent values."""
    lanes = tl.arange(0, WIDTH)
    real, whole = tl.load(data + lanes), lanes
    start = _now()
    for _ in range(steps):
        for _copy in tl.static_range(UNROLL):
            if WHAT == "fma":
                real = tl.fma(real, real, real)
            elif WHAT == "exp2":
                real = tl.inline_asm_elementwise(
                    "ex2.approx.ftz.f32 $0, $1;", "=f,f", [real], tl.float32, False, 1
                )
            elif WHAT == "shuffle":
                whole = tl.inline_asm_elementwise(
                    "shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "=r,r", [whole], tl.int32, False, 1
                )
            elif WHAT == "shared_sweep":
                whole ^= tl.inline_asm_elementwise(
                    _SHARED_SWEEP, "=r,r", [lanes % 32 * 16], tl.int32, False, 1
                )
            elif WHAT == "mma.sync":
                real = tl.inline_asm_elementwise(
                    _MMA_SYNC, "=f,=f,=f,=f,f,f,f,f", [real], tl.float32, False, 4
                )
            else:
                # LLVM would merge a run of Triton's own barriers.
                whole = tl.inline_asm_elementwise(
                    "bar.sync 0; mov.b32 $0, $1;", "=r,r", [whole], tl.int32, False, 1
                )
    _finish(cycles, start, tl.sum(real + whole))


@_jit
def multiply(
    cycles: tl.tensor,
    steps: int,
    data: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    """Accumulate the same product of two tiles in shared memory."""
    left = tl.load(data + tl.arange(0, M)[:, None] * K + tl.arange(0, K)[None, :])
    right = tl.load(data + tl.arange(0, K)[:, None] + tl.arange(0, N)[None, :] * K)
    total = tl.dot(left, right)
    start = _now()
    for _ in range(steps):
        total = tl.dot(left, right, total)
    _finish(cycles, start, tl.sum(tl.sum(total, 1)))
