"""Give the fetches of some loops to producer warps, with `ttg.warp_specialize`.

The kernel's own warps stay in the default region with all their layouts, so its warp groups share
the rows as before. No block barrier is left in the loop, so each goes at its own pace. The producer
repeats the address computations, in layouts for its own number of warps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.loop_slices import address_of, is_repeatable
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.analysis.tasks import Tasks
from ttsolve.ir.attributes import DialectAttr
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.expansion import fetching
from ttsolve.ir.rewrite.expansion.expander import expand
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.rewrite.expansion.rings import RingMemory, fence
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.rewrite.retyping import map_layouts, map_types, with_params
from ttsolve.ir.types import MemDescType

WARP_GROUP = 4
Scheduled = tuple[Tasks, Schedule]

# Ops whose layouts stay consistent when the layout that they derive from is replaced.
_IN_ANY_LAYOUT = frozenset(
    "tt.splat tt.broadcast tt.expand_dims tt.make_range tt.addptr tt.load tt.bitcast tt.int_to_ptr "
    "tt.ptr_to_int tt.reduce ttg.convert_layout scf.if".split()
)
_ALONG_A_ROW = DialectAttr("ttg.blocked", {}, "#ttg.blocked<{}>")


def producer_can_fetch(load: Op) -> bool:
    """Whether there is a good layout for the producer's copy of this load."""
    layout = load.result.type.encoding
    if load.name in ops.DESCRIPTOR_LOADS or layout is None:
        return True
    if _root(layout).kind == "ttg.blocked":
        return True
    is_row = layout.kind == "ttg.slice" and layout["dim"] == 0 and _is_mma(layout["parent"])
    return is_row and load.result.type.bits >= 32


def runs_of_loops(loops: Sequence[Scheduled]) -> Iterator[list[Scheduled]]:
    """Loops that follow each other with like rings keep them, so the producer never pauses."""
    run: list[Scheduled] = []
    for each in loops:
        if run and not _continues(run[-1], each):
            yield run
            run = []
        run.append(each)
    yield from filter(None, [run])


def specialise(run: Sequence[Scheduled], registers: int, block_barrier: str) -> None:
    """`registers` are those of a thread of the producer."""
    loops = [tasks.body.loop for tasks, _ in run]
    inside = _overlapped_ops(loops)
    held = {inner for op in inside for inner in op.walk()}
    leaving = [value for op in inside for value in op.results if not held.issuperset(value.users)]
    loads = [load for tasks, _ in run for load in tasks.slots]
    streams = [fetching.AddressStream(tasks.body, list(tasks.slots)) for tasks, _ in run]
    has_tiles = any(v.type.shape for x in streams for op in x.slice.ops for v in op.results)
    warps = WARP_GROUP if has_tiles or any(load.name == "tt.load" for load in loads) else 1

    builder = KernelBuilder.after(loops[-1])
    memories = [
        RingMemory.allocate(builder, load, run[0][1].slots(load), warps, loops[0].num_warps)
        for load in _by_ring(run[0])
    ]
    rings = [dict(zip(_by_ring(each), memories, strict=True)) for each in run]
    fence(builder)  # the copy engine may be given bytes that threads have just used
    with builder.warp_specialize([value.type for value in leaving]) as op:
        for each in inside:
            builder.move(each)
        end = builder.yield_(*leaving)
    for old, new in zip(leaving, op.results, strict=True):
        edits.replace_uses(old, new, lambda user: user not in held and user is not end)
    with builder.partition(op, warps, registers):
        producer = _Producer(builder, op, held, warps, block_barrier)
        turn = builder.constant(0)
        for stream, own in zip(streams, rings, strict=True):
            turn = producer.fill_all(stream, own, turn)
    for memory in memories:
        memory.deallocate(builder)

    first_turn = None
    for (tasks, schedule), own in zip(run, rings, strict=True):
        after = KernelBuilder.after(tasks.body.loop)
        count = expand(tasks, schedule, own, block_barrier, first_turn)
        first_turn = after.arith("addi", first_turn, count) if first_turn else count


class _Producer:
    def __init__(
        self, builder: KernelBuilder, op: Op, consumers: set[Op], warps: int, block_barrier: str
    ) -> None:
        self.builder, self.consumers, self.warps = builder, consumers, warps
        self.block_barrier, self.start = block_barrier, builder.block
        function = next(outer for outer in op.ancestors() if outer.name == "tt.func")
        self.hazards = Hazards(function)
        self.known: dict[Value, Value] = {}

    def fill_all(
        self, stream: fetching.AddressStream, rings: dict[Op, RingMemory], first_turn: Value
    ) -> Value:
        """Gives the first turn of the next loop."""
        loop = self._loop(stream, rings, first_turn)
        return self.builder.arith("addi", first_turn, loop.operands[1])

    def _loop(
        self, stream: fetching.AddressStream, rings: dict[Op, RingMemory], first_turn: Value | None
    ) -> Op:
        builder, original = self.builder, stream.body.loop
        used = [v for op in stream.slice.ops for v in stream.body.operands[op]]
        used += [value for load in stream.loads for value in address_of(load)]
        used += filter(None, map(stream.body.yielded, stream.slice.carried))
        self._hoist(stream.body, used)
        count = fetching.trips(builder, original, self._outer)
        with builder.for_loop(0, count, 1, stream.first_state(self._outer)) as loop:
            iteration, *state = loop.body.args
            known = self.known | dict(zip(stream.slice.carried, state, strict=True))
            known[original.body.args[0]] = fetching.counter_at(
                builder, original, iteration, self._outer
            )
            for op in stream.body.ops:
                if op in rings and first_turn:
                    builder.located_as = op
                    turn = builder.arith("addi", first_turn, iteration)
                    rings[op].wait_until_free(builder, turn)
                    if op.name in ops.DESCRIPTOR_LOADS and self.warps > 1:
                        builder.spell(
                            self.block_barrier
                        )  # or an idle warp could miss a whole phase
                    rings[op].fill(
                        builder, op, self._afresh(address_of(op), known, iteration), turn
                    )
                elif op in stream.slice.ops and not _is_cheap_tensor(op):
                    operands = stream.body.operands[op]
                    mapping = dict(
                        zip(operands, self._afresh(operands, known, iteration), strict=True)
                    )
                    self._copy(op, mapping)
                    known.update((result, mapping[result]) for result in op.results)
            following = list(filter(None, map(stream.body.yielded, stream.slice.carried)))
            builder.yield_(*self._afresh(following, known, iteration))
        return loop

    def _hoist(self, body: LoopBody, values: Sequence[Value]) -> None:
        """Make what a loop needs from outside, except the cheap tensors."""
        pending, seen = [value for value in values if body.is_outside(value)], set()
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                if value.op and _is_cheap_tensor(value.op):
                    pending += value.op.operands
                else:
                    self.known[value] = self._outer(value)

    def _afresh(
        self, values: Sequence[Value], known: Mapping[Value, Value], iteration: Value
    ) -> list[Value]:
        """Tiles of addresses would spill if they were kept. So each is computed where it is used,
        from ranges to which a zero is added that no compiler sees through."""
        builder, fresh = self.builder, dict[Value, Value]()
        zero = cache(lambda: builder.inline_asm("shr.u32 $0, $1, 31;", "=r,r", [iteration]))

        def value_of(value: Value) -> Value:
            op = value.op
            if not (op and _is_cheap_tensor(op)):
                return known[value]
            if value not in fresh:
                mapping = {operand: value_of(operand) for operand in op.operands}
                self._copy(op, mapping)
                fresh[value] = mapping[value]
                if op.name == "tt.make_range":
                    zeros = builder.create("tt.splat", [zero()], [fresh[value].type]).result
                    fresh[value] = builder.arith("addi", fresh[value], zeros)
            return fresh[value]

        return list(map(value_of, values))

    def _outer(self, value: Value) -> Value:
        """Scalars are handed over. Tensors, and what the consumers compute, are computed again."""
        op = value.op
        is_constant = op is not None and op.name == "arith.constant"
        if not (value.type.shape or is_constant or op in self.consumers):
            return value
        if value not in self.known:
            if op is None:
                raise Declined("an outer loop carries a tensor that its addresses need")
            if op.name == "scf.for":
                self.known[value] = self._result_of_loop(value, LoopBody(op))
            else:
                self._require_repeatable(op)
                for operand in ops.nested_operands(op):
                    self.known[operand] = self._outer(operand)
                self._copy(op, self.known)
        return self.known[value]

    def _result_of_loop(self, value: Value, body: LoopBody) -> Value:
        argument = body.block.args[1 + value.index]
        stream = fetching.AddressStream(body, [], [argument])
        for op in stream.slice.ops:
            self._require_repeatable(op)
        return self._loop(stream, {}, None).results[stream.slice.carried.index(argument)]

    def _require_repeatable(self, op: Op) -> None:
        for inner in op.walk():
            if not is_repeatable(inner, self.hazards):
                raise Declined(f"a producer cannot repeat the {inner.name} at {inner.source}")

    def _copy(self, op: Op, known: dict[Value, Value]) -> None:
        for inner in op.walk():
            is_free = inner.name in _IN_ANY_LAYOUT or inner.name.startswith(("arith.", "math."))
            if not is_free and any(value.type.shape for value in inner.results):
                raise Declined(f"the {inner.name} at {inner.source} has no layout in a producer")
        map_types(self.builder.clone(op, known), lambda type_: map_layouts(type_, self._layout))

    def _layout(self, layout: DialectAttr) -> DialectAttr:
        if layout.kind == "ttg.slice" or "shared" in layout.kind:
            return layout
        if _is_mma(layout):
            ones, row = (1, 1), (1, 32)
            return with_params(
                _ALONG_A_ROW,
                sizePerThread=ones,
                threadsPerWarp=row,
                warpsPerCTA=(1, self.warps),
                order=(1, 0),
            )
        if layout.kind != "ttg.blocked":
            raise Declined(f"its addresses are in a #{layout.kind} layout, which a producer lacks")
        warps = list(layout["warpsPerCTA"])
        while math.prod(warps) > self.warps:
            warps[warps.index(max(warps))] //= 2
        return with_params(layout, warpsPerCTA=tuple(warps))


def _is_cheap_tensor(op: Op) -> bool:
    is_slow = op.name.startswith(("arith.div", "arith.rem")) or op.name in (
        "tt.load",
        "ttg.convert_layout",
    )
    is_tensor = len(op.results) == 1 and bool(op.result.type.shape)
    return is_tensor and ops.is_pure(op) and not (op.regions or is_slow)


def _is_mma(layout: DialectAttr) -> bool:
    return layout.kind == "ttg.nvidia_mma" and len(layout["warpsPerCTA"]) == 2


def _root(layout: DialectAttr) -> DialectAttr:
    return _root(layout["parent"]) if layout.kind == "ttg.slice" else layout


def _ring_kind(load: Op, schedule: Schedule) -> tuple[str, str, int]:
    return load.name, str(load.users[0].result.type), schedule.slots(load)


def _by_ring(loop: Scheduled) -> list[Op]:
    return sorted(loop[0].slots, key=lambda load: _ring_kind(load, loop[1]))


def _continues(earlier: Scheduled, later: Scheduled) -> bool:
    first, second = earlier[0].body.loop, later[0].body.loop
    kinds = [[_ring_kind(load, each[1]) for load in _by_ring(each)] for each in (earlier, later)]
    if first.block is not second.block or kinds[0] != kinds[1] or not first.block:
        return False
    between = first.block.ops[first.block.ops.index(first) + 1 : first.block.ops.index(second)]
    return not any(map(_stops_fetches, [*first.children(), *between]))


def _stops_fetches(op: Op) -> bool:
    """Whether a later load may not begin before this op, or a producer may not run beside it."""
    return any(
        effects.writes_global(inner)
        or effects.of(inner).synchronises not in (None, effects.Sync.MBARRIER)
        or inner.name in ("scf.for", "scf.while", "tt.assert", "ttng.tensormap_fenceproxy_acquire")
        for inner in op.walk()
    )


def _overlapped_ops(loops: Sequence[Op]) -> list[Op]:
    """The loops, and the loads of tiles before them, during which the producer already fetches."""
    assert loops[0].block
    block = loops[0].block
    start, stop = block.ops.index(loops[0]), block.ops.index(loops[-1]) + 1
    later = {inner for op in block.ops[stop:] for inner in op.walk()}

    def outlives(op: Op) -> bool:
        buffers = (value for value in op.results if isinstance(value.type, MemDescType))
        return any(later.intersection(value.users) for value in buffers)

    while start and not (_stops_fetches(block.ops[start - 1]) or outlives(block.ops[start - 1])):
        start -= 1
    inside: dict[Op, None] = {}
    for op in block.ops[start:stop]:
        is_cheap = ops.is_pure(op) or op.name == "llvm.intr.assume"
        is_cheap |= op.name == "tt.load" and not op.result.type.shape
        if op in loops or not is_cheap or any(v.op in inside for v in ops.nested_operands(op)):
            inside[op] = None
    return list(inside)
