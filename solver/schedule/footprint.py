"""The shared and tensor memory that a kernel will need, estimated from its unscheduled IR.

The passes after the pipeliner add, move and fold buffers. The common cases are followed here;
the figure stays an estimate until Triton has confirmed it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ttsolve.heuristics.memory import buffer_sizes as sizes
from ttsolve.heuristics.memory.allocators import Demand, allocate_shared, allocate_tmem
from ttsolve.heuristics.memory.buffers import TMEM_ADDRESS_BYTES, FunctionBuffers, OpBuffer
from ttsolve.heuristics.memory.scratch import DESCRIPTOR_BYTES
from ttsolve.heuristics.schedule import mmav5
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.rings import holders
from ttsolve.ir import ops
from ttsolve.ir.core import Function, Op
from ttsolve.ir.problems.schedule import Assignment, Condition, Sum, Summand
from ttsolve.solver.schedule.check import holds
from ttsolve.solver.schedule.space import LoopSpace

# Triton stores any other value to shared memory as soon as it is made.
_NOT_WORTH_STORING_EARLY = ("arith.constant", "tt.splat")
_BARRIER_BYTES = 8


@dataclass(frozen=True)
class Need:
    """A buffer that exists under some schedules of one loop, or under all."""

    op: Op
    demand: Demand
    loop: int = -1
    when: Condition = ()


class Footprint:
    def __init__(self, function: Function, copies: Copies, spaces: Sequence[LoopSpace]) -> None:
        self._copies, self._spaces = copies, spaces
        self._buffers = FunctionBuffers(function, copies.rules)
        self._point = self._buffers.liveness.point
        self._loop_of = {op: at for at, space in enumerate(spaces) for op in space.body.ops}
        self._samples = [
            [(variant, space.sample(variant)) for variant in space.variants] for space in spaces
        ]
        shared = [need for buffer in self._buffers.shared for need in self._given(buffer)]
        shared += [need for op in function.walk() for need in self._added(op)]
        self.shared = sorted(shared, key=lambda need: need.demand.live.start)
        self.tmem = [need for buffer in self._buffers.tmem for need in self._in_tmem(buffer)]

    def totals(self, assignment: Assignment) -> tuple[int, int]:
        """What Triton's allocators make of the buffers: shared bytes and TMEM columns."""
        shared = [need.demand for need in self.present(self.shared, assignment)]
        columns = self._columns(assignment)
        return max(allocate_shared(shared).total, TMEM_ADDRESS_BYTES if columns else 0), columns

    def _columns(self, assignment: Assignment) -> int:
        tiles = [need.demand for need in self.present(self.tmem, assignment)]
        return allocate_tmem(tiles, self._buffers.tmem_steps).total

    def columns_by_variant(self, loop: int) -> Sum:
        """Tensor memory depends only on the variants. Other loops are given their first."""
        first = [space.uniform(0) for space in self._spaces]
        space, terms = self._spaces[loop], []
        for variant in space.variants:
            assignment = (*first[:loop], space.values(variant, lambda _: 0), *first[loop + 1 :])
            terms.append(Summand(self._columns(assignment), space.under(variant)))
        return tuple(terms)

    @staticmethod
    def present(needs: Sequence[Need], assignment: Assignment) -> list[Need]:
        return [need for need in needs if not need.when or holds(need.when, assignment[need.loop])]

    def outside(self) -> tuple[int, int]:
        """The shared bytes and TMEM columns that no choice can go below."""
        fixed = [need.demand for need in self.shared if not need.when]
        peaks = (sum(b.size for b in fixed if a.live.start in b.live) for a in fixed)
        return max(peaks, default=0), 0 if self._spaces else self._columns(())

    def moments(self, loop: int) -> tuple[Sum, ...]:
        """The shared memory live at each point of a loop at which a buffer is born."""
        needs, span = self.shared, self._around(self._spaces[loop].body.loop)
        heaviest: dict[Sum, int] = {}
        for point in {max(need.demand.live.start, span.start) for need in needs} & set(span):
            live = [need for need in needs if point in need.demand.live]
            terms = tuple(Summand(n.demand.size, n.when) for n in live if n.when and n.loop == loop)
            fixed = sum(need.demand.size for need in live if not need.when)
            heaviest[terms] = max(heaviest.get(terms, 0), fixed)
        return tuple(
            (Summand(fixed), *terms)
            for terms, fixed in heaviest.items()
            if not any(set(terms) < set(more) and fixed <= heaviest[more] for more in heaviest)
        )

    def staged_bytes(self, load: Op) -> int:
        """The shared memory that a load's tile passes through only if it has no ring."""
        loop = self._loop_of[load]
        without_ring = self._spaces[loop].without_ring(load)
        own = (need for need in self.shared if (need.loop, need.when) == (loop, without_ring))
        return max((need.demand.size for need in own), default=0)

    def _around(self, loop: Op) -> range:
        return range(self._point[loop], self._point[loop.body.terminator] + 1)

    def _given(self, buffer: OpBuffer) -> Iterator[Need]:
        """A buffer of the unscheduled IR, as the later passes leave it."""
        op, demand = buffer.op, _plain(buffer)
        source = op.operands[0].op if op.operands else None
        if op.name in ops.MMAV5 or _is_computed_again(op):
            return
        if op.name == "ttg.convert_layout" and _is_dot_operand(op):
            # It becomes a buffer that is filled at once and read where it is needed.
            twins = _twins(op)
            if op is not twins[0]:
                return
            live = range(self._point[op], max(self._until_read(twin).stop for twin in twins))
            demand = Demand(size=op.result.type.bytes, alignment=16, live=live)
        if demand.kind == "explicit" and source and source.name not in _NOT_WORTH_STORING_EARLY:
            born = min(self._point[source] + 1, demand.live.start)
            demand = replace(demand, live=range(born, demand.live.stop))
        if source and source.name in ops.LOADS and self._reads_slot(op, source):
            if source.name == "tt.load":
                yield from self._without_ring(op, demand, source)
        else:
            yield from self._hoistable(op, demand)

    def _until_read(self, conversion: Op) -> range:
        last = self._point[conversion]
        for user in conversion.users if len(conversion.users) == 1 else ():
            loops = [outer for outer in user.ancestors() if outer.name == "scf.for"]
            entered = [loop for loop in loops if loop not in conversion.ancestors()]
            last = self._around(entered[-1])[-1] if entered else last
        return range(self._point[conversion], last + 1)

    def _reads_slot(self, op: Op, load: Op) -> bool:
        return op.name == "ttg.convert_layout" or op in self._copies.absorbed_allocs(load)

    def _without_ring(self, op: Op, demand: Demand, load: Op) -> Iterator[Need]:
        loop = self._loop_of.get(load)
        if loop is None or not self._spaces[loop].can_have_ring(load):
            yield Need(op, demand)
        else:
            yield Need(op, demand, loop, self._spaces[loop].without_ring(load))

    def _hoistable(self, op: Op, demand: Demand) -> Iterator[Need]:
        loop = self._loop_of.get(op)
        if loop is None or not any(op in s.hoisted for _, s in self._samples[loop]):
            yield Need(op, demand)
            return
        space = self._spaces[loop]
        for variant, sample in self._samples[loop]:
            live = self._around(space.body.loop) if op in sample.hoisted else demand.live
            yield Need(op, replace(demand, live=live), loop, space.under(variant))

    def _added(self, op: Op) -> Iterator[Need]:
        """The buffers that the unscheduled IR does not show."""
        point = self._point[op]
        if op.name in ops.LOADS:
            yield from self._rings(op)
        if op.name in ops.DESCRIPTOR_LOADS:
            readers = [self._point[user] for user in op.users if user.name != "ttg.local_alloc"]
            allocs = [alloc.result for alloc in self._copies.absorbed_allocs(op)]
            aliases = [alias for alloc in allocs for alias in self._buffers.aliases.of(alloc)]
            ends = [self._buffers.liveness.interval(aliases).stop] if aliases else []
            stop = max([point + 1, *ends, min(readers, default=0)])
            yield from self._without_ring(op, self._slots(op, 1, range(point, stop)), op)
            yield from self._without_ring(op, _barriers(1, range(point, point + 1)), op)
        elif op.name in ops.DESCRIPTOR_STORES:
            yield from self._staging(op)
        elif op.name in ops.MMAV5:
            yield from self._mma_barriers(op)
        elif op.name == "tt.make_tensor_descriptor":
            live = range(point, point + 1)
            yield Need(op, Demand(size=DESCRIPTOR_BYTES, alignment=128, live=live, kind="scratch"))

    def _slots(self, load: Op, count: int, live: range) -> Demand:
        slot = self._copies.slot_type(load)
        alignment = sizes.default_alignment(slot, self._copies.rules)
        return Demand(size=count * sizes.buffer_bytes(slot), alignment=alignment, live=live)

    def _rings(self, load: Op) -> Iterator[Need]:
        loop = self._loop_of.get(load)
        if loop is None:
            return
        space = self._spaces[loop]
        live = self._around(space.body.loop)
        for variant, sample in self._samples[loop]:
            sampled = sample.latencies.get(load, 0)
            for latency in space.options_under(variant, load):
                if load in sample.rings and bool(latency) == bool(sampled):
                    count = sample.slots(load) + latency - sampled
                    when = space.under(variant) + space.has(load, latency)
                    yield Need(load, self._slots(load, count, live), loop, when)
                    if load.name in ops.DESCRIPTOR_LOADS:
                        alone = _with_own_barriers(load, latency, space)
                        yield Need(load, _barriers(count, live), loop, when + alone)

    def _staging(self, store: Op) -> Iterator[Need]:
        """A TMA store goes through shared memory; in a loop, through a buffer for each shape."""
        tile, point = _stored_tile(store), self._point[store]
        loop = store.nearest("scf.for")
        live = self._around(loop) if loop else range(point, point + 1)
        stores = (op for op in loop.walk() if op.name in ops.DESCRIPTOR_STORES) if loop else [store]
        if store is next(op for op in stores if _stored_tile(op) == tile):
            yield Need(store, Demand(size=tile[1], alignment=1024, live=live))

    def _mma_barriers(self, mma: Op) -> Iterator[Need]:
        point, loop = self._point[mma], self._loop_of.get(mma)
        alone = _barriers(1, range(point, point + 1))
        if loop is None:
            yield Need(mma, alone)
            return
        space = self._spaces[loop]
        for variant, sample in self._samples[loop]:
            wait = sample.waits.get(mma)
            count = wait.stage - sample.stage[mma] + 1 if wait else 0
            demand = _barriers(count, self._around(space.body.loop)) if wait else alone
            yield Need(mma, demand, loop, space.under(variant))

    def _in_tmem(self, buffer: OpBuffer) -> Iterator[Need]:
        demand = _plain(buffer)
        mmas = (op for op in buffer.op.users if op.name in ops.MMAV5 and op in self._loop_of)
        own = [mma for mma in mmas if mmav5.accumulator(mma).op is buffer.op]
        if not own:
            yield from self._hoistable(buffer.op, demand)
            return
        loop = self._loop_of[own[0]]
        for variant, sample in self._samples[loop]:
            count = max(sample.accumulator_copies.get(mma, 1) for mma in own)
            when = self._spaces[loop].under(variant)
            yield Need(buffer.op, replace(demand, size=count * demand.size), loop, when)


def _with_own_barriers(load: Op, latency: int, space: LoopSpace) -> Condition:
    """A TMA load shares the barriers of the one before it, if that is as deep and still unused."""
    body = space.body
    copies = body.named(ops.DESCRIPTOR_LOADS)
    for previous in copies[: copies.index(load)][-1:]:
        readers = holders(previous, body) - set(space.copies.absorbed_allocs(previous))
        if all(body.position[reader] > body.position[load] for reader in readers):
            return space.has(previous, *(n for n in space.options[previous] if n != latency))
    return ()


def _plain(buffer: OpBuffer) -> Demand:
    names = Demand.__dataclass_fields__
    return Demand(**{name: getattr(buffer, name) for name in names})


def _barriers(count: int, live: range) -> Demand:
    return Demand(size=count * _BARRIER_BYTES, alignment=16, live=live)


def _twins(conversion: Op) -> list[Op]:
    """The conversions of one value to one type, which Triton merges into the first."""
    same = [
        user
        for user in conversion.operands[0].users
        if user.name == conversion.name and user.result.type == conversion.result.type
    ]
    merged = [twin for twin in same if same[0].block and same[0].block.enclosing(twin)]
    return merged if conversion in merged else [conversion]


def _is_computed_again(conversion: Op) -> bool:
    """A tile of broadcast rows and columns is made anew in the layout that is wanted."""
    if conversion.name != "ttg.convert_layout" or _is_dot_operand(conversion):
        return False
    makers = [conversion.operands[0].op]
    for op in makers:
        if op and op.name.startswith(("arith.", "math.")):
            makers += {value.op for value in op.operands if value.type.shape}.difference(makers)
        elif not op or op.name not in ("tt.broadcast", "tt.splat"):
            return False
    return True


def _is_dot_operand(conversion: Op) -> bool:
    layout = conversion.result.type.encoding
    return layout is not None and layout.kind == "ttg.dot_op"


def _stored_tile(store: Op) -> tuple[tuple[int, ...], int]:
    tile = max((value.type for value in store.operands), key=lambda type_: type_.bytes)
    return tile.shape, tile.bytes
