"""What Triton's allocators wrote into a module: offsets, scratch sizes and totals."""

from __future__ import annotations

from dataclasses import dataclass

from ttsolve.ir.core import Function, Module, Op

_SECOND_HALF_ROW = 16


@dataclass(frozen=True)
class Placement:
    offset: int | None = None
    size: int | None = None
    """Of scratch. Only Triton 3.9 writes it."""
    half: int = 0


@dataclass(frozen=True)
class Placements:
    """Ops are known by their name and their rank among those of that name, which lowering keeps."""

    shared: int | None
    tmem: int | None
    places: dict[str, dict[str, tuple[Placement, ...]]]
    """By function and op name, in program order."""

    def of(self, function: Function, name: str, count: int) -> tuple[Placement, ...] | None:
        """The places of a function's `count` ops of one name; `None` if it had another number."""
        places = self.places.get(function.name, {}).get(name, ())
        return places if len(places) == count else None


def ops_by_name(function: Function) -> dict[str, list[Op]]:
    named: dict[str, list[Op]] = {}
    for op in function.op.walk():
        named.setdefault(op.name, []).append(op)
    return named


def read_placements(module: Module) -> Placements:
    places = {
        function.name: {
            name: tuple(map(_place, ops)) for name, ops in ops_by_name(function).items()
        }
        for function in module.functions
    }
    attrs = module.attrs
    return Placements(attrs.get("ttg.shared"), attrs.get("ttg.tensor_memory_size"), places)


def _place(op: Op) -> Placement:
    if op.name == "ttng.tmem_alloc":
        row = op.attrs.get("tensor_memory_row_offset", 0)
        if row not in (0, _SECOND_HALF_ROW):
            raise op.error(f"'tensor_memory_row_offset' must be 0 or {_SECOND_HALF_ROW}")
        return Placement(op.attrs.get("tensor_memory_col_offset"), half=row // _SECOND_HALF_ROW)
    return Placement(op.attrs.get("allocation.offset"), op.attrs.get("allocation.size"))
