"""Linear, block-sparse and paged attention."""

from __future__ import annotations

from functools import partial

from workloads.workload import Step, Tensor, Workload, forward, normal, training

BATCH, TOKENS, HEADS, DEPTH = 2, 4096, 16, 128  # the heads of a Gated DeltaNet of 1.3B


def _queries_keys_values(device: str, heads: int = HEADS, depth: int = DEPTH) -> list[Tensor]:
    # Keys of about unit length keep the delta rule stable.
    shape = (BATCH, TOKENS, heads, depth)
    return [normal(device, *shape, scale=scale) for scale in (1.0, depth**-0.5, 1.0)]


def _log_decay(device: str, *last: int) -> Tensor:
    return -normal(device, BATCH, TOKENS, *last, dtype="float32", scale=0.05).abs()


def _write_strength(device: str) -> Tensor:
    return normal(device, BATCH, TOKENS, HEADS).sigmoid()


def gated_delta(device: str) -> Step:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    gates = _log_decay(device, HEADS), _write_strength(device)
    return training(chunk_gated_delta_rule, *_queries_keys_values(device), *gates)


def delta(device: str) -> Step:
    from fla.ops.delta_rule import chunk_delta_rule

    return training(chunk_delta_rule, *_queries_keys_values(device), _write_strength(device))


def gla(device: str) -> Step:
    from fla.ops.gla import chunk_gla

    return training(chunk_gla, *_queries_keys_values(device, 4, 256), _log_decay(device, 4, 256))


def gla_recurrent(device: str) -> Step:
    from fla.ops.gla import fused_recurrent_gla

    decay = _log_decay(device, HEADS, DEPTH)
    return training(fused_recurrent_gla, *_queries_keys_values(device), decay)


def simple_gla(device: str, form: str) -> Step:
    from fla.ops import simple_gla

    attend = getattr(simple_gla, f"{form}_simple_gla")
    return training(attend, *_queries_keys_values(device), _log_decay(device, HEADS))


def native_sparse(device: str) -> Step:
    """Each query reads up to 16 blocks of 64 keys: the first, and its nearest."""
    import torch
    from fla.ops.nsa import parallel_nsa

    tokens, groups, blocks, block = 4096, 4, 16, 64
    own = torch.arange(tokens, device=device)[:, None] // block
    chosen = (own - blocks + 1).clamp(min=0) + torch.arange(blocks, device=device)
    chosen[:, 0] = 0
    chosen = chosen.where(chosen <= own, tokens).int()  # blocks past the query are skipped
    indices = chosen[None, :, None].expand(1, -1, groups, -1).contiguous()
    attend = partial(parallel_nsa, block_indices=indices, block_counts=blocks, block_size=block)
    heads = (16 * groups, groups, groups)
    return training(attend, *(normal(device, 1, tokens, each, DEPTH) for each in heads))


def _shuffled_pages(device: str, requests: int, each: int) -> Tensor:
    import torch

    return torch.randperm(requests * each, device=device).int().view(requests, each)


def paged(device: str, requests: int, new_tokens: int) -> Step:
    """Llama 3 8B over a cache of 4096 tokens for each request, in pages of 16."""
    import flag_gems
    import torch

    flag_gems.device = device  # it refuses tensors that are anywhere else
    page, pages = 16, TOKENS // 16
    attend = partial(
        flag_gems.flash_attn_varlen_func,
        max_seqlen_q=new_tokens,
        cu_seqlens_q=torch.arange(requests + 1, device=device).int() * new_tokens,
        max_seqlen_k=TOKENS,
        seqused_k=torch.full((requests,), TOKENS, device=device).int(),
        softmax_scale=DEPTH**-0.5,
        causal=True,
        block_table=_shuffled_pages(device, requests, pages),
    )
    cache = [normal(device, requests * pages, page, 8, DEPTH) for _ in "kv"]
    return forward(attend, normal(device, requests * new_tokens, 32, DEPTH), *cache)


def latent(device: str) -> Step:
    """One decoding step of DeepSeek-V3's attention."""
    import torch
    from flag_gems import flash_mla

    requests, heads, page, depth, value_depth = 64, 128, 64, 576, 512
    query = normal(device, requests, 1, heads, depth)
    cache = normal(device, requests * TOKENS // page, page, 1, depth)
    table = _shuffled_pages(device, requests, TOKENS // page)
    lengths = torch.full((requests,), TOKENS, device=device).int()
    sizes = (TOKENS, page, requests, 1, lengths, heads, 1, depth, value_depth)
    return lambda: [flash_mla(query, table, cache, *sizes, causal=True)]


WORKLOADS = [
    Workload("linear-gated-delta", "fla-core", gated_delta),
    Workload("linear-delta", "fla-core", delta),
    Workload("linear-gla", "fla-core", gla),
    Workload("linear-gla-recurrent", "fla-core", gla_recurrent),
    Workload("linear-fused-chunk", "fla-core", partial(simple_gla, form="fused_chunk")),
    Workload("linear-parallel", "fla-core", partial(simple_gla, form="parallel")),
    Workload("sparse-nsa", "fla-core", native_sparse),
    Workload("paged-prefill", "flag-gems", partial(paged, requests=4, new_tokens=1024)),
    Workload("paged-decode", "flag-gems", partial(paged, requests=32, new_tokens=1)),
    Workload("paged-mla", "flag-gems", latent, newest_sm=90),
]
