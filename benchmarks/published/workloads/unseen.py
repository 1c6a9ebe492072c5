"""Attention and recurrences that no other workload reaches, chosen before any of them was timed."""

from __future__ import annotations

import gc
import os
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import Mock, patch

from workloads.workload import Step, Tensor, Workload, forward, normal, training

TOKENS, HEADS, GROUPS, DEPTH = 4096, 32, 8, 128  # Llama 3 8B


@cache
def _scratch() -> TemporaryDirectory:
    return TemporaryDirectory()


def _tuning_kept_private(variable: str) -> Any:
    """For the import of a package that saves its autotuners' choices where `variable` says."""
    return patch.dict(os.environ, {variable: _scratch().name})


def triangle(device: str) -> Step:
    """The triangle attention of AlphaFold 3 and Boltz, over a crop of 384 tokens."""
    import torch

    with _tuning_kept_private("XDG_CONFIG_HOME"):
        from trifast import triangle_attention

    heads, tokens, depth = 4, 384, 32
    padding = torch.zeros(1, tokens, tokens, dtype=torch.bool, device=device)
    inputs = [normal(device, 1, heads, tokens, tokens, depth) for _ in "qkv"]
    bias = normal(device, 1, heads, tokens, tokens)
    return training(partial(triangle_attention, mask=padding), *inputs, bias)


def flash_sparse(device: str, form: str) -> Step:
    # Its projections import OpenAI's `triton_kernels`, which pip lacks. Attention never uses them.
    for direction in ("fwd", "bwd"):
        sys.modules.setdefault(f"flash_sparse_attn.ops.triton.flash_proj_{direction}", Mock())
    with _tuning_kept_private("FLASH_SPARSE_ATTENTION_LAUNCH_CONFIG_DIR"):
        import flash_sparse_attn

    attend = partial(getattr(flash_sparse_attn, f"flash_{form}_attn_func"), is_causal=True)
    counts = HEADS, GROUPS, GROUPS
    return training(attend, *(normal(device, 1, TOKENS, each, DEPTH) for each in counts))


def forget_flash_sparse() -> None:
    """It launches kernels that it holds itself, with the autotuner's choice from its own file."""
    from flash_sparse_attn.ops.triton.cache_utils import CachedKernel
    from flash_sparse_attn.ops.triton.launch_template import get_launch_config_cache

    get_launch_config_cache().clear()
    for file in Path(_scratch().name).glob("*.json"):
        file.unlink()
    for each in gc.get_objects():
        if type(each) is CachedKernel:
            each._cache.clear()


def flex_decode(device: str) -> Step:
    import torch
    from torch.nn.attention.flex_attention import flex_attention

    requests = 32
    attend = partial(torch.compile(flex_attention, dynamic=False), enable_gqa=True)
    past = [normal(device, requests, GROUPS, TOKENS, DEPTH) for _ in "kv"]
    return forward(attend, normal(device, requests, HEADS, 1, DEPTH), *past)


def gems_flash(device: str) -> Step:
    """The joint attention of Stable Diffusion 3 Medium, at 1024 by 1024 pixels."""
    import flag_gems

    flag_gems.device = device  # it refuses tensors that are anywhere else
    tokens = 4096 + 333
    options = None, None, tokens, tokens, 0.0, False, False  # not packed; no dropout or mask
    inputs = (normal(device, 2, tokens, 24, 64) for _ in "qkv")
    return forward(flag_gems.flash_attention_forward, *inputs, *options)


def gems_sparse_latent(device: str) -> Step:
    """A chunk of a prompt in DeepSeek-V3.2, where each query reads 2048 chosen tokens."""
    import torch
    from flag_gems.fused.flashmla_sparse import flash_mla_sparse_fwd

    queries, past, heads, depth = 256, 2 * TOKENS, 128, 576
    chosen = torch.stack([torch.randperm(past, device=device)[:2048] for _ in range(queries)])
    inputs = normal(device, queries, heads, depth), normal(device, past, 1, depth)
    return forward(flash_mla_sparse_fwd, *inputs, chosen.int()[:, None], depth**-0.5)


def scan(device: str) -> Step:
    """The linear recurrence of RecurrentGemma 2B."""
    from accelerated_scan.scalar import scan

    gates, inputs = (normal(device, 2, 2560, 2 * TOKENS, dtype="float32") for _ in range(2))
    return training(scan, (gates + 3).sigmoid(), inputs)


def recurrent_network(device: str, cell: str, dtype: str) -> Step:
    """A layer of 768 units in 12 heads, as in the language models of FlashRNN."""
    import torch

    # With a GPU it looks for the CUDA toolkit as it loads, which only its other backends need.
    with patch.object(torch.cuda, "is_available", lambda: False):
        from flashrnn import flashrnn

    batch, tokens, gates, heads, depth = 16, 256, 4, 12, 64
    inputs = normal(device, batch, tokens, gates, heads, depth, dtype=dtype)
    weights = normal(device, gates, heads, depth, depth, dtype=dtype, scale=0.02)
    bias = normal(device, gates, heads, depth, dtype=dtype, scale=0.1)
    layer = partial(flashrnn, function=cell, backend="triton_fused", dtype=dtype)
    return training(layer, inputs, weights, bias)


def _log_decay(device: str, *shape: int) -> Tensor:
    return -normal(device, *shape, dtype="float32", scale=0.05).abs()


def _unit_keys(device: str, *shape: int) -> Tensor:
    return normal(device, *shape, scale=shape[-1] ** -0.5)


def kimi_delta(device: str) -> Step:
    """A layer of Kimi Linear."""
    from fla.ops.kda import chunk_kda

    shape = 1, TOKENS, HEADS, DEPTH
    inputs = normal(device, *shape), _unit_keys(device, *shape), normal(device, *shape)
    gates = _log_decay(device, *shape), normal(device, *shape[:3]).sigmoid()
    return training(chunk_kda, *inputs, *gates)


def gated_delta_decode(device: str) -> Step:
    """Qwen3-Next, as it verifies four drafted tokens of each request."""
    from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule

    rows, heads = (64, 4), 32
    attend = partial(
        fused_recurrent_gated_delta_rule,
        g=_log_decay(device, *rows, heads),
        beta=normal(device, *rows, heads).sigmoid(),
        initial_state=normal(device, rows[0], heads, DEPTH, DEPTH, dtype="float32"),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    return forward(attend, *(normal(device, *rows, each, DEPTH) for each in (16, 16, heads)))


_sparse = partial(Workload, package="flash-sparse-attn", forget=forget_flash_sparse)
WORKLOADS = [
    Workload("triangle-trifast", "trifast", triangle),
    _sparse("grouped-attention-dense", prepare=partial(flash_sparse, form="dense")),
    _sparse("grouped-attention-sparse", prepare=partial(flash_sparse, form="sparse")),
    Workload("decode-flex", "torch", flex_decode),
    Workload("joint-attention-gems", "flag-gems", gems_flash),
    Workload("sparse-gems-mla", "flag-gems", gems_sparse_latent),
    Workload("recurrent-scan", "accelerated-scan", scan),
    # The backward kernel of this cell does not compile for 16 bits.
    Workload(
        "recurrent-lstm", "flashrnn", partial(recurrent_network, cell="lstm", dtype="float32")
    ),
    Workload(
        "recurrent-slstm", "flashrnn", partial(recurrent_network, cell="slstm", dtype="bfloat16")
    ),
    Workload("linear-kimi-delta", "fla-core", kimi_delta),
    Workload("decode-gated-delta", "fla-core", gated_delta_decode),
]
