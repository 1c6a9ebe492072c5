"""Whole runs of the interpreter. They show that the premises can be kept, and test each proof."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import product
from typing import TYPE_CHECKING

from ttsolve.encodings.axis.execution import Execution, TooLarge
from ttsolve.encodings.axis.terms import Term
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Node
from ttsolve.ir.analysis.program.slices import Part, Slice
from ttsolve.ir.analysis.program.statements import Inputs, Property, Table, step_of
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import pointee
from ttsolve.solver.axis import smt
from ttsolve.solver.axis.guess import Circuit, guess, shrink
from ttsolve.solver.axis.lanes import Lanes
from ttsolve.solver.axis.prover import Prover
from ttsolve.solver.axis.smt import NoModel
from ttsolve.solver.budget import Budget
from ttsolve.solver.status import CheckFailed

if TYPE_CHECKING:
    from ttsolve.solver.axis.concrete import Excluded
    from ttsolve.solver.axis.undefined import Cell

_SIZES = (range(3, 8), range(65, 200), range(-7, 8))
"""The numbers of each seeded run, before they are rounded up to what hints promise."""
_WHOLE_BLOCKS = range(1024, 1025)
"""For one more, if those miss a node: hints often take sizes to be multiples of the block's."""
_PAGE = 4096
_SHORT_RUN, _LONG_RUN = 1_000, 50_000
"""In ops and nodes, besides one pass over the slice."""
_ATTEMPTS = ((1, False), (4, True), (16, True), (64, True))
"""Iterations unrolled, and whether every loop must end within them."""
_REFINEMENTS = 6
_GUESSES = 40_000
_KEPT_PER_RUN = 4
_MOST_LISTED = 2**14


class Trials:
    """Allowed runs: each has ended, with every premise checked in every iteration."""

    def __init__(
        self, prover: Prover, values: Collection[Value], no_overflow: bool = False
    ) -> None:
        self._prover, self._values, self._no_overflow = prover, set(values), no_overflow
        slicer, homes = prover.slicer, prover.program.homes
        self.slice = Slice(slicer, *values, *prover.given)
        self.slice.for_premises = slicer.for_premises | slicer.closure(self.slice.control)
        self.targets: list[Part] = [*self.slice.control, *prover.given]
        """What a search for inputs must compute, besides the program's premises."""
        self.targets += values if no_overflow else ()
        self.targets += (branch for value in values for branch in slicer.deciders[homes[value]])
        self._lanes = Lanes()
        self._executions: dict[int, Execution] = {}
        self._reached: set[Node] = set()
        self._searched: dict[Node, bool | None] = {}
        self._seen: dict[Value, list[Cell]] = defaultdict(list)
        self._seeded = [*enumerate(_SIZES), (0, _WHOLE_BLOCKS)]

    def reaches(self, node: Node, budget: Budget) -> bool | None:
        """`True` rests on a run, and `False` on a proof."""
        while self._seeded and (self._seeded[1:] or node not in self._reached):
            self._try(self._filled(Inputs(), *self._seeded.pop(0)), _SHORT_RUN)
        if node not in self._reached and node not in self._searched:
            self._searched[node] = self._search(node, budget)
        return node in self._reached or self._searched[node]

    def confirm(self, value: Value, statements: Sequence[Property], budget: Budget) -> bool:
        """Test proved statements. Whether any run gave the value; raises `CheckFailed`."""
        self.reaches(self._prover.program.homes[value], budget)
        for cell in self._seen[value]:
            for statement in statements:
                if (where := cell.breach_of(statement)) is not None:
                    raise CheckFailed(
                        f"{statement.name} {statement.amount} of {value.name} was proved, but a "
                        f"run of the interpreter breaks it at {list(where)}"
                    )
        return bool(self._seen[value])

    def is_barred(self, node: Node, ignored: Collection[Op], budget: Budget) -> bool:
        """Whether it is proved that no input gets to a node, even without these premises."""
        # Once its premises are ignored, nothing else may keep the way to the node in the slice.
        deciders = self._prover.slicer.deciders[node]
        prover = Prover(self._prover.program, [*self.targets, *deciders], ignored=ignored)
        execution = self._execute(prover, _ATTEMPTS[0][0], *deciders)
        reached = prover.terms.any(place.reached for place in execution.visits[node])
        query = [reached, *self._lanes.premises(execution)]
        return _solution(Circuit(query), query, budget) is NoModel.IMPOSSIBLE

    def _execute(self, prover: Prover, depth: int, *more: Part) -> Execution:
        part = Slice(prover.slicer, *self.targets, *more)
        try:
            return prover.execute(part, self._no_overflow, depth)
        except TooLarge:
            return prover.execute(part, self._no_overflow)

    def _search(self, node: Node, budget: Budget) -> bool | None:
        """The encoding proposes inputs. It leaves premises out, so only a run can accept them."""
        terms = self._prover.terms
        for depth, exactly in _ATTEMPTS:
            if depth not in self._executions:
                self._executions[depth] = self._execute(self._prover, depth)
            execution, stated = self._executions[depth], -1
            places = execution.visits[node]
            for _ in range(_REFINEMENTS):
                query = [terms.any(p.reached for p in places), *self._lanes.premises(execution)]
                query += (~each for each in execution.cut_short) if exactly else ()
                if stated == len(query):
                    break
                stated, circuit = len(query), Circuit(query)
                answer = _solution(circuit, query, budget.part(0.5))
                if answer is NoModel.IMPOSSIBLE and not (exactly and execution.cut_short):
                    return False
                if isinstance(answer, NoModel):
                    break
                inputs = circuit.inputs(next(p for p in places if circuit.value(p.reached)))
                if excluded := self._try(self._filled(inputs, 0, _SIZES[0]), _LONG_RUN):
                    self._lanes.add(excluded.op, excluded.coordinates)
                if node in self._reached:
                    return True
            if not execution.depends_on_depth:
                break
        return None

    def _filled(self, inputs: Inputs, seed: int, sizes: range) -> Inputs:
        """Zeros would keep most claims by accident, so what is still free gets other numbers."""
        dice, program = random.Random(seed), self._prover.program
        hints = (op for op in self.slice.premises if op.name == opcodes.HINT)
        promised = {op.operands[0]: op.attrs["properties"] for op in hints}
        for argument in program.nodes[0].args:
            divisors = (p.amount for p in promised.get(argument, ()) if p.name == "divisibility")
            unit, number = max(divisors, default=1), dice.choice(sizes)
            if pointee(argument.type):
                number = _PAGE * (argument.index + 1) + abs(number) * max(unit, 8)
            elif sizes.stop < unit:
                number *= unit
            cells = _in_runs(argument, number + -number % unit, promised.get(argument, ()))
            inputs.tables.setdefault(Table("argument", argument), cells)
        for op in (op for node in program.nodes for op in node.ops if op in self.slice.parts):
            if op.name == "tt.load" and op in program.modelled:
                settled = op.attrs.get("settled")
                table = Table(
                    *("memory", op.result.type.bits) if settled else ("loaded", op.result)
                )
                inputs.tables.setdefault(table, {(0,): dice.choice(sizes)})
            elif op.name == "tt.get_program_id" and op in program.modelled:
                inputs.tables.setdefault(Table("program_id", op.attrs["axis"]), {(): seed})
        for header in self.slice.loops:
            inputs.tables.setdefault(Table("iteration", header), {(): seed % 2})
        return inputs

    def _try(self, inputs: Inputs, steps: int) -> Excluded | None:
        from ttsolve.solver.axis.concrete import Excluded
        from ttsolve.solver.axis.interpreter import Run, Skip

        seen: dict[Value, list[Cell]] = defaultdict(list)

        def watch(cell: Cell) -> None:
            for statement in self._prover.given.get(cell.value, ()):
                if cell.breach_of(statement) is not None:
                    raise Excluded(self._prover.program.homes[cell.value].origin)
            if cell.value in self._values and (cell.poison is None or not cell.poison.all()):
                seen[cell.value][_KEPT_PER_RUN - 1 :] = [cell.alone()]

        assumes_more = self._no_overflow or self._prover.given
        skips = Skip.NOTHING if assumes_more else Skip.ALL_BUT_PREMISES
        run = Run(self.slice, inputs, watch, self._no_overflow, skips)
        try:
            if not run.finish(steps + len(self.slice.parts)):
                return None
        except Excluded as excluded:
            return excluded
        self._reached |= run.reached
        for value, cells in seen.items():
            self._seen[value] += cells
        return None


def _in_runs(argument: Value, start: int, hints: Sequence[Property]) -> dict[tuple[int, ...], int]:
    """The elements of an argument that has the runs which its hints promise."""
    runs = {each.axis: each.amount for each in hints if each.name == "contiguity"}
    if not runs or argument.type.elements > _MOST_LISTED:
        return {(): start}
    step = step_of(argument.type)
    return {
        index: start + step * sum(index[axis] % length for axis, length in runs.items())
        for index in product(*map(range, argument.type.shape))
    }


def _solution(circuit: Circuit, query: list[Term], budget: Budget) -> NoModel | None:
    """`None` if there is one. The circuit is left holding it: a small one, for short loops."""
    if query[0] is query[0].terms.false:
        return NoModel.IMPOSSIBLE
    if guess(circuit, _GUESSES, ()) is not None:
        return None
    small = len(circuit) < smt.SMALL_QUERY
    answer = smt.solve(query, budget.part(0.1), small=True) if small else NoModel.UNDECIDED
    if answer is NoModel.UNDECIDED:
        closed = smt.has_hard_arithmetic(query) and smt.rules_out(query, budget.part(0.3))
        answer = NoModel.IMPOSSIBLE if closed else smt.solve(query, budget)
    if isinstance(answer, NoModel):
        return answer
    shrink(circuit, answer)
    return None
