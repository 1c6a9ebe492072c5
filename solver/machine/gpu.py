"""GPU models: named hardware quantities, read from a TOML file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated

from ttsolve.ir.documents import Decoder, FileFormat, keys_of, within
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import errors_in, read_toml

_FORMAT = FileFormat("GPU model")
_SMALLEST, _LARGEST = 0.01, 10_000_000
_MAY_BE_ZERO = frozenset(
    "tmem_columns shared_reserved_per_block latency_spread unit_serialisation registers_base "
    "registers_per_loaded model_error".split()
)
_DEFAULT_FOR_CAPABILITY = {
    80: "a100",
    86: "a10",
    89: "l40s",
    90: "h200",
    100: "b200",
    120: "rtx5090",
}


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """Rates are for one SM and one cycle; latencies are in cycles."""

    name: str
    version: int
    """Raised whenever a figure changes: cycles under different versions are not comparable."""
    capability: int
    calibrated: bool = False
    sms: int
    clock_mhz: float
    shared_per_block: int
    shared_per_sm: int
    shared_reserved_per_block: int = 1024
    registers_per_sm: int = 65536
    warps_per_sm: int
    blocks_per_sm: int
    tmem_columns: int = 0

    tensor_macs: float
    """Dense 16-bit multiply-adds, by wgmma or MMAv5 where the GPU has them."""
    mma_sync_macs: float
    fp32_lanes: float = 128
    sfu_lanes: float = 16
    shared_bandwidth: float = 128
    tmem_bandwidth: float = 256
    l2_bandwidth: float
    dram_bandwidth: float
    l2_latency: float = 290
    dram_latency: float = 670
    copy_latency: float = 330
    """Of a `cp.async` that hits in L2."""
    tma_latency: float = 540
    barrier_cycles: float = 28
    shuffle_latency: float = 24

    # The rest is fitted to whole kernels. The defaults are those of the H200.
    copy_bandwidth: float = 110
    """What one SM receives by asynchronous copies in a burst, while the others are at work too."""
    load_bandwidth: float = 52.1
    """The same, for synchronous accesses."""
    dram_burst: float = 5.4
    """How far an SM can exceed its share of DRAM's bandwidth for the length of a tile."""
    cache_loss: float = 0.0511
    """The slow-down if rings took all of the L1 cache, which shares their memory."""
    saturation: float = 0.374
    """Weighs the slow-down as a unit nears its peak: queues grow and the clock drops."""
    stall_loss: float = 0.18
    """How much of a block's own time still shows when a unit is the limit."""
    l2_reuse_gain: float = 1.58
    """How much faster L2 serves a tile that many blocks read at about the same time."""
    queueing_latency: float = 98.2
    """What queues and odd misses in L2 add to a typical tile's latency."""
    latency_spread: float = 180
    """The mean wait for tiles that come later than that, if there is no slack to absorb it."""
    latency_tail: float = 2550
    """The slack that cuts that wait to a quarter."""
    tensor_latency: float = 80.1
    """From the end of an asynchronous MMA to the first use of its result."""
    wgmma_queue: float = 2.24
    """The wgmma instructions that a warp can have waiting before it stalls."""
    fence_cycles: float = 350
    """To make a tile that threads have stored to shared memory visible to a dot."""
    ring_index_cycles: float = 5.73
    """For the slot counters of each further ring depth."""
    tma_issue_cycles: float = 57.8
    access_instructions: float = 7.66
    """For each vector access to global memory, its address and predicate included."""
    elements_per_address: float = 8
    lone_warp_cycles: float = 1
    """Between the instructions of a warp that has a scheduler to itself."""
    unit_serialisation: float = 0.245
    """How much of the work of the less busy units fails to overlap with the busiest."""
    block_cycles: float = 2520
    """To start a block and fill its pipeline."""
    stage_cycles: float = 193
    """What each stage adds to that."""
    overlap_sharpness: float = 2.01
    """Blocks that share an SM take the p-norm of waiting and working time; this is p."""
    registers_base: float = 23
    registers_per_temporary: float = 1
    registers_per_access: float = 2.5
    registers_per_loaded: float = 0.25
    registers_error: float = 0.1
    """The typical error of the register estimate, as a fraction."""
    spill_cycles: float = 4
    """What a spilt register costs in each iteration, for each four warps."""
    model_error: float = 0.05
    """A modelled gain below this fraction is no reason to change Triton's schedule."""


@cache
def known_gpus() -> list[Gpu]:
    files = sorted(resources.files("ttsolve.solver.machine.gpus").iterdir(), key=str)
    return [_load(str(file)) for file in files if file.name.endswith(".toml")]


def find_gpu(name_or_file: str) -> Gpu:
    """A model by its name (`h200`), by its architecture (`sm_90`), or from a file."""
    wanted = name_or_file.lower()
    for gpu in known_gpus():
        if wanted == gpu.name.lower():
            return gpu
    capability = wanted.removeprefix("cuda:").removeprefix("sm").removeprefix("_")
    if capability.isdecimal() and int(capability) in _DEFAULT_FOR_CAPABILITY:
        return gpu_for_capability(int(capability))
    if Path(name_or_file).is_file():
        return _load(name_or_file)
    names = ", ".join(gpu.name for gpu in known_gpus())
    raise InputError(f"'{name_or_file}' is neither a file nor a known GPU ({names})")


def gpu_for_capability(capability: int | None) -> Gpu:
    """The usual GPU of an architecture, or of the nearest older one."""
    wanted = capability or 90
    nearest = max((known for known in _DEFAULT_FOR_CAPABILITY if known <= wanted), default=80)
    return find_gpu(_DEFAULT_FOR_CAPABILITY[nearest])


def _load(path: str) -> Gpu:
    types, required = keys_of(Gpu)
    kinds = {
        key: Annotated[kind, within(kind, _least(key), _LARGEST)] if kind in (int, float) else kind
        for key, kind in types.items()
    }
    with errors_in(path):
        return Gpu(**Decoder().table(kinds, _FORMAT.body(read_toml(path)), required=required))


def _least(key: str) -> float:
    return 0 if key in _MAY_BE_ZERO or key.endswith(("_latency", "_cycles")) else _SMALLEST


def dump_gpu(gpu: Gpu) -> str:
    """The text of a file that `find_gpu` reads back."""
    table = _FORMAT.header | asdict(gpu)
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()
    )
