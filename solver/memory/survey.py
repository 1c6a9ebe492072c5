"""A kernel's buffers and Triton's answer for them, each figure from the surest source at hand.

That is the file, then the installed Triton, then ttsolve's copy of Triton's rules.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ttsolve.compiler.trial import Build
from ttsolve.heuristics.memory.allocators import Allocation, allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffers import (
    TMEM_ADDRESS_BYTES,
    FunctionBuffers,
    OpBuffer,
    packing_problem,
)
from ttsolve.heuristics.memory.scratch import SCRATCH_OPS, scratch_bytes
from ttsolve.heuristics.memory.versions import MEMORY_RULES
from ttsolve.ir.analysis.placements import Placement, Placements, ops_by_name, read_placements
from ttsolve.ir.core import Function, Module, Op
from ttsolve.ir.ops import ALLOCS, is_known
from ttsolve.ir.problems.packing import Packing
from ttsolve.ir.text.printer import print_module

_USING_MEMORY = ALLOCS | SCRATCH_OPS | {"tt.call", "ttg.warp_specialize"}


class Answer(NamedTuple):
    allocation: Allocation
    origin: str


class Survey:
    def __init__(
        self,
        module: Module,
        function: Function,
        rules: str,
        is_guessed: bool,
        build: Build | None,
        scratch_size: Callable[[Op, int], int] | None,
    ) -> None:
        """`rules` is a key of `MEMORY_RULES`. Without a `build`, Triton is not asked."""
        self.notes: list[str] = []
        self._size_from: dict[Op, str] = {}
        self._module, self._function = module, function
        self._rules, self._build, self._custom = rules, build, scratch_size
        self._read = read_placements(module)
        self._holds_offsets = any("allocation.offset" in op.attrs for op in function.op.walk())
        if is_guessed and any(map(_is_unsized_scratch, function.walk())):
            self._recognise_release()
        self.buffers = FunctionBuffers(function, self._rules, self._scratch)

    def answer(self, *, tmem: bool) -> Answer:
        """Triton's offsets and total for the shared buffers, or for those in tensor memory."""
        buffers = self.buffers.tmem if tmem else self.buffers.shared
        steps = self.buffers.tmem_steps
        by_rules = allocate_tmem(buffers, steps) if tmem else allocate_shared(buffers)
        if self._custom and not tmem:
            return Answer(by_rules, "estimated")
        for origin, placements in self._sources():
            total = placements.tmem if tmem else placements.shared
            total = total if self._is_only_kernel else None
            packing = self._packing(placements, buffers, tmem)
            # A total with no buffer to account for it was written by hand, not by Triton.
            if packing and (buffers or total in (0, TMEM_ADDRESS_BYTES)):
                height = packing_problem(buffers, tmem=tmem, steps=steps).total(packing)
                total = height if total is None else total
                return Answer(Allocation(packing.offsets, total, packing.halves), origin)
            if origin == "asked" and total not in (None, by_rules.total):
                unit = "columns" if tmem else "bytes"
                self._note(
                    "analysed as written: Triton would first remove dead code or inline calls, "
                    f"and then need {total} {unit}"
                )
        return Answer(by_rules, "estimated")

    def origin_of_size(self, buffer: OpBuffer) -> str:
        """A call's size is always an estimate: the copied allocator packs the callee."""
        if buffer.kind == "scratch":
            return self._size_from.get(buffer.op, "type")
        return "estimated" if buffer.kind == "call" else "type"

    def _recognise_release(self) -> None:
        """Syntax only hints at a release. Offsets tell more: those of another's scratch differ."""
        for rules in dict.fromkeys([self._rules, *reversed(MEMORY_RULES)]):
            buffers = FunctionBuffers(self._function, rules).shared
            written = self._packing(self._read, buffers, tmem=False)
            by_rules = allocate_shared(buffers)
            is_total = self._read.shared in (None, by_rules.total) or not self._is_only_kernel
            if written and written.offsets == by_rules.offsets and is_total:
                if rules != self._rules:
                    self._rules, self._build = rules, None
                    self._note(f"the offsets are those of Triton {rules}, so its sizes are used")
                return

    def _note(self, text: str) -> None:
        self.notes += [text] * (text not in self.notes)

    @cached_property
    def _is_only_kernel(self) -> bool:
        """A module's totals are the largest of its kernels'."""
        return sum(function.is_public for function in self._module.functions) == 1

    def _sources(self) -> Iterator[tuple[str, Placements]]:
        yield "read", self._read
        if self._asked:
            yield "asked", self._asked

    @cached_property
    def _asked(self) -> Placements | None:
        if self._build is None or not any(map(_may_use_memory, self._function.walk())):
            return None
        from ttsolve.compiler.scratch_probe import ask_placements

        answer = ask_placements(print_module(self._module), self._build)
        if isinstance(answer, str):
            self._note(f"the installed Triton refused this IR, so its rules stand in: {answer}")
            return None
        return answer

    @cached_property
    def _asked_places(self) -> dict[Op, Placement]:
        asked, functions = self._asked, self._module.functions
        return dict(pair for one in functions for pair in _paired(asked, one)) if asked else {}

    def _scratch(self, op: Op) -> int:
        size, origin = self._triton_scratch(op)
        if self._custom and (chosen := self._custom(op, size)) != size:
            if not isinstance(chosen, int) or chosen < 0:
                raise op.error(f"the scratch size function gave {chosen!r}, not a number of bytes")
            size, origin = chosen, "user"
        self._size_from[op] = origin
        return size

    def _triton_scratch(self, op: Op) -> tuple[int, str]:
        is_placed = "allocation.offset" in op.attrs
        if "allocation.size" in op.attrs or (self._holds_offsets and not is_placed):
            return op.attrs.get("allocation.size", 0), "read"
        if op in self._asked_places:
            return self._asked_places[op].size or 0, "asked"
        return scratch_bytes(op, self._rules), "estimated"

    def _packing(
        self, placements: Placements, buffers: Sequence[OpBuffer], tmem: bool
    ) -> Packing | None:
        """`None` unless every buffer has an offset there."""
        function = self._function
        # Allocations are matched apart, since a pass may add some that the IR only implies.
        count = sum(buffer.kind == "explicit" for buffer in buffers)
        name = "ttng.tmem_alloc" if tmem else "ttg.local_alloc"
        allocations = placements.of(function, name, count)
        if allocations is None:
            return None
        remaining = iter(allocations)
        by_op = {} if tmem else dict(_paired(placements, function))
        places = [
            next(remaining)
            if buffer.kind == "explicit"
            else by_op.get(buffer.op, Placement(0) if tmem else Placement())
            for buffer in buffers
        ]
        offsets = tuple(place.offset for place in places if place.offset is not None)
        halves = tuple(place.half for place in places) if tmem else ()
        return Packing(offsets, halves) if len(offsets) == len(buffers) else None


def _may_use_memory(op: Op) -> bool:
    """Loading Triton takes longer than the rest of the analysis, so it needs a reason."""
    return op.name in _USING_MEMORY or not is_known(op.name)


def _is_unsized_scratch(op: Op) -> bool:
    is_placed = "allocation.offset" in op.attrs and op.name != "ttg.local_alloc"
    return is_placed and "allocation.size" not in op.attrs


def _paired(placements: Placements, function: Function) -> Iterator[tuple[Op, Placement]]:
    for name, ops in ops_by_name(function).items():
        yield from zip(ops, placements.of(function, name, len(ops)) or (), strict=False)
