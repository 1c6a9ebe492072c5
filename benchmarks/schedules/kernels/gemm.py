"""Plain and gated matrix products, through pointers and through TMA."""

from __future__ import annotations

import torch
import triton.language as tl

from kernels.workload import Workload, descriptor, empty, jit, normal

Tile = tuple[int, int, int]
"""M, N and K, of a problem or of a block."""


@jit
def tile_origin(M: int, N: int, BM: tl.constexpr, BN: tl.constexpr) -> tuple[int, int]:
    """Blocks sweep bands of eight tile rows column by column, so neighbours share operands."""
    band_blocks = 8 * (N // BN)
    top = tl.program_id(0) // band_blocks * 8
    height = tl.minimum(M // BM - top, 8)
    within = tl.program_id(0) % band_blocks
    return (top + within % height) * BM, within // height * BN


def product_grid(size: Tile, tile: Tile) -> tuple[int]:
    return ((size[0] // tile[0]) * (size[1] // tile[1]),)


def tile_constants(tile: Tile) -> dict[str, int]:
    return dict(zip(("BM", "BN", "BK"), tile, strict=True))


@jit
def gemm_kernel(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, K_MAJOR: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    rows, columns, depth = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    a += rows[:, None] * K + depth[None, :]
    if K_MAJOR:
        b += depth[:, None] + columns[None, :] * K
    else:
        b += depth[:, None] * N + columns[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += BK
        b += BK if K_MAJOR else BK * N
    tl.store(out + rows[:, None] * N + columns[None, :], total.to(out.dtype.element_ty))


def gemm(size: Tile, tile: Tile, k_major: bool = False, tf32: bool = False) -> Workload:
    m, n, k = size
    dtype = torch.float32 if tf32 else torch.float16
    a, out = normal(m, k, dtype=dtype), empty(m, n, dtype=dtype)
    b = normal(n, k, dtype=dtype).T if k_major else normal(k, n, dtype=dtype)
    return Workload(
        gemm_kernel,
        product_grid(size, tile),
        (a, b, out, *size),
        {**tile_constants(tile), "K_MAJOR": k_major},
        [out],
        lambda: [a.float() @ b.float()],
        k // tile[2],
    )


@jit
def tma_gemm_kernel(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for depth in range(0, K, BK):
        total = tl.dot(a.load([top, depth]), b.load([left, depth]).T, total)
    out.store([top, left], total.to(tl.float16))


def tma_gemm(size: Tile, tile: Tile) -> Workload:
    (m, n, k), (bm, bn, bk) = size, tile
    a, b, out = normal(m, k), normal(n, k), empty(m, n)
    return Workload(
        tma_gemm_kernel,
        product_grid(size, tile),
        (descriptor(a, bm, bk), descriptor(b, bn, bk), descriptor(out, bm, bn), *size),
        tile_constants(tile),
        [out],
        lambda: [a.float() @ b.float().T],
        k // bk,
    )


@jit
def swiglu_kernel(
    x: tl.tensor, gate: tl.tensor, up: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    rows, columns, depth = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    x += rows[:, None] * K + depth[None, :]
    weights = depth[:, None] * N + columns[None, :]
    gate += weights
    up += weights
    gated = tl.zeros((BM, BN), tl.float32)
    lifted = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        inputs = tl.load(x)
        gated = tl.dot(inputs, tl.load(gate), gated)
        lifted = tl.dot(inputs, tl.load(up), lifted)
        x += BK
        gate += BK * N
        up += BK * N
    result = gated * tl.sigmoid(gated) * lifted
    tl.store(out + rows[:, None] * N + columns[None, :], result.to(tl.float16))


@jit
def tma_swiglu_kernel(
    x: tl.tensor, gate: tl.tensor, up: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    gated = tl.zeros((BM, BN), tl.float32)
    lifted = tl.zeros((BM, BN), tl.float32)
    for depth in range(0, K, BK):
        inputs = x.load([top, depth])
        gate_tile, up_tile = gate.load([depth, left]), up.load([depth, left])
        gated = tl.dot(inputs, gate_tile, gated)
        lifted = tl.dot(inputs, up_tile, lifted)
    out.store([top, left], (gated * tl.sigmoid(gated) * lifted).to(tl.float16))


def swiglu(size: Tile, tile: Tile, tma: bool = False) -> Workload:
    (m, n, k), (bm, bn, bk) = size, tile
    x, out = normal(m, k), empty(m, n)
    gate, up = normal(k, n, scale=k**-0.5), normal(k, n, scale=k**-0.5)
    tensors = [x, gate, up, out]
    if tma:
        blocks = [(bm, bk), (bk, bn), (bk, bn), (bm, bn)]
        tensors = [descriptor(each, *block) for each, block in zip(tensors, blocks, strict=True)]
    return Workload(
        tma_swiglu_kernel if tma else swiglu_kernel,
        product_grid(size, tile),
        (*tensors, *size),
        tile_constants(tile),
        [out],
        lambda: [torch.nn.functional.silu(x.float() @ gate.float()) * (x.float() @ up.float())],
        k // bk,
    )
