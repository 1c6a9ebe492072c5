"""Kernels about which Triton makes a false axis-info claim, one for each kind of fault.

`python examples/axis_faults.py` compiles them, which needs no GPU, and prints what ttsolve finds.
With a FOLDER after it, a reduced test of each fault is written there. See docs/faults.md.
"""

import sys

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


@triton.jit
def sum_of_runs(x, y, start):
    """Two runs add up to steps of 2, which keep the divisibility of the runs' starts."""
    lanes, taps = tl.arange(0, BLOCK), tl.arange(0, 4)
    firsts = (start + lanes) + lanes
    tl.store(y + lanes, tl.sum(tl.load(x + firsts[:, None] + taps[None, :]), 1))


@triton.jit
def remainder_by_a_run(x, y, start):
    """Only the first divisor is a multiple of 16, so only the first remainder is."""
    lanes, taps = tl.arange(0, BLOCK), tl.arange(0, 4)
    firsts = start % (16 + lanes)
    tl.store(y + lanes, tl.sum(tl.load(x + firsts[:, None] + taps[None, :]), 1))


@triton.jit
def maximum_with_a_number(x, y, start):
    """The run is given up, but not the divisibility of its start."""
    lanes, taps = tl.arange(0, BLOCK), tl.arange(0, 4)
    firsts = tl.maximum(lanes, start)
    tl.store(y + lanes, tl.sum(tl.load(x + firsts[:, None] + taps[None, :]), 1))


@triton.jit
def choice_between_runs(x, y, start):
    """The same, where each lane chooses for itself."""
    lanes, taps = tl.arange(0, BLOCK), tl.arange(0, 4)
    firsts = tl.where(lanes % 3 == 0, lanes, start + lanes)
    tl.store(y + lanes, tl.sum(tl.load(x + firsts[:, None] + taps[None, :]), 1))


@triton.jit
def masked_load(x, y, start):
    """One address and one mask bit do not make one value, if `other` differs."""
    lanes = tl.arange(0, BLOCK)
    tl.store(y + lanes, tl.load(x + lanes * 0, mask=start > 0, other=lanes) + 1)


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
SOUND_IN_3_9 = [
    sum_of_runs,
    remainder_by_a_run,
    maximum_with_a_number,
    choice_between_runs,
    masked_load,
]
SIGNATURE = {"x": "*i32", "y": "*i32", "start": "i32:16"}


def kernels() -> list[ttsolve.Jit]:
    release = tuple(map(int, triton.__version__.split(".")[:2]))
    chosen = KERNELS + (SOUND_IN_3_9 if release < (3, 9) else [])
    return [ttsolve.Jit(kernel, SIGNATURE, target="sm_90") for kernel in chosen]


def analyze(folder: str | None = None) -> ttsolve.Report:
    return ttsolve.analyze(kernels(), ttsolve.Options(reduce=folder), only="axis")


if __name__ == "__main__":
    print(analyze(*sys.argv[1:2]))
