"""What stays true of the values that loops carry."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ttsolve.encodings.axis.execution import Execution
from ttsolve.ir.analysis.program.poison import Poison
from ttsolve.ir.analysis.program.statements import Property, extents
from ttsolve.ir.core import Value
from ttsolve.ir.layouts.linear import log2
from ttsolve.solver.axis import smt
from ttsolve.solver.axis.facts import Facts
from ttsolve.solver.axis.guess import Circuit, guess
from ttsolve.solver.axis.smt import NoModel
from ttsolve.solver.budget import Budget

_GUESSES = 20_000


class Invariants:
    def __init__(self, facts: Facts, poison: Poison) -> None:
        self.tentative = False
        self._facts, self._poison = facts, poison
        self._extra: dict[Value, list[Property]] = {}

    def of(self, value: Value) -> list[Property] | None:
        fact = self._facts.of(value)
        return fact and [*fact.properties(value.type), *self._extra.get(value, ())]

    def strengthen(self, execute: Callable[[], Execution], budget: Budget) -> bool:
        """Whether more is known now.

        Starts from every property that a carried value could have, and drops those that a
        loop's start or some iteration breaks, until the rest keep each other true.
        """
        for value in execute().summarised:
            if (fact := self._facts.of(value)) and value not in self._poison.partial:
                self._extra[value] = [
                    p for p in _candidates(value) if not fact.implies(p, value.type)
                ]
        self.tentative = True
        while dropped := self._broken(execute(), budget):
            for value, statement in dropped:
                self._extra[value].remove(statement)
        self.tentative = False
        return any(self._extra.values())

    def _broken(self, execution: Execution, budget: Budget) -> list[tuple[Value, Property]]:
        terms = execution.terms
        breaches = {
            (value, statement): terms.any(
                breach
                for _, breach in execution.breaches(execution.arrivals[value], value, [statement])
            )
            for value, statements in self._extra.items()
            for statement in statements
        }
        query = [terms.any(breaches.values()), *execution.values.premises]
        circuit = Circuit(query)
        solution = guess(circuit, _GUESSES, ())
        if solution is None:
            if smt.has_hard_arithmetic(query) and smt.rules_out(query, budget.part(0.3)):
                return []
            answer = smt.solve(query, budget.part(0.5))
            if isinstance(answer, NoModel):
                return [] if answer is NoModel.IMPOSSIBLE else list(breaches)
            circuit.holds(answer.__getitem__)
        return [key for key, breach in breaches.items() if circuit.value(breach)]


def _candidates(value: Value) -> Iterator[Property]:
    bits = value.type.bits
    yield Property("at_least", 0, 0)
    for axis, size in enumerate(extents(value.type)):
        groups = [2**n for n in range(log2(size) + 1)]
        for name in ("contiguity", "constancy", "steady"):
            yield from (Property(name, axis, group) for group in groups[1:])
        for group in groups:
            powers = {*range(1, min(bits, 10)), bits} if size > 1 else range(1, bits + 1)
            yield from (Property("divisibility", axis, 2**n, group) for n in sorted(powers))
