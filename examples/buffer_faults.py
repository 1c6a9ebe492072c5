"""Kernels whose buffers Triton gets wrong, one for each kind of fault. See docs/faults.md.

`python examples/buffer_faults.py` compiles them, which needs no GPU, and prints each one's faults.
"""

import triton
import triton.language as tl

import ttsolve


@triton.jit
def shared_with_registers(x, y, out, steps):
    """A tile feeds both a wgmma and a sum, so its ring gets no slot for the wgmma in flight."""
    columns = tl.arange(0, 128)
    sums, product = tl.zeros([128], tl.float32), tl.zeros([128, 128], tl.float32)
    for step in tl.range(steps, num_stages=2):
        at = (step * 64 + tl.arange(0, 64))[:, None] * 128 + columns
        left, right = tl.load(x + at), tl.load(y + at)
        sums += tl.sum(left.to(tl.float32), 0)
        product += tl.dot(tl.trans(left), right)
    tl.store(out + columns[:, None] * 128 + columns, product + sums)


@triton.jit
def unfinished_group(x, y, out, steps):
    """The wait for a wgmma is in one branch, and a flattened loop's epilogue in another."""
    rows = tl.arange(0, 64)
    square = rows[:, None] * 64 + rows
    for tile in tl.range(steps, flatten=True):
        total = tl.zeros([64, 64], tl.float32)
        for step in range(steps):
            at = (tile + step) * 4096 + square
            total = tl.dot(tl.load(x + at), tl.load(y + at), total)
            if step % 4 == 3:
                total *= 0.5
        tl.store(out + tile * 4096 + square, total)


@triton.jit
def late_reader(x, y, out, steps):
    """The ring of `values` is sized for its first reader, and an MMA reads it a stage later."""
    rows = tl.arange(0, 64)
    tile = rows[:, None] * 64 + rows
    keys, state = tl.load(x + tile), tl.zeros([64, 64], tl.float32)
    for step in tl.range(steps, num_stages=4):
        values = tl.load(y + step * 4096 + tile)
        scores = tl.dot(keys, tl.trans(keys)).to(tl.float16)
        mixed = tl.dot(scores, values, tl.dot(keys, state.to(tl.float16)))
        state = state * 0.5 + tl.dot(keys, (values * 0.5).to(tl.float16))
        tl.store(out + step * 4096 + tile, mixed)


@triton.jit
def missing_fence(x, y, out, steps):
    """An MMA's operand is stored in the loop, and the only fence comes before the loop."""
    rows, columns = tl.arange(0, 64), tl.arange(0, 32)
    square, narrow = rows[:, None] * 64 + rows, rows[:, None] * 32 + columns
    right, state = tl.load(y + narrow), tl.zeros([64, 32], tl.float32)
    for step in range(steps):
        product = tl.dot(tl.load(x + step * 4096 + square), right)
        update = tl.load(y + step * 2048 + narrow) - product
        state += tl.dot(tl.load(x + 4096 + step * 8192 + square), update.to(tl.float16))
    tl.store(out + narrow, state)


@triton.jit
def early_epilogue(x, y, out, steps):
    """A flattened loop reads its accumulator before the wait for the MMA, if that starts at 1."""
    rows = tl.arange(0, 64)
    square = rows[:, None] * 64 + rows
    for tile in tl.range(steps, flatten=True):
        total = tl.full([64, 64], 1, tl.float32)
        for step in range(steps):
            left, right = tl.load(x + step * 4096 + square), tl.load(y + tile * 4096 + square)
            total = tl.dot(left, right, total)
        tl.store(out + tile * 4096 + square, total)


@triton.jit
def running_total(x, y, out, steps):
    """A branch stores the accumulator, while the next MMA adds to the same copy of it."""
    rows = tl.arange(0, 64)
    square, total = rows[:, None] * 64 + rows, tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        at = step * 4096 + square
        total = tl.dot(tl.load(x + at), tl.load(y + at), total)
        if step % 4 == 3:
            tl.store(out + at, total)


@triton.jit
def no_first_copy(x, y, out, steps):
    """An accumulator has two copies, and after a loop of no trips, copy -1 is read."""
    rows = tl.arange(0, 64)
    square, total = rows[:, None] * 64 + rows, tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        at = step * 4096 + square
        total = tl.dot(tl.load(x + at), tl.load(y + at), total)
        if step % 2 == 1:
            tl.store(out + at, total)
            total = tl.zeros([64, 64], tl.float32)
    tl.store(out + square, total)


@triton.jit
def narrow_slots(x, y, out, steps):
    """A ring of TMA slots of 32 bytes, where each must start on a multiple of 128."""
    rows, total = tl.make_tensor_descriptor(x, [steps * 16], [1], [16]), tl.zeros([16], tl.float32)
    for step in tl.range(steps, num_stages=3):
        total += rows.load([step * 16])
    tl.store(out + tl.arange(0, 16), total)


TILE = """!ttg.memdesc<128x64xf32, #ttng.tensor_memory_encoding<blockM = 128, blockN = 64, PACKING>,
    #ttng.tensor_memory, mutable>""".replace(
    "PACKING", "unpacked = true" if triton.__version__.startswith("3.4") else "colStride = 1"
)
DATA = """tensor<128x64xf32, #ttg.blocked<{sizePerThread = [1, 64], threadsPerWarp = [32, 1],
    warpsPerCTA = [4, 1], order = [0, 1]}>>"""
WHOLE, HALF = TILE.replace("128x64", "128x128"), TILE.replace("mutable", "mutable, 128x128")
RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))
# The allocator does not see that %chosen is another tile, and gives its columns to %later.
TILES = f"""
module attributes {{"ttg.num-warps" = 4 : i32, "ttg.num-ctas" = 1 : i32, ttg.target = "cuda:100",
    "ttg.threads-per-warp" = 32 : i32}} {{
  tt.func public @NAME(%first: i1, %i: i32, %n: i32, %x: {DATA}) -> ({DATA}, {DATA}) {{
    %a = ttng.tmem_alloc %x : ({DATA}) -> {TILE}
    %b = ttng.tmem_alloc : () -> {TILE}
    CHOICE
    %later = ttng.tmem_alloc %x : ({DATA}) -> {TILE}
    %u = ttng.tmem_load %chosen : KIND -> {DATA}
    %v = ttng.tmem_load %later : {TILE} -> {DATA}
    tt.return %u, %v : {DATA}, {DATA}
  }}
}}"""
CHOICES = {
    "selected_tile": f"%chosen = arith.select %first, %a, %b : {TILE}",
    "sliced_tile": f"""%whole = ttng.tmem_alloc : () -> {WHOLE}
        %chosen = ttng.tmem_subslice %whole {{{"N" if RELEASE < (3, 9) else "offset"} = 0 : i32}}
        : {WHOLE} -> {HALF}""",
    "carried_tile": f"""%chosen, %other = scf.for %j = %i to %n step %i iter_args(%p = %a, %q = %b)
        -> ({TILE}, {TILE}) : i32 {{ scf.yield %q, %p : {TILE}, {TILE} }}""",
}

SIGNATURE = {"x": "*fp16", "y": "*fp16", "out": "*fp32", "steps": "i32"}
TARGETS = [
    (shared_with_registers, "sm_90"),
    (unfinished_group, "sm_90"),
    (late_reader, "sm_100"),
    (missing_fence, "sm_100"),
    (early_epilogue, "sm_100"),
    (running_total, "sm_100"),
    (no_first_copy, "sm_100"),
    (narrow_slots, "sm_90"),
]


def faults() -> dict[str, list[str]]:
    kernels = [ttsolve.Jit(kernel, SIGNATURE, target=target) for kernel, target in TARGETS]
    rings = ttsolve.analyze(kernels, ttsolve.Options(max_stages=1), only="schedule").kernels
    found = {each.name: each.to_json()["schedule"]["faults"] for each in rings}
    texts = [
        TILES.replace("NAME", name)
        .replace("CHOICE", op)
        .replace("KIND", HALF if HALF in op else TILE)
        for name, op in CHOICES.items()
    ]
    tiles = ttsolve.analyze(texts, only="memory").kernels
    found |= {each.name: each.to_json()["tmem"]["faults"] for each in tiles}
    return {name: [fault["message"] for fault in each] for name, each in found.items()}


if __name__ == "__main__":
    for name, messages in faults().items():
        print(f"{name}: {'; '.join(messages) or 'no fault'} (Triton {triton.__version__})")
