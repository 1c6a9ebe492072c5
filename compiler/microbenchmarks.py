"""Measure the present GPU. Rates are for one SM and one cycle; latencies are in cycles.

Importing this module imports Triton and PyTorch.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from ttsolve.compiler import microkernels
from ttsolve.ir.target import WARP_SIZE

_REPEATS = 7
_UNROLL: int = microkernels.UNROLL.value
_LINE_WORDS: int = microkernels.LINE_WORDS.value
_TILE_WORDS = 4096
_BEYOND_L2_BYTES = 512 << 20
_ASYNCHRONOUS_MMA = (9, 10, 11)
"""The major architectures that have wgmma or MMAv5."""

Figure = tuple[str, float]


@dataclass(frozen=True)
class _Step:
    """What one more iteration of a kernel's loop costs."""

    cycles: float
    microseconds: float


def _step(
    kernel: Any, *arguments: Any, steps: int, warps: int, blocks: int = 1, cold: bool = False
) -> _Step:
    """The difference between two loop lengths, in which launch and set-up cancel."""
    cycles = torch.zeros(blocks + 1, dtype=torch.int64)
    ballast = torch.zeros(_BEYOND_L2_BYTES // 4 if cold else 1)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def once(count: int) -> tuple[float, float]:
        torch.cuda._sleep(1_000_000)  # lets the host queue the rest before the GPU gets to it
        ballast.sum()
        start.record()
        kernel[(blocks,)](cycles, count, *arguments, num_warps=warps)
        end.record()
        return cycles[:blocks].double().mean().item(), 1000 * start.elapsed_time(end)

    once(2 * steps)
    pairs = [(once(steps), once(2 * steps)) for _ in range(_REPEATS)]
    return _Step(
        *(statistics.median(long[at] - short[at] for short, long in pairs) / steps for at in (0, 1))
    )


def _properties(device: Any) -> Iterator[Figure]:
    limits = triton.runtime.driver.active.utils.get_device_properties(torch.cuda.current_device())
    yield "capability", device.major * 10 + device.minor
    yield "sms", device.multi_processor_count
    yield "shared_per_block", limits["max_shared_mem"]
    yield "shared_per_sm", device.shared_memory_per_multiprocessor
    yield "registers_per_sm", device.regs_per_multiprocessor
    yield "warps_per_sm", device.max_threads_per_multi_processor // WARP_SIZE


def _chain(size: int) -> torch.Tensor:
    """Lines that form one cycle in a random order, which no prefetcher can follow."""
    order = torch.randperm(size // (4 * _LINE_WORDS))
    links = torch.empty(len(order), _LINE_WORDS, dtype=torch.int32)
    links[order] = order.roll(-1).int()[:, None]
    return links


def _latencies(device: Any) -> Iterator[Figure]:
    def chase(links: Any, how: str, cold: bool = False) -> float:
        return _step(microkernels.chase, links, how, steps=2048, warps=1, cold=cold).cycles

    near = _chain(_cached_bytes(device))
    yield "dram_latency", chase(_chain(_BEYOND_L2_BYTES), "load", cold=True)
    yield "l2_latency", chase(near, "load")
    yield "copy_latency", chase(near, "cp.async")
    if device.major >= 9:
        yield "tma_latency", chase(TensorDescriptor.from_tensor(near, [1, _LINE_WORDS]), "tma")


def _cached_bytes(device: Any) -> int:
    """A power of two that stays in L2 even where each half of the cache keeps its own copy."""
    return 1 << int(math.log2(device.L2_cache_size / 4))


def _bandwidths(device: Any, clock_mhz: float) -> Iterator[Figure]:
    """Memory has clocks of its own, so these are timed, and then put in the model's cycles."""
    sms, tile_bytes = device.multi_processor_count, 4 * _TILE_WORDS

    def rate(size: int, steps: int, cold: bool = False) -> float:
        data = torch.randint(2**31, (size // 4,), dtype=torch.int32)
        arguments = data, size // tile_bytes, _TILE_WORDS
        step = _step(microkernels.stream, *arguments, steps=steps, warps=32, blocks=sms, cold=cold)
        return tile_bytes / (step.microseconds * clock_mhz)

    half_pass = _BEYOND_L2_BYTES // (tile_bytes * sms) // 16 * 16
    yield "dram_bandwidth", rate(2 * _BEYOND_L2_BYTES, half_pass, cold=True)
    yield "l2_bandwidth", rate(_cached_bytes(device), 512)


def _repeated(what: str, warps: int, each: int = 1, blocks: int = 1) -> _Step:
    """One instruction applied to `each` values in every thread."""
    width = WARP_SIZE * warps * each
    arguments = torch.rand(width), what, width
    step = _step(microkernels.repeat, *arguments, steps=1024, warps=warps, blocks=blocks)
    return _Step(step.cycles / _UNROLL, step.microseconds / _UNROLL)


def _instructions() -> Iterator[Figure]:
    yield "fp32_lanes", 4096 / _repeated("fma", warps=16, each=8).cycles
    yield "sfu_lanes", 4096 / _repeated("exp2", warps=16, each=8).cycles
    yield "shared_bandwidth", 1024 * 16 / _repeated("shared_sweep", warps=32).cycles
    yield "shuffle_latency", _repeated("shuffle", warps=1).cycles
    yield "barrier_cycles", _repeated("barrier", warps=8).cycles


def _tensor_cores(device: Any) -> Iterator[Figure]:
    step = _repeated("mma.sync", warps=16, each=16, blocks=device.multi_processor_count)
    # A GPU lowers its clock while tensor cores work, which nvidia-smi is too slow to show.
    yield "clock_mhz", step.cycles / step.microseconds
    # Each result of a 16 x 8 x 16 product takes 16 multiply-adds.
    macs = 8192 * 16 / step.cycles
    yield "mma_sync_macs", macs
    if device.major in _ASYNCHRONOUS_MMA:
        data, tile = torch.randn(2**16).half(), (128, 256, 128)
        step = _step(microkernels.multiply, data, *tile, steps=512, warps=8)
        macs = math.prod(tile) / step.cycles
    yield "tensor_macs", macs


def measure() -> dict[str, float]:
    """The figures, under their names in a GPU file."""
    if not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} cannot use the GPU")
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    with torch.device("cuda"):
        figures = dict(chain(_properties(device), _latencies(device), _instructions()))
        figures.update(_tensor_cores(device))
        figures.update(_bandwidths(device, figures["clock_mhz"]))
    return figures
