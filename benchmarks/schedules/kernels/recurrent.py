"""Linear attention in chunks: a state matrix carried from one iteration to the next."""

from __future__ import annotations

from collections.abc import Iterator

import torch
import triton.language as tl

from kernels.attention import Shape
from kernels.workload import Workload, empty, jit, normal

DECAY = 0.875


def _chunks(length: int, *tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    return zip(*(tensor.float().split(length, 1) for tensor in tensors), strict=True)


@jit
def chunk_offsets(
    T: int, D: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The first chunk: whole, transposed, and this block's slice of the values."""
    rows, features = (tl.program_id(1) * T + tl.arange(0, BT)) * D, tl.arange(0, D)
    own = tl.program_id(0) * BV + tl.arange(0, BV)
    return rows[:, None] + features, features[:, None] + rows, rows[:, None] + own


@jit
def chunk_states_kernel(
    k: tl.tensor, v: tl.tensor, states: tl.tensor, decay: float, T: int,
    D: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr,
) -> None:  # fmt: skip
    _, transposed, own = chunk_offsets(T, D, BT, BV)
    states += tl.program_id(1) * (T // BT) * D * D + tl.program_id(0) * BV
    states += tl.arange(0, D)[:, None] * D + tl.arange(0, BV)[None, :]
    state = tl.zeros((D, BV), tl.float32)
    for chunk in range(T // BT):
        tl.store(states + chunk * D * D, state.to(tl.float16))
        keys, values = tl.load(k + transposed + chunk * BT * D), tl.load(v + own + chunk * BT * D)
        state = tl.dot(keys, values, state * decay)


def chunk_states(shape: Shape, chunk: int, slice_width: int) -> Workload:
    heads, tokens, size = shape
    k, v, states = normal(*shape), normal(*shape), empty(heads, tokens // chunk, size, size)

    def reference() -> list[torch.Tensor]:
        history = [torch.zeros(heads, size, size)]
        for keys, values in _chunks(chunk, k, v):
            history.append(history[-1] * DECAY + keys.mT @ values)
        return [torch.stack(history[:-1], 1)]

    return Workload(
        chunk_states_kernel,
        (size // slice_width, heads),
        (k, v, states, DECAY, tokens),
        {"D": size, "BT": chunk, "BV": slice_width},
        [states],
        reference,
        tokens // chunk,
    )


@jit
def retention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, decay: float, T: int,
    D: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr,
) -> None:  # fmt: skip
    whole, transposed, own = chunk_offsets(T, D, BT, BV)
    earlier = tl.arange(0, BT)[:, None] >= tl.arange(0, BT)[None, :]
    state = tl.zeros((D, BV), tl.float32)
    for top in range(0, T, BT):
        query, keys = tl.load(q + whole + top * D), tl.load(k + transposed + top * D)
        values = tl.load(v + own + top * D)
        local = tl.where(earlier, tl.dot(query, keys), 0.0).to(tl.float16)
        result = tl.dot(local, values, tl.dot(query, state.to(tl.float16)))
        tl.store(out + own + top * D, result.to(tl.float16))
        state = tl.dot(keys, values, state * decay)


def retention(shape: Shape, chunk: int, slice_width: int) -> Workload:
    heads, tokens, size = shape
    q, k, v, out = normal(*shape, scale=1 / size), normal(*shape), normal(*shape), empty(*shape)

    def reference() -> list[torch.Tensor]:
        state, results = torch.zeros(heads, size, size), []
        for query, keys, values in _chunks(chunk, q, k, v):
            results.append((query @ keys.mT).tril() @ values + query @ state)
            state = state * DECAY + keys.mT @ values
        return [torch.cat(results, 1)]

    return Workload(
        retention_kernel,
        (size // slice_width, heads),
        (q, k, v, out, DECAY, tokens),
        {"D": size, "BT": chunk, "BV": slice_width},
        [out],
        reference,
        tokens // chunk,
    )


@jit
def delta_rule_kernel(
    w: tl.tensor, u: tl.tensor, k: tl.tensor, out: tl.tensor, decay: float, T: int,
    D: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr,
) -> None:  # fmt: skip
    whole, transposed, own = chunk_offsets(T, D, BT, BV)
    state = tl.zeros((D, BV), tl.float32)
    for top in range(0, T, BT):
        recalled = tl.dot(tl.load(w + whole + top * D), state.to(tl.float16))
        surprise = (tl.load(u + own + top * D) - recalled).to(tl.float16)
        tl.store(out + own + top * D, surprise)
        state = tl.dot(tl.load(k + transposed + top * D), surprise, state * decay)


def delta_rule(shape: Shape, chunk: int, slice_width: int) -> Workload:
    heads, tokens, size = shape
    w, k = (normal(*shape, scale=0.5 * size**-0.5) for _ in range(2))
    u, out = normal(*shape), empty(*shape)

    def reference() -> list[torch.Tensor]:
        state, surprises = torch.zeros(heads, size, size), []
        for probes, values, keys in _chunks(chunk, w, u, k):
            surprises.append(values - probes @ state)
            state = state * DECAY + keys.mT @ surprises[-1]
        return [torch.cat(surprises, 1)]

    return Workload(
        delta_rule_kernel,
        (size // slice_width, heads),
        (w, u, k, out, DECAY, tokens),
        {"D": size, "BT": chunk, "BV": slice_width},
        [out],
        reference,
        tokens // chunk,
    )
