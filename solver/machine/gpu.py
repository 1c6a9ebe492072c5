"""GPU models: named hardware quantities, read from a TOML file."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from ttsolve.ir.documents import Decoder, FileFormat, keys_of, within
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import errors_in, read_toml
from ttsolve.ir.target import ARCHITECTURES, Target

_FORMAT = FileFormat("GPU model")
_SMALLEST, _LARGEST = 0.01, 10_000_000
_BORROWED_ERROR = 0.15
_MAY_BE_ZERO = frozenset(
    "capability tmem_columns shared_reserved_per_block latency_spread unit_serialisation "
    "registers_base registers_per_loaded model_error".split()
)
_DEFAULT_FOR_CAPABILITY = {
    70: "v100",
    75: "t4",
    80: "a100",
    86: "a10",
    89: "l40s",
    90: "h200",
    100: "b200",
    120: "rtx5090",
}
# AMD's have no timing model, so a card is only a name for its architecture.
_AMD_CARDS = {
    "MI100": "gfx908",
    **dict.fromkeys(("MI210", "MI250", "MI250X"), "gfx90a"),
    **dict.fromkeys(("MI300A", "MI300X", "MI325X"), "gfx942"),
    **dict.fromkeys(("MI350X", "MI355X"), "gfx950"),
    **dict.fromkeys(("RX7900XTX", "W7900"), "gfx1100"),
    **dict.fromkeys(("RX9070XT", "R9700"), "gfx1201"),
}
_AMD_COMPARED = ("MI250X", "MI300X", "MI355X", "RX7900XTX", "RX9070XT")
# What a driver puts around a card's name: its brand, its memory, and the usual form of its board.
_TRIMMINGS = re.compile(r"\b(NVIDIA|TESLA|GEFORCE|AMD|INSTINCT|RADEON|SXM\d?|HBM\w+|\d+GB)\b|\W|_")
_LATER_FIELDS = {"arch": "", "borrowed_from": "", "fitted_to": "", "timing_rules": 2}
ASSUMED = frozenset(
    "tmem_bandwidth dram_burst ring_index_cycles elements_per_address lone_warp_cycles "
    "registers_base registers_per_temporary registers_per_access registers_per_loaded "
    "registers_error spill_cycles line_cycles model_error".split()
)
"""The figures that no command measures or fits."""


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """Rates are for one SM and one cycle; latencies are in cycles."""

    name: str
    version: int
    """Raised whenever a figure changes: cycles under different versions are not comparable."""
    capability: int
    """0 for a GPU that is not NVIDIA's."""
    arch: str = ""
    """The target of such a GPU, as in `hip:gfx942`. Only its limits mean anything."""
    calibrated: bool = False
    borrowed_from: str = ""
    """The model whose rates and latencies stand in for this GPU's."""
    fitted_to: str = ""
    """Of a calibrated GPU: the other one whose fitted figures it has."""
    timing_rules: int = 2
    """1 leaves out narrow accesses and `maxnreg`, as the cycles of older baselines do."""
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

    # The rest is fitted to whole kernels on an H200 by benchmarks/schedules/fit.py, or `ASSUMED`.
    copy_bandwidth: float = 110
    """What one SM receives by asynchronous copies in a burst, while the others are at work too."""
    load_bandwidth: float = 52.1
    """The same, for synchronous accesses."""
    dram_burst: float = 5.4
    """How far an SM can exceed its share of DRAM's bandwidth for the length of a tile."""
    line_cycles: float = 1
    """For each line of the L1 cache that a narrow or uncoalesced access touches."""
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

    @property
    def target(self) -> Target:
        return Target.parse(self.arch) if self.arch else Target.cuda(self.capability)

    @property
    def timing_lender(self) -> str | None:
        """`None` also where no cycles are ever modelled."""
        return self.borrowed_from if self.borrowed_from and self.target.assigns_latencies else None

    @property
    def label(self) -> str:
        """The name, and how far the cycles can be trusted where any are modelled."""
        if self.calibrated and self.fitted_to:
            return f"{self.name} (rates and latencies measured; the rest is from {self.fitted_to})"
        if self.calibrated or not self.target.assigns_latencies:
            return self.name
        if self.borrowed_from:
            return f"{self.name} (uncalibrated: timing borrowed from {self.borrowed_from})"
        return f"{self.name} (uncalibrated)"

    def figures(self) -> dict[str, Any]:
        """A field that the first release lacked is left out unless it is set, so digests hold."""
        return {key: it for key, it in asdict(self).items() if _LATER_FIELDS.get(key) != it}


@cache
def known_gpus() -> list[Gpu]:
    """NVIDIA's cards that have a model of their own."""
    files = sorted(resources.files("ttsolve.solver.machine.gpus").iterdir(), key=str)
    return [_load(str(file)) for file in files if file.name.endswith(".toml")]


def peers_of(target: Target) -> list[Gpu]:
    """The cards that a kernel's totals are compared with: those of the same vendor."""
    if target.is_amd:
        return list(map(find_gpu, _AMD_COMPARED))
    return known_gpus() if target.is_nvidia else []


def find_gpu(name_or_file: str) -> Gpu:
    """A model by its name (`h200`), by its architecture (`sm_90`, `gfx942`), or from a file."""
    if card := _card(name_or_file):
        return card
    target = Target.named(name_or_file)
    if target and target.architecture:
        return gpu_for_target(target)
    if Path(name_or_file).is_file():
        return _load(name_or_file)
    names = ", ".join([*(gpu.name for gpu in known_gpus()), *_AMD_CARDS])
    raise InputError(
        f"'{name_or_file}' is neither a file nor a known GPU ({names}) or architecture "
        "(sm_60 to sm_121, gfx906 to gfx1250)"
    )


def _card(name: str) -> Gpu | None:
    if "." in name or "/" in name:
        return None  # a file
    bare = _TRIMMINGS.sub("", name.upper())
    if bare in _AMD_CARDS:
        return replace(gpu_for_target(Target.parse(f"hip:{_AMD_CARDS[bare]}")), name=bare)
    return next((gpu for gpu in known_gpus() if gpu.name == bare), None)


def gpu_for_capability(capability: int | None) -> Gpu:
    return gpu_for_target(Target.cuda(capability or 90))


def gpu_for_target(target: Target) -> Gpu:
    """The usual card of an architecture, or else its own limits with the nearest card's timing."""
    older = [known for known in _DEFAULT_FOR_CAPABILITY if known <= target.capability]
    nearest = find_gpu(_DEFAULT_FOR_CAPABILITY[max(older, default=70)])
    if nearest.target == target:
        return nearest
    limits = (
        target.architecture or ARCHITECTURES["hip:gfx942" if not older else str(nearest.target)]
    )
    return replace(
        _borrowing(nearest, target.short_name),
        capability=target.capability,
        arch="" if target.capability else str(target),
        **asdict(limits),
    )


def gpu_for_device(name: str, target: Target, limits: dict[str, int]) -> Gpu:
    """For a GPU in this machine, with the limits that its driver gave."""
    gpu = _card(name)
    if gpu is None or gpu.target != target:
        # Another board with the same chip, such as an H100 PCIe, is the closest relative.
        words = name.upper().replace("RTX ", "RTX").replace("-", " ").split()
        kin = [one for one in known_gpus() if one.target == target]
        close = [one for one in kin if one.name in words]
        close += [one for one in kin if "GEFORCE" in words and one.name.startswith("RTX")]
        gpu = _borrowing(
            close[0] if close else gpu_for_target(target), name.removeprefix("NVIDIA ")
        )
    if gpu.calibrated and limits.get("sms", gpu.sms) != gpu.sms:  # such as a MIG slice
        gpu = _borrowing(gpu, f"{gpu.name} with {limits['sms']} SMs")
    given: dict[str, Any] = limits
    return replace(gpu, **given)


def _borrowing(lender: Gpu, name: str) -> Gpu:
    return replace(
        lender,
        name=name,
        calibrated=False,
        borrowed_from=lender.borrowed_from or lender.name,
        model_error=max(lender.model_error, _BORROWED_ERROR),
    )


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
    table = _FORMAT.header | gpu.figures()
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()
    )
