"""Replay a witness: run a slice on concrete inputs. Shares no code with the encoding."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Loop, Node, Stride
from ttsolve.ir.analysis.program.slices import Part, Slice
from ttsolve.ir.analysis.program.statements import (
    GRID_LIMITS,
    Inputs,
    Property,
    Table,
    extents,
    step_of,
)
from ttsolve.ir.core import Op, Value
from ttsolve.solver.axis import concrete, undefined
from ttsolve.solver.axis.concrete import Array, Excluded
from ttsolve.solver.axis.undefined import Cell

CHECKED_ITERATIONS = 64
"""How many iterations of a long loop are checked for broken premises, besides the last."""
_CHECKED_BY_DEPTH = {0: CHECKED_ITERATIONS, 1: 16}
MAX_STEPS = 1_000_000


class Skip(Enum):
    """In a loop with a closed form, what is left out of the iterations that are not looked at."""

    MOST = "premises are checked in the first few and the last"
    ALL_BUT_PREMISES = "premises are checked in each"
    NOTHING = "each is run in full"


@dataclass
class Breach:
    cell: Cell
    statement: Property
    coordinates: tuple[int, ...]
    iterations: dict[Node, int]


def replay(
    part: Slice, inputs: Inputs, target: Value, statements: Sequence[Property], no_overflow: bool
) -> Breach | None:
    """The first time that `target` breaks a statement. Raises `Excluded`."""
    found: list[Breach] = []

    def watch(cell: Cell) -> None:
        if cell.value is not target or found:
            return
        for statement in statements:
            if (where := cell.breach_of(statement)) is not None:
                found.append(Breach(cell, statement, where, run.iterations()))
                run.only_premises = True
                return

    run = Run(part, inputs, watch, no_overflow)
    run.finish()
    return found[0] if found else None


@dataclass
class _LoopState:
    remaining: Iterator[int]
    starts: dict[Value, Cell]
    trips: int | None
    chosen: int | None
    """In a loop whose iterations do not depend on each other: the one to look at."""
    number: int = 0


class Run:
    def __init__(
        self,
        part: Slice,
        inputs: Inputs,
        watch: Callable[[Cell], None],
        no_overflow: bool = False,
        skips: Skip = Skip.MOST,
    ) -> None:
        self.reached: set[Node] = set()
        self.only_premises = False
        """Set it once the rest of the run matters only if it rules the inputs out."""
        self._slice, self._program, self._inputs = part, part.program, inputs
        self._watch, self._no_overflow, self._skips = watch, no_overflow, skips
        self._steps = 0
        self._cells: dict[Value, Cell] = {}
        self._loops: dict[Node, _LoopState] = {}
        self._inside = {header: set(loop.nodes) for header, loop in part.loops.items()}

    def iterations(self) -> dict[Node, int]:
        return {header: state.number for header, state in self._loops.items()}

    def finish(self, most_steps: int = MAX_STEPS) -> bool:
        """Whether the run came to its end; a very long one is cut off."""
        node: Node | None = self._program.nodes[0]
        passed = {
            argument: Cell(argument, self._unknown(Table("argument", argument), argument))
            for argument in self._program.nodes[0].args
            if argument in self._slice.parts
        }
        while self._steps < most_steps:
            if node is None:
                return True
            self.reached.add(node)
            self._steps += 1
            node, passed = self._visit(node, passed)
            long = (
                s.chosen is None and s.number > CHECKED_ITERATIONS for s in self._loops.values()
            )
            if self.only_premises and any(long):
                break
        return False

    @property
    def _wanted(self) -> Collection[Part]:
        elsewhere = (
            s.chosen not in (None, s.number) and s.number != s.trips for s in self._loops.values()
        )
        return (
            self._slice.for_premises if self.only_premises or any(elsewhere) else self._slice.parts
        )

    def _visit(
        self, node: Node, passed: dict[Value, Cell]
    ) -> tuple[Node | None, dict[Value, Cell]]:
        self._loops = {h: state for h, state in self._loops.items() if node in self._inside[h]}
        loop = self._slice.loops.get(node)
        started = node in self._loops and not self.only_premises
        runs = loop and (node in self._wanted or started or not loop.counter)
        taken = self._iterate(loop, passed) if loop and runs else None
        for argument, cell in passed.items():
            self._cells[argument] = cell
            if taken != 1 or not (loop and loop.ends_unseen(argument)):
                self._watch(cell)
        wanted = self._wanted
        for op in node.ops:
            if op in wanted:
                self._execute(op)
        if node.test and taken is None and node not in wanted:
            return self._program.rejoins[node], {}
        if node.test and taken is None:
            taken = 0 if self._cells[node.test].number(node.origin) else 1
        if not node.exits:
            return None, {}
        way = node.exits[taken or 0]
        counter = self._program.loops[way.to].counter if way.to in self._program.loops else None
        return way.to, {
            argument: self._cells[source].passed_to(argument)
            for argument, source in zip(way.to.args, way.values, strict=True)
            if argument in wanted and not (counter and argument is counter.value)
        }

    def _iterate(self, loop: Loop, passed: dict[Value, Cell]) -> int | None:
        """Start the next iteration. For a counted loop, gives the exit that its header takes."""
        bounds = [self._cells[value] for value in loop.counter.bounds] if loop.counter else []
        numbers = [cell.number(loop.header.origin) for cell in bounds]
        if loop.counter and loop.counter.unsigned:
            numbers = [number % 2**loop.counter.value.type.bits for number in numbers]
        if loop.header not in self._loops:
            self._loops[loop.header] = self._enter(loop, numbers, dict(passed))
        state = self._loops[loop.header]
        state.number = next(state.remaining)
        if not loop.counter:
            return None
        counter, (start, _, step) = loop.counter.value, numbers
        count = concrete.tensor(start + state.number * step, [1])
        passed[counter] = Cell(counter, concrete.wrap(count, counter.type.bits), bounds[::2])
        for argument, first in state.starts.items() if state.chosen is not None else ():
            passed[argument] = self._advance(loop.strides[argument], first, state.number)
        return int(state.number == state.trips)

    def _enter(self, loop: Loop, bounds: list[int], starts: dict[Value, Cell]) -> _LoopState:
        if not loop.counter:
            return _LoopState(itertools.count(), starts, None, None)
        start, stop, step = bounds
        if start < stop and step <= 0:
            raise Excluded(loop.header.origin)
        trips = -((start - stop) // step) if start < stop else 0
        if not self._slice.is_closed_form(loop) or self._skips is Skip.NOTHING:
            return _LoopState(itertools.count(), starts, trips, None)
        outer = tuple(state.number for state in self._loops.values())
        chosen = self._inputs.read(Table("iteration", loop.header), outer)
        numbers = {chosen}
        if self._slice.has_premises(loop):
            if self._skips is Skip.ALL_BUT_PREMISES:
                return _LoopState(itertools.count(), starts, trips, chosen)
            numbers |= {*range(_CHECKED_BY_DEPTH.get(len(outer), 1)), trips - 1}
        inside = sorted(number for number in numbers if 0 <= number < trips)
        return _LoopState(iter([*inside, trips]), starts, trips, chosen)

    def _advance(self, stride: Stride, first: Cell, count: int) -> Cell:
        argument, update, increment = first.value, stride.update, self._cells[stride.increment]
        if count == 0:
            return first
        bits, flags = argument.type.bits, update.attrs.get("overflowFlags", ())
        times = count * stride.sign * step_of(argument.type)
        fitting = increment.array.astype(object) if abs(times) >> 30 else increment.array
        exact = first.array + times * fitting
        array, masks = concrete.wrap(exact, bits), [first.poison, increment.poison]
        if "nsw" in flags:
            masks.append(exact != array)
        if "nuw" in flags:
            start, step, end = (concrete.unsigned(n, bits) for n in (first.array, fitting, array))
            masks.append(start + times * step != end)
        poison = undefined.union(*masks)
        if update.name != "tt.addptr" and self._minds_overflow(update):
            concrete.require(update, undefined.unless(poison, exact == array))
        return Cell(update.result, array, [first, increment], poison).passed_to(argument)

    def _minds_overflow(self, op: Op) -> bool:
        return self._no_overflow and not self.only_premises and op in self._slice.for_targets

    def _execute(self, op: Op) -> None:
        self._steps += 1
        if op in self._program.modelled:
            parents = [self._cells[value] for value in op.operands]
            self._check(op, parents)
            arrays = self._results(op, [cell.array for cell in parents])
            masks = undefined.poison_of(op, parents, arrays)
            cells = [*map(Cell, op.results, arrays, itertools.repeat(parents), masks)]
        else:
            kind = "arbitrary" if opcodes.reads_memory(op) else "unmodelled"
            cells = [Cell(each, self._unknown(Table(kind, each), each)) for each in op.results]
        for cell in cells:
            self._cells[cell.value] = cell
            self._watch(cell)

    def _check(self, op: Op, operands: list[Cell]) -> None:
        if op in self._slice.premises or op.name not in (opcodes.HINT, opcodes.ASSUME):
            undefined.require_defined(op, operands)
        if op.name in opcodes.WRAPPING and self._minds_overflow(op):
            undefined.require_no_overflow(op, *operands)

    def _results(self, op: Op, arrays: list[Array]) -> list[Array]:
        if op.name == opcodes.ASSUME:
            return []
        if op.name == "ub.poison":
            return [np.zeros([1] * len(extents(op.result.type)), np.int64)]
        if op.name in opcodes.COPIES:
            return [arrays[0]]
        if op.name in opcodes.GRID:
            return [self._grid(op)]
        if op.name == "tt.load":
            return [self._load(op, *arrays)]
        return concrete.evaluate(op, arrays)

    def _grid(self, op: Op) -> Array:
        axis = op.attrs["axis"]
        position = self._inputs.read(Table("program_id", axis))
        count = self._inputs.read(Table("num_programs", axis), default=position + 1)
        if not 0 <= position < count <= GRID_LIMITS[axis]:
            raise Excluded(op)
        number = position if op.name == "tt.get_program_id" else count
        return concrete.wrap(concrete.tensor(number, [1]), op.result.type.bits)

    def _load(self, op: Op, addresses: Array, mask: Array = None, other: Array = None) -> Array:
        bits, numbers = op.result.type.bits, [state.number for state in self._loops.values()]

        def read(table: Table, prefix: Sequence[int]) -> Array:
            listed, rest = self._inputs.tables.get(table, {}), self._inputs.read(table)
            if len(listed) < 2:
                return concrete.wrap(concrete.tensor(rest, [1] * addresses.ndim), bits)
            cells = [listed.get((*prefix, int(at) % 2**64), rest) for at in addresses.flat]
            return concrete.wrap(concrete.tensor(cells, addresses.shape), bits)

        settled = op.attrs.get("settled")
        content = (
            read(Table("memory", bits), ())
            if settled
            else read(Table("loaded", op.result), numbers)
        )
        if mask is None:
            return content
        return np.where(
            mask != 0,
            content,
            read(Table("masked", op.result), numbers) if other is None else other,
        )

    def _unknown(self, table: Table, value: Value) -> Array:
        numbers, shape = [state.number for state in self._loops.values()], value.type.shape
        if len(self._inputs.tables.get(table, ())) < 2:
            shape = (1,) * len(shape)
        cells = [self._inputs.read(table, (*numbers, *index)) for index in np.ndindex(shape)]
        return concrete.wrap(
            concrete.tensor(cells, shape or extents(value.type)), max(value.type.bits, 1)
        )
