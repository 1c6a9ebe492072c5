"""Give the fetches of some loops to producer warps, with `ttg.warp_specialize`.

The kernel's own warps stay in the default region with all their layouts, so its warp groups share
the rows as before. No block barrier is left in the loop, so each goes at its own pace. The producer
repeats the address computations, in layouts for its own number of warps.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.analysis.tasks import Tasks, behind_views
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.expansion.expander import expand
from ttsolve.ir.rewrite.expansion.fetching import AddressStream, Fetcher
from ttsolve.ir.rewrite.expansion.rings import RingMemory, fence
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.target import WARP_GROUP
from ttsolve.ir.types import MemDescType

_STARTING_A_LOAD = ops.TMA_LOADS | {"tt.load", "ttng.init_barrier", "ttng.barrier_expect"}
Scheduled = tuple[Tasks, Schedule]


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
    streams = [AddressStream(tasks.body, list(tasks.slots)) for tasks, _ in run]
    has_tiles = any(v.type.shape for x in streams for op in x.slice.ops for v in op.results)
    warps = WARP_GROUP if has_tiles or any(load.name == "tt.load" for load in loads) else 1

    builder = KernelBuilder.after(loops[-1])
    memories = [
        RingMemory.allocate(builder, load, run[0][1].slots(load), warps, loops[0].num_warps)
        for load in _by_ring(run[0])
    ]
    rings = [dict(zip(_by_ring(each), memories, strict=True)) for each in run]
    if any(load.name in ops.DESCRIPTOR_LOADS for load in loads) and not _comes_first(inside[0]):
        fence(builder)  # the copy engine may be given bytes that threads have just used
    with builder.warp_specialize([value.type for value in leaving]) as op:
        for each in inside:
            builder.move(each)
        end = builder.yield_(*leaving)
    for old, new in zip(leaving, op.results, strict=True):
        edits.replace_uses(old, new, lambda user: user not in held and user is not end)
    with builder.partition(op, warps, registers):
        fetcher = Fetcher(builder, op.function, warps, held)
        turn = builder.constant(0)
        for stream, own in zip(streams, rings, strict=True):
            turn = _produce(fetcher, stream, own, turn, block_barrier)
    for memory in memories:
        memory.deallocate(builder)

    first_turn = None
    for at, ((tasks, schedule), own) in enumerate(zip(run, rings, strict=True)):
        after = KernelBuilder.after(tasks.body.loop)
        later = loops[at + 1 :]
        if later and _buffers_of([loops[at]], held) - _buffers_of(later, held):
            after.spell(block_barrier)  # or their bytes are reused under another warp group's dot
        count = expand(tasks, schedule, own, block_barrier, first_turn)
        first_turn = after.arith("addi", first_turn, count) if first_turn else count


def _buffers_of(loops: Sequence[Op], makers: Collection[Op]) -> set[Value]:
    """Those that the loops read from outside, if one of `makers` allocates them."""
    read = (behind_views(value) for loop in loops for value in ops.nested_operands(loop))
    return {value for value in read if isinstance(value.type, MemDescType) and value.op in makers}


def _produce(
    fetcher: Fetcher,
    stream: AddressStream,
    rings: Mapping[Op, RingMemory],
    first_turn: Value,
    block_barrier: str,
) -> Value:
    """The producer's copy of one loop. Gives the first turn of the next."""
    builder = fetcher.builder

    def fill(iteration: Value, load: Op, address: Callable[[], list[Value]]) -> None:
        builder.located_as = load
        turn = builder.arith("addi", first_turn, iteration)
        rings[load].wait_until_free(builder, turn)
        if load.name in ops.DESCRIPTOR_LOADS and fetcher.warps > 1:
            builder.spell(block_barrier)  # or a warp with nothing to issue could miss a phase
        rings[load].fill(builder, load, address(), turn)

    loop = fetcher.whole_loop(stream, lambda iteration: partial(fill, iteration))
    return builder.arith("addi", first_turn, loop.operands[1])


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
    """The loops, and what waits for tiles before them, during which the producer already fetches.

    Those tiles are asked for before it starts, or they would arrive behind whole rings.
    """
    assert loops[0].block
    block = loops[0].block
    start, stop = block.ops.index(loops[0]), block.ops.index(loops[-1]) + 1
    later = {inner for op in block.ops[stop:] for inner in op.walk()}

    def outlives(op: Op) -> bool:
        buffers = (value for value in op.results if isinstance(value.type, MemDescType))
        return any(later.intersection(value.users) for value in buffers)

    first = start
    while start and not (_stops_fetches(block.ops[start - 1]) or outlives(block.ops[start - 1])):
        start -= 1
    inside: dict[Op, None] = {}
    for at, op in enumerate(block.ops[start:stop], start):
        operands = ops.nested_operands(op)
        buffers = [value for value in operands if isinstance(value.type, MemDescType)]
        follows = any(value.op in inside for value in operands) or any(
            user in inside for value in buffers for user in value.users
        )
        is_early = _only_asks(op) and (at < first or not any(v.type.shape for v in op.results))
        if op in loops or follows or not (is_early or _is_cheap(op)) or _needs_a_tile(op):
            inside[op] = None
    return list(inside)


def _is_cheap(op: Op) -> bool:
    return ops.is_pure(op) or op.name == "llvm.intr.assume"


def _only_asks(op: Op) -> bool:
    """Whether an op starts a load, and need not wait for it."""
    return op.name in _STARTING_A_LOAD or (op.name == "ttg.local_alloc" and not op.operands)


def _needs_a_tile(op: Op) -> bool:
    """Rows of indices do not count, since the producer may need them too."""
    loaded = (v for v in op.operands if v.op and v.op.name == "tt.load")
    return any(len(value.type.shape) > 1 for value in loaded)


def _comes_first(op: Op) -> bool:
    """Whether no thread can have used shared memory before this op."""
    held = list(op.function.children())
    return op in held and all(
        _only_asks(each) or (_is_cheap(each) and not any(len(v.type.shape) for v in each.operands))
        for each in held[: held.index(op)]
        if each.name not in ops.TERMINATORS
    )
