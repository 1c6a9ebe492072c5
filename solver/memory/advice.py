"""A change of a kernel's sizes that makes it fit, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ttsolve.ir.locations import Source
from ttsolve.ir.target import OnChipMemory


@dataclass(frozen=True)
class Resize:
    name: str
    """A constexpr or a compile option; from IR alone, a description of the dimension."""
    old: int
    new: int
    is_tile: bool = True
    """Otherwise nothing steps through it, so it may be a size of the problem itself."""
    source: Source | None = None


@dataclass(frozen=True)
class Advice:
    changes: tuple[Resize, ...]
    memory: OnChipMemory
    confirmed: bool
    """Triton compiled the changed kernel, and these are its allocators' totals."""
    relative_cycles: float | None = None
    """Modelled for the same work, over those of the first advice."""
    block_shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Those of the tensor descriptors that the launcher must change too."""

    def __str__(self) -> str:
        taken = f"{self.memory.shared / 1024:.1f} KiB".replace(".0 ", " ")
        taken += f" and {self.memory.tmem} columns" * bool(self.memory.tmem)
        if self.confirmed:
            changes = [f"{one.name}={one.new}" for one in self.changes]
            changes += [f"{name}.block_shape={list(shape)}" for name, shape in self.block_shapes]
            words = f"{', '.join(changes)} fits in {taken}"
        else:
            changes = [
                f"{'halving' if one.old == 2 * one.new else 'cutting'} {one.name} "
                f"from {one.old} to {one.new}"
                for one in self.changes
            ]
            words = f"{' and '.join(changes)} should fit, in about {taken}"
        if self.relative_cycles and self.relative_cycles > 1.005:
            words += f" ({self.relative_cycles - 1:.0%} slower, modelled)"
        if not all(one.is_tile for one in self.changes):
            words += ", if that is a tile and not a size of the problem"
        return words

    def to_json(self) -> dict[str, Any]:
        return {
            "changes": [asdict(change) for change in self.changes],
            **asdict(self.memory),
            "confirmed": self.confirmed,
            "relative_cycles": self.relative_cycles,
            "block_shapes": {name: list(shape) for name, shape in self.block_shapes},
            "message": str(self),
        }
