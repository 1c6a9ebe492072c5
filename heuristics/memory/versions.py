"""How the rules for sizing and placing buffers changed from one release of Triton to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from ttsolve.heuristics.rules import rules_for_version
from ttsolve.ir.ops import MEMDESC_VIEWS

TMEM_STEPS = (32, 64, 128, 256, 512)


class Banks(NamedTuple):
    number: int = 32
    wide_load_lanes: tuple[int, ...] = ()
    """The lane bits that vary in one cycle of a 16-byte load, where those are not the lowest."""


@dataclass(frozen=True)
class MemoryRules:
    """The defaults are the rules of May 2025."""

    aligns_to_swizzle: bool = False
    """An `nvmma_shared` buffer is aligned to its swizzle pattern; before, to 1024 bytes."""
    pads_partitions: bool = False
    """Specialised warps are padded to whole groups of four."""
    lowers_mma_late: bool = True
    """An MMAv5 gets its barrier and scale buffers only after the final TTGIR is written."""

    swizzles: bool = False
    """Conversions go through a swizzled buffer; before, through a padded tile."""
    keeps_matrices_whole: bool = False
    """A conversion by `stmatrix` and `ldmatrix` moves four matrices in each round."""
    splits_amd_conversions: bool = True
    """Over the limit, AMD's backend takes large conversions in two steps."""
    amd_banks: tuple[tuple[str, Banks], ...] = ()
    """By the start of the architecture's name. With none, conversions assume NVIDIA's."""
    converts_per_cta: bool = False
    reduces_by_conversion: bool = False
    scans_per_cta: bool = False
    shuffles_copies: bool = False
    """Data that a warp already holds never goes through memory to reach its other lanes."""
    atomic_copies: tuple[str, ...] = ()
    """The levels at which copies of an atomic's tensor result receive it through memory."""

    tmem_views: tuple[str, ...] = ("ttg.memdesc_subview",)
    """The ops through which the TMEM allocator follows a buffer. It follows no branch."""
    pairs_scale_blocks: bool = False
    """Scales take room for at least 64 rows; 16 rows or fewer then need only one half."""
    tmem_steps: tuple[int, ...] = TMEM_STEPS
    """The totals that are handed out."""
    lists_tmem_layouts: bool = True
    has_16x256b: bool = False

    def banks_of(self, arch: str) -> Banks | None:
        return next((banks for start, banks in self.amd_banks if arch.startswith(start)), None)


_MAY_2025 = MemoryRules()
_V34 = replace(
    _MAY_2025,
    aligns_to_swizzle=True,
    pads_partitions=True,
    has_16x256b=True,
    tmem_views=("ttg.memdesc_subview", "ttg.memdesc_index", "ttg.memdesc_reinterpret"),
)
_V35 = replace(
    _V34, lowers_mma_late=False, swizzles=True, atomic_copies=("register", "lane", "warp", "block")
)
_V36 = replace(_V35, keeps_matrices_whole=True, pairs_scale_blocks=True, lists_tmem_layouts=False)
_V37 = replace(_V36, splits_amd_conversions=False)
_V38 = replace(
    _V37,
    amd_banks=(
        *((start, Banks(32, (0, 1, 4))) for start in ("gfx94", "gfx10", "gfx11")),
        *((start, Banks(64, (0, 1, 3, 4))) for start in ("gfx95", "gfx125")),
        ("gfx", Banks()),
    ),
    converts_per_cta=True,
    reduces_by_conversion=True,
    tmem_steps=(*TMEM_STEPS, 576),
)
_V39 = replace(
    _V38,
    amd_banks=(
        *((start, Banks(32, (0, 1, 2, 4))) for start in ("gfx94", "gfx11")),
        ("gfx95", Banks(64, (0, 1, 2, 3, 4))),
        ("gfx125", Banks(64)),
        ("gfx", Banks()),
    ),
    scans_per_cta=True,
    shuffles_copies=True,
    atomic_copies=("warp", "block"),
    tmem_views=(*sorted(MEMDESC_VIEWS), "arith.select"),
)
MEMORY_RULES = {
    "2022": _MAY_2025,
    "2025-05": _MAY_2025,
    "3.4": _V34,
    "3.5": _V35,
    "3.6": _V36,
    "3.7": _V37,
    "3.8": _V38,
    "3.9": _V39,
}


def memory_rules(rules: str, triton_version: str | None) -> str:
    """A key of `MEMORY_RULES`: the release itself where that is known and `rules` stands for it."""
    release = ".".join((triton_version or "").split(".")[:2])
    return release if release in MEMORY_RULES and rules_for_version(release) == rules else rules
