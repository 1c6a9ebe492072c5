"""The buffers that Triton's allocators see in a function, in any form of its IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ttsolve.heuristics.memory import buffer_sizes as sizes
from ttsolve.heuristics.memory.allocators import (
    Demand,
    Kind,
    allocate_shared,
    allocate_tmem,
    concurrent_pairs,
)
from ttsolve.heuristics.memory.scratch import capture_bytes, scratch_bytes
from ttsolve.heuristics.memory.scratch.splitting import split_bytes
from ttsolve.heuristics.memory.versions import MEMORY_RULES, TMEM_STEPS
from ttsolve.ir.analysis.aliases import Aliases, Follows
from ttsolve.ir.analysis.liveness import Liveness
from ttsolve.ir.core import Function, Op, Region, Value
from ttsolve.ir.layouts import LayoutError, shape_per_cta
from ttsolve.ir.ops import MMAV5
from ttsolve.ir.problems import packing
from ttsolve.ir.target import WARP_GROUP, Target
from ttsolve.ir.types import MemDescType

ScratchSize = Callable[[Op], int]

MAX_CALL_DEPTH = 32
TMEM_ADDRESS_BYTES = 4
"""A kernel with tensor memory receives its address through shared memory."""
_SCRATCH_ALIGNMENT = 128


@dataclass(frozen=True, kw_only=True)
class OpBuffer(Demand):
    op: Op
    """The allocation, or the op that the buffer serves."""
    values: tuple[Value, ...] = ()
    """The result of the allocation and the aliases that Triton follows; empty for the rest."""


class FunctionBuffers:
    """A function's buffers in program order, with the liveness that their lives refer to.

    `scratch` overrides the computed scratch sizes. `lowered=False` takes the IR exactly as it is
    written, as Triton's analysis does when it is run alone, and not as a compilation would.
    """

    def __init__(
        self,
        function: Function,
        rules: str,
        scratch: ScratchSize | None = None,
        *,
        lowered: bool = True,
    ) -> None:
        self.function = function
        self.rules = rules
        self._rules = MEMORY_RULES[rules]
        self.tmem_steps = self._rules.tmem_steps
        self.scratch = scratch or (lambda op: scratch_bytes(op, rules))
        self._lowered = lowered
        self._callers: tuple[Op, ...] = ()
        self._callees: dict[Op, FunctionBuffers] = {}
        self._regions: dict[Region, int] = {}
        self.liveness = Liveness(function, lowered=lowered, widened=self._is_lowered_late)
        self.aliases = Aliases(function)

    @cached_property
    def shared(self) -> list[OpBuffer]:
        buffers, target = self._collect(self._shared_buffers), Target.of(self.function.op)
        if target and target.is_amd and self._lowered and self._rules.splits_amd_conversions:
            return self._with_splits(buffers, target)
        return buffers

    @cached_property
    def tmem(self) -> list[OpBuffer]:
        return self._with_half_groups(self._collect(self._tmem_buffers))

    def callee(self, call: Op) -> FunctionBuffers | None:
        """The buffers of the function that a `tt.call` names; `None` if it is only declared."""
        function = self.function.callee(call)
        if function is None:
            return None
        callers = (*self._callers, self.function.op)
        if function.op in callers:
            raise call.error(f"@{function.name} calls itself, so its memory has no bound")
        if function.op not in self._callees:
            if len(callers) > MAX_CALL_DEPTH:
                raise call.error(f"calls nest deeper than the limit of {MAX_CALL_DEPTH}")
            callee = FunctionBuffers(function, self.rules, self.scratch, lowered=self._lowered)
            callee._callers, callee._callees = callers, self._callees
            self._callees[function.op] = callee
        return self._callees[function.op]

    def true_life(self, buffer: OpBuffer) -> range:
        """As long as any alias is live, and not only those that Triton follows."""
        values = self.aliases.of(buffer.op.result) if buffer.values else []
        return self.liveness.interval(values) if len(values) > len(buffer.values) else buffer.live

    @cached_property
    def shared_total(self) -> int:
        """What Triton's allocator makes of `shared`."""
        return allocate_shared(self.shared).total

    @cached_property
    def tmem_total(self) -> int:
        return allocate_tmem(self.tmem, self.tmem_steps).total

    def _collect(self, buffers_of: Callable[[Op], Iterator[OpBuffer]]) -> list[OpBuffer]:
        found: list[OpBuffer] = []
        for op in self.function.op.walk():
            try:
                found += buffers_of(op)
            except LayoutError as error:
                raise op.error(error.cause) from None
        return found

    def _with_splits(self, buffers: list[OpBuffer], target: Target) -> list[OpBuffer]:
        """Triton judges the room by a trial allocation of the IR before `scf` is lowered."""
        limit = target.limits.shared if target.limits else 0
        if not any(one.op.name == "ttg.convert_layout" for one in buffers):
            return buffers
        written = FunctionBuffers(self.function, self.rules, lowered=False).shared
        offsets = allocate_shared(written).offsets
        ends = [(one, offset + one.size) for one, offset in zip(written, offsets, strict=True)]
        sizes = {}
        for one, own_end in ends:
            if one.op.name == "ttg.convert_layout" and "allocation.offset" not in one.op.attrs:
                live = (end for it, end in ends if it.values and one.live.start in it.live)
                excess = max([own_end, *live]) - limit
                if excess > 0 and self.scratch(one.op) == one.size:
                    with suppress(LayoutError):
                        room = max(one.size - excess, 0)
                        sizes[one.op] = split_bytes(one.op, room, target, self._rules)
        split = (
            it if (size := sizes.get(it.op)) is None else replace(it, size=size) for it in buffers
        )
        return [one for one in split if one.size]

    def _is_lowered_late(self, op: Op) -> bool:
        """Up to 3.4, final IR still lacks the barrier and the scale buffers of some MMAs."""
        return op.name in MMAV5 and self._lowered and self._rules.lowers_mma_late

    def _shared_buffers(self, op: Op) -> Iterator[OpBuffer]:
        point = self.liveness.point[op]
        if op.name == "ttg.local_alloc":
            size = sizes.buffer_bytes(_allocated_type(op))
            alignment = sizes.buffer_alignment(op, self.rules)
            yield self._explicit(op, size, alignment, lambda way: "dot_wait" not in way)
        elif op is self.function.op:
            if warps := self._partition_warps():
                life = range(len(self.liveness))
                yield OpBuffer(
                    op=op, size=warps, alignment=4, live=life, kind="scratch", always=True
                )
        elif op.name == "tt.call":
            callee = self.callee(op)
            yield from self._brief(op, callee.shared_total if callee else 0, "call")
        elif op.name == "ttg.warp_specialize":
            yield from self._brief(op, capture_bytes(op), "scratch", alignment=8)
        elif self._is_lowered_late(op) and not any(map(is_barrier, op.operands)):
            life = range(point - 1, point + 2)
            yield OpBuffer(op=op, size=8, alignment=16, live=life, strand=self._strand(op))
        else:
            yield from self._brief(op, self.scratch(op), "scratch")

    def _tmem_buffers(self, op: Op) -> Iterator[OpBuffer]:
        if op.name == "ttng.tmem_alloc":
            columns, rows = sizes.tmem_size(_allocated_type(op), self.rules)
            views = self._rules.tmem_views
            buffer = self._explicit(
                op, columns, sizes.TMEM_COLUMN_ALIGNMENT, lambda way: way in views
            )
            yield replace(buffer, rows=rows)
        elif op.name == "tt.call" and (callee := self.callee(op)):
            yield from self._brief(op, callee.tmem_total, "call", sizes.TMEM_COLUMN_ALIGNMENT)
        elif op.name == "ttng.tc_gen5_mma_scaled" and self._is_lowered_late(op):
            point = self.liveness.point[op]
            memdescs = [one.type for one in op.operands if isinstance(one.type, MemDescType)]
            for accumulator in memdescs[2:3]:
                for rows, scales in zip(shape_per_cta(accumulator), memdescs[3:5], strict=False):
                    if not scales.in_tmem:
                        yield OpBuffer(
                            op=op,
                            size=sizes.scale_columns(rows, scales.elements // rows),
                            alignment=sizes.TMEM_COLUMN_ALIGNMENT,
                            live=range(point - 1, point + 1),
                            strand=self._strand(op),
                        )

    def _explicit(self, op: Op, size: int, alignment: int, follows: Follows) -> OpBuffer:
        values = self.aliases.of(op.result, follows)
        return OpBuffer(
            op=op,
            size=size,
            alignment=alignment,
            live=self.liveness.interval(values),
            strand=self._strand(op),
            values=tuple(values),
        )

    def _brief(
        self, op: Op, size: int, kind: Kind, alignment: int = _SCRATCH_ALIGNMENT
    ) -> Iterator[OpBuffer]:
        if size:
            point = self.liveness.point[op]
            life, strand = range(point, point + 1), self._strand(op)
            yield OpBuffer(
                op=op, size=size, alignment=alignment, live=life, kind=kind, strand=strand
            )

    def _partition_warps(self) -> int:
        """One byte of state for each extra warp. A compilation pads them to whole warp groups."""
        most = max(map(partition_warps, self.function.walk()), default=0)
        is_padded = self._lowered and self._rules.pads_partitions
        return most + -most % WARP_GROUP if is_padded else most

    def _strand(self, op: Op) -> tuple[int, int] | None:
        """Triton compares the regions right around two ops, which lowering has merged."""
        region = None
        for inner in (op, *op.ancestors()):
            if inner.block and inner.parent:
                if not (self._lowered and inner.parent.name.startswith("scf.")):
                    region = region or inner.block.region
                if region and inner.parent.name == "ttg.warp_specialize":
                    number = self._regions.setdefault(region, len(self._regions))
                    return self.liveness.point[inner.parent], number
        return None

    def _with_half_groups(self, buffers: list[OpBuffer]) -> list[OpBuffer]:
        """An MMA reads a 64-row left operand only from the half that holds its accumulator."""
        named: dict[Value, list[int]] = {}
        for at, buffer in enumerate(buffers):
            for value in self.aliases.of(buffer.op.result) if buffer.values else ():
                named.setdefault(value, []).append(at)
        groups: list[set[int]] = []
        for mma in (op for op in self.function.walk() if op.name in MMAV5 and op.operands[2:]):
            left = [at for at in named.get(mma.operands[0], []) if buffers[at].rows == 64]
            if left:
                joined = {*left, *named.get(mma.operands[2], [])}
                joined.update(*(group for group in groups if group & joined))
                groups = [group for group in groups if not group & joined] + [joined]
        leader = {at: min(group) for group in groups for at in group}
        return [replace(buffer, half_group=leader.get(at)) for at, buffer in enumerate(buffers)]


def partition_warps(op: Op) -> int:
    is_split = op.name == "ttg.warp_specialize"
    return sum(op.attrs.get("partitionNumWarps", ())) if is_split else 0


def is_barrier(value: Value) -> bool:
    """Whether a value could be an mbarrier, or an array of them."""
    type_ = value.type
    return isinstance(type_, MemDescType) and str(type_.scalar) == "i64" and not type_.in_tmem


def _allocated_type(op: Op) -> MemDescType:
    if not op.results or not isinstance(op.result.type, MemDescType) or not op.result.type.shape:
        raise op.error(f"{op.name} must give a !ttg.memdesc with a shape")
    return op.result.type


def packing_problem(
    demands: Sequence[Demand], *, tmem: bool = False, steps: tuple[int, ...] = TMEM_STEPS
) -> packing.PackingProblem:
    """The same buffers, for the solver. Each is named by its position."""
    halves = [tmem and demand.rows < sizes.TMEM_ROWS for demand in demands]
    groups: dict[int, list[int]] = {}
    for at, demand in enumerate(demands):
        if halves[at] and demand.half_group is not None:
            groups.setdefault(demand.half_group, []).append(at)
    return packing.PackingProblem(
        buffers=tuple(
            packing.Buffer(str(at), demand.live, demand.size, demand.alignment, half=halves[at])
            for at, demand in enumerate(demands)
        ),
        conflicts=tuple(concurrent_pairs(demands)),
        same_half=tuple(map(tuple, groups.values())),
        steps=steps if tmem else (),
    )
