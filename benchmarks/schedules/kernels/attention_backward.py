"""Attention's backward pass, as one kernel for the queries and one for the keys and values."""

from __future__ import annotations

import math

import torch
import triton.language as tl

from kernels.attention import Shape, queries, scores_of, softmax2
from kernels.workload import Workload, empty, jit, normal


class _Forward:
    """The inputs of a backward pass, and what its reference needs."""

    def __init__(self, shape: Shape) -> None:
        self.q, self.k, self.v, self.grad = queries(*shape), *(normal(*shape) for _ in range(3))
        scores = scores_of(self.q, self.k)
        self.weights = softmax2(scores)
        log_mass = torch.logsumexp(scores * math.log(2), -1) / math.log(2)
        self.drift = (self.weights @ self.v.float() * self.grad).sum(-1, keepdim=True)
        self.statistics = torch.cat([log_mass[..., None], self.drift], -1)

    def tensors(self) -> tuple[torch.Tensor, ...]:
        return self.q, self.k, self.v, self.grad, self.statistics

    def score_gradient(self) -> torch.Tensor:
        return self.weights * (scores_of(self.grad, self.v) - self.drift)


@jit
def query_gradient_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, grad: tl.tensor, statistics: tl.tensor,
    dq: tl.tensor, T: int, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    head, features = tl.program_id(1) * T, tl.arange(0, D)
    rows = head + tl.program_id(0) * BM + tl.arange(0, BM)
    own = rows[:, None] * D + features[None, :]
    query, upstream = tl.load(q + own), tl.load(grad + own)
    log_mass, drift = tl.load(statistics + 2 * rows), tl.load(statistics + 2 * rows + 1)
    other = features[:, None] + (head + tl.arange(0, BN))[None, :] * D
    total = tl.zeros((BM, D), tl.float32)
    for left in range(0, T, BN):
        keys, values = tl.load(k + other + left * D), tl.load(v + other + left * D)
        weights = tl.exp2(tl.dot(query, keys) - log_mass[:, None])
        slope = weights * (tl.dot(upstream, values) - drift[:, None])
        total = tl.dot(slope.to(tl.float16), keys.T, total)
    tl.store(dq + own, total.to(tl.float16))


def query_gradient(shape: Shape, tile: tuple[int, int]) -> Workload:
    (heads, tokens, size), (bm, bn) = shape, tile
    forward, dq = _Forward(shape), empty(*shape)
    return Workload(
        query_gradient_kernel,
        (tokens // bm, heads),
        (*forward.tensors(), dq, tokens),
        {"D": size, "BM": bm, "BN": bn},
        [dq],
        lambda: [forward.score_gradient() @ forward.k.float()],
        tokens // bn,
    )


@jit
def key_value_gradient_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, grad: tl.tensor, statistics: tl.tensor,
    dk: tl.tensor, dv: tl.tensor, T: int, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    head, features = tl.program_id(1) * T, tl.arange(0, D)
    own = (head + tl.program_id(0) * BN + tl.arange(0, BN))[:, None] * D + features[None, :]
    keys, values = tl.load(k + own), tl.load(v + own)
    rows = head + tl.arange(0, BM)
    q += features[:, None] + rows[None, :] * D
    grad += rows[:, None] * D + features[None, :]
    statistics += rows[:, None] * 2 + tl.arange(0, 2)[None, :]
    key_total = tl.zeros((BN, D), tl.float32)
    value_total = tl.zeros((BN, D), tl.float32)
    for top in range(0, T, BM):
        query = tl.load(q + top * D)
        log_mass, drift = tl.split(tl.load(statistics + top * 2))
        weights = tl.exp2(tl.dot(keys, query) - log_mass[None, :])
        upstream = tl.load(grad + top * D)
        value_total = tl.dot(weights.to(tl.float16), upstream, value_total)
        slope = weights * (tl.dot(values, upstream.T) - drift[None, :])
        key_total = tl.dot(slope.to(tl.float16), query.T, key_total)
    tl.store(dk + own, key_total.to(tl.float16))
    tl.store(dv + own, value_total.to(tl.float16))


def key_value_gradient(shape: Shape, tile: tuple[int, int]) -> Workload:
    (heads, tokens, size), (bm, bn) = shape, tile
    forward, dk, dv = _Forward(shape), empty(*shape), empty(*shape)
    return Workload(
        key_value_gradient_kernel,
        (tokens // bn, heads),
        (*forward.tensors(), dk, dv, tokens),
        {"D": size, "BM": bm, "BN": bn},
        [dk, dv],
        lambda: [
            forward.score_gradient().mT @ forward.q.float(),
            forward.weights.mT @ forward.grad.float(),
        ],
        tokens // bm,
    )
