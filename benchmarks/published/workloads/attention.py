"""Softmax attention of four packages, forward and backward, with the heads of Llama 2 7B."""

from __future__ import annotations

import importlib.util
import sys
from functools import partial
from types import ModuleType

from workloads.workload import Step, Workload, forward, normal, training

BATCH, HEADS, TOKENS, DEPTH = 1, 32, 4096, 128


def heads_first(device: str, dtype: str = "bfloat16") -> list:
    return [normal(device, BATCH, HEADS, TOKENS, DEPTH, dtype=dtype) for _ in "qkv"]


def tokens_first(device: str, dtype: str = "bfloat16") -> list:
    return [normal(device, BATCH, TOKENS, HEADS, DEPTH, dtype=dtype) for _ in "qkv"]


def flex(device: str, causal: bool) -> Step:
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def earlier(batch, head, query, key):
        return query >= key

    mask = create_block_mask(earlier, None, None, TOKENS, TOKENS, device) if causal else None
    compiled = torch.compile(flex_attention, dynamic=False)
    return training(partial(compiled, block_mask=mask), *heads_first(device))


def fla(device: str) -> Step:
    from fla.ops.attn import parallel_attn

    return training(parallel_attn, *tokens_first(device))


def gems(device: str, causal: bool) -> Step:
    from flag_gems import scaled_dot_product_attention

    attend = partial(scaled_dot_product_attention, is_causal=causal)
    if not causal:  # its backward kernel always masks
        return forward(attend, *heads_first(device, "float16"))
    step = training(attend, *heads_first(device, "float16"))

    def all_but_dq() -> list:
        result, _, dk, dv = step()  # two of its three tile shapes leave half of dq unwritten
        return [result, dk, dv]

    return all_but_dq


def flash(device: str, causal: bool) -> Step:
    # The package imports this module and never uses it. Triton 3.4 removed it.
    unused = "triton.tools.experimental_descriptor"
    if unused not in sys.modules and not importlib.util.find_spec(unused):
        sys.modules[unused] = ModuleType(unused)
    from flash_attn_triton import flash_attn_func

    return training(partial(flash_attn_func, causal=causal), *tokens_first(device, "float16"))


WORKLOADS = [
    Workload("attention-flex-causal", "torch", partial(flex, causal=True)),
    Workload("attention-flex-full", "torch", partial(flex, causal=False)),
    Workload("attention-fla-causal", "fla-core", fla),
    Workload("attention-gems-causal", "flag-gems", partial(gems, causal=True)),
    Workload("attention-gems-full", "flag-gems", partial(gems, causal=False)),
    Workload("attention-flash-causal", "flash-attn-triton", partial(flash, causal=True)),
    Workload("attention-flash-full", "flash-attn-triton", partial(flash, causal=False)),
]
