"""The block barriers that Triton adds after final TTGIR, within each partition.

Its membar pass puts one before an op that conflicts with another *issued* since the last barrier,
on any path. It does not know how long an asynchronous op goes on, so where these barriers fall
decides whether such an op is safe. Those owed to two buffers sharing bytes are left out.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ttsolve.heuristics.memory.scratch import SCRATCH_OPS, scratch_bytes
from ttsolve.ir import ops
from ttsolve.ir.core import Block, Function, Op, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.layouts import LayoutError, layout_of
from ttsolve.ir.target import WARP_GROUP
from ttsolve.solver.schedule.races.actions import Action, action_of, in_tmem, is_buffer, is_mbarrier
from ttsolve.solver.schedule.races.flow import LOOPS, Flow

_READ_ONLY = (Action.WAIT, Action.LOAD, Action.WGMMA, Action.TMA_STORE, Action.MMA)
_NO_ACCESS = (None, Action.DEALLOC, Action.WGMMA_WAIT, Action.FORK, Action.MMA_COMMIT)


class _Touch(NamedTuple):
    action: Action
    alloc: Op
    writes: bool
    slot: tuple[Hashable, int] | None
    """A base and an offset, where Triton can tell slots apart."""


_Issued = frozenset[_Touch]
_NOTHING: _Issued = frozenset()


class Membar:
    def __init__(self, function: Function, flow: Flow, rules: str) -> None:
        self.before: set[Op] = set()
        """The ops that a barrier precedes. One inside an op with scratch memory counts so."""
        self.after: set[Op] = set()
        self.scratch_users: set[Op] = set()
        self._flow, self._rules, self._is_new = flow, rules, rules == "3.9"
        self._touches: dict[Op, list[_Touch]] = {}
        for op in function.walk():
            self._place_own_barriers(op)
            self._touches[op] = list(self._touched(op))
        entering: dict[Block, _Issued] = {}
        for block in function.blocks:
            issued = self._block(block, entering.get(block, _NOTHING))
            for successor in block.terminator.successors if block.ops else ():
                entering[successor.block] = entering.get(successor.block, _NOTHING) | issued

    def directly_precedes(self, op: Op) -> bool:
        assert op.block
        previous = op.block.ops[: op.block.ops.index(op)][-1:]
        return op in self.before or any(
            each in self.after or action_of(each) is Action.BLOCK_BARRIER for each in previous
        )

    def _place_own_barriers(self, op: Op) -> None:
        action = action_of(op)
        signals = self._is_new and action in (Action.ARRIVE, Action.EXPECT, Action.MMA_COMMIT)
        if self._uses_scratch(op):
            self.scratch_users.add(op)
        if signals or action in (Action.BLOCK_BARRIER, Action.FORK) or op in self.scratch_users:
            self.before.add(op)
        joins_groups = action is Action.WGMMA_WAIT and self._is_new and op.num_warps > WARP_GROUP
        if action in (Action.COPY_WAIT, Action.TMA_STORE_WAIT) or (
            joins_groups and not op.attrs.get("warpGroupLocal")
        ):
            self.after.add(op)

    def _uses_scratch(self, op: Op) -> bool:
        if op.name not in SCRATCH_OPS or "tensormap" in op.name:
            return False
        try:
            if op.name == "ttg.convert_layout" and self._rules != "3.4":
                warps = layout_of(op.operands[0].type)["warp"]
                if warps == layout_of(op.result.type)["warp"] and 0 not in warps:
                    return False
            return scratch_bytes(op, self._rules) > 0
        except (InputError, LayoutError):
            return False

    def _touched(self, op: Op) -> Iterator[_Touch]:
        action = action_of(op)
        if action is None or action in _NO_ACCESS:
            return
        values = op.results if action is Action.ALLOC and op.operands else op.operands
        for value in values[:1] if action is Action.WAIT else values:
            is_signalled_by_mma = action is Action.MMA and is_mbarrier(value)
            if is_buffer(value) and not in_tmem(value) and not is_signalled_by_mma:
                writes = action not in _READ_ONLY
                index = _index(value) if self._is_new else None
                yield from (
                    _Touch(action, each, writes, index) for each in self._flow.allocs(value)
                )

    def _block(self, block: Block, issued: _Issued) -> _Issued:
        for op in block.ops:
            touches = self._touches[op]
            if op in self.before or any(self._conflict(a, b) for b in touches for a in issued):
                self.before.add(op)
                issued = _NOTHING
            if op.regions:
                issued = self._nested(op, issued)
            issued = _NOTHING if op in self.after else issued.union(touches)
        return issued

    def _nested(self, op: Op, issued: _Issued) -> _Issued:
        blocks = [block for region in op.regions for block in region.blocks]
        if op.name in LOOPS:
            while True:
                leaving = issued
                for block in blocks:
                    leaving = self._block(block, leaving)
                again = issued.union(touch._replace(slot=None) for touch in leaving)
                if again == issued:
                    return issued
                issued = again
        ends = [self._block(block, issued) for block in blocks]
        if op.name == "ttg.warp_specialize":
            return _NOTHING
        return (issued if len(blocks) < 2 else _NOTHING).union(*ends)

    def _conflict(self, first: _Touch, second: _Touch) -> bool:
        earlier, later = first.action, second.action
        if self._is_new:
            by_one_thread = (Action.INIT, Action.INVALIDATE, Action.EXPECT)
            if earlier in by_one_thread and later in by_one_thread:
                return False
            if earlier is Action.TMA_LOAD and later is Action.WAIT:
                return False
        elif Action.ARRIVE in (earlier, later):
            return True
        mine, theirs = first.slot, second.slot
        if mine and theirs and mine[0] == theirs[0] and mine[1] != theirs[1]:
            return False
        return first.alloc is second.alloc and (first.writes or second.writes)


def _index(value: Value) -> tuple[Hashable, int] | None:
    """The slot of a view as `(base + offset) % slots`, or as a constant."""
    op = value.op
    while op and op.name in ops.MEMDESC_VIEWS and op.name != "ttg.memdesc_index":
        op = op.operands[0].op
    if not op or op.name != "ttg.memdesc_index":
        return None
    index, slots, offset = op.operands[1], op.operands[0].type.shape[0], 0
    if (constant := ops.constant_int(index)) is not None:
        return None, constant
    if index.op and index.op.name == "arith.remsi":
        index = index.op.operands[0]
    while index.op and index.op.name == "arith.addi":
        if (constant := ops.constant_int(index.op.operands[1])) is None:
            break
        index, offset = index.op.operands[0], offset + constant
    return index, offset % slots
