"""Attention's forward pass. Tensors are (heads, tokens, head size); scores are in base 2."""

from __future__ import annotations

import math

import torch
import triton.language as tl

from kernels.workload import Workload, descriptor, empty, jit, normal

Shape = tuple[int, int, int]


def scores_of(q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    return q.float() @ k.float().mT


def softmax2(scores: torch.Tensor) -> torch.Tensor:
    return torch.softmax(scores * math.log(2), -1)


def queries(*shape: int) -> torch.Tensor:
    """Queries that already carry the softmax scale."""
    return normal(*shape, scale=2 * shape[-1] ** -0.5)


@jit
def softmax_start(BM: tl.constexpr, D: tl.constexpr) -> tuple[tl.tensor, ...]:
    peak = tl.full((BM,), -1e30, tl.float32)
    return peak, tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)


@jit
def softmax_step(
    scores: tl.tensor, peak: tl.tensor, mass: tl.tensor, total: tl.tensor
) -> tuple[tl.tensor, ...]:
    """A tile's weights, and the running figures rescaled to the new peak."""
    higher = tl.maximum(peak, tl.max(scores, 1))
    weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
    mass = mass * shrink + tl.sum(weights, 1)
    return weights.to(tl.float16), higher, mass, total * shrink[:, None]


@jit
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, bias: tl.tensor, T: int,
    D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr,
) -> None:  # fmt: skip
    head, top = tl.program_id(1) * T * D, tl.program_id(0) * BM
    rows, columns, features = top + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
    own = head + rows[:, None] * D + features[None, :]
    query = tl.load(q + own)
    k += head + features[:, None] + columns[None, :] * D
    v += head + columns[:, None] * D + features[None, :]
    peak, mass, total = softmax_start(BM, D)
    for left in range(0, top + BM if CAUSAL else T, BN):
        scores = tl.dot(query, tl.load(k + left * D))
        if bias is not None:
            scores += tl.load(bias + rows[:, None] * T + left + columns[None, :])
        if CAUSAL:
            scores = tl.where(rows[:, None] >= left + columns[None, :], scores, -1e30)
        weights, peak, mass, total = softmax_step(scores, peak, mass, total)
        total = tl.dot(weights, tl.load(v + left * D), total)
    tl.store(out + own, (total / mass[:, None]).to(tl.float16))


def attention(
    shape: Shape, tile: tuple[int, int], causal: bool = False, biased: bool = False
) -> Workload:
    (heads, tokens, size), (bm, bn) = shape, tile
    q, k, v, out = queries(*shape), normal(*shape), normal(*shape), empty(*shape)
    bias = normal(tokens, tokens) if biased else None

    def reference() -> list[torch.Tensor]:
        scores = scores_of(q, k)
        if bias is not None:
            scores += bias
        if causal:
            scores += torch.full((tokens, tokens), -math.inf).triu(1)
        return [softmax2(scores) @ v.float()]

    return Workload(
        attention_kernel,
        (tokens // bm, heads),
        (q, k, v, out, bias, tokens),
        {"D": size, "BM": bm, "BN": bn, "CAUSAL": causal},
        [out],
        reference,
        (tokens + bm) / 2 / bn if causal else tokens // bn,
    )


@jit
def tma_attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, T: int,
    D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    head = tl.program_id(1) * T
    top = head + tl.program_id(0) * BM
    query = q.load([top, 0])
    peak, mass, total = softmax_start(BM, D)
    for left in range(0, T, BN):
        scores = tl.dot(query, k.load([head + left, 0]).T)
        weights, peak, mass, total = softmax_step(scores, peak, mass, total)
        total = tl.dot(weights, v.load([head + left, 0]), total)
    out.store([top, 0], (total / mass[:, None]).to(tl.float16))


def tma_attention(shape: Shape, tile: tuple[int, int]) -> Workload:
    (heads, tokens, size), (bm, bn) = shape, tile
    q, k, v, out = queries(*shape), normal(*shape), normal(*shape), empty(*shape)
    blocks = [(q, bm), (k, bn), (v, bn), (out, bm)]
    return Workload(
        tma_attention_kernel,
        (tokens // bm, heads),
        (*(descriptor(tensor, rows, size) for tensor, rows in blocks), tokens),
        {"D": size, "BM": bm, "BN": bn},
        [out],
        lambda: [softmax2(scores_of(q, k)) @ v.float()],
        tokens // bn,
    )


@jit
def latent_attention_kernel(
    q: tl.tensor, latents: tl.tensor, rotary: tl.tensor, out: tl.tensor, T: int,
    D: tl.constexpr, R: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    rows, features, turns = (
        tl.program_id(0) * BM + tl.arange(0, BM),
        tl.arange(0, D),
        tl.arange(0, R),
    )
    q += rows[:, None] * (D + R)
    query, rotated = tl.load(q + features[None, :]), tl.load(q + D + turns[None, :])
    tokens = tl.program_id(0) * T + tl.arange(0, BN)
    latents += features[:, None] + tokens[None, :] * D
    rotary += turns[:, None] + tokens[None, :] * R
    peak, mass, total = softmax_start(BM, D)
    for left in range(0, T, BN):
        latent = tl.load(latents + left * D)
        scores = tl.dot(rotated, tl.load(rotary + left * R), tl.dot(query, latent))
        weights, peak, mass, total = softmax_step(scores, peak, mass, total)
        total = tl.dot(weights, latent.T, total)
    tl.store(out + rows[:, None] * D + features[None, :], (total / mass[:, None]).to(tl.float16))


def latent_attention(cache: Shape, rotary_size: int, tile: tuple[int, int]) -> Workload:
    """Decoding from one latent that serves as both key and value."""
    (sequences, tokens, size), (heads, bn) = cache, tile
    q, out = queries(sequences, heads, size + rotary_size), empty(sequences, heads, size)
    latents, rotary = normal(*cache), normal(sequences, tokens, rotary_size)
    return Workload(
        latent_attention_kernel,
        (sequences,),
        (q, latents, rotary, out, tokens),
        {"D": size, "R": rotary_size, "BM": heads, "BN": bn},
        [out],
        lambda: [softmax2(scores_of(q, torch.cat([latents, rotary], -1))) @ latents.float()],
        tokens // bn,
    )
