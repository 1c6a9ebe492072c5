"""Replace a loop by the prologue, steady state and epilogue of its schedule.

In pass t, an op of stage s works on iteration t - s. Stages count from the first in which anything
is computed. The prologue and the epilogue are whole passes that leave out the stages with no
iteration to work on, so nothing runs speculatively. Fetches of earlier stages are guarded instead.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.schedule import Role, Schedule
from ttsolve.ir.analysis.tasks import TaskKind, Tasks, behind_views
from ttsolve.ir.core import Op, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.expansion import fetching
from ttsolve.ir.rewrite.expansion.rings import RingMemory, fence
from ttsolve.ir.rewrite.kernel_builder import KernelBuilder
from ttsolve.ir.types import MemDescType

Instance = tuple[Value, int]
"""A value of the loop, and the iteration that it belongs to."""


@dataclass(frozen=True)
class _Item:
    """One place in the body: an op, or the wait for it."""

    op: Op
    stage: int
    is_wait: bool = False


@dataclass(frozen=True)
class _Running:
    dot: Op
    iteration: int
    accumulated_on: bool = False


def expand(
    tasks: Tasks,
    schedule: Schedule,
    rings: Mapping[Op, RingMemory],
    block_barrier: str,
    first_turn: Value | None = None,
) -> Value:
    """Gives the number of iterations. `first_turn` counts those of the rings' earlier loops."""
    loop = tasks.body.loop
    tasks = Tasks(LoopBody(loop), tasks.slots)  # results of other loops may have been replaced
    builder = KernelBuilder.before(loop)
    if _reads_fresh_stores(loop):
        fence(builder)
        builder.spell(block_barrier)  # or a later pass puts one inside the loop
    count = fetching.trips(builder, loop, _same)
    items = _items(tasks, schedule)
    fetcher = fetching.Fetcher(builder, loop.function, loop.num_warps, None)
    streams = {x.op: fetching.AddressStream(tasks.body, [x.op]) for x in items if x.op in rings}
    states = {load: fetcher.enter(stream) for load, stream in streams.items()}
    expander = _Expander(fetcher, tasks, rings, streams, states, block_barrier, count, first_turn)
    used = [result for result in loop.results if result.users]
    if last := max(item.stage for item in items):
        with builder.if_(builder.compare("uge", count, last), [v.type for v in used]) as choice:
            builder.yield_(*expander.run(items))
        with builder.region(choice):
            if last == 1:
                builder.yield_(*(loop.operands[3 + result.index] for result in used))
            else:
                in_turn = sorted(items, key=lambda item: item.stage)
                # The bound changes nothing, but shows a reader of the IR that this loop is short.
                short = replace(expander, count=builder.arith("minui", count, last - 1))
                builder.yield_(*short.run([replace(item, stage=0) for item in in_turn]))
        results = choice.results
    else:
        results = expander.run(items)
    for old, new in zip(used, results, strict=True):
        edits.replace_uses(old, new)
    edits.erase(loop)
    return count


def _reads_fresh_stores(loop: Op) -> bool:
    """Whether the loop reads a buffer that threads may have filled since the last fence."""
    assert loop.block
    for op in reversed(loop.block.ops[: loop.block.ops.index(loop)]):
        if op.name == effects.FENCE:
            return False
        if any(map(_stores_to_shared, op.walk())):
            break
    return any(map(_is_filled_by_threads, map(behind_views, ops.nested_operands(loop))))


def _is_filled_by_threads(value: Value) -> bool:
    is_copied = any(user.name in ops.TMA_LOADS for user in value.users)
    return isinstance(value.type, MemDescType) and not is_copied


def _stores_to_shared(op: Op) -> bool:
    return op.name == "ttg.local_store" or (op.name == "ttg.local_alloc" and bool(op.operands))


def _items(tasks: Tasks, schedule: Schedule) -> list[_Item]:
    slots = set(tasks.slots.values())
    own = [op for op in tasks.live if op not in slots and schedule.role(op) is not Role.PRODUCER]
    first = min(schedule.stage[op] for op in own if op not in tasks.slots)
    items = []
    for op in [*sorted(own, key=schedule.place), tasks.body.block.terminator]:
        due = [dot for dot, wait in reversed(list(schedule.waits.items())) if wait.before is op]
        items += [_Item(dot, schedule.waits[dot].stage - first, True) for dot in due]
        items += [_Item(op, schedule.stage[op] - first)] if op in schedule.stage else []
    return items


@dataclass
class _Expander:
    fetcher: fetching.Fetcher
    tasks: Tasks
    rings: Mapping[Op, RingMemory]
    streams: Mapping[Op, fetching.AddressStream]
    first_states: Mapping[Op, list[Value]]
    block_barrier: str
    count: Value
    first_turn: Value | None
    acquires: dict[_Item, list[Op]] = field(default_factory=dict)
    releases: dict[_Item, list[Op]] = field(default_factory=dict)
    """The rings whose slot each place is the first to read, and the last."""

    def run(self, items: Sequence[_Item]) -> list[Value]:
        """The loop's results that are used, if it has as many iterations as its last stage."""
        builder, body = self.fetcher.builder, self.tasks.body
        last = max(item.stage for item in items)
        self._find_readers(items)

        def given(value: Value, iteration: int) -> Value:
            return body.loop.operands[2 + value.index]

        prologue = _Passes(self, None, given, dict(self.first_states), [])
        for number in range(min(item.stage for item in items), last):
            prologue.run([item for item in items if item.stage <= number], number, last)

        repeats = builder.arith("subi", self.count, last)
        entering = [value for state in prologue.states.values() for value in state]
        with builder.for_loop(0, repeats, 1, entering) as loop:
            carried = _Carried(loop, prologue)
            states = self._states(loop.body.args[1:])
            steady = _Passes(self, loop.body.args[0], carried.argument, states, prologue.running)
            steady.run(items, last, last + 1)

        states = self._states(loop.results)
        epilogue = _Passes(self, repeats, carried.result, states, prologue.running)
        for number in range(last, 2 * last):
            epilogue.run([item for item in items if number - item.stage < last], number, last)
        used = (body.block.args[1 + result.index] for result in body.loop.results if result.users)
        results = [epilogue.value(argument, last) for argument in used]
        with builder.inside(loop.body):
            leaving = [value for state in steady.states.values() for value in state]
            edits.set_operands(loop.body.terminator, leaving + carried.next_values(steady))
        return results

    def _states(self, values: Sequence[Value]) -> dict[Op, list[Value]]:
        rest = iter(values)
        return {load: [next(rest) for _ in x.slice.carried] for load, x in self.streams.items()}

    def _find_readers(self, items: Sequence[_Item]) -> None:
        tasks, self.acquires, self.releases = self.tasks, {}, {}
        in_turn = sorted(items, key=lambda item: item.stage)
        for load in self.rings:
            slot = tasks.slots[load].result
            reading = [
                item
                for item in in_turn
                if item.op not in self.rings
                and any((slot, 0) in tasks.origins(x) for x in tasks.body.operands[item.op])
            ]
            self.acquires.setdefault(reading[0], []).append(load)
            self.releases.setdefault(reading[-1], []).append(load)


class _Carried:
    """What one pass of the steady state takes from those before it, found as it is asked for."""

    def __init__(self, loop: Op, prologue: _Passes) -> None:
        self.loop, self.prologue = loop, prologue
        self.positions: dict[Instance, int] = {}

    def argument(self, value: Value, iteration: int) -> Value:
        if (value, iteration) not in self.positions:
            first = self.prologue.value(value, iteration)
            edits.link(self.loop, [*self.loop.operands, first])
            edits.add_argument(self.loop.body, first.type)
            self.positions[value, iteration] = edits.add_result(self.loop, first.type).index
        return self.loop.body.args[1 + self.positions[value, iteration]]

    def result(self, value: Value, iteration: int) -> Value:
        return self.loop.results[self.argument(value, iteration).index - 1]

    def next_values(self, steady: _Passes) -> list[Value]:
        values: list[Value] = []
        while len(values) < len(self.positions):
            value, iteration = list(self.positions)[len(values)]
            values.append(steady.value(value, iteration + 1))
        return values


class _Passes:
    """Straight-line passes through the body. Iterations count from `base`, which is 0 or more."""

    def __init__(
        self,
        expander: _Expander,
        base: Value | None,
        inherited: Callable[[Value, int], Value],
        states: dict[Op, list[Value]],
        running: Sequence[_Running],
    ) -> None:
        self.loop, self.builder, self.tasks = expander, expander.fetcher.builder, expander.tasks
        self.base, self.inherited, self.states = base, inherited, states
        self.running = list(running)
        """In the order of issue. A later pass of the steady state has issued no fewer since."""
        self.known: dict[Instance, Value] = {}
        self.has_barrier = base is None
        """Whether all warps are known to have left the slots that were released."""
        self.slots = {slot: load for load, slot in self.tasks.slots.items()}

    def run(self, items: Sequence[_Item], number: int, certain: int) -> None:
        """The iterations before `certain` are known to exist."""
        for item in items:
            op, iteration = item.op, number - item.stage
            self.builder.located_as = op
            for load in self.loop.acquires.get(item, ()):
                self.loop.rings[load].wait_until_full(self.builder, self._turn(iteration))
            if item.is_wait:
                self._wait(op, iteration)
            elif op in self.loop.rings:
                self._fetch(op, iteration, iteration >= certain)
            else:
                self._run(op, iteration)
            for load in self.loop.releases.get(item, ()):
                self._release(load, iteration)

    def value(self, value: Value, iteration: int) -> Value:
        body = self.tasks.body
        if body.is_outside(value):
            return value
        if (earlier := body.yielded(value)) and iteration:
            return self.value(earlier, iteration - 1)
        if (value, iteration) not in self.known:
            self.known[value, iteration] = self._first_use(value, iteration)
        return self.known[value, iteration]

    def _first_use(self, value: Value, iteration: int) -> Value:
        builder, body = self.builder, self.tasks.body
        if value is body.block.args[0]:
            return fetching.counter_at(builder, body.loop, self._iteration(iteration), _same)
        if value.op in self.slots:
            return self.loop.rings[self.slots[value.op]].tile(builder, self._turn(iteration))
        if value.op in self.tasks.recomputed and value.op:
            return self._copy(value.op, iteration).results[value.index]
        carried = self.inherited(value, iteration)
        if value.op and len(value.type.shape) == 1 and str(value.type.scalar) == "f32":
            # Or LLVM moves the arithmetic on it back to the end of the pass before.
            return builder.inline_asm("", "=f,0", [carried], carried.type)
        return carried

    def _iteration(self, iteration: int) -> Value:
        if self.base is None:
            return self.builder.constant(iteration)
        return self.builder.arith("addi", self.base, iteration)

    def _turn(self, iteration: int) -> Value:
        own, first = self._iteration(iteration), self.loop.first_turn
        return self.builder.arith("addi", first, own) if first else own

    def _copy(self, op: Op, iteration: int) -> Op:
        operands = {value: self.value(value, iteration) for value in self.tasks.body.operands[op]}
        copy = self.builder.clone(op, operands)
        self.known.update({(old, iteration): operands[old] for old in op.results})
        return copy

    def _run(self, op: Op, iteration: int) -> None:
        copy = self._copy(op, iteration)
        if _stores_to_shared(op):
            fence(self.builder)
        if self.tasks.of[op].kind is TaskKind.DOT:
            copy.set_attr("isAsync", True)
            chained = set(self.tasks.origins(op.operands[2]))
            self.running = [
                replace(each, accumulated_on=True)
                if (each.dot.result, iteration - each.iteration) in chained
                else each
                for each in self.running
            ]
            self.running.append(_Running(op, iteration))

    def _wait(self, dot: Op, iteration: int) -> None:
        """Results and buffers go through the wait, so that nothing takes them too early."""
        issued = [(each.dot, each.iteration) for each in self.running]
        if (dot, iteration) not in issued:
            return
        count = issued.index((dot, iteration)) + 1
        done, self.running = self.running[:count], self.running[count:]
        ready = [each for each in done if not each.accumulated_on] or self.running[-1:]
        results = [(each.dot.result, each.iteration) for each in ready]
        buffers = {
            self.value(operand, each.iteration): any(self.tasks.origins(operand))
            for each in done
            for operand in each.dot.operands[:2]
            if isinstance(operand.type, MemDescType)
            and not any(origin.op in self.slots for origin, _ in self.tasks.origins(operand))
        }
        given = [self.value(*instance) for instance in results]
        passed = self.builder.dot_wait(len(self.running), *given, *buffers)
        self.known.update(zip(results, passed, strict=False))
        if any(buffers.values()):
            self._barrier()  # before any warp stores the next operand there

    def _barrier(self) -> None:
        self.builder.spell(self.loop.block_barrier)
        self.has_barrier = True

    def _release(self, load: Op, iteration: int) -> None:
        ring = self.loop.rings[load]
        readers = self.tasks.readers(self.tasks.of[load])
        if load.name in ops.DESCRIPTOR_LOADS and any(x.kind is not TaskKind.DOT for x in readers):
            fence(self.builder)  # between the threads' reads and the copy engine's write
        if ring.free:
            ring.release(self.builder, self._turn(iteration))
        self.has_barrier = False

    def _fetch(self, load: Op, iteration: int, is_guarded: bool) -> None:
        builder, stream, state = self.builder, self.loop.streams[load], self.states[load]
        if not self.has_barrier:
            self._barrier()
        turn = self._iteration(iteration)

        def fill(load: Op, address: Callable[[], list[Value]]) -> None:
            self.loop.rings[load].fill(builder, load, address(), turn)

        advance = partial(self.loop.fetcher.advance, stream, state, turn, fill)
        if not is_guarded:
            self.states[load] = advance()
            return
        exists = builder.compare("ult", turn, self.loop.count)
        with builder.if_(exists, [value.type for value in state]) as guard:
            builder.yield_(*advance())
        with builder.region(guard):
            builder.yield_(*state)
        self.states[load] = list(guard.results)


def _same(value: Value) -> Value:
    return value
