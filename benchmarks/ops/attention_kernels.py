"""Attention in ordinary Triton, with no hints about scheduling. Tensors are (heads * tokens, D)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = 1.4426950408889634


@triton.jit
def _rows(source, top, ROWS: tl.constexpr, D: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        return source.load([top, 0])
    else:
        return tl.load(source + top * D + (tl.arange(0, ROWS)[:, None] * D + tl.arange(0, D)))


@triton.jit
def _put(target, top, tile, D: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        target.store([top, 0], tile.to(tl.float16))
    else:
        places = tl.arange(0, tile.shape[0])[:, None] * D + tl.arange(0, D)
        tl.store(target + top * D + places, tile.to(tl.float16))


@triton.jit
def _attend(
    total, mass, peak, query, k, v, head, rows, start, stop, scale,
    BN: tl.constexpr, D: tl.constexpr, MASKED: tl.constexpr, TMA: tl.constexpr, WS: tl.constexpr,
):  # fmt: skip
    for left in tl.range(start, stop, BN, warp_specialize=WS):
        scores = tl.dot(query, _rows(k, head + left, BN, D, TMA).T)
        if MASKED:
            scores = tl.where(rows[:, None] >= left + tl.arange(0, BN), scores, -1e30)
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        mass, peak = mass * shrink + tl.sum(weights, 1), higher
        values = _rows(v, head + left, BN, D, TMA)
        total = tl.dot(weights.to(tl.float16), values, total * shrink[:, None])
    return total, mass, peak


@triton.jit
def forward(
    q, k, v, out, T, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr,
    CAUSAL: tl.constexpr, TMA: tl.constexpr, WS: tl.constexpr,
):  # fmt: skip
    block = tl.num_programs(0) - 1 - tl.program_id(0) if CAUSAL else tl.program_id(0)
    head, top = tl.program_id(1) * T, block * BM
    rows = top + tl.arange(0, BM)
    if WS:  # Triton halves these tiles for its consumers, which a host's descriptor cannot follow
        q = tl.make_tensor_descriptor(q, [tl.num_programs(1) * T, D], [D, 1], [BM, D])
    query = _rows(q, head + top, BM, D, TMA)
    total, mass = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), -1e30, tl.float32)
    whole = 0 if WS and CAUSAL else top // BN * BN if CAUSAL else T
    if not (WS and CAUSAL):  # it specialises only one loop
        total, mass, peak = _attend(
            total, mass, peak, query, k, v, head, rows, 0, whole, scale, BN, D, False, TMA, WS
        )
    if CAUSAL:
        total, mass, peak = _attend(
            total, mass, peak, query, k, v, head, rows, whole, top + BM, scale, BN, D, True, TMA, WS
        )
    _put(out, head + top, total / mass[:, None], D, TMA and not WS)


@triton.jit
def key_value_gradients(
    q, k, v, d_out, d_k, d_v, log_mass, delta, T, scale,
    BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, TMA: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1) * T
    top = head + tl.program_id(0) * BM
    keys, values = _rows(k, top, BM, D, TMA), _rows(v, top, BM, D, TMA)
    of_keys, of_values = tl.zeros((BM, D), tl.float32), tl.zeros((BM, D), tl.float32)
    for left in range(head, head + T, BN):
        columns = tl.multiple_of(left, BN) + tl.arange(0, BN)
        queries, upstream = _rows(q, left, BN, D, TMA), _rows(d_out, left, BN, D, TMA)
        scores = tl.dot(keys, queries.T) * (scale * 1.4426950408889634)
        weights = tl.exp2(scores - tl.load(log_mass + columns)[None, :])
        of_values = tl.dot(weights.to(tl.float16), upstream, of_values)
        slopes = weights * (tl.dot(values, upstream.T) - tl.load(delta + columns)[None, :])
        of_keys = tl.dot(slopes.to(tl.float16), queries, of_keys)
    _put(d_k, top, of_keys * scale, D, TMA)
    _put(d_v, top, of_values, D, TMA)


@dataclass(frozen=True)
class Shape:
    heads: int
    tokens: int
    size: int
    causal: bool = False
    backward: bool = False

    @property
    def flops(self) -> float:
        return (4 + 4 * self.backward) * self.heads * self.tokens**2 * self.size / (1 + self.causal)

    def __str__(self) -> str:
        kind = "dK, dV" if self.backward else "causal" if self.causal else "forward"
        return f"{kind} D{self.size} N{self.tokens}"


@dataclass(frozen=True)
class Config:
    rows: int
    columns: int
    warps: int
    stages: int
    tma: bool
    specialised: bool = False
    """With Triton's own `warp_specialize=True`."""

    def __str__(self) -> str:
        loads = "TMA" if self.tma else "pointers"
        return (
            f"{self.rows}x{self.columns} w{self.warps} s{self.stages} {loads}"
            + " ws" * self.specialised
        )


class Problem:
    """The tensors of one shape. `call` gives a function that launches, or with `warm` compiles."""

    def __init__(self, shape: Shape, device: str = "cuda") -> None:
        self.shape, self.scale = shape, shape.size**-0.5
        sizes, seeded = (
            (shape.heads * shape.tokens, shape.size),
            torch.Generator(device).manual_seed(0),
        )
        self.inputs = [
            torch.randn(sizes, dtype=torch.half, device=device, generator=seeded)
            for _ in range(3 + shape.backward)
        ]
        self.outputs = [torch.empty_like(self.inputs[0]) for _ in range(1 + shape.backward)]
        self.rowwise = [torch.zeros(sizes[0], device=device) for _ in range(2 * shape.backward)]

    def expected(self) -> list[torch.Tensor]:
        """In single precision, one head at a time. Also fills what the backward pass reads."""
        shape, results = self.shape, [torch.empty_like(each) for each in self.outputs]
        for head in range(shape.heads):
            own = slice(head * shape.tokens, (head + 1) * shape.tokens)
            q, k, v, *upstream = (each[own].float() for each in self.inputs)
            scores = q @ k.T * self.scale
            if shape.causal:
                scores += torch.full_like(scores, -torch.inf).triu(1)
            weights = scores.softmax(1)
            if not shape.backward:
                results[0][own] = weights @ v
                continue
            slopes = upstream[0] @ v.T
            self.rowwise[0][own] = scores.logsumexp(1) * LOG2_E
            self.rowwise[1][own] = delta = (weights * slopes).sum(1)
            results[0][own] = (weights * (slopes - delta[:, None])).T @ q * self.scale
            results[1][own] = weights.T @ upstream[0]
        return results

    def call(self, config: Config, warm: bool = False, **options: Any) -> Callable[[], Any]:
        shape, (bm, bn) = self.shape, (config.rows, config.columns)
        heights = [bn, bm, bm, bn, bm, bm] if shape.backward else [bm, bn, bn, bm]
        tensors: list[Any] = [*self.inputs, *self.outputs]
        for at, height in enumerate(heights):
            if config.tma and (not config.specialised or at in (1, 2)):
                tensors[at] = TensorDescriptor.from_tensor(tensors[at], [height, shape.size])
        options |= {"BM": bm, "BN": bn, "D": shape.size, "TMA": config.tma}
        options |= {"num_warps": config.warps, "num_stages": config.stages}
        kernel, scale = key_value_gradients, self.scale
        if not shape.backward:
            kernel, scale = forward, scale * LOG2_E
            options |= {"CAUSAL": shape.causal, "WS": config.specialised}
        arguments = [*tensors, *self.rowwise, shape.tokens, scale]
        grid = (shape.tokens // bm, shape.heads)
        return lambda: kernel.run(*arguments, grid=grid, warmup=warm, **options)

    def cudnn(self) -> Callable[[], Any]:
        from torch.nn.attention import SDPBackend, sdpa_kernel

        shape = self.shape
        q, k, v = (each.view(1, shape.heads, shape.tokens, shape.size) for each in self.inputs)

        def launch() -> Any:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                return torch.nn.functional.scaled_dot_product_attention(
                    q, k, v, is_causal=shape.causal
                )

        return launch
