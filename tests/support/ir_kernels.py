"""Kernels that use the ops and types which matrix kernels lack."""

import triton
import triton.language as tl


@triton.jit
def _combine(left_sum, left_count, right_sum, right_count):
    return left_sum + right_sum, tl.maximum(left_count, right_count)


@triton.jit
def shapes(source, target):
    index = tl.arange(0, 128)
    values = tl.load(source + index, index < 100, other=float("-inf"), cache_modifier=".cg")
    one, other = tl.split(tl.reshape(tl.join(values, -values), (128, 2)))
    cube = tl.permute(tl.reshape(one, (2, 8, 8)), (2, 0, 1))
    sums, counts = tl.associative_scan((other, index), 0, _combine, reverse=True)
    total, _ = tl.reduce((sums, counts), 0, _combine)
    picked = tl.gather(sums, 127 - index, 0) + tl.histogram(counts, 128) + tl.argmax(values, 0)
    tl.store(target + index, picked + total + tl.ravel(cube), eviction_policy="evict_first")


@triton.jit
def scalars(source, target, n):
    index = tl.max_contiguous(tl.multiple_of(tl.arange(0, 128) + n, 16), 16)
    tl.assume(n > 0)
    values = tl.load(source + index, volatile=True)
    bits = values.to(tl.uint32, bitcast=True)
    mixed = tl.umulhi(bits, bits >> 3).to(tl.int8).to(tl.int64) + tl.abs(index) % tl.num_programs(1)
    small = values.to(tl.float8e5, fp_downcast_rounding="rtz").to(tl.bfloat16).to(tl.float64)
    real = tl.clamp(tl.sqrt_rn(values), -1.0, 1.0) + tl.div_rn(tl.erf(values), tl.rsqrt(values))
    real += tl.extra.cuda.libdevice.tanh(tl.fma(values, values, real))
    real += tl.inline_asm_elementwise("{ mov.b32 $0, $1; }", "=r,r", [real], tl.float32, True, 1)
    address = (target.to(tl.int64) + mixed * 4).to(tl.pointer_type(tl.float32))
    tl.atomic_max(address, tl.where(small > 0, real, float("nan")), index < n, sem="relaxed")
    tl.atomic_cas(target, 0.0, tl.atomic_add(target + 1, 1.0, scope="cta"))
    tl.device_print('a "quoted" } %x // text', mixed, hex=True)
    tl.device_assert(n < 5, "loc(<")
    tl.debug_barrier()


@triton.jit(noinline=True)
def _pair(pointer, n):
    return tl.load(pointer + n), n + 1


@triton.jit
def control(source, target, n):
    if n == 0:
        return
    total, steps = tl.zeros((128,), tl.float32), n
    while steps < 100:
        value, steps = _pair(source, steps)
        if value > 0:
            for at in tl.range(n, 0, -2, num_stages=2, loop_unroll_factor=2):
                total += tl.load(source + at * 128 + tl.arange(0, 128))
        else:
            total *= value
    tl.store(target + tl.arange(0, 128), total)


@triton.jit
def descriptors(source, target, n):
    tiles = tl.make_tensor_descriptor(source, [n, 1024], [1024, 1], [128, 64])
    rows = tl.make_tensor_descriptor(source, [n, 1024], [1024, 1], [1, 64])
    sums = tl.make_tensor_descriptor(target, [n, 128], [128, 1], [128, 128])
    total = tl.zeros((128, 128), tl.float32)
    for at in tl.range(0, n, 64, warp_specialize=True):
        total = tl.dot(tiles.load([0, at]), tiles.load([128, at]).T, total)
    sums.store([0, 0], total)
    sums.atomic_add([128, 0], total)
    rows.scatter(rows.gather(tl.arange(0, 32) * 2, 0), tl.arange(0, 32), 64)


@triton.jit
def scaled(source, target, n):
    rows = tl.arange(0, 128)[:, None]
    total = tl.zeros((128, 128), tl.float32)
    for at in range(n):
        data = tl.load(source + at * 16384 + rows * 128 + tl.arange(0, 128)[None, :])
        scales = source + at * 1024 + rows * 4 + tl.arange(0, 4)[None, :]
        left, right = tl.load(scales), tl.load(scales + 512)
        total = tl.dot_scaled(data, left, "e4m3", data.T, right, "e5m2", total)
    tl.store(target + rows * 128 + tl.arange(0, 128)[None, :], total)


@triton.jit
def batched(source, target):
    side = tl.arange(0, 32)
    index = tl.arange(0, 2)[:, None, None] * 1024 + side[None, :, None] * 32 + side[None, None, :]
    tiles = tl.load(source + index)
    tl.store(target + index, tl.dot(tiles, tiles, input_precision="tf32x3"))


# The type of `source`, the target, and an op that shows the kernel is what it claims to be.
CASES = {
    "shapes": ("*fp32", 90, "tt.histogram"),
    "scalars": ("*fp32", 90, "tt.elementwise_inline_asm"),
    "control": ("*fp32", 80, "scf.while"),
    "descriptors": ("*fp16", 100, "ttng.async_tma_scatter"),
    "scaled": ("*u8", 100, "ttng.tc_gen5_mma_scaled"),
    "batched": ("*fp32", 80, "tt.dot"),
}
