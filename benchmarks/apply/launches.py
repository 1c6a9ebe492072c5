"""A launch of each kernel, for any length of its loop. Each gives the tensor that it writes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))

import kernels
import more_kernels

M, N = 496, 496  # not multiples of any tile, so the edges are masked
LONGEST = 40


@dataclass(frozen=True)
class Case:
    launch: Callable[..., torch.Tensor]
    """Takes the loop's length in elements, and `num_stages`."""
    step: int
    """Elements for each iteration."""
    num_stages: int

    def lengths(self) -> dict[int, int]:
        """By trip count. The last iteration is cut short by a mask."""
        return {trips: max(0, trips * self.step - 16) for trips in (LONGEST, 0, 1, 2, 3)}


def noise(*shape, dtype=torch.float16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(shape, generator=generator) * (0.25 if dtype.is_floating_point else 40)
    return values.to(dtype).cuda()


def gemm_like(kernel, inputs, tile, warps, length, num_stages, dtype=torch.float16, blocks=None):
    out = noise(M, N, dtype=dtype, seed=9)
    grid = blocks or (cdiv(M, tile[0]), cdiv(N, tile[1]))
    operands = inputs(max(length, 1))
    kernel[grid](*operands, out, M, N, length, *tile, num_warps=warps, num_stages=num_stages)
    return out


def two(length):
    return noise(M, length), noise(length, N, seed=1)


def three(length):
    return *two(length), noise(length, N, seed=2)


def quantised(length):
    scales = noise(LONGEST, N, dtype=torch.float32, seed=2) / 16
    return noise(M, length), noise(length, N, dtype=torch.int8, seed=1), scales


def gathered(length):
    return *two(length), shuffled(length)


def single_precision(length):
    return noise(M, length, dtype=torch.float32), noise(N, length, dtype=torch.float32, seed=1)


def shuffled(count):
    return torch.randperm(count, generator=torch.Generator().manual_seed(0)).int().cuda()


def attention_like(kernel, head, tile, warps, length, num_stages):
    q, out = noise(M, head), noise(M, head)
    k, v = (noise(max(length, 1), head, seed=seed) for seed in (1, 2))
    launch = kernel[cdiv(M, tile[0]), 1]
    launch(q, k, v, out, 0.5, M, length, head, *tile, num_warps=warps, num_stages=num_stages)
    return out


def paged(length, num_stages):
    q, out = noise(4, 16, 128), noise(4, 16, 128)
    k, v = (noise(4 * LONGEST, 64, 128, seed=seed) for seed in (1, 2))
    arguments = (q, k, v, shuffled(4 * LONGEST), out, 0.5, length, LONGEST, 128, 16, 64)
    kernels.paged_attention[4,](*arguments, num_stages=num_stages)
    return out


def distance(length, num_stages):
    x, y = (noise(32, max(length, 1), seed=seed) for seed in (0, 1))
    out = noise(32, dtype=torch.float32)
    kernels.row_distance[32,](x, y, out, length, 2048, num_stages)
    return out


def tma(length, num_stages):
    a, b, out = noise(M, max(length, 16)), noise(N, max(length, 16), seed=1), noise(M, N)
    blocks = ((a, [128, 64]), (b, [128, 64]), (out, [128, 128]))
    descriptors = [TensorDescriptor.from_tensor(*block) for block in blocks]
    launch = kernels.tma_gemm[cdiv(M, 128), cdiv(N, 128)]
    launch(*descriptors, length, 128, 128, 64, num_stages=num_stages)
    return out


def recurrent(length, num_stages):
    q, k, v, out = (noise(8, max(length, 1), 64, seed=seed) for seed in range(4))
    more_kernels.linear_attention[8,](q, k, v, out, length, 64, 64, num_stages=num_stages)
    return out


def rowwise(kernel, length, num_stages):
    x, out = (noise(32, length + 1024, dtype=torch.float32, seed=seed) for seed in (0, 1))
    kernel[32,](x, out, length, 1024, num_stages=num_stages)
    return out


def _gemm(kernel, inputs, tile, warps, num_stages, **more):
    return Case(partial(gemm_like, kernel, inputs, tile, warps, **more), tile[2], num_stages)


def _attention(kernel, head, tile, warps, num_stages):
    return Case(partial(attention_like, kernel, head, tile, warps), tile[1], num_stages)


CASES = {
    "gemm": _gemm(kernels.gemm, two, (128, 256, 64), 8, 2),
    "gated_gemm": _gemm(kernels.gated_gemm, three, (128, 128, 64), 8, 2),
    "scaled_gemm": _gemm(more_kernels.scaled_gemm, quantised, (64, 128, 64), 4, 1),
    "gathered_gemm": _gemm(more_kernels.gathered_gemm, gathered, (128, 128, 64), 8, 2),
    "persistent_gemm": _gemm(more_kernels.persistent_gemm, two, (128, 128, 64), 8, 2, blocks=(3,)),
    "accumulating_gemm": _gemm(
        more_kernels.accumulating_gemm, single_precision, (128, 128, 32), 8, 1, dtype=torch.float32
    ),
    "attention": _attention(kernels.attention, 128, (128, 64), 8, 1),
    "causal_attention": _attention(more_kernels.causal_attention, 64, (128, 64), 4, 1),
    "paged_attention": Case(paged, 64, 2),
    "row_distance": Case(distance, 2048, 1),
    "tma_gemm": Case(tma, 64, 1),
    "linear_attention": Case(recurrent, 64, 1),
    "softmax": Case(partial(rowwise, more_kernels.softmax), 1024, 3),
    "running_sum": Case(partial(rowwise, more_kernels.running_sum), 1024, 3),
}
TOO_BIG = {
    "gemm_too_big": _gemm(kernels.gemm, two, (128, 256, 64), 8, 6),
    "gated_gemm_too_big": _gemm(kernels.gated_gemm, three, (128, 64, 128), 8, 4),
    "attention_too_big": _attention(kernels.attention, 256, (128, 64), 8, 3),
    "tma_gemm_too_big": Case(tma, 64, 8),
}
NEVER_FITS = _attention(kernels.attention, 512, (128, 128), 8, 2)
