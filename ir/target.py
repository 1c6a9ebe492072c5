"""What a kernel is compiled for, as far as the IR and the compiler know it.

A `Gpu` of `solver/machine/` is one product of an architecture, with its rates and latencies.
"""

from __future__ import annotations

from dataclasses import dataclass

from ttsolve.ir.core import Op

WARP_SIZE = 32
"""NVIDIA's, and what Triton takes where a module gives none."""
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


_LIMITS = {
    **dict.fromkeys(("cuda:80", "cuda:87"), OnChipMemory(163 * 1024)),
    **dict.fromkeys(("cuda:86", "cuda:89", "cuda:120", "cuda:121"), OnChipMemory(99 * 1024)),
    "cuda:90": OnChipMemory(227 * 1024),
    **dict.fromkeys(("cuda:100", "cuda:103"), OnChipMemory(227 * 1024, 512)),
    **dict.fromkeys(("hip:gfx90a", "hip:gfx942"), OnChipMemory(64 * 1024)),
    "hip:gfx950": OnChipMemory(160 * 1024),
}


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
    def limits(self) -> OnChipMemory | None:
        """The most that one block may take, where the architecture is known."""
        return _LIMITS.get(str(self))

    def __str__(self) -> str:
        return f"{self.backend}:{self.arch}" if self.arch else self.backend


def threads_per_warp(op: Op) -> int:
    """What the layouts around an op are made for, even where the module names no target."""
    return int(op.inherited("ttg.threads-per-warp", WARP_SIZE))
