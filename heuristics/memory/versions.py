"""How the rules for sizing and placing buffers changed from one release of Triton to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ttsolve.heuristics.rules import rules_for_version
from ttsolve.ir.ops import MEMDESC_VIEWS

TMEM_STEPS = (32, 64, 128, 256, 512)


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
_V38 = replace(
    _V36, converts_per_cta=True, reduces_by_conversion=True, tmem_steps=(*TMEM_STEPS, 576)
)
_V39 = replace(
    _V38,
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
    "3.7": _V36,
    "3.8": _V38,
    "3.9": _V39,
}


def memory_rules(rules: str, triton_version: str | None) -> str:
    """A key of `MEMORY_RULES`: the release itself where that is known and `rules` stands for it."""
    release = ".".join((triton_version or "").split(".")[:2])
    return release if release in MEMORY_RULES and rules_for_version(release) == rules else rules
