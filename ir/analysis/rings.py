"""Follow the rings of pipelined IR, slot by slot, by running its index arithmetic.

Only integers and buffer views are computed. Loops run long enough for every ring to wrap twice,
and a condition that depends on the arguments is taken to hold, as it does until a loop drains.
Nothing here knows how Triton or ttsolve chose the schedule.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ttsolve.ir import ops
from ttsolve.ir.analysis.scalars import evaluate
from ttsolve.ir.core import Block, Function, Op, Value

_CP_ASYNC = "ttg.async_copy_global_to_local"
_FILLS = (_CP_ASYNC, "ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather")
_SLOT_VIEWS = ("ttg.memdesc_index", "ttg.memdesc_subview")
_READS = ops.MMAV5 | {"ttg.local_load", "ttng.warp_group_dot", "ttng.tmem_copy"}


@dataclass(frozen=True)
class FollowedRing:
    alloc: Op
    loop: Op | None
    """The loop that fills it, where one loop alone uses it."""
    prefilled: bool
    """Whether its first fill comes before that loop."""
    faults: tuple[str, ...]

    @property
    def slots(self) -> int:
        return self.alloc.result.type.shape[0]

    @property
    def slot_bytes(self) -> int:
        return self.alloc.result.type.bytes // self.slots


def rings_of(function: Function) -> list[FollowedRing]:
    """Each buffer that is filled asynchronously slot by slot, with what goes wrong in it.

    Rings that warp-specialised partitions share are listed but not followed: there, barriers and
    not the order of ops keep the slots apart.
    """
    run = _Run(function)
    for block in function.blocks:
        run.block(block)
    rings = []
    for alloc, faults in run.faults.items():
        loops = [_loop_around(fill) for fill in run.fills.get(alloc, [])]
        loop = next((each for each in loops if each is not _loop_around(alloc)), None)
        rings.append(FollowedRing(alloc, loop, bool(loops) and loops[0] is not loop, tuple(faults)))
    return rings


@dataclass(eq=False)
class _Fill:
    """What one copy put into one slot."""

    arrived: bool = False
    reads: int = 0
    reads_in_flight: int = 0


@dataclass(eq=False)
class _Buffer:
    alloc: Op
    holds_barriers: bool = False
    shared_by_partitions: bool = False
    slots: dict[int, _Fill] = field(default_factory=dict)
    reads_per_fill: int | None = None


@dataclass(frozen=True)
class _View:
    buffer: _Buffer
    indexed: bool = False
    slot: int | None = None


class _Run:
    def __init__(self, function: Function) -> None:
        self.faults: dict[Op, dict[str, None]] = {}
        self.fills: dict[Op, list[Op]] = {}
        self._values: dict[Value, int | _View | None] = {}
        self._iterations = _iterations(function)
        self._uncommitted: list[_Fill] = []
        self._commit_groups: list[list[_Fill]] = []
        self._wgmmas: list[list[_Fill]] = []
        self._mmas: list[list[_Fill]] = []
        self._arriving: dict[_View, list[_Fill]] = {}
        self._signalled: dict[_View, list[list[_Fill]]] = {}

    def block(self, block: Block, arguments: Sequence[object] = ()) -> list[int | _View | None]:
        """Run a block; gives what it yields."""
        self._bind(block.args, arguments)
        operands: list[int | _View | None] = []
        for op in block.ops:
            operands = [self._values.get(value) for value in op.operands]
            results = self._nested(op, operands) if op.regions else self._plain(op, operands)
            self._bind(op.results, results)
        return operands

    def _bind(self, names: Sequence[Value], values: Sequence[object]) -> None:
        for position, name in enumerate(names):
            value = values[position] if position < len(values) else None
            self._values[name] = value if isinstance(value, (int, _View)) else None

    def _nested(self, op: Op, operands: Sequence[object]) -> Sequence[object]:
        blocks = [block for region in op.regions for block in region.blocks]
        if op.name == "scf.for":
            carried = operands[3:]
            for _ in range(self._iterations.get(op, 1)):
                carried = self.block(op.body, [None, *carried])
            return carried
        if op.name == "scf.if":
            taken = blocks if operands[0] is None else blocks[:1] if operands[0] else blocks[1:]
            return next(iter([self.block(block) for block in taken]), ())
        if op.name == "ttg.warp_specialize":
            for view in operands:
                if isinstance(view, _View):
                    view.buffer.shared_by_partitions = True
            self.block(blocks[0])
            for block in blocks[1:]:
                self.block(block, operands)
            return ()
        for block in blocks:
            self.block(block)
        return ()

    def _plain(self, op: Op, operands: Sequence[object]) -> Sequence[object]:
        if op.name == "arith.select" and operands[0] is None:
            return operands[1:2]
        if op.name == "arith.select":
            return [operands[1] if operands[0] else operands[2]]
        if op.name == "ttg.local_alloc":
            return [_View(_Buffer(op))]
        views = [operand for operand in operands if isinstance(operand, _View)]
        if op.name in ops.MEMDESC_VIEWS:
            return [_view(op, view, operands) for view in views]
        if op.name in _FILLS and views:
            self._fill(op, views)
        elif op.name in _READS:
            self._read(op, views)
        elif op.name.startswith(("ttg.", "ttng.")):
            self._synchronise(op, views)
        return operands if op.name == "ttng.warp_group_dot_wait" else [evaluate(op, operands)]

    def _fault(self, buffer: _Buffer, fault: str) -> None:
        if not buffer.shared_by_partitions:
            self.faults[buffer.alloc][fault] = None

    def _fill(self, op: Op, views: Sequence[_View]) -> None:
        target = next((view for view in views if not _is_barrier(view)), None)
        if target is None or not target.indexed:
            return
        buffer = target.buffer
        self.faults.setdefault(buffer.alloc, {})
        if target.slot is None:
            self._fault(buffer, "its slots cannot be followed")
            return
        if not 0 <= target.slot < buffer.alloc.result.type.shape[0]:
            self._fault(buffer, "a slot past its end is written")
        if not buffer.shared_by_partitions:
            self.fills.setdefault(buffer.alloc, []).append(op)
        if old := buffer.slots.get(target.slot):
            # Every fill is read by the same ops, so one that was read less often lost a reader.
            if buffer.reads_per_fill is None:
                buffer.reads_per_fill = old.reads
            if old.reads_in_flight or not old.reads or old.reads != buffer.reads_per_fill:
                self._fault(buffer, "a slot is overwritten while in use")
        fill = buffer.slots[target.slot] = _Fill()
        if op.name == _CP_ASYNC:
            self._uncommitted.append(fill)
        for barrier in filter(_is_barrier, views):
            self._arriving.setdefault(barrier, []).append(fill)

    def _read(self, op: Op, views: Sequence[_View]) -> None:
        fills = []
        for view in views:
            if view.buffer.alloc not in self.faults:
                continue
            fill = None if view.slot is None else view.buffer.slots.get(view.slot)
            if fill is None or not fill.arrived:
                self._fault(view.buffer, "a slot is read before its data has arrived")
            if fill:
                fill.reads += 1
                fill.reads_in_flight += 1
                fills.append(fill)
        barriers = list(filter(_is_barrier, views))
        if op.name == "ttng.warp_group_dot":
            self._wgmmas.append(fills)
            if not op.attrs.get("isAsync"):
                self._finish_wgmmas(0)
        elif op.name == "ttg.local_load":
            _finish([fills])
        else:
            self._mmas.append(fills)
            self._signal(barriers)
            if op.name in ops.MMAV5 and not barriers and not op.attrs.get("is_async"):
                _finish(self._mmas)

    def _synchronise(self, op: Op, views: Sequence[_View]) -> None:
        if op.name == "ttng.init_barrier" and views:
            views[0].buffer.holds_barriers = True
        elif op.name == "ttg.async_commit_group":
            self._commit_groups.append(self._uncommitted)
            self._uncommitted = []
        elif op.name == "ttg.async_wait":
            while len(self._commit_groups) > op.attrs["num"]:
                for fill in self._commit_groups.pop(0):
                    fill.arrived = True
        elif op.name == "ttng.warp_group_dot_wait":
            self._finish_wgmmas(op.attrs["pendings"])
        elif op.name == "ttng.tc_gen5_commit":
            self._signal(views[:1])
        elif op.name == "ttng.wait_barrier" and views:
            for fill in self._arriving.pop(views[0], []):
                fill.arrived = True
            _finish(self._signalled.pop(views[0], []))

    def _signal(self, barriers: Sequence[_View]) -> None:
        """The tensor core works in order, so a barrier stands for every MMA issued so far."""
        self._mmas = [fills for fills in self._mmas if fills]
        for barrier in barriers:
            self._signalled[barrier] = list(self._mmas)

    def _finish_wgmmas(self, left_in_flight: int) -> None:
        while len(self._wgmmas) > left_in_flight:
            _finish([self._wgmmas.pop(0)])


def _finish(readers: Sequence[list[_Fill]]) -> None:
    for fills in readers:
        while fills:
            fills.pop().reads_in_flight -= 1


def _view(op: Op, parent: _View, operands: Sequence[object]) -> _View:
    if parent.indexed or op.name not in _SLOT_VIEWS:
        return parent
    slot = operands[1]
    return _View(parent.buffer, True, slot if isinstance(slot, int) else None)


def _is_barrier(view: _View) -> bool:
    return view.buffer.holds_barriers


def _loop_around(op: Op) -> Op | None:
    return next((outer for outer in op.ancestors() if outer.name == "scf.for"), None)


def _iterations(function: Function) -> dict[Op, int]:
    """For each loop that fills a buffer; one pass through any other loop shows all there is."""
    body = list(function.walk())
    deepest = max(
        (op.operands[0].type.shape[0] for op in body if op.name in _SLOT_VIEWS), default=0
    )
    loops = (_loop_around(op) for op in body if op.name in _FILLS)
    return {loop: 2 * deepest + 2 for loop in loops if loop}
