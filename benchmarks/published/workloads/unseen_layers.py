"""Products, convolutions and losses that no other workload reaches, chosen before any was timed.

The layers are those of Llama 3 8B, where no other model is named.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
import warnings
from functools import partial
from types import ModuleType

from workloads.workload import Step, Tensor, Workload, forward, normal, training

TOKENS, HIDDEN, WIDE, VOCABULARY = 4096, 4096, 14336, 128256


def _weights(device: str, *shape: int) -> Tensor:
    return normal(device, *shape, scale=0.02)


def _scales(device: str, *shape: int) -> Tensor:
    return normal(device, *shape, dtype="float32", scale=0.05).abs()


def _fp8(device: str, *shape: int) -> Tensor:
    import torch

    return normal(device, *shape).to(torch.float8_e4m3fn)


def _fbgemm(module: str) -> ModuleType:
    """Without the package's `__init__`, which loads a CUDA library that these modules never use."""
    if "fbgemm_gpu" not in sys.modules:
        package = importlib.util.find_spec("fbgemm_gpu")
        sys.modules["fbgemm_gpu"] = importlib.util.module_from_spec(package)
    with warnings.catch_warnings():  # it turns them all on
        return importlib.import_module(f"fbgemm_gpu.experimental.gemm.triton_gemm.{module}")


def fbgemm_rows(device: str) -> Step:
    """With a scale for each token and for each channel."""
    a, b = (_fp8(device, rows, HIDDEN) for rows in (TOKENS, WIDE))
    scales = _scales(device, TOKENS), _scales(device, WIDE)
    # Its default needs a kind of descriptor that Triton has removed.
    product = partial(_fbgemm("fp8_gemm").matmul_fp8_row, tma_persistent=False)
    return forward(product, a, b, *scales)


def fbgemm_blocks(device: str) -> Step:
    block = 256  # its default
    a, b = (_fp8(device, rows, WIDE) for rows in (TOKENS, HIDDEN))
    scales = (_scales(device, rows // block, WIDE // block) for rows in (TOKENS, HIDDEN))
    return forward(_fbgemm("fp8_gemm").matmul_fp8_block, a, b, *scales)


def fbgemm_experts(device: str, quantised: bool) -> Step:
    """The first product of Llama 4 Scout's experts, on one of eight GPUs."""
    import torch

    products = _fbgemm("grouped_gemm")
    experts, hidden, wide, tokens = 16, 5120, 2048, 2 * TOKENS
    loads = torch.randint(experts, (tokens,), device=device).bincount(minlength=experts).int()
    if not quantised:
        inputs = normal(device, tokens, hidden), _weights(device, experts * wide, hidden)
        return forward(products.grouped_gemm, *inputs, loads)
    inputs = _fp8(device, tokens, hidden), _fp8(device, experts * wide, hidden)
    scales = _scales(device, tokens), _scales(device, experts * wide)
    return forward(products.grouped_gemm_fp8_rowwise, *inputs, loads, *scales)


def nearest_centroids(device: str) -> Step:
    """Sparse VideoGen 2 clusters the keys of Wan 2.1 1.3B, at 480p, for each head."""
    from flash_kmeans.assign_euclid_triton import euclid_assign_triton

    heads, tokens, depth = 12, 32760, 128
    keys = normal(device, heads, tokens, depth, dtype="float16")
    centroids = normal(device, heads, 1000, depth, dtype="float16")
    return forward(euclid_assign_triton, keys, centroids, keys.float().square().sum(-1))


def gems_experts(device: str) -> Step:
    """A prompt in Qwen3 30B-A3B: each token goes to 8 of 128 experts."""
    from flag_gems.fused.fused_moe import outplace_fused_experts

    experts, hidden, wide, tokens = 128, 2048, 768, 2048
    top = normal(device, tokens, experts, dtype="float32").softmax(-1).topk(8)
    up, down = _weights(device, experts, 2 * wide, hidden), _weights(device, experts, hidden, wide)
    inputs = normal(device, tokens, hidden), up, down, top.values, top.indices.int()
    return forward(outplace_fused_experts, *inputs)


def gems_volume(device: str) -> Step:
    """A 3 by 3 by 3 layer of a 3D U-Net."""
    from flag_gems import conv3d

    volumes, filters = normal(device, 1, 128, 32, 32, 32), _weights(device, 128, 128, 3, 3, 3)
    return forward(partial(conv3d, padding=1), volumes, filters)


def inductor_convolution(device: str) -> Step:
    """A 3 by 3 layer of the U-Net of Stable Diffusion XL."""
    import torch

    def layer(images: Tensor, filters: Tensor) -> Tensor:
        return torch.nn.functional.conv2d(images, filters, padding=1)

    options = {"max_autotune": True, "max_autotune_conv_backends": "TRITON"}
    inputs = normal(device, 2, 640, 64, 64), _weights(device, 640, 640, 3, 3)
    inputs = (each.contiguous(memory_format=torch.channels_last) for each in inputs)
    return forward(torch.compile(layer, dynamic=False, options=options), *inputs)


def policy_loss(device: str) -> Step:
    """GRPO over eight completions of one prompt."""
    import torch
    from liger_kernel.ops.grpo_loss import GrpoLossFunction

    completions, tokens = 8, 128
    chosen = torch.randint(VOCABULARY, (completions, tokens), device=device)
    reference = normal(device, completions, tokens, dtype="float32") - 12
    advantages = normal(device, completions, dtype="float32")
    mask = torch.ones_like(chosen, dtype=torch.int32)
    settings = 0.9, 0.04, 0.2, 0.4, False  # temperature, weight of KL, two clips, not in place

    def loss(logits: Tensor) -> tuple:
        return GrpoLossFunction.apply(logits, None, reference, chosen, advantages, mask, *settings)

    return training(loss, normal(device, completions, tokens + 1, VOCABULARY))


def distillation_loss(device: str) -> Step:
    """The Jensen-Shannon divergence of a student from its teacher."""
    from liger_kernel.ops.jsd import LigerJSDFunction

    student, teacher = (
        normal(device, 512, VOCABULARY, dtype="float32").log_softmax(-1) for _ in range(2)
    )
    return training(lambda guess: LigerJSDFunction.apply(guess, teacher), student)


_FBGEMM = "fbgemm-gpu-genai"
WORKLOADS = [
    Workload("quantised-fbgemm-rows", _FBGEMM, fbgemm_rows, oldest_sm=90),
    Workload("quantised-fbgemm-blocks", _FBGEMM, fbgemm_blocks, oldest_sm=90),
    Workload(
        "quantised-fbgemm-experts", _FBGEMM, partial(fbgemm_experts, quantised=True), oldest_sm=90
    ),
    Workload(
        "sparse-fbgemm-experts", _FBGEMM, partial(fbgemm_experts, quantised=False), oldest_sm=90
    ),
    Workload("dense-kmeans", "flash-kmeans", nearest_centroids),
    Workload("sparse-gems-experts", "flag-gems", gems_experts),
    Workload("conv-gems-3d", "flag-gems", gems_volume),
    Workload("conv-inductor", "torch", inductor_convolution),
    Workload("loss-grpo", "liger-kernel", policy_loss),
    Workload("loss-jensen-shannon", "liger-kernel", distillation_loss),
]
