"""The configurations that are measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from kernels.attention import attention, latent_attention, tma_attention
from kernels.attention_backward import key_value_gradient, query_gradient
from kernels.gathered import block_sparse, convolution, mixture_of_experts, paged_attention
from kernels.gemm import gemm, swiglu, tma_gemm
from kernels.quantised import block_scaled, integer, weight_only
from kernels.recurrent import chunk_states, delta_rule, retention
from kernels.streaming import cross_entropy, embedding_bag, gated_scan, matrix_vector, norm_gradient
from kernels.workload import Workload


@dataclass(frozen=True)
class Case:
    family: str
    warps: int
    num_stages: int
    """The default: Triton's 3, unless that does not fit."""
    build: Callable[[], Workload]


def _case(family: str) -> Callable[..., Case]:
    def case(warps: int, build: Any, *sizes: Any, num_stages: int = 3, **options: Any) -> Case:
        return Case(family, warps, num_stages, partial(build, *sizes, **options))

    return case


_gemm, _gated, _quantised = _case("gemm"), _case("gated"), _case("quantised")
_forward, _backward = _case("attention"), _case("attention_backward")
_gathered, _recurrent = _case("gathered"), _case("recurrent")
_streaming, _tma = _case("no_dot"), _case("tma")

_CUBE = (4096, 4096, 4096)

MAIN = {
    "gemm_128x256x64": _gemm(8, gemm, _CUBE, (128, 256, 64)),
    "gemm_128x128x64": _gemm(4, gemm, _CUBE, (128, 128, 64)),
    "gemm_256x128x128": _gemm(8, gemm, _CUBE, (256, 128, 128), num_stages=2),
    "gemm_short_64x128x32": _gemm(4, gemm, (32768, 4096, 256), (64, 128, 32)),
    "gemm_skinny_16x128x128": _gemm(4, gemm, (16, 32768, 8192), (16, 128, 128), k_major=True),
    "gemm_32x128x64": _gemm(4, gemm, (2048, 4096, 4096), (32, 128, 64)),
    "gemm_tf32_128x128x32": _gemm(8, gemm, (4096, 4096, 2048), (128, 128, 32), True, True),
    "swiglu_128x64x64": _gated(4, swiglu, (4096, 4096, 2048), (128, 64, 64)),
    "swiglu_128x128x128": _gated(8, swiglu, _CUBE, (128, 128, 128), num_stages=2),
    "swiglu_decode_16x64x256": _gated(4, swiglu, (16, 16384, 8192), (16, 64, 256)),
    "w8a16_128x128x128": _quantised(8, weight_only, _CUBE, (128, 128, 128), bits=8),
    "w4a16_16x64x128": _quantised(4, weight_only, (16, 32768, 8192), (16, 64, 128), bits=4),
    "fp8_scaled_128x128x128": _quantised(8, block_scaled, (4096, 8192, 4096), (128, 128, 128)),
    "attention_d64_128x64": _forward(4, attention, (64, 2048, 64), (128, 64)),
    "attention_d128_128x128": _forward(8, attention, (64, 2048, 128), (128, 128)),
    "attention_d128_64x64": _forward(4, attention, (48, 2048, 128), (64, 64)),
    "attention_d128_causal_128x64": _forward(8, attention, (32, 4096, 128), (128, 64), True),
    "attention_d256_128x64": _forward(8, attention, (32, 2048, 256), (128, 64), num_stages=2),
    "attention_d128_bias_128x128": _forward(
        8, attention, (48, 2048, 128), (128, 128), biased=True, num_stages=2
    ),
    "dq_d128_128x64": _backward(8, query_gradient, (32, 2048, 128), (128, 64)),
    "dq_d64_64x64": _backward(4, query_gradient, (64, 2048, 64), (64, 64)),
    "dkdv_d128_64x128": _backward(8, key_value_gradient, (32, 2048, 128), (64, 128)),
    "paged_decode_16x64": _gathered(4, paged_attention, (256, 4096, 128), 16, (16, 64), 64),
    "paged_prefill_128x64": _gathered(8, paged_attention, (64, 4096, 128), 1024, (128, 64), 16),
    "block_sparse_128x128x64": _gathered(4, block_sparse, (8192, 4096, 8192), (128, 128, 64), 32),
    "experts_64x128x128": _gathered(4, mixture_of_experts, (4096, 2048, 4096), (64, 128, 128), 32),
    "chunk_states_d128": _recurrent(4, chunk_states, (64, 8192, 128), 64, 64),
    "retention_d128": _recurrent(4, retention, (64, 8192, 128), 64, 64),
    "delta_rule_d128": _recurrent(4, delta_rule, (64, 8192, 128), 64, 32),
    "matrix_vector_16x512": _streaming(4, matrix_vector, (16384, 16384), (16, 512)),
    "cross_entropy_4096": _streaming(8, cross_entropy, 4096, 32768, 4096),
    "gated_scan_512": _streaming(4, gated_scan, (16, 1024, 4096), 512),
    "embedding_bag_16x256": _streaming(4, embedding_bag, 2048, 512, 256, 16),
    "tma_gemm_128x256x64": _tma(8, tma_gemm, _CUBE, (128, 256, 64)),
    "tma_gemm_128x128x128": _tma(4, tma_gemm, _CUBE, (128, 128, 128)),
    "tma_swiglu_128x128x64": _tma(8, swiglu, (4096, 4096, 2048), (128, 128, 64), tma=True),
    "tma_attention_d128_128x128": _tma(8, tma_attention, (64, 2048, 128), (128, 128), num_stages=2),
    "tma_attention_d128_64x64": _tma(4, tma_attention, (48, 2048, 128), (64, 64)),
    "gemm_64x256x64": _gemm(4, gemm, (8192, 4096, 2048), (64, 256, 64), k_major=True),
    "gemm_256x128x32": _gemm(8, gemm, (8192, 8192, 1024), (256, 128, 32)),
    "gemm_64x64x128": _gemm(4, gemm, (512, 8192, 16384), (64, 64, 128)),
    "swiglu_64x128x128": _gated(8, swiglu, (2048, 8192, 2048), (64, 128, 128), num_stages=2),
    "int8_128x256x128": _quantised(8, integer, (8192, 4096, 4096), (128, 256, 128)),
    "w8a16_32x128x64": _quantised(4, weight_only, (32, 49152, 8192), (32, 128, 64), bits=8),
    "fp8_scaled_64x128x128": _quantised(4, block_scaled, (2048, 7168, 7168), (64, 128, 128)),
    "attention_d64_causal_128x128": _forward(8, attention, (64, 4096, 64), (128, 128), True),
    "attention_d256_64x32": _forward(4, attention, (32, 2048, 256), (64, 32)),
    "latent_decode_16x32": _forward(4, latent_attention, (512, 2048, 256), 64, (16, 32)),
    "dq_d128_64x32": _backward(4, query_gradient, (48, 2048, 128), (64, 32)),
    "dkdv_d64_64x64": _backward(4, key_value_gradient, (64, 2048, 64), (64, 64)),
    "convolution_128x128x64": _gathered(8, convolution, 128, 32, 256, (128, 128, 64)),
    "paged_chunk_64x128": _gathered(4, paged_attention, (128, 4096, 128), 256, (64, 128), 128),
    "chunk_states_d256": _recurrent(8, chunk_states, (32, 8192, 256), 64, 64),
    "retention_d64": _recurrent(4, retention, (256, 4096, 64), 64, 64),
    "norm_gradient_8192": _streaming(8, norm_gradient, 264, 64, 8192),
    "matrix_vector_4x2048": _streaming(8, matrix_vector, (32768, 8192), (4, 2048)),
    "tma_gemm_256x128x128": _tma(8, tma_gemm, (8192, 4096, 4096), (256, 128, 128), num_stages=2),
    "tma_attention_d256_128x64": _tma(8, tma_attention, (32, 2048, 256), (128, 64), num_stages=2),
}

# Kept apart, to judge a model on configurations that played no part in shaping or fitting it.
HELD_OUT = {
    "gemm_256x64x64": _gemm(4, gemm, (8192, 2048, 4096), (256, 64, 64)),
    "gemm_128x128x32": _gemm(8, gemm, (4096, 8192, 2048), (128, 128, 32), k_major=True),
    "gemm_128x256x128": _gemm(8, gemm, (4096, 8192, 2048), (128, 256, 128), num_stages=2),
    "gemm_64x128x64": _gemm(4, gemm, (2048, 8192, 4096), (64, 128, 64)),
    "swiglu_128x128x64": _gated(8, swiglu, (4096, 4096, 2048), (128, 128, 64)),
    "swiglu_32x64x128": _gated(4, swiglu, (32, 24576, 4096), (32, 64, 128)),
    "int8_128x128x256": _quantised(8, integer, (4096, 8192, 4096), (128, 128, 256)),
    "w4a16_64x128x128": _quantised(4, weight_only, (1024, 8192, 4096), (64, 128, 128), bits=4),
    "fp8_scaled_128x64x128": _quantised(4, block_scaled, (4096, 4096, 4096), (128, 64, 128)),
    "attention_d64_64x128": _forward(4, attention, (64, 2048, 64), (64, 128)),
    "attention_d128_128x32": _forward(4, attention, (48, 2048, 128), (128, 32)),
    "attention_d256_causal_64x64": _forward(4, attention, (32, 2048, 256), (64, 64), True),
    "attention_d64_bias_128x64": _forward(8, attention, (64, 2048, 64), (128, 64), biased=True),
    "dq_d128_128x128": _backward(8, query_gradient, (32, 2048, 128), (128, 128), num_stages=2),
    "dkdv_d128_32x64": _backward(4, key_value_gradient, (32, 2048, 128), (32, 64)),
    "experts_128x128x64": _gathered(8, mixture_of_experts, (8192, 2048, 4096), (128, 128, 64), 16),
    "paged_decode_16x128": _gathered(4, paged_attention, (128, 8192, 128), 16, (16, 128), 128),
    "convolution_64x128x64": _gathered(4, convolution, 128, 32, 256, (64, 128, 64)),
    "chunk_states_d64": _recurrent(4, chunk_states, (256, 4096, 64), 64, 64),
    "retention_d128_32": _recurrent(4, retention, (32, 8192, 128), 64, 32),
    "matrix_vector_32x128": _streaming(4, matrix_vector, (8192, 32768), (32, 128)),
    "gated_scan_2048": _streaming(8, gated_scan, (64, 512, 4096), 2048),
    "tma_gemm_128x128x64": _tma(4, tma_gemm, (8192, 4096, 2048), (128, 128, 64)),
    "tma_attention_d64_128x128": _tma(8, tma_attention, (64, 2048, 64), (128, 128)),
}

CASES = MAIN | HELD_OUT
