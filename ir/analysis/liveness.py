"""Program points, and the points at which a value is live.

Triton allocates after it has lowered `scf` to branches, which shortens lives: a buffer that only
one arm of an `scf.if` uses is then dead in the other arm. A liveness therefore lays loops and
conditionals out as the basic blocks that they become, without rewriting any IR. Other ops with
regions come after the ops inside them, and keep alive whatever those use.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ttsolve.ir.core import Block, Function, Op, Region, Value


@dataclass(eq=False, slots=True)
class _Stretch:
    """A basic block: points `first` to `last`, with those of nested regions."""

    holder: Op
    """The nearest op around it that keeps its regions."""
    first: int
    last: int = -1
    predecessors: list[_Stretch] = field(default_factory=list)


class Liveness:
    """Numbers the ops of a function from 0, in the order of the text.

    With `lowered=False`, `scf` ops keep their regions too. An op for which `widened` holds gets a
    spare point on each side, for buffers that a later pass wraps around it.
    """

    def __init__(
        self,
        function: Function,
        *,
        lowered: bool = True,
        widened: Callable[[Op], bool] = lambda op: False,
    ) -> None:
        self.ops: list[Op] = []
        """The op at each point. A loop has two: its entry, and its test."""
        self.point: dict[Op, int] = {}
        """Where each op reads its operands."""
        self._lowered = lowered
        self._widened = widened
        self._stretch_at: list[_Stretch] = []
        self._born: dict[Value, tuple[_Stretch, int]] = {}
        self._keep_regions(function.op, _Stretch(function.op, 0))

    def __len__(self) -> int:
        return len(self.ops)

    def live_ranges(self, value: Value) -> list[range]:
        """The points from which a use of the value can still be reached, and its definition."""
        home, born = self._born[value]
        ranges = [range(born, born + 1)] if value.op and born == self.point[value.op] else []
        pending = [self._use_seen_from(home, user) for user in value.users]
        crossed = set()
        while pending:
            stretch, last = pending.pop()
            ranges.append(range(born if stretch is home else stretch.first, last + 1))
            if stretch is not home:
                pending += [(one, one.last) for one in stretch.predecessors if one not in crossed]
                crossed.update(stretch.predecessors)
        return [points for points in ranges if points]

    def interval(self, values: list[Value]) -> range:
        """From the first to the last point at which one of the values is live."""
        ranges = [points for value in values for points in self.live_ranges(value)]
        return range(min(one.start for one in ranges), max(one.stop for one in ranges))

    def _use_seen_from(self, home: _Stretch, user: Op) -> tuple[_Stretch, int]:
        point = self.point[user]
        while (holder := self._stretch_at[point].holder) is not home.holder:
            if self.point[holder] == point:
                raise user.error("a value is used outside the region that defines it")
            point = self.point[holder]
        return self._stretch_at[point], point

    def _add(self, op: Op, stretch: _Stretch) -> int:
        stretch.last = len(self.ops)
        self.ops.append(op)
        self._stretch_at.append(stretch)
        return stretch.last

    def _open(self, holder: Op, values: list[Value], *predecessors: _Stretch) -> _Stretch:
        stretch = _Stretch(holder, len(self.ops), predecessors=list(predecessors))
        self._born.update(dict.fromkeys(values, (stretch, stretch.first)))
        return stretch

    def _keep_regions(self, op: Op, stretch: _Stretch) -> None:
        for region in op.regions:
            self._region(region)
        if widened := self._widened(op):
            self._add(op, stretch)
        self.point[op] = self._add(op, stretch)
        self._born.update(dict.fromkeys(op.results, (stretch, stretch.last)))
        if widened:
            self._add(op, stretch)

    def _region(self, region: Region) -> None:
        ends = {block: self._block(block, region.op) for block in region.blocks}
        for block, (_, end) in ends.items():
            for successor in block.terminator.successors if block.ops else ():
                ends[successor.block][0].predecessors.append(end)

    def _block(self, block: Block, holder: Op, *before: _Stretch) -> tuple[_Stretch, _Stretch]:
        """The first and the last basic block that a block becomes."""
        first = stretch = self._open(holder, block.args, *before)
        for op in block.ops:
            if self._lowered and op.name in _LOWERINGS:
                self.point[op] = self._add(op, stretch)
                stretch = _LOWERINGS[op.name](self, op, stretch)
            else:
                self._keep_regions(op, stretch)
        return first, stretch

    def _for(self, op: Op, entry: _Stretch) -> _Stretch:
        test = self._open(entry.holder, [], entry)
        self._add(op, test)
        test.predecessors.append(self._block(op.body, entry.holder, test)[1])
        self._born.update(dict.fromkeys(op.body.args + op.results, (test, test.first)))
        return self._open(entry.holder, [], test)

    def _if(self, op: Op, entry: _Stretch) -> _Stretch:
        arms = [region.blocks[0] for region in op.regions if region.blocks]
        ends = [self._block(arm, entry.holder, entry)[1] for arm in arms]
        return self._open(entry.holder, op.results, *ends, *[entry] * (2 - len(arms)))

    def _while(self, op: Op, entry: _Stretch) -> _Stretch:
        start, test = self._block(op.body, entry.holder, entry)
        start.predecessors.append(self._block(op.regions[1].blocks[0], entry.holder, test)[1])
        return self._open(entry.holder, op.results, test)


_LOWERINGS = {"scf.for": Liveness._for, "scf.if": Liveness._if, "scf.while": Liveness._while}
