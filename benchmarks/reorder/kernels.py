"""Kernels whose buffers Triton keeps alive longer than they need be.

All take three half-precision inputs, an output and a trip count, so that one launcher runs them.
Each block reads and writes within its own `STRIDE` elements.
"""

import triton
import triton.language as tl

STRIDE = tl.constexpr(2**19)


@triton.jit
def tile(base, index, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    offsets = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return base + tl.program_id(0) * STRIDE + index * ROWS * COLUMNS + offsets


@triton.jit
def sparse_attention(q, k, v, out, trips, M: tl.constexpr, N: tl.constexpr):
    """Loads under a condition are not pipelined, and both tiles are staged before any use."""
    query = tl.load(tile(q, 0, M, N))
    total = tl.zeros((M, N), tl.float32)
    for step in range(trips):
        if step % 3 != 1:
            keys = tl.load(tile(k, step, N, N))
            values = tl.load(tile(v, step, N, N))
            weights = tl.sigmoid(tl.dot(query, keys))
            total = tl.dot(weights.to(tl.float16), values, total)
    tl.store(tile(out, 0, M, N), total.to(tl.float16))


@triton.jit
def three_layers(x, w, gate, out, trips, M: tl.constexpr, N: tl.constexpr):
    """All weights are loaded first."""
    first = tl.load(tile(w, 0, N, N))
    second = tl.load(tile(w, 1, N, N))
    third = tl.load(tile(gate, 0, N, N))
    hidden = tl.maximum(tl.dot(tl.load(tile(x, 0, M, N)), first), 0)
    hidden = tl.maximum(tl.dot(hidden.to(tl.float16), second), 0)
    tl.store(tile(out, 0, M, N), tl.dot(hidden.to(tl.float16), third).to(tl.float16))


@triton.jit
def split_state(w, k, u, out, trips, M: tl.constexpr, N: tl.constexpr):
    """A recurrence whose two halves are both saved and multiplied in each pipelined step."""
    upper = tl.zeros((M, N), tl.float32)
    lower = tl.zeros((M, N), tl.float32)
    for step in range(trips):
        upper_half, lower_half = upper.to(tl.float16), lower.to(tl.float16)
        tl.store(tile(out, 2 * step, M, N), upper_half)
        tl.store(tile(out, 2 * step + 1, M, N), lower_half)
        recalled = tl.dot(tl.load(tile(w, 2 * step, M, M)), upper_half)
        recalled = tl.dot(tl.load(tile(w, 2 * step + 1, M, M)), lower_half, recalled)
        error = (tl.load(tile(u, step, M, N)) - 0.1 * recalled).to(tl.float16)
        upper = tl.dot(tl.load(tile(k, 2 * step, M, M)), error, 0.5 * upper)
        lower = tl.dot(tl.load(tile(k, 2 * step + 1, M, M)), error, 0.5 * lower)


@triton.jit
def project_after_loop(a, b, w, out, trips, M: tl.constexpr, N: tl.constexpr):
    """A weight that is staged before a pipelined loop, and needed only after it."""
    projection = tl.load(tile(w, 0, N, N))
    total = tl.zeros((M, N), tl.float32)
    for step in range(trips):
        total = tl.dot(tl.load(tile(a, step, M, N)), tl.load(tile(b, step, N, N)), total)
    tl.store(tile(out, 0, M, N), tl.dot(total.to(tl.float16), projection).to(tl.float16))


@triton.jit
def project_with_descriptors(a, b, w, out, trips, M: tl.constexpr, N: tl.constexpr):
    """As above, with the loop's loads and the store done by the copy engine."""
    start = tl.program_id(0) * STRIDE
    left = tl.make_tensor_descriptor(a + start, [trips * M, N], [N, 1], [M, N])
    right = tl.make_tensor_descriptor(b + start, [trips * N, N], [N, 1], [N, N])
    result = tl.make_tensor_descriptor(out + start, [M, N], [N, 1], [M, N])
    projection = tl.load(tile(w, 0, N, N))
    total = tl.zeros((M, N), tl.float32)
    for step in range(trips):
        total = tl.dot(left.load([step * M, 0]), right.load([step * N, 0]), total)
    result.store([0, 0], tl.dot(total.to(tl.float16), projection).to(tl.float16))


@triton.jit
def transposed_copy(x, w, v, out, trips, M: tl.constexpr, N: tl.constexpr):
    """A conversion for a transposed store stands where the operands of a dot are live."""
    weights = tl.load(tile(w, 0, N, N))
    data = tl.load(tile(x, 0, M, N))
    extra = tl.load(tile(v, 0, N, N)).to(tl.float32)
    tl.store(tile(out, 1, N, N), tl.trans(extra * extra).to(tl.float16))
    product = tl.dot(data, weights)
    tl.store(tile(out, 0, M, N), product.to(tl.float16))


# A kernel, M, N and the number of warps. With 16 rows, Hopper uses mma.sync instead of wgmma.
CASES = {
    f"{kernel.__name__}-{rows}x{columns}": (kernel, rows, columns, warps)
    for kernel, rows, columns, warps in [
        (sparse_attention, 64, 64, 4),
        (sparse_attention, 128, 128, 8),
        (sparse_attention, 16, 128, 4),
        (three_layers, 64, 128, 4),
        (three_layers, 16, 64, 4),
        (split_state, 64, 64, 4),
        (split_state, 64, 128, 8),
        (project_after_loop, 128, 64, 4),
        (project_after_loop, 16, 128, 4),
        (project_with_descriptors, 128, 64, 4),
        (transposed_copy, 64, 128, 4),
    ]
}
