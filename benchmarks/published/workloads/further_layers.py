"""Products and a loss of further packages, chosen before any of them was timed.

The layers are those of Llama 3 8B, where no other model is named.
"""

from __future__ import annotations

from functools import partial

from workloads.further import xformers_ops
from workloads.workload import Step, Tensor, Workload, forward, normal, training

TOKENS, HIDDEN, WIDE, GROUP = 2048, 4096, 14336, 128


def _weights(device: str, *shape: int) -> Tensor:
    return normal(device, *shape, scale=0.02)


def _scales(device: str, *shape: int, dtype: str = "float32") -> Tensor:
    return normal(device, *shape, dtype=dtype, scale=0.005).abs()


def _int8_layer(device: str) -> list[Tensor]:
    """Activations and weights, then a scale for each token and for each channel."""
    import torch

    a, b = (
        torch.randint(-127, 128, (rows, HIDDEN), dtype=torch.int8, device=device)
        for rows in (TOKENS, WIDE)
    )
    return [a, b.T, _scales(device, TOKENS, 1), _scales(device, WIDE, 1)]


def xformers_projections(device: str) -> Step:
    """Queries, keys and values in one launch."""
    product = xformers_ops("tiled_matmul").tiled_matmul_out
    tokens, widths = normal(device, 2 * TOKENS, HIDDEN), (HIDDEN, 1024, 1024)
    weights = [_weights(device, each, HIDDEN).T for each in widths]

    def step() -> list[Tensor]:
        results = [tokens.new_empty(len(tokens), each) for each in widths]
        product([[tokens]], [weights], out=[results])
        return results

    return step


def conch_int4(device: str) -> Step:
    import torch
    from conch.ops.quantization.gemm import mixed_precision_gemm

    packed = torch.randint(-(2**31), 2**31, (HIDDEN // 8, WIDE), dtype=torch.int32, device=device)
    scales = _scales(device, HIDDEN // GROUP, WIDE, dtype="float16")
    # As in GPTQ: symmetric about 8, with no zero points.
    layer = partial(mixed_precision_gemm, weight_size_bits=4, weight_bias=8, group_size=GROUP)
    return forward(layer, normal(device, 1024, HIDDEN, dtype="float16"), packed, scales, None)


def conch_int8(device: str) -> Step:
    import torch
    from conch.ops.quantization.gemm import scaled_gemm

    return forward(partial(scaled_gemm, output_dtype=torch.bfloat16), *_int8_layer(device))


def ao_int8(device: str) -> Step:
    # What the operator `scaled_int8_mm` runs; that is not registered for the host's tensors.
    from torchao.prototype.quantized_training.int8_mm import scaled_int8_mm_cuda

    a, b, *scales = _int8_layer(device)
    return forward(scaled_int8_mm_cuda, a, b, *(each.bfloat16() for each in scales))


def ao_int4(device: str) -> Step:
    import torch
    from torchao.prototype.hqq import triton_mixed_mm

    packed = torch.randint(256, (HIDDEN // 2, WIDE), dtype=torch.uint8, device=device)
    scales = _scales(device, HIDDEN // GROUP, WIDE, dtype="float16")
    inputs = normal(device, 1024, HIDDEN, dtype="float16"), packed, scales
    return forward(partial(triton_mixed_mm, group_size=GROUP), *inputs, torch.full_like(scales, 8))


def ao_fp8(device: str) -> Step:
    """The projection of attention's result in DeepSeek-V3, with a scale for each block."""
    import torch
    from torchao.kernel.blockwise_quantization import blockwise_fp8_gemm

    tokens, inner, hidden = 1024, 16384, 7168
    a, b = (normal(device, rows, inner).to(torch.float8_e4m3fn) for rows in (tokens, hidden))
    a_scales, b_scales = (_scales(device, n, inner // GROUP) for n in (tokens, hidden // GROUP))
    return forward(blockwise_fp8_gemm, a, a_scales, b, b_scales)


def ao_fp8_training(device: str, gradient: bool) -> Step:
    """An expert of DeepSeek-V3: its result, or the gradient of its weights."""
    import torch
    from torchao.prototype.blockwise_fp8_training import kernels

    # The products alone, since the layer's quantisers do not compile under Triton 3.9.
    tokens, hidden, wide = 2 * TOKENS, 7168, 2048
    rows, inner, columns = (wide, tokens, hidden) if gradient else (tokens, hidden, wide)
    a, b = (normal(device, each, inner).to(torch.float8_e4m3fn) for each in (rows, columns))
    a_scales = _scales(device, inner // GROUP, rows).T
    if gradient:
        product = kernels.triton_fp8_gemm_1x128_128x1
        b_scales = _scales(device, inner // GROUP, columns)
    else:
        product = kernels.triton_fp8_gemm_1x128_128x128
        b_scales = _scales(device, columns // GROUP, inner // GROUP).T
    return forward(partial(product, out_dtype=torch.bfloat16), a, b.T, a_scales, b_scales)


def ao_pruned(device: str) -> Step:
    """Weights of which one block in eight is left."""
    import torch
    from torchao.kernel import bsr_dense_addmm

    block, kept = 64, 8
    rows = WIDE // block
    columns = torch.rand(rows, HIDDEN // block, device=device).topk(kept).indices.sort().values
    starts = torch.arange(rows + 1, device=device) * kept
    values = _weights(device, rows * kept, block, block)
    weights = torch.sparse_bsr_tensor(starts, columns.flatten(), values, (WIDE, HIDDEN))
    inputs = normal(device, WIDE, TOKENS), weights, normal(device, TOKENS, HIDDEN).T
    return forward(partial(bsr_dense_addmm, beta=0), *inputs)


def stk_experts(device: str) -> Step:
    """The experts of Granite 3B-A800M, equally loaded, in the block-diagonal form of MegaBlocks."""
    import stk
    import torch

    # Its offsets have 16 bits, so neither side of that matrix may exceed 32,768.
    experts, hidden, wide, tokens, block = 40, 1536, 512, 8 * 3840, 128
    rows, across = tokens // block, wide // block
    row = torch.arange(rows * across, device=device) // across
    column = row // (rows // experts) * across + torch.arange(across, device=device).repeat(rows)
    starts = torch.arange(rows + 1, device=device).int() * across
    blank = normal(device, len(row), block, block)
    topology = stk.Matrix((tokens, experts * wide), blank, row.short(), column.short(), starts)

    def layer(routed: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return stk.ops.dsd(stk.ops.sdd(routed, up, topology), down)

    up, down = _weights(device, hidden, experts * wide), _weights(device, experts * wide, hidden)
    return training(layer, normal(device, tokens, hidden), up, down)


def stk_pruned(device: str) -> Step:
    """Weights of which one block in four is left."""
    import stk
    import torch

    block, kept = 128, 28
    rows = HIDDEN // block
    column = torch.rand(rows, WIDE // block, device=device).topk(kept).indices.sort().values
    row = torch.arange(rows * kept, device=device) // kept
    starts = torch.arange(rows + 1, device=device).int() * kept
    values = _weights(device, rows * kept, block, block)
    weights = stk.Matrix((HIDDEN, WIDE), values, row.short(), column.flatten().short(), starts)
    return forward(stk.ops.dds, normal(device, 2 * TOKENS, HIDDEN), weights)


def cut_cross_entropy(device: str) -> Step:
    """The last layer and the loss of Phi-3.5 mini."""
    import torch
    from cut_cross_entropy import linear_cross_entropy

    hidden, vocabulary = 3072, 32064
    labels = torch.randint(vocabulary, (TOKENS,), device=device)
    inputs = normal(device, TOKENS, hidden), _weights(device, vocabulary, hidden)
    step = training(partial(linear_cross_entropy, targets=labels), *inputs)
    return torch.compiler.set_stance("force_eager")(step)  # it would compile a sort with Inductor


WORKLOADS = [
    Workload("dense-xformers-qkv", "xformers", xformers_projections),
    Workload("quantised-conch-int4", "conch-triton-kernels", conch_int4),
    Workload("quantised-conch-int8", "conch-triton-kernels", conch_int8),
    Workload("quantised-ao-int8", "torchao", ao_int8),
    Workload("quantised-ao-int4", "torchao", ao_int4),
    Workload("quantised-ao-fp8", "torchao", ao_fp8, oldest_sm=90),
    Workload(
        "quantised-ao-expert", "torchao", partial(ao_fp8_training, gradient=False), oldest_sm=90
    ),
    Workload(
        "quantised-ao-gradient", "torchao", partial(ao_fp8_training, gradient=True), oldest_sm=90
    ),
    Workload("sparse-ao-pruned", "torchao", ao_pruned),
    Workload("sparse-stk-experts", "stanford-stk", stk_experts),
    Workload("sparse-stk-pruned", "stanford-stk", stk_pruned),
    Workload("loss-cut-cross-entropy", "cut-cross-entropy", cut_cross_entropy),
]
