"""Matrix products: dense, quantised and block-sparse. The layers are those of Llama 3 8B."""

from __future__ import annotations

from functools import partial

from workloads.workload import Step, Tensor, Workload, forward, normal, training

TOKENS, HIDDEN, WIDE = 4096, 4096, 14336


def _weights(device: str, *shape: int) -> Tensor:
    return normal(device, *shape, scale=0.02)


def _dense(device: str) -> list[Tensor]:
    return [normal(device, TOKENS, HIDDEN), _weights(device, HIDDEN, WIDE)]


def _batched(device: str) -> list[Tensor]:
    return [normal(device, 8, 1024, HIDDEN), _weights(device, 8, HIDDEN, 1024)]


def inductor(device: str, batched: bool) -> Step:
    import torch

    options = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
    product = torch.compile(lambda a, b: a @ b, dynamic=False, options=options)
    return forward(product, *(_batched if batched else _dense)(device))


def gems_mm(device: str) -> Step:
    from flag_gems import mm

    return forward(mm, *_dense(device))


def gems_addmm(device: str) -> Step:
    from flag_gems import addmm

    return forward(addmm, normal(device, WIDE), *_dense(device))


def gems_bmm(device: str) -> Step:
    from flag_gems import bmm

    return forward(bmm, *_batched(device))


def gems_mv(device: str) -> Step:
    from flag_gems import mv

    return forward(mv, _weights(device, WIDE, HIDDEN), normal(device, HIDDEN))


def gems_convolution(device: str) -> Step:
    """A 3 by 3 layer of ResNet-50."""
    from flag_gems import conv2d

    images, filters = normal(device, 64, 256, 14, 14), _weights(device, 256, 256, 3, 3)
    return forward(partial(conv2d, padding=1), images, filters)


def gems_grouped(device: str) -> Step:
    import torch
    from flag_gems import group_mm

    experts = 8
    ends = torch.arange(1, experts + 1, device=device).int() * (TOKENS // experts)
    weights = _weights(device, experts, HIDDEN, 2048)
    return forward(group_mm, normal(device, TOKENS, HIDDEN), weights, ends)


def gems_fp8(device: str) -> Step:
    """With a scale for each block of 128, as in DeepSeek-V3."""
    import torch
    from flag_gems import w8a8_block_fp8_matmul

    block = 128
    a, b = (normal(device, rows, HIDDEN).to(torch.float8_e4m3fn) for rows in (TOKENS, WIDE))
    scales = [
        normal(device, rows, HIDDEN // block, dtype="float32", scale=0.1).abs()
        for rows in (TOKENS, WIDE // block)
    ]
    return forward(partial(w8a8_block_fp8_matmul, block_size=[block, block]), a, b, *scales)


def gemlite(device: str, bits: int, tokens: int) -> Step:
    import torch
    from gemlite import DType, GemLiteLinear

    group = 128
    layer = GemLiteLinear(bits, group, HIDDEN, WIDE, DType.FP16, DType.FP16)
    weights = torch.randint(2**bits, (WIDE, HIDDEN), dtype=torch.uint8, device=device)
    scales = normal(device, WIDE * HIDDEN // group, 1, dtype="float16", scale=2**-bits / 16).abs()
    layer.pack(weights, scales, torch.full_like(scales, 2 ** (bits - 1)))
    return forward(layer, normal(device, tokens, HIDDEN, dtype="float16"))


def liger_two_bits(device: str) -> Step:
    import torch
    from liger_kernel.ops.experimental.mm_int8int2 import matmul

    activations = torch.randint(-127, 128, (TOKENS, HIDDEN), dtype=torch.int8, device=device)
    packed = torch.randint(256, (HIDDEN // 4, HIDDEN), dtype=torch.uint8, device=device)
    return forward(matmul, activations, packed)


def liger_mlp(device: str) -> Step:
    from liger_kernel.ops.mlp import LigerMLPFunction

    weights = [_weights(device, *shape) for shape in [(WIDE, HIDDEN)] * 2 + [(HIDDEN, WIDE)]]
    return training(LigerMLPFunction.apply, normal(device, 1, TOKENS, HIDDEN), *weights)


def liger_experts(device: str) -> Step:
    """The block-sparse products of OLMoE: each token goes to 8 of 64 experts."""
    import torch
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    experts, hidden, wide = 64, 2048, 1024
    # The routing sets the grid, so it is the same each time.
    scores = torch.randn(TOKENS, experts, generator=torch.Generator().manual_seed(0))
    top = scores.to(device).softmax(-1).topk(8)
    chosen = top.indices.int()

    def layer(tokens: Tensor, up: Tensor, down: Tensor, shares: Tensor) -> Tensor:
        return LigerFusedMoEFunction.apply(tokens, up, down, chosen, shares)

    up, down = _weights(device, experts, 2 * wide, hidden), _weights(device, experts, hidden, wide)
    return training(layer, normal(device, TOKENS, hidden), up, down, top.values.bfloat16())


WORKLOADS = [
    Workload("dense-inductor-mm", "torch", partial(inductor, batched=False)),
    Workload("dense-inductor-bmm", "torch", partial(inductor, batched=True)),
    Workload("dense-gems-mm", "flag-gems", gems_mm),
    Workload("dense-gems-addmm", "flag-gems", gems_addmm),
    Workload("dense-gems-bmm", "flag-gems", gems_bmm),
    Workload("dense-gems-mv", "flag-gems", gems_mv),
    Workload("dense-gems-conv", "flag-gems", gems_convolution),
    Workload("dense-liger-mlp", "liger-kernel", liger_mlp, oldest_sm=90),
    Workload("quantised-gems-fp8", "flag-gems", gems_fp8, oldest_sm=90),
    Workload("quantised-gemlite-prefill", "gemlite", partial(gemlite, bits=4, tokens=1024)),
    Workload("quantised-gemlite-batch", "gemlite", partial(gemlite, bits=4, tokens=16)),
    Workload("quantised-gemlite-decode", "gemlite", partial(gemlite, bits=8, tokens=1)),
    Workload("quantised-liger-int2", "liger-kernel", liger_two_bits),
    Workload("sparse-gems-grouped", "flag-gems", gems_grouped),
    Workload("sparse-liger-experts", "liger-kernel", liger_experts),
]
