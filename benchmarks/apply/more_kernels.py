"""Kernels beyond the examples, each with a kind of loop that those lack. All are masked."""

import triton
import triton.language as tl
from kernels import softmax_step


@triton.jit
def scaled_gemm(
    a_ptr, w_ptr, scale_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """Weights of 8 bits, with a row of scales for each block of K."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for block in range(tl.cdiv(K, BK)):
        ks = block * BK + tl.arange(0, BK)
        a = tl.load(a_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), other=0.0)
        w = tl.load(w_ptr + ks[:, None] * N + cols, (ks[:, None] < K) & (cols < N), other=0)
        scale = tl.load(scale_ptr + block * N + cols, cols < N, other=0.0)
        total += tl.dot(a, w.to(tl.float16)) * scale
    tl.store(c_ptr + rows * N + cols, total.to(tl.float16), (rows < M) & (cols < N))


@triton.jit
def gathered_gemm(
    a_ptr, b_ptr, index_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """The rows of B are picked by a vector of indices."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        ks = start + tl.arange(0, BK)
        picked = tl.load(index_ptr + ks, ks < K, other=0)
        a = tl.load(a_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(b_ptr + picked[:, None] * N + cols, (ks[:, None] < K) & (cols < N), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows * N + cols, total.to(tl.float16), (rows < M) & (cols < N))


@triton.jit
def persistent_gemm(
    a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """Each block takes several tiles, in a loop nest that Triton flattens."""
    across = tl.cdiv(N, BN)
    tiles = tl.cdiv(M, BM) * across
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        rows = tile // across * BM + tl.arange(0, BM)[:, None]
        cols = tile % across * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for block in range(tl.cdiv(K, BK)):
            ks = block * BK + tl.arange(0, BK)
            a = tl.load(a_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), other=0.0)
            b = tl.load(b_ptr + ks[:, None] * N + cols, (ks[:, None] < K) & (cols < N), other=0.0)
            total = tl.dot(a, b, total)
        tl.store(c_ptr + rows * N + cols, total.to(tl.float16), (rows < M) & (cols < N))


@triton.jit
def accumulating_gemm(
    a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """C += A B in tf32: launched once too often, it gives a wrong result."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inside = (rows < M) & (cols < N)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        ks = start + tl.arange(0, BK)
        a = tl.load(a_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(b_ptr + cols * K + ks[:, None], (ks[:, None] < K) & (cols < N), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows * N + cols, total + tl.load(c_ptr + rows * N + cols, inside), inside)


@triton.jit
def causal_attention(
    q_ptr, k_ptr, v_ptr, out_ptr, scale, M, N, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """Two loops share the memory: the keys that all rows see, then those on the diagonal."""
    first = tl.program_id(0) * BM
    rows = first + tl.arange(0, BM)[:, None]
    dims = tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + rows * D + dims, rows < M, other=0.0)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    mass = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    whole = tl.minimum(first, N // BN * BN)
    for start in range(0, whole, BN):
        at = (start + tl.arange(0, BN)[:, None]) * D + dims
        scores = tl.dot(q, tl.load(k_ptr + at).T) * scale
        peak, mass, total = softmax_step(scores, tl.load(v_ptr + at), peak, mass, total)
    for start in range(whole, tl.minimum(first + BM, N), BN):
        keys = start + tl.arange(0, BN)
        k = tl.load(k_ptr + keys[:, None] * D + dims, keys[:, None] < N, other=0.0)
        v = tl.load(v_ptr + keys[:, None] * D + dims, keys[:, None] < N, other=0.0)
        seen = (keys[None, :] < N) & (keys[None, :] <= rows)
        scores = tl.where(seen, tl.dot(q, k.T) * scale, -1e9)
        peak, mass, total = softmax_step(scores, v, peak, mass, total)
    out = total / tl.maximum(mass, 1e-30)[:, None]
    tl.store(out_ptr + rows * D + dims, out.to(tl.float16), rows < M)


@triton.jit
def linear_attention(q_ptr, k_ptr, v_ptr, out_ptr, N, D: tl.constexpr, CHUNK: tl.constexpr):
    """A state is carried from chunk to chunk, and the loop stores."""
    dims = tl.arange(0, D)[None, :]
    state = tl.zeros((D, D), tl.float32)
    for start in range(0, N, CHUNK):
        steps = start + tl.arange(0, CHUNK)[:, None]
        at = (tl.program_id(0) * N + steps) * D + dims
        q = tl.load(q_ptr + at, steps < N, other=0.0)
        k = tl.load(k_ptr + at, steps < N, other=0.0)
        v = tl.load(v_ptr + at, steps < N, other=0.0)
        tl.store(out_ptr + at, tl.dot(q, state.to(tl.float16)).to(tl.float16), steps < N)
        state = tl.dot(k.T, v, state * 0.5)


@triton.jit
def softmax(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    """Two loops with no dot, for which a schedule is tried only if they have a `num_stages`."""
    row = tl.program_id(0) * N
    mass = tl.zeros((BLOCK,), tl.float32)
    for start in tl.range(0, N, BLOCK, num_stages=1):
        cols = start + tl.arange(0, BLOCK)
        mass += tl.where(cols < N, tl.exp(tl.load(x_ptr + row + cols, cols < N, other=0.0)), 0.0)
    total = tl.sum(mass)
    for start in tl.range(0, N, BLOCK, num_stages=1):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + cols, cols < N, other=0.0)
        tl.store(out_ptr + row + cols, tl.exp(x) / total, cols < N)


@triton.jit
def running_sum(step_ptr, x_ptr, N, BLOCK: tl.constexpr):
    """Each iteration reads what the last one wrote, so that load must not run ahead."""
    row = tl.program_id(0) * (N + BLOCK)
    for start in tl.range(0, N, BLOCK, num_stages=1):
        cols = start + tl.arange(0, BLOCK)
        earlier = tl.load(x_ptr + row + cols, cols < N, other=0.0)
        step = tl.load(step_ptr + row + cols, cols < N, other=0.0)
        tl.store(x_ptr + row + BLOCK + cols, earlier + step, cols < N)


@triton.jit
def add_row_sums(x_ptr, out_ptr: tl.pointer_type(tl.float32), N, BLOCK: tl.constexpr):
    """`out_ptr` may be passed as a number."""
    row = tl.program_id(0)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in tl.range(0, N, BLOCK, num_stages=1):  # or no schedule is tried, as it has no dot
        total += tl.load(x_ptr + row * N + start + tl.arange(0, BLOCK))
    tl.store(out_ptr + row, tl.load(out_ptr + row) + tl.sum(total))


@triton.jit
def narrow_tiles(x_ptr, out_ptr, N, STAGES: tl.constexpr):
    """A tile of 32 bytes: in a ring, only the first slot is aligned as TMA needs."""
    tiles = tl.make_tensor_descriptor(x_ptr, [N], [1], [16])
    total = tl.zeros((16,), tl.float32)
    for start in tl.range(0, N, 16, num_stages=STAGES):
        total += tiles.load([start])
    tl.store(out_ptr + tl.arange(0, 16), total)


@triton.jit
def product_and_sums(x_ptr, y_ptr, out_ptr, steps):
    """X^T Y, plus the column sums of X. Triton 3.6 refills X's slot while the dot reads it."""
    columns = tl.arange(0, 128)
    sums, total = tl.zeros((128,), tl.float32), tl.zeros((128, 128), tl.float32)
    for step in range(steps):
        at = (step * 64 + tl.arange(0, 64))[:, None] * 128 + columns[None, :]
        x, y = tl.load(x_ptr + at), tl.load(y_ptr + at)
        sums += tl.sum(x.to(tl.float32), 0)
        total = tl.dot(x.T, y, total)
    rows = tl.program_id(0) * 128 + columns[:, None]
    tl.store(out_ptr + rows * 128 + columns[None, :], total + sums[:, None])


@triton.jit
def await_flag(flag_ptr):
    while tl.atomic_add(flag_ptr, 0) == 0:
        pass


@triton.jit
def raise_flag(flag_ptr):
    tl.atomic_xchg(flag_ptr, 1)
