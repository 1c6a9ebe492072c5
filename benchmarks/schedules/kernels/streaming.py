"""Loops without a dot."""

from __future__ import annotations

import torch
import triton.language as tl

from kernels.workload import Workload, empty, jit, normal, shuffled


@jit
def matrix_vector_kernel(
    matrix: tl.tensor, vector: tl.tensor, out: tl.tensor, K: int,
    BM: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    rows, depth = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BK)[None, :]
    matrix += rows[:, None] * K + depth
    total = tl.zeros((BM, BK), tl.float32)
    for done in tl.range(0, K, BK, num_stages=STAGES):
        total += tl.load(matrix + done).to(tl.float32) * tl.load(vector + done + depth)
    tl.store(out + rows, tl.sum(total, 1))


def matrix_vector(size: tuple[int, int], tile: tuple[int, int]) -> Workload:
    (m, k), (bm, bk) = size, tile
    matrix, vector, out = normal(m, k), normal(k), empty(m, dtype=torch.float32)
    return Workload(
        matrix_vector_kernel,
        (m // bm,),
        (matrix, vector, out, k),
        {"BM": bm, "BK": bk},
        [out],
        lambda: [matrix.float() @ vector.float()],
        k // bk,
    )


@jit
def cross_entropy_kernel(
    logits: tl.tensor, targets: tl.tensor, out: tl.tensor, N: int,
    BN: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    offsets = tl.program_id(0) * N + tl.arange(0, BN)
    peak, mass = -1e30, 0.0
    agreement = tl.zeros((BN,), tl.float32)
    for done in tl.range(0, N, BN, num_stages=STAGES):
        scores = tl.load(logits + offsets + done).to(tl.float32)
        higher = tl.maximum(peak, tl.max(scores))
        mass = mass * tl.exp(peak - higher) + tl.sum(tl.exp(scores - higher))
        peak = higher
        agreement += scores * tl.load(targets + offsets + done)
    tl.store(out + tl.program_id(0), peak + tl.log(mass) - tl.sum(agreement))


def cross_entropy(rows: int, classes: int, block: int) -> Workload:
    """Against soft targets, with an online softmax along each row."""
    logits, out = normal(rows, classes, scale=3), empty(rows, dtype=torch.float32)
    targets = torch.softmax(logits + normal(rows, classes, scale=3, dtype=torch.float32), 1).half()
    return Workload(
        cross_entropy_kernel,
        (rows,),
        (logits, targets, out, classes),
        {"BN": block},
        [out],
        lambda: [logits.float().logsumexp(1) - (logits.float() * targets).sum(1)],
        classes // block,
    )


@jit
def gated_scan_kernel(
    x: tl.tensor, gates: tl.tensor, out: tl.tensor, T: int, D: int,
    BD: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    offsets = tl.program_id(1) * T * D + tl.program_id(0) * BD + tl.arange(0, BD)
    state = tl.zeros((BD,), tl.float32)
    for step in tl.range(T, num_stages=STAGES):
        keep = tl.sigmoid(tl.load(gates + offsets + step * D).to(tl.float32))
        state = keep * state + (1 - keep) * tl.load(x + offsets + step * D)
        tl.store(out + offsets + step * D, state.to(tl.float16))


def gated_scan(shape: tuple[int, int, int], block: int) -> Workload:
    """An elementwise recurrence, one token at a time."""
    batch, tokens, width = shape
    x, gates, out = normal(*shape), normal(*shape), empty(*shape)

    def reference() -> list[torch.Tensor]:
        states = [torch.zeros(batch, width)]
        for value, keep in zip(x.float().unbind(1), gates.float().sigmoid().unbind(1), strict=True):
            states.append(keep * states[-1] + (1 - keep) * value)
        return [torch.stack(states[1:], 1)]

    return Workload(
        gated_scan_kernel,
        (width // block, batch),
        (x, gates, out, tokens, width),
        {"BD": block},
        [out],
        reference,
        tokens,
    )


@jit
def embedding_bag_kernel(
    table: tl.tensor, indices: tl.tensor, out: tl.tensor, BAG: int,
    D: tl.constexpr, BN: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    features = tl.arange(0, D)
    indices += tl.program_id(0) * BAG + tl.arange(0, BN)
    total = tl.zeros((BN, D), tl.float32)
    for done in tl.range(0, BAG, BN, num_stages=STAGES):
        total += tl.load(table + tl.load(indices + done)[:, None] * D + features[None, :])
    tl.store(out + tl.program_id(0) * D + features, tl.sum(total, 0))


def embedding_bag(bags: int, bag: int, width: int, block: int) -> Workload:
    table, indices = normal(bags * bag, width), shuffled(bags * bag)
    out = empty(bags, width, dtype=torch.float32)
    return Workload(
        embedding_bag_kernel,
        (bags,),
        (table, indices, out, bag),
        {"D": width, "BN": block},
        [out],
        lambda: [table[indices].view(bags, bag, width).float().sum(1)],
        bag // block,
    )


@jit
def norm_gradient_kernel(
    x: tl.tensor, grad: tl.tensor, scales: tl.tensor, dx: tl.tensor, ROWS: int,
    D: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    first = tl.program_id(0) * ROWS
    for row in tl.range(first, first + ROWS, num_stages=STAGES):
        offsets = row * D + tl.arange(0, D)
        inputs, upstream = tl.load(x + offsets), tl.load(grad + offsets).to(tl.float32)
        scale = tl.load(scales + row)
        normed = inputs * scale
        result = (upstream - normed * tl.sum(normed * upstream) / D) * scale
        tl.store(dx + offsets, result.to(tl.float16))


def norm_gradient(blocks: int, rows: int, width: int) -> Workload:
    """The backward pass of RMS normalisation, `rows` rows to a block."""
    x, grad, dx = (
        normal(blocks * rows, width),
        normal(blocks * rows, width),
        empty(blocks * rows, width),
    )
    scales = x.float().square().mean(1, keepdim=True).rsqrt()

    def reference() -> list[torch.Tensor]:
        normed = x * scales
        return [(grad - normed * (normed * grad).mean(1, keepdim=True)) * scales]

    return Workload(
        norm_gradient_kernel,
        (blocks,),
        (x, grad, scales, dx, rows),
        {"D": width},
        [dx],
        reference,
        rows,
    )
