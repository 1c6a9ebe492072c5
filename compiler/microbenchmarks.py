"""Measure the present GPU. Rates are for one SM and one cycle; latencies are in cycles.

Importing this module imports Triton and PyTorch.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from ttsolve.compiler import microkernels

_REPEATS = 7
_UNROLL: int = microkernels.UNROLL.value
_LINE_WORDS: int = microkernels.LINE_WORDS.value
_TILE_WORDS = 4096
_BEYOND_L2_BYTES = 512 << 20
_WITHIN_L2_BYTES = 2 << 20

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
    yield "warps_per_sm", device.max_threads_per_multi_processor // 32
    yield "l2_bytes", device.L2_cache_size


def _chain(size: int) -> torch.Tensor:
    """Lines that form one cycle in a random order, which no prefetcher can follow."""
    order = torch.randperm(size // (4 * _LINE_WORDS))
    links = torch.empty(len(order), _LINE_WORDS, dtype=torch.int32)
    links[order] = order.roll(-1).int()[:, None]
    return links


def _latencies(device: Any) -> Iterator[Figure]:
    def chase(links: Any, how: str, cold: bool = False) -> _Step:
        return _step(microkernels.chase, links, how, steps=2048, warps=1, cold=cold)

    near = _chain(_WITHIN_L2_BYTES)
    yield "dram_latency", chase(_chain(_BEYOND_L2_BYTES), "load", cold=True).cycles
    hit = chase(near, "load")
    yield "clock_mhz", hit.cycles / hit.microseconds
    yield "l2_latency", hit.cycles
    if device.major >= 8:
        yield "async_copy_latency", chase(near, "cp.async").cycles
    if device.major >= 9:
        lines = TensorDescriptor.from_tensor(near, [1, _LINE_WORDS])
        yield "tma_latency", chase(lines, "tma").cycles


def _bandwidths(device: Any) -> Iterator[Figure]:
    def rate(size: int, blocks: int, steps: int, cold: bool = False) -> float:
        data = torch.randint(2**31, (size // 4,), dtype=torch.int32)
        arguments = data, len(data) // _TILE_WORDS, _TILE_WORDS
        step = _step(
            microkernels.stream, *arguments, steps=steps, warps=32, blocks=blocks, cold=cold
        )
        return 4 * _TILE_WORDS / step.cycles

    sms = device.multi_processor_count
    one_pass = _BEYOND_L2_BYTES // (4 * _TILE_WORDS * sms) // 16 * 16
    yield "dram_bytes_per_cycle", rate(2 * _BEYOND_L2_BYTES, sms, one_pass, cold=True)
    yield "l2_bytes_per_cycle", rate(_WITHIN_L2_BYTES, sms, 512)
    yield "lone_sm_bytes_per_cycle", rate(_WITHIN_L2_BYTES, 1, 512)


def _instructions(device: Any) -> Iterator[Figure]:
    data = torch.rand(8192)

    def cycles(what: str, warps: int, each: int = 1) -> float:
        width = 32 * warps * each
        return (
            _step(microkernels.repeat, data, what, width, steps=256, warps=warps).cycles / _UNROLL
        )

    yield "fp32_per_cycle", 4096 / cycles("fma", warps=16, each=8)
    yield "special_per_cycle", 4096 / cycles("exp2", warps=16, each=8)
    # Each of a 16x8x16 product's results takes 16 multiply-adds.
    yield "mma_sync_per_cycle", 8192 * 16 / cycles("mma.sync", warps=16, each=16)
    yield "shared_bytes_per_cycle", 16 * 1024 / cycles("shared_sweep", warps=32)
    yield "shared_latency", cycles("shared_round_trip", warps=1)
    yield "shuffle_latency", cycles("shuffle", warps=1)
    yield "barrier_latency", cycles("barrier", warps=8)


def _warp_group_products(device: Any) -> Iterator[Figure]:
    if device.major == 9:
        data, tile = torch.randn(2**16).half(), (128, 256, 128)
        step = _step(microkernels.multiply, data, *tile, steps=512, warps=8)
        yield "wgmma_per_cycle", math.prod(tile) / step.cycles


def measure() -> Iterator[Figure]:
    """Each figure as soon as it is known, under its name in a GPU file."""
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    for group in (_properties, _latencies, _bandwidths, _instructions, _warp_group_products):
        with torch.device("cuda"):
            figures = list(group(device))
        yield from figures
