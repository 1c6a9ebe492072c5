"""Which kernel, buffer or load of one build is which of another."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from pathlib import PurePath
from typing import Generic, TypeVar

from ttsolve.gate.snapshot import Snapshot
from ttsolve.inputs.omissions import CACHE_FOLDER

_Item = TypeVar("_Item")
HASHED = "*"


class Pairing(Generic[_Item]):
    """Pairs items by ever looser keys. Items are known by their position."""

    def __init__(self, old: Sequence[_Item], new: Sequence[_Item]) -> None:
        self.old, self.new = old, new
        self.partner: dict[int, int] = {}
        """For a new item, the old one."""

    @property
    def pairs(self) -> list[tuple[_Item, _Item]]:
        return [(self.old[old], self.new[new]) for new, old in sorted(self.partner.items())]

    @property
    def removed(self) -> list[_Item]:
        taken = set(self.partner.values())
        return [item for at, item in enumerate(self.old) if at not in taken]

    @property
    def added(self) -> list[_Item]:
        return [item for at, item in enumerate(self.new) if at not in self.partner]

    def by(
        self,
        key: Callable[[_Item], Hashable],
        *,
        evenly: bool = False,
        rank: Callable[[_Item], tuple[int, ...]] = lambda item: (),
    ) -> Pairing[_Item]:
        """Pair the unpaired items of equal key in order of rank, then of position.

        A false key matches nothing. `evenly` leaves a key alone unless both sides have as many.
        """
        taken = set(self.partner.values())
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for at in sorted(range(len(self.old)), key=lambda at: rank(self.old[at])):
            if at not in taken:
                waiting[key(self.old[at])].append(at)
        keys = {at: key(item) for at, item in enumerate(self.new) if at not in self.partner}
        counts = Counter(keys.values())
        usable = {
            one for one in counts if one and not (evenly and counts[one] != len(waiting[one]))
        }
        for at in sorted(keys, key=lambda at: rank(self.new[at])):
            if keys[at] in usable and waiting[keys[at]]:
                self.partner[at] = waiting[keys[at]].popleft()
        return self


def stable_path(path: str) -> PurePath:
    """Without what changes from one build to the next: the names of cache folders."""
    *folders, name = PurePath(path).parts
    folders = [HASHED if CACHE_FOLDER.fullmatch(folder) else folder for folder in folders]
    return PurePath(*folders, name.removesuffix(".gz"))


def pair_kernels(pairing: Pairing[Snapshot], key: Callable[[Snapshot], Hashable]) -> None:
    """Among the kernels of one key, pair those that are surely the same compilation.

    Cache folders come in no order. Their like variants are paired by rank, so that one of them is
    worse only if no pairing could avoid that.
    """
    counts = [Counter(map(key, side)) for side in (pairing.old, pairing.new)]

    def unchanged(kernel: Snapshot) -> Hashable:
        figures = tuple((kind, figure.value) for kind, figure in kernel.figures.items())
        return key(kernel), kernel.variant, figures, kernel.findings

    def alone_or_in_one_file(kernel: Snapshot) -> Hashable:
        is_alone = all(count[key(kernel)] == 1 for count in counts)
        return key(kernel) if is_alone or not is_cached(kernel) else None

    def but_arguments(kernel: Snapshot) -> tuple[Hashable, ...]:
        facts = kernel.variant.split(", ")
        return key(kernel), *(fact for fact in facts if not fact.startswith("arguments"))

    pairing.by(unchanged)
    pairing.by(lambda kernel: (key(kernel), kernel.variant), evenly=True, rank=_rank)
    # A variant whose argument lost its alignment, or is no longer known to be 1, is the same one.
    pairing.by(
        lambda one: one.arguments and (*but_arguments(one), _types(one)), evenly=True, rank=_rank
    )
    pairing.by(but_arguments, evenly=True, rank=_rank)
    pairing.by(alone_or_in_one_file, evenly=True)


def _types(kernel: Snapshot) -> tuple[str, ...]:
    return tuple(kind for _, kind, _ in kernel.signature)


def is_cached(kernel: Snapshot) -> bool:
    return HASHED in stable_path(kernel.path).parts


def _rank(kernel: Snapshot) -> tuple[int, ...]:
    figures = (kernel.figures.get(kind) for kind in ("shared", "tmem", "cycles"))
    return tuple(figure.value for figure in figures if figure) if is_cached(kernel) else ()
