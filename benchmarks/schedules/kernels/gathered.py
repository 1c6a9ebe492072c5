"""Loops whose operands are found through a table of indices."""

from __future__ import annotations

import torch
import triton.language as tl

from kernels.attention import Shape, queries, scores_of, softmax2, softmax_start, softmax_step
from kernels.gemm import Tile, product_grid, tile_constants, tile_origin
from kernels.workload import Workload, empty, jit, normal, shuffled


@jit
def paged_attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, pages: tl.tensor, out: tl.tensor, T: int,
    D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, PAGE: tl.constexpr,
) -> None:  # fmt: skip
    sequence, features, columns = tl.program_id(1), tl.arange(0, D), tl.arange(0, BN)
    rows = (sequence * tl.num_programs(0) + tl.program_id(0)) * BM + tl.arange(0, BM)
    own = rows[:, None] * D + features[None, :]
    query = tl.load(q + own)
    pages += sequence * (T // PAGE)
    peak, mass, total = softmax_start(BM, D)
    for left in range(0, T, BN):
        if PAGE == BN:
            slots = tl.load(pages + left // PAGE) * PAGE + columns
        else:
            slots = tl.load(pages + (left + columns) // PAGE) * PAGE + columns % PAGE
        scores = tl.dot(query, tl.load(k + features[:, None] + slots[None, :] * D))
        weights, peak, mass, total = softmax_step(scores, peak, mass, total)
        total = tl.dot(weights, tl.load(v + slots[:, None] * D + features[None, :]), total)
    tl.store(out + own, (total / mass[:, None]).to(tl.float16))


def paged_attention(cache: Shape, new_tokens: int, tile: tuple[int, int], page: int) -> Workload:
    (sequences, tokens, size), (bm, bn) = cache, tile
    q, out = queries(sequences, new_tokens, size), empty(sequences, new_tokens, size)
    k, v, pages = normal(*cache), normal(*cache), shuffled(sequences * tokens // page)

    def in_order(pool: torch.Tensor) -> torch.Tensor:
        return pool.view(-1, page, size)[pages].view(cache).float()

    return Workload(
        paged_attention_kernel,
        (new_tokens // bm, sequences),
        (q, k, v, pages, out, tokens),
        {"D": size, "BM": bm, "BN": bn, "PAGE": page},
        [out],
        lambda: [softmax2(scores_of(q, in_order(k))) @ in_order(v)],
        tokens // bn,
    )


@jit
def block_sparse_kernel(
    blocks: tl.tensor, positions: tl.tensor, b: tl.tensor, out: tl.tensor, M: int, N: int,
    KEPT: int, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    rows, columns, depth = tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    blocks += top * KEPT * BK + rows[:, None] * BK + depth[None, :]
    positions += top // BM * KEPT
    b += depth[:, None] * N + columns[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(KEPT):
        position = tl.load(positions + step)
        total = tl.dot(tl.load(blocks + step * BM * BK), tl.load(b + position * BK * N), total)
    tl.store(out + (top + rows)[:, None] * N + columns[None, :], total.to(tl.float16))


def block_sparse(size: Tile, tile: Tile, kept: int) -> Workload:
    """A left operand that keeps `kept` blocks of each block row."""
    (m, n, k), (bm, _, bk) = size, tile
    blocks, b, out = normal(m // bm, kept, bm, bk), normal(k, n), empty(m, n)
    positions = torch.rand(m // bm, k // bk).argsort()[:, :kept].sort().values.int()

    def reference() -> list[torch.Tensor]:
        dense = torch.zeros(m // bm, k // bk, bm, bk)
        dense[torch.arange(m // bm)[:, None], positions] = blocks.float()
        return [dense.transpose(1, 2).reshape(m, k) @ b.float()]

    return Workload(
        block_sparse_kernel,
        product_grid(size, tile),
        (blocks, positions, b, out, m, n, kept),
        tile_constants(tile),
        [out],
        reference,
        kept,
    )


@jit
def experts_kernel(
    x: tl.tensor, tokens: tl.tensor, weights: tl.tensor, out: tl.tensor, M: int, N: int, K: int,
    EACH: int, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    rows = tl.load(tokens + top + tl.arange(0, BM))
    columns, depth = left + tl.arange(0, BN), tl.arange(0, BK)
    x += rows[:, None] * K + depth[None, :]
    weights += (top // EACH * N + columns)[None, :] * K + depth[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        inputs = tl.load(x + done, depth[None, :] < K - done, 0.0)
        total = tl.dot(inputs, tl.load(weights + done, depth[:, None] < K - done, 0.0), total)
    tl.store(out + rows[:, None] * N + columns[None, :], total.to(tl.float16))


def mixture_of_experts(size: Tile, tile: Tile, experts: int) -> Workload:
    """Rows routed in equal numbers to each expert's weights."""
    m, n, k = size
    x, tokens, weights, out = normal(m, k), shuffled(m), normal(experts, n, k), empty(m, n)

    def reference() -> list[torch.Tensor]:
        routed = x[tokens].view(experts, -1, k).float() @ weights.float().mT
        return [routed.view(m, n)[tokens.argsort()]]

    return Workload(
        experts_kernel,
        product_grid(size, tile),
        (x, tokens, weights, out, *size, m // experts),
        tile_constants(tile),
        [out],
        reference,
        k // tile[2],
    )


@jit
def convolution_kernel(
    x: tl.tensor, filters: tl.tensor, out: tl.tensor, M: int, N: int, C: int,
    SIDE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    top, left = tile_origin(M, N, BM, BN)
    pixels, columns, depth = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    filters += depth[:, None] * N + columns[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(9 * (C // BK)):
        tap, channel = step // (C // BK), step % (C // BK) * BK
        down, across = tap // 3 - 1, tap % 3 - 1
        row, column = pixels // SIDE % SIDE + down, pixels % SIDE + across
        inside = (row >= 0) & (row < SIDE) & (column >= 0) & (column < SIDE)
        source = (pixels + down * SIDE + across)[:, None] * C + channel + depth[None, :]
        patch = tl.load(x + source, inside[:, None], 0.0)
        total = tl.dot(patch, tl.load(filters + step * BK * N), total)
    tl.store(out + pixels[:, None] * N + columns[None, :], total.to(tl.float16))


def convolution(images: int, side: int, channels: int, tile: Tile) -> Workload:
    """3 x 3 and channels last, as a product whose left operand is gathered from the image."""
    x, out = normal(images, side, side, channels), empty(images, side, side, channels)
    filters, size = normal(3, 3, channels, channels), (images * side * side, channels, channels)

    def reference() -> list[torch.Tensor]:
        planes, weights = x.float().permute(0, 3, 1, 2), filters.float().permute(3, 2, 0, 1)
        return [torch.nn.functional.conv2d(planes, weights, padding=1).permute(0, 2, 3, 1)]

    return Workload(
        convolution_kernel,
        product_grid(size, tile),
        (x, filters, out, *size),
        {**tile_constants(tile), "SIDE": side},
        [out],
        reference,
        9 * channels // tile[2],
    )
