"""Questions about one tile of tensor memory, with no kernel around it."""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.heuristics.memory import buffer_sizes, tmem_layouts
from ttsolve.heuristics.memory.versions import MEMORY_RULES
from ttsolve.heuristics.rules import NEWEST
from ttsolve.ir.errors import InputError
from ttsolve.ir.layouts import layout_of
from ttsolve.ir.layouts.parameters import is_power_of_two
from ttsolve.ir.text.type_parser import TypeParser
from ttsolve.ir.types import MemDescType

_MOST_BLOCK = 128, 256


class TmemTile:
    """By default it has the encoding that Triton gives an MMA's accumulator of this shape."""

    def __init__(
        self,
        shape: Sequence[int],
        element: str = "f32",
        encoding: str | None = None,
        rules: str = NEWEST,
    ) -> None:
        if rules not in MEMORY_RULES:
            raise InputError(f"rules is one of {', '.join(MEMORY_RULES)}, not {rules!r}")
        if len(shape) != 2 or not all(map(is_power_of_two, shape)):
            raise InputError(f"a tile's shape is two powers of two, not {shape!r}")
        if not TypeParser().spelt_type(element).bits:
            raise InputError(
                f"an element is a type as MLIR spells it, such as f16, not {element!r}"
            )
        self._rules, self._elements = rules, f"{shape[0]}x{shape[1]}x{element}"
        self.encoding = encoding or self._accumulators(shape, element)
        spelt = f"!ttg.memdesc<{self._elements}, {self.encoding}, #ttng.tensor_memory, mutable>"
        memdesc = TypeParser().spelt_type(spelt)
        assert isinstance(memdesc, MemDescType)
        self._memdesc = memdesc
        self.columns, self.rows = buffer_sizes.tmem_size(memdesc, rules)
        self.allocated_columns = buffer_sizes.round_tmem_columns(self.columns)

    def layouts(self, num_warps: int) -> list[str]:
        """Register layouts in which it can be loaded and stored, as MLIR; Triton's usual first."""
        if not is_power_of_two(num_warps):
            raise InputError(f"num_warps is a power of two, not {num_warps!r}")
        known = tmem_layouts.usual_layouts(self._memdesc, num_warps, self._rules)
        return [layout for layout in dict.fromkeys(known) if self.suits(layout, num_warps)]

    def suits(self, layout: str, num_warps: int) -> bool:
        tensor = TypeParser().spelt_type(f"tensor<{self._elements}, {layout}>")
        has_the_warps = 2 ** len(layout_of(tensor)["warp"]) == num_warps
        return has_the_warps and tmem_layouts.suits(tensor, self._memdesc, num_warps, self._rules)

    def _accumulators(self, shape: Sequence[int], element: str) -> str:
        block_m, block_n = map(min, shape, _MOST_BLOCK)
        stride = max(32 // TypeParser().spelt_type(element).bits, 1)
        is_old = MEMORY_RULES[self._rules].lists_tmem_layouts
        packing = "unpacked = true" if is_old else f"colStride = {stride}"
        return f"#ttng.tensor_memory_encoding<blockM = {block_m}, blockN = {block_n}, {packing}>"
