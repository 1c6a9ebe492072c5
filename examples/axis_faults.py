"""Kernels about which Triton 3.9 makes a false axis-info claim, one for each kind of fault.

`python examples/axis_faults.py` compiles them, which needs no GPU, and prints what ttsolve finds.
"""

import triton
import triton.language as tl

import ttsolve

BLOCK = tl.constexpr(512)


@triton.jit
def signed_division(x, y, start):
    """Division rounds toward zero, so below zero the groups of equal quotients shift by one."""
    lanes = tl.arange(0, BLOCK)
    tl.store(y + lanes, (start + lanes) // 4)


@triton.jit
def signed_remainder(x, y, start):
    """A negative run does not stay a run: -16 % 16 is 0, but -15 % 16 is -15."""
    lanes = tl.arange(0, BLOCK)
    tl.store(y + lanes, tl.load(x + (start + lanes) % 16))


@triton.jit
def loop_counter(x, y, start):
    """The inner loop begins at 0, 1 and 2, but is only ever seen to begin at 0."""
    lanes = tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.int32)
    first = 0
    for _ in range(3):
        for offset in range(first, start, BLOCK):
            total += tl.load(x + offset + lanes)
        first += 1  # noqa: SIM113
    tl.store(y + lanes, total)


@triton.jit
def zero_extension(x, y, start):
    """An index into a ring of 256 elements wraps, yet is taken for one run of 512."""
    lanes = tl.arange(0, BLOCK)
    slots = (start + lanes).to(tl.uint8).to(tl.int32)
    tl.store(y + lanes, tl.load(x + slots))


@triton.jit
def unsigned_maximum(x, y, start):
    """A run that crosses zero is two runs to an unsigned comparison."""
    lanes = tl.arange(0, BLOCK)
    shifted = (start // 16 + lanes).to(tl.uint32)
    places = tl.maximum(shifted, lanes.to(tl.uint32)).to(tl.int32)
    tl.store(y + lanes, tl.load(x + places))


@triton.jit
def shortened_run(x, y, start):
    """A true hint of shorter runs keeps the divisibility that only the long run's start had."""
    lanes, taps = tl.arange(0, BLOCK), tl.arange(0, 4)
    firsts = tl.max_contiguous(start + lanes, 1)
    tl.store(y + lanes, tl.sum(tl.load(x + firsts[:, None] + taps[None, :]), 1))


@triton.jit
def sign_extension(x, y, start):
    """Only after an overflow: the run breaks at 2^31 when it is widened."""
    lanes = tl.arange(0, BLOCK)
    tl.store(y + lanes, tl.load(x + (start + lanes).to(tl.int64)))


@triton.jit
def pointer_offset(x, y, start):
    """The same, where adding an offset to a pointer does the widening."""
    lanes = tl.arange(0, BLOCK)
    places = start + lanes
    tl.store(y + lanes, tl.load(x + places))


KERNELS = [
    signed_division,
    signed_remainder,
    loop_counter,
    zero_extension,
    unsigned_maximum,
    shortened_run,
    sign_extension,
    pointer_offset,
]
SIGNATURE = {"x": "*i32", "y": "*i32", "start": "i32:16"}


def analyze() -> ttsolve.Report:
    kernels = [ttsolve.Jit(kernel, SIGNATURE, target="sm_90") for kernel in KERNELS]
    return ttsolve.analyze(kernels, only="axis")


if __name__ == "__main__":
    print(analyze())
