"""What cycles were modelled under, in words that a baseline keeps from release to release."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from dataclasses import fields, replace

from ttsolve.gate.snapshot import Snapshot
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import Gpu, known_gpus

# Stored baselines hold a checksum of these, in this order. Never add to it.
_FIRST_FIELDS = (
    "name version capability calibrated sms clock_mhz shared_per_block shared_per_sm "
    "shared_reserved_per_block registers_per_sm warps_per_sm blocks_per_sm tmem_columns "
    "tensor_macs mma_sync_macs fp32_lanes sfu_lanes shared_bandwidth tmem_bandwidth l2_bandwidth "
    "dram_bandwidth l2_latency dram_latency copy_latency tma_latency barrier_cycles "
    "shuffle_latency copy_bandwidth load_bandwidth dram_burst cache_loss saturation stall_loss "
    "l2_reuse_gain queueing_latency latency_spread latency_tail tensor_latency wgmma_queue "
    "fence_cycles ring_index_cycles tma_issue_cycles access_instructions elements_per_address "
    "lone_warp_cycles unit_serialisation block_cycles stage_cycles overlap_sharpness "
    "registers_base registers_per_temporary registers_per_access registers_per_loaded "
    "registers_error spill_cycles model_error"
).split()
_IDENTITY = ("name", "capability", "borrowed_from")
_RULES = "timing rules"


def has_first_timing_rules(baseline: Iterable[Snapshot] | None) -> bool:
    """Such a baseline is judged under those, or the same IR could fail it."""
    return any(entry.model and _RULES not in entry.model for entry in baseline or ())


def model_in_words(gpu: Gpu, options: Options) -> str:
    rules, gpu = gpu.timing_rules, replace(gpu, timing_rules=Gpu.timing_rules)
    lender = next((one for one in known_gpus() if one.name == gpu.borrowed_from), None)
    if lender and gpu == replace(lender, **{key: getattr(gpu, key) for key in _IDENTITY}):
        gpu = lender  # the very same figures, and the name under which older baselines hold them
    assumed = {"trip count": options.trip_count, "grid": options.grid, _RULES: rules > 1 and rules}
    return ", ".join(
        [f"{gpu.name} version {gpu.version} ({checksum(gpu):08x})"]
        + [f"{name} {value}" for name, value in assumed.items() if value]
    )


def search_in_words(options: Options) -> str:
    """Whose gap it is, and among which schedules its optimum was sought."""
    depth = f" --max-stages {options.max_stages}" if options.max_stages else ""
    whose = " --heuristic" if options.heuristic else ""
    return f"--search {','.join(options.search)}{depth}{whose}"


def checksum(gpu: Gpu) -> int:
    """Catches a GPU file that was edited and kept its version.

    A later field counts only where a user set it: neither its default nor the built-in model's.
    """
    figures = {name: getattr(gpu, name) for name in _FIRST_FIELDS}
    built_in = next((one for one in known_gpus() if one.name == gpu.name), None)
    for field in sorted(fields(gpu), key=lambda field: field.name):
        value = getattr(gpu, field.name)
        if value not in (field.default, getattr(built_in, field.name, field.default)):
            figures.setdefault(field.name, value)
    return zlib.crc32(json.dumps(figures).encode())
