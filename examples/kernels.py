"""The example kernels. Tensors are contiguous and row-major.

`python examples/regenerate.py` compiles them to the IR beside this file.
"""

import triton
import triton.language as tl


@triton.jit
def gemm(a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """C = A B"""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        ks = start + tl.arange(0, BK)
        a = tl.load(a_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(b_ptr + ks[:, None] * N + cols, (ks[:, None] < K) & (cols < N), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows * N + cols, total.to(tl.float16), (rows < M) & (cols < N))


@triton.jit
def gated_gemm(
    x_ptr, gate_ptr, up_ptr, y_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """Y = silu(X Gate) * (X Up)"""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    gated = tl.zeros((BM, BN), tl.float32)
    lifted = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        ks = start + tl.arange(0, BK)
        in_weights = (ks[:, None] < K) & (cols < N)
        x = tl.load(x_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), other=0.0)
        gate = tl.load(gate_ptr + ks[:, None] * N + cols, in_weights, other=0.0)
        up = tl.load(up_ptr + ks[:, None] * N + cols, in_weights, other=0.0)
        gated = tl.dot(x, gate, gated)
        lifted = tl.dot(x, up, lifted)
    y = gated * tl.sigmoid(gated) * lifted
    tl.store(y_ptr + rows * N + cols, y.to(tl.float16), (rows < M) & (cols < N))


@triton.jit
def softmax_step(scores, v, peak, mass, total):
    """Fold one block of scores into a running softmax."""
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights = tl.exp2(scores - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    total = tl.dot(weights.to(v.dtype), v, total * decay[:, None])
    return new_peak, mass * decay + tl.sum(weights, 1), total


@triton.jit
def attention(
    q_ptr, k_ptr, v_ptr, out_ptr, scale, M, N, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """M queries against N keys, for each head. `scale` includes log2(e)."""
    head = tl.program_id(1)
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    dims = tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + (head * M + rows) * D + dims, rows < M, other=0.0)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    mass = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, N, BN):
        keys = start + tl.arange(0, BN)
        at = (head * N + keys[:, None]) * D + dims
        k = tl.load(k_ptr + at, keys[:, None] < N, other=0.0)
        v = tl.load(v_ptr + at, keys[:, None] < N, other=0.0)
        scores = tl.where(keys[None, :] < N, tl.dot(q, k.T) * scale, float("-inf"))
        peak, mass, total = softmax_step(scores, v, peak, mass, total)
    out = total / tl.maximum(mass, 1e-30)[:, None]
    tl.store(out_ptr + (head * M + rows) * D + dims, out.to(tl.float16), rows < M)


@triton.jit
def paged_attention(
    q_ptr,
    k_ptr,
    v_ptr,
    table_ptr,
    out_ptr,
    scale,
    length,
    pages_per_sequence,
    D: tl.constexpr,
    GROUP: tl.constexpr,
    PAGE: tl.constexpr,
):
    """One decoding step: a group of query heads reads keys and values through a page table."""
    sequence = tl.program_id(0)
    dims = tl.arange(0, D)[None, :]
    heads = (sequence * GROUP + tl.arange(0, GROUP)[:, None]) * D + dims
    q = tl.load(q_ptr + heads)
    peak = tl.full((GROUP,), float("-inf"), tl.float32)
    mass = tl.zeros((GROUP,), tl.float32)
    total = tl.zeros((GROUP, D), tl.float32)
    within = tl.arange(0, PAGE)
    for step in range(tl.cdiv(length, PAGE)):
        page = tl.load(table_ptr + sequence * pages_per_sequence + step)
        at = (page * PAGE + within[:, None]) * D + dims
        k = tl.load(k_ptr + at)
        v = tl.load(v_ptr + at)
        seen = step * PAGE + within[None, :] < length
        scores = tl.where(seen, tl.dot(q, k.T) * scale, float("-inf"))
        peak, mass, total = softmax_step(scores, v, peak, mass, total)
    tl.store(out_ptr + heads, (total / tl.maximum(mass, 1e-30)[:, None]).to(tl.float16))


@triton.jit
def row_distance(x_ptr, y_ptr, out_ptr, N, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    """The Euclidean distance between each row of X and that of Y: a loop without a dot."""
    row = tl.program_id(0)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in tl.range(0, N, BLOCK, num_stages=STAGES):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * N + cols, cols < N, other=0.0)
        y = tl.load(y_ptr + row * N + cols, cols < N, other=0.0)
        difference = x.to(tl.float32) - y.to(tl.float32)
        total += difference * difference
    tl.store(out_ptr + row, tl.sqrt(tl.sum(total)))


@triton.jit
def tma_gemm(a_desc, b_desc, c_desc, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """C = A B^T, through tensor descriptors."""
    row = tl.program_id(0) * BM
    col = tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        a = a_desc.load([row, start])
        b = b_desc.load([col, start])
        total = tl.dot(a, b.T, total)
    c_desc.store([row, col], total.to(tl.float16))
