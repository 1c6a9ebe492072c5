"""What a kernel is compiled for, as far as the IR and the compiler know it.

A `Gpu` of `solver/machine/` is one product of an architecture, with its rates and latencies.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from ttsolve.ir.core import Op

WARP_SIZE = 32
"""NVIDIA's, and what Triton takes where a module gives none."""
WARP_GROUP = 4
"""The warps that run a wgmma together, and that share a budget of registers."""
TMEM_CELL_BITS = 32
_VENDORS = {"cuda": "NVIDIA", "hip": "AMD"}


@dataclass(frozen=True)
class OnChipMemory:
    """Bytes of shared memory and columns of tensor memory, taken by a block or allowed to it."""

    shared: int
    tmem: int = 0

    def excess_over(self, limit: OnChipMemory) -> str | None:
        if self.shared > limit.shared:
            return f"{self.shared:,} bytes of shared memory, where the limit is {limit.shared:,}"
        if self.tmem > limit.tmem:
            return f"{self.tmem} columns of tensor memory, where the limit is {limit.tmem}"
        return None


@dataclass(frozen=True)
class Architecture:
    """What all GPUs of one target have. AMD's "SM" is a compute unit, or on RDNA a pair of them."""

    shared_per_block: int
    shared_per_sm: int
    shared_reserved_per_block: int
    warps_per_sm: int
    blocks_per_sm: int
    tmem_columns: int = 0


def _sizes(block_kib: int, sm_kib: int, warps: int, blocks: int, tmem: int = 0) -> Architecture:
    reserved = 1024 if sm_kib == block_kib + 1 else 0
    return Architecture(block_kib * 1024, sm_kib * 1024, reserved, warps, blocks, tmem)


# docs/gpus.md gives the sources.
ARCHITECTURES = {
    f"{'hip' if arch.startswith('gfx') else 'cuda'}:{arch}": sizes
    for archs, sizes in {
        "60 62": _sizes(48, 64, 64, 32),
        "61": _sizes(48, 96, 64, 32),
        "70 72": _sizes(96, 96, 64, 32),
        "75": _sizes(64, 64, 32, 16),
        "80": _sizes(163, 164, 64, 32),
        "86 88": _sizes(99, 100, 48, 16),
        "87": _sizes(163, 164, 48, 16),
        "89 120 121": _sizes(99, 100, 48, 24),
        "90": _sizes(227, 228, 64, 32),
        "100 103": _sizes(227, 228, 64, 32, 512),
        "101 110": _sizes(227, 228, 48, 24, 512),
        "107": _sizes(327, 328, 64, 32, 576),
        "gfx906 gfx908": _sizes(64, 64, 40, 16),
        "gfx90a gfx940 gfx941 gfx942": _sizes(64, 64, 32, 16),
        "gfx950": _sizes(160, 160, 32, 16),
        "gfx1010 gfx1011 gfx1012 gfx1013": _sizes(64, 128, 80, 32),
        "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 gfx1103 "
        "gfx1150 gfx1151 gfx1152 gfx1153 gfx1170 gfx1200 gfx1201": _sizes(64, 128, 64, 32),
        "gfx1250": _sizes(320, 320, 64, 16),
    }.items()
    for arch in archs.split()
}
_SPELT = re.compile(r"(?:cuda:)?(?:sm_?)?(\d{2,3})[af]?|(?:hip:)?(gfx\d{2,3}[0-9a-f])(?:[:-].*)?")


@dataclass(frozen=True)
class Target:
    """Prints as `ttg.target` spells it: `cuda:90`, `hip:gfx942`."""

    backend: str
    arch: str
    warp_size: int = WARP_SIZE

    @staticmethod
    def cuda(capability: int) -> Target:
        return Target("cuda", str(capability))

    @staticmethod
    def parse(text: str, warp_size: int | None = None) -> Target:
        backend, _, arch = text.partition(":")
        return Target(backend, arch, warp_size or (64 if arch.startswith("gfx9") else WARP_SIZE))

    @staticmethod
    def named(text: str) -> Target | None:
        """As users write it: `sm_90`, `sm90a`, `90`, `cuda:90`, `gfx942`, `gfx90a:xnack-`."""
        match = _SPELT.fullmatch(text.lower())
        return match and (
            Target.cuda(int(match[1])) if match[1] else Target.parse(f"hip:{match[2]}")
        )

    @staticmethod
    def of(op: Op, default: str | None = None) -> Target | None:
        """The target of the module around an op. TTIR names none."""
        text = op.inherited("ttg.target", default)
        return Target.parse(text, op.inherited("ttg.threads-per-warp")) if text else None

    @property
    def vendor(self) -> str:
        return _VENDORS.get(self.backend, self.backend)

    @property
    def is_nvidia(self) -> bool:
        return self.vendor == "NVIDIA"

    @property
    def is_amd(self) -> bool:
        return self.vendor == "AMD"

    @property
    def short_name(self) -> str:
        """`sm_90`, `gfx942`."""
        return f"sm_{self.arch}" if self.capability else self.arch if self.is_amd else str(self)

    @property
    def capability(self) -> int:
        """NVIDIA's compute capability, such as 90; 0 for any other target."""
        return int(self.arch) if self.is_nvidia and self.arch.isdecimal() else 0

    @property
    def has_ldmatrix(self) -> bool:
        return self.capability >= 75

    @property
    def has_stmatrix(self) -> bool:
        return self.capability >= 90

    @property
    def assigns_latencies(self) -> bool:
        """Whether Triton runs the pipeliner that ttsolve models. AMD's backend has another."""
        return self.capability >= 80

    @property
    def architecture(self) -> Architecture | None:
        return ARCHITECTURES.get(str(Target.named(str(self))))

    @property
    def shared_granule(self) -> int:
        """The bytes in which an SM hands out shared memory."""
        if self.is_amd:
            return {"gfx950": 1280, "gfx1250": 2048}.get(self.arch, 512)
        return 256 if 0 < self.capability < 80 else 128

    @property
    def limits(self) -> OnChipMemory | None:
        """The most that one block may take, where the architecture is known."""
        known = self.architecture
        return OnChipMemory(known.shared_per_block, known.tmem_columns) if known else None

    def __str__(self) -> str:
        return f"{self.backend}:{self.arch}" if self.arch else self.backend


def threads_per_warp(op: Op) -> int:
    """What the layouts around an op are made for, even where the module names no target."""
    return int(op.inherited("ttg.threads-per-warp", WARP_SIZE))
