"""Compile kernels that use what the corpus lacks, and compare the memory that ttsolve reports.

The installed Triton compiles each in full. Its totals must equal both the asked and the computed.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections import Counter

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ttsolve.analyses.memory import analyze_memory
from ttsolve.compiler.installed import triton_version
from ttsolve.inputs.kernel import Metadata, kernels_of
from ttsolve.ir.text.parser import parse_modules
from ttsolve.options import Options


@triton.jit
def tile(rows: tl.constexpr, columns: tl.constexpr):
    return tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]


@triton.jit
def running_totals(x, y, n):
    values = tl.load(x + tile(32, 256)).to(tl.float32)
    tl.store(y + tile(32, 256), tl.cumsum(values, 0) + tl.cumsum(values, 1, reverse=True))


@triton.jit
def histogram_and_gather(x, y, n):
    values = tl.load(x + tl.arange(0, 1024))
    counts = tl.histogram(values.to(tl.int32), 64)
    tl.store(y + tl.arange(0, 64), tl.gather(values, counts, 0))


@triton.jit
def sorted_argmax(x, y, n):
    values = tl.load(x + tile(8, 512))
    tl.store(y + tile(8, 512), tl.sort(values) + tl.argmax(values, 0)[None, :])


@triton.jit
def tickets(x, y, n):
    while tl.atomic_add(y, 1.0) < n:
        tl.store(x + tl.arange(0, 16), tl.atomic_max(y + tl.arange(0, 16), 2.0))


@triton.jit(noinline=True)
def transpose(x, y):
    tl.store(y + tile(64, 64), tl.load(x + tile(64, 64)).T)


@triton.jit
def calls_in_a_loop(x, y, n):
    left = tl.load(x + tile(64, 64))
    total = tl.zeros((64, 64), tl.float32)
    for step in range(n):
        transpose(x + step * 4096, y)
        total = tl.dot(left, tl.load(x + step * 4096 + tile(64, 64)), total)
    tl.store(y + tile(64, 64), total)


@triton.jit
def either_product(x, y, n):
    left = tl.load(x + tile(128, 64))
    if n > 4:
        product = tl.dot(left, tl.load(x + 8192 + tile(64, 128)))
    else:
        product = tl.dot(tl.dot(left, left.T).to(tl.float16), tl.load(x + tile(128, 128)))
    tl.store(y + tile(128, 128), product - tl.max(product, 0)[None, :])


@triton.jit
def batched_and_exact(x, y, n):
    at = tl.arange(0, 4)[:, None, None] * 1024 + tile(32, 32)[None, :, :]
    batches = tl.load(x + at)
    square = tl.sum(tl.dot(batches, batches), 0)
    tl.store(y + tile(32, 32), tl.dot(square, square, input_precision="ieee"))


@triton.jit
def fp8_chain(x, y, n):
    left = tl.load(x + tile(128, 64)).to(tl.float8e5)
    scores = tl.dot(left, left.T).to(tl.float8e5)
    tl.store(y + tile(128, 64), tl.dot(scores, left))


@triton.jit
def scaled(x, y, n):
    raw = x.to(tl.pointer_type(tl.uint8))
    total = tl.zeros((128, 128), tl.float32)
    for step in range(n):
        at = raw + step * 65536
        left, right = tl.load(at + tile(128, 128)), tl.load(at + 16384 + tile(128, 128))
        # Scales in the packed order that tensor memory wants can be copied there directly.
        packed = tl.load(at + tl.arange(0, 512).reshape(1, 1, 32, 4, 4))
        scales = packed.trans(0, 3, 2, 1, 4).reshape(128, 4)
        total = tl.dot_scaled(left, scales, "e5m2", right, scales, "e5m2", total)
    tl.store(y + tile(128, 128), total)


@triton.jit
def specialised(x, y, n):
    tiles = tl.make_tensor_descriptor(x, [n, n], [n, 1], [128, 64])
    out = tl.make_tensor_descriptor(y, [n, n], [n, 1], [128, 128])
    total = tl.zeros((128, 128), tl.float32)
    for step in tl.range(0, n, 64, warp_specialize=True):
        total = tl.dot(tiles.load([0, step]), tiles.load([128, step]).T, total)
    out.store([0, 0], total)


@triton.jit
def product(x, y, n):
    total = tl.zeros((256, 128), tl.float32)
    for step in range(n):
        at = x + step * 65536
        total = tl.dot(tl.load(at + tile(256, 64)), tl.load(at + tile(64, 128)), total)
    tl.store(y + tile(256, 128), total)


KERNELS = [
    *(running_totals, histogram_and_gather, sorted_argmax, tickets, calls_in_a_loop),
    *(either_product, batched_and_exact, fp8_chain, scaled, specialised, product),
]
BUILDS = [(kernel, sm, warps, 1) for kernel in KERNELS for sm, warps in ((90, 8), (100, 4))]
BUILDS += [(kernel, sm, 4, 2) for kernel in (product, sorted_argmax) for sm in (90, 100)]
BUILDS += [(kernel, 80, 2, 1) for kernel in (tickets, either_product, running_totals)]


def source_of(kernel) -> ASTSource:
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(3)}
    return ASTSource(kernel, {"x": "*fp16", "y": "*fp32", "n": "i32"}, attrs=aligned)


def compiled(kernel, capability: int, warps: int, ctas: int):
    options = {"num_warps": warps, "num_ctas": ctas}
    return triton.compile(source_of(kernel), GPUTarget("cuda", capability, 32), options)


def reported(ttgir: str, ask: bool) -> tuple[int, int, bool, int]:
    options = Options(use_triton=ask)
    module = parse_modules(ttgir, "kernel.ttgir")[0]
    result = analyze_memory(kernels_of(module, options, Metadata(triton_version()))[0], options)
    faults = sum(len(space.faults) for space in result.spaces.values())
    is_asked = result.shared.heuristic_from == "asked"
    return result.shared.heuristic, result.tmem.heuristic if result.tmem else 0, is_asked, faults


def main() -> int:
    counts: Counter[str] = Counter()
    for kernel, *build in BUILDS:
        name = "{} on sm_{}, {} warps, {} CTAs".format(kernel.__name__, *build)
        try:
            binary = compiled(kernel, *build)
        except Exception:  # each release rejects some of these
            print(f"skipped {name}: this Triton does not compile it")
            continue
        real = binary.metadata.shared, binary.metadata.tmem_size
        counts["compiled"] += 1
        for how in ("computed", "asked"):
            answer = reported(binary.asm["ttgir"], how == "asked")
            holds = answer == (*real, how == "asked", 0)
            counts[how] += holds
            if not holds:
                print(f"MISS {name}, {how}: {answer} for {real}")
    print(f"Triton {triton_version()}:", ", ".join(f"{n} {how}" for how, n in counts.items()))
    return len(set(counts.values())) != 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TTSOLVE_CACHE_DIR"]:
        sys.exit(main())
