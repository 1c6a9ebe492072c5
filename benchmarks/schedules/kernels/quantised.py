"""Matrix products of narrow operands, with one scale for each step along K."""

from __future__ import annotations

import torch
import triton.language as tl

from kernels.gemm import Tile, product_grid, tile_constants, tile_origin
from kernels.workload import Workload, empty, jit, normal


def _scales(*shape: int) -> torch.Tensor:
    return (torch.rand(shape) + 0.5) / 64


@jit
def weight_only_kernel(
    a: tl.tensor, weights: tl.tensor, scales: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BITS: tl.constexpr,
) -> None:  # fmt: skip
    PER_BYTE: tl.constexpr = 8 // BITS
    top, left = tile_origin(M, N, BM, BN)
    rows, columns = top + tl.arange(0, BM), left + tl.arange(0, BN)
    a += rows[:, None] * K + tl.arange(0, BK)[None, :]
    weights += columns[:, None] * (K // PER_BYTE // 16 * 16) + tl.arange(0, BK // PER_BYTE)[None, :]
    scales += columns
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        inputs, codes, scale = tl.load(a), tl.load(weights), tl.load(scales)
        if BITS == 4:
            codes = tl.interleave((codes << 4) >> 4, codes >> 4)
        total = tl.dot(inputs, (codes.to(tl.float16) * scale[:, None]).T, total)
        a += BK
        weights += BK // PER_BYTE
        scales += N
    tl.store(out + rows[:, None] * N + columns[None, :], total.to(tl.float16))


def weight_only(size: Tile, tile: Tile, bits: int) -> Workload:
    """Half-precision activations against signed 8-bit or 4-bit weights."""
    (m, n, k), group = size, tile[2]
    a, scales, out = normal(m, k), _scales(k // group, n).half(), empty(m, n)
    weights = torch.randint(-128, 128, (n, k * bits // 8), dtype=torch.int8)

    def reference() -> list[torch.Tensor]:
        codes = weights if bits == 8 else torch.stack([(weights << 4) >> 4, weights >> 4], -1)
        scaled = codes.view(n, -1, group).float() * scales.T[:, :, None].float()
        return [a.float() @ scaled.reshape(n, k).T]

    return Workload(
        weight_only_kernel,
        product_grid(size, tile),
        (a, weights, scales, out, *size),
        {**tile_constants(tile), "BITS": bits},
        [out],
        reference,
        k // group,
    )


@jit
def block_scaled_kernel(
    a: tl.tensor, b: tl.tensor, scales: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    rows, columns, depth = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    a += rows[:, None] * K + depth[None, :]
    b += depth[:, None] + columns[None, :] * K
    scales += rows
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        total += tl.dot(tl.load(a), tl.load(b)) * tl.load(scales)[:, None]
        a += BK
        b += BK
        scales += M
    tl.store(out + rows[:, None] * N + columns[None, :], total.to(tl.float16))


def block_scaled(size: Tile, tile: Tile) -> Workload:
    """FP8 operands, with a scale for each row of each step of the left one."""
    (m, n, k), group = size, tile[2]
    a, b = normal(m, k, dtype=torch.float8_e4m3fn), normal(n, k, dtype=torch.float8_e4m3fn)
    scales, out = _scales(k // group, m), empty(m, n)

    def reference() -> list[torch.Tensor]:
        scaled = a.float().view(m, -1, group) * scales.T[:, :, None]
        return [scaled.reshape(m, k) @ b.float().T]

    return Workload(
        block_scaled_kernel,
        product_grid(size, tile),
        (a, b, scales, out, *size),
        tile_constants(tile),
        [out],
        reference,
        k // group,
    )


@jit
def integer_kernel(
    a: tl.tensor, b: tl.tensor, scales: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    rows, columns, depth = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    a += rows[:, None] * K + depth[None, :]
    b += depth[:, None] + columns[None, :] * K
    total = tl.zeros((BM, BN), tl.int32)
    for done in range(0, K, BK):
        total = tl.dot(tl.load(a + done), tl.load(b + done), total, out_dtype=tl.int32)
    result = total * tl.load(scales + rows)[:, None]
    tl.store(out + rows[:, None] * N + columns[None, :], result.to(tl.float16))


def integer(size: Tile, tile: Tile) -> Workload:
    """8-bit integers on both sides, scaled by row after the loop."""
    m, n, k = size
    a, b = (torch.randint(-128, 128, (rows, k), dtype=torch.int8) for rows in (m, n))
    scales, out = _scales(m) / 64, empty(m, n)
    return Workload(
        integer_kernel,
        product_grid(size, tile),
        (a, b, scales, out, *size),
        tile_constants(tile),
        [out],
        lambda: [a.float() @ b.float().T * scales[:, None]],
        k // tile[2],
    )
