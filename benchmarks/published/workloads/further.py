"""Attention and recurrences of further packages, chosen before any of them was timed."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from itertools import accumulate
from types import ModuleType

from workloads.workload import Step, Tensor, Workload, forward, normal, training

TOKENS, HEADS, GROUPS, DEPTH = 4096, 32, 8, 128  # Llama 3 8B


def xformers_ops(module: str) -> ModuleType:
    """It refuses to load beside flash-attn-triton, or an FBGEMM built for another PyTorch."""
    hidden = ("flash_attn", "fbgemm_gpu")
    others = {name: sys.modules[name] for name in hidden if name in sys.modules}
    sys.modules.update(dict.fromkeys(hidden))
    try:
        return importlib.import_module(f"xformers.ops.{module}")
    finally:
        for name in hidden:
            del sys.modules[name]
        sys.modules.update(others)


def sage(
    device: str, tokens: int, heads: int, groups: int, causal: bool, depth: int = DEPTH
) -> Step:
    from sageattention import sageattn

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return sageattn(queries, keys.clone(), values, is_causal=causal)  # it centres keys in place

    counts = heads, groups, groups
    return forward(attend, *(normal(device, 1, each, tokens, depth) for each in counts))


def sage_packed(device: str, lengths: list[int], heads: int, groups: int, causal: bool) -> Step:
    import torch
    from sageattention import sageattn_varlen

    starts = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
    sizes = starts, starts, max(lengths), max(lengths)

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return sageattn_varlen(queries, keys.clone(), values, *sizes, is_causal=causal)

    counts = heads, groups, groups
    return forward(attend, *(normal(device, sum(lengths), each, DEPTH) for each in counts))


def _paged_cache(device: str, requests: int, tokens: int) -> dict[str, Tensor]:
    import torch

    page = 16
    pages = requests * tokens // page
    return {
        "key_cache": normal(device, pages, page, GROUPS, DEPTH),
        "value_cache": normal(device, pages, page, GROUPS, DEPTH),
        "block_table": torch.randperm(pages, device=device).int().view(requests, -1),
        "seq_lens": torch.full((requests,), tokens, device=device).int(),
    }


def conch_decode(device: str) -> Step:
    from conch.ops.attention.paged_attention import paged_attention

    requests = 64
    attend = partial(paged_attention, **_paged_cache(device, requests, TOKENS))
    return forward(attend, normal(device, requests, HEADS, DEPTH))


def conch_varlen(device: str, requests: int, new_tokens: int) -> Step:
    import torch
    from conch.ops.attention.varlen_attention import varlen_attention

    attend = partial(
        varlen_attention,
        cu_seqlens_q=torch.arange(requests + 1, device=device).int() * new_tokens,
        max_seqlen_q=new_tokens,
        max_seqlen_k=TOKENS,
        causal=True,
        **_paged_cache(device, requests, TOKENS),
    )
    return forward(attend, normal(device, requests * new_tokens, HEADS, DEPTH))


def xformers_decode(device: str) -> Step:
    """Flash-Decoding. The heads of a group share their keys by a stride of 0."""
    fmha = xformers_ops("fmha")
    requests, shared = 16, HEADS // GROUPS
    cache = [
        normal(device, requests, 2 * TOKENS, GROUPS, 1, DEPTH).expand(-1, -1, -1, shared, -1)
        for _ in "kv"
    ]

    def attend(*given: Tensor) -> tuple:
        # The operator itself, since the dispatcher refuses the host's tensors.
        return fmha.triton_splitk.FwOp.apply(fmha.Inputs(*given), needs_gradient=False)

    return forward(attend, normal(device, requests, 1, GROUPS, shared, DEPTH), *cache)


def mlstm(device: str, kernel: str, heads: int, depths: tuple[int, int]) -> Step:
    from mlstm_kernels.torch import get_mlstm_kernel

    keys, values = depths
    rows = 2, heads, TOKENS
    # Forget gates start nearly open. Gates of 16 bits crash the LLVM of Triton 3.6.
    gates = (normal(device, *rows, dtype="float32") + bias for bias in (0, 4))
    inputs = [normal(device, *rows, each) for each in (keys, keys, values)]
    return training(get_mlstm_kernel(kernel), *inputs, *gates)


def lightning(device: str) -> Step:
    """TransNormerLLM 7B, whose heads forget at the slopes of ALiBi."""
    import torch
    from lightning_attn.ops import lightning_attn_func

    slopes = 2 ** (-8 * torch.arange(1, HEADS + 1, device=device) / HEADS)
    inputs = (normal(device, 4, HEADS, TOKENS // 2, DEPTH, scale=DEPTH**-0.25) for _ in "qkv")
    return training(partial(lightning_attn_func, s=slopes.view(-1, 1, 1)), *inputs)


_LLAMA = {"heads": HEADS, "groups": GROUPS, "causal": True}
_PHI = {"tokens": TOKENS, "heads": 32, "groups": 32, "causal": True, "depth": 96}  # 3.5 mini
_FLUX = {"tokens": 4608, "heads": 24, "groups": 24, "causal": False}  # 1024 by 1024 pixels
_WAN = {"lengths": [7800] * 2, "heads": 12, "groups": 12, "causal": False}  # 1.3B, 17 frames
_PROMPTS = [512, 3072, 1024, 256, 2048, 1280]
_XLSTM_7B = {"heads": 8, "depths": (256, 512)}
_NARROW = {"heads": 32, "depths": (128, 128)}  # as wide in all, for the kernels that limit a head

_CONCH = "conch-triton-kernels"
WORKLOADS = [
    Workload("int8-attention-sage-full", "sageattention", partial(sage, **_FLUX)),
    Workload("int8-attention-sage-causal", "sageattention", partial(sage, tokens=TOKENS, **_LLAMA)),
    Workload("int8-attention-sage-96", "sageattention", partial(sage, **_PHI)),
    Workload("int8-attention-sage-packed-full", "sageattention", partial(sage_packed, **_WAN)),
    Workload(
        "int8-attention-sage-packed-causal",
        "sageattention",
        partial(sage_packed, lengths=_PROMPTS, **_LLAMA),
    ),
    Workload("paged-conch-decode", _CONCH, conch_decode),
    Workload("paged-conch-prefill", _CONCH, partial(conch_varlen, requests=2, new_tokens=512)),
    Workload("paged-conch-split", _CONCH, partial(conch_varlen, requests=64, new_tokens=1)),
    Workload("decode-xformers", "xformers", xformers_decode),
    Workload(
        "linear-mlstm-xl",
        "mlstm-kernels",
        partial(mlstm, kernel="chunkwise--triton_xl_chunk", **_XLSTM_7B),
    ),
    Workload(
        "linear-mlstm-limit",
        "mlstm-kernels",
        partial(mlstm, kernel="chunkwise--triton_limit_chunk", **_NARROW),
    ),
    Workload("linear-lightning", "lightning-attn", lightning),
]
