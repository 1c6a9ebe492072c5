"""Decide whether a value has some properties in every run."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ttsolve.encodings.axis.execution import Execution, TooLarge
from ttsolve.encodings.axis.terms import Term, Terms, in_order
from ttsolve.ir.analysis.program.graph import Program
from ttsolve.ir.analysis.program.slices import Part, Slice, Slicer
from ttsolve.ir.analysis.program.statements import Inputs, Property
from ttsolve.ir.core import Op, Value
from ttsolve.solver.axis import smt
from ttsolve.solver.axis.facts import Facts
from ttsolve.solver.axis.guess import Circuit, guess, magnitude, no_larger_than, shrink
from ttsolve.solver.axis.invariants import Invariants
from ttsolve.solver.axis.lanes import Lanes
from ttsolve.solver.axis.smt import Assignment, NoModel
from ttsolve.solver.budget import Budget
from ttsolve.solver.status import CheckFailed

if TYPE_CHECKING:
    from ttsolve.solver.axis.interpreter import Breach

_DEPTHS = (0, 2, 0, 4, 8, 16, 32, 64)
"""Iterations unrolled. Stronger invariants are sought before the second try without any."""
_FEW_GUESSES, _MANY_GUESSES = 20_000, 200_000
_REFINEMENTS = 12
_SMALL_INPUT = 63


@dataclass(frozen=True)
class Proved:
    pass


@dataclass(frozen=True)
class Refuted:
    breach: Breach
    inputs: Inputs
    overflow_only: bool = False


@dataclass(frozen=True)
class Undecided:
    reason: str
    holds_barring_overflow: bool = False


Verdict = Proved | Refuted | Undecided


class Prover:
    def __init__(
        self,
        program: Program,
        values: Collection[Part],
        *,
        ignored: Collection[Op] = (),
        given: Mapping[Value, Sequence[Property]] | None = None,
        use_facts: bool = True,
        minimise: bool = False,
    ) -> None:
        """Answers for `values` and all that they depend on.

        `ignored` premises are not assumed, and `given` properties of scalars are. `use_facts`
        changes only the time taken. With `minimise`, Z3 proves that no witness is smaller.
        """
        self.program, self.slicer, self.terms = program, Slicer(program, ignored), Terms()
        self.given, self.minimise = given or {}, minimise
        self.earlier: list[Assignment] = []
        self._parts = self.slicer.closure(values) | self.slicer.for_premises
        self._use_facts = use_facts
        self._facts: dict[bool, Facts] = {}

    def facts(self, no_overflow: bool) -> Facts:
        if no_overflow not in self._facts:
            self._facts[no_overflow] = Facts(self.slicer, self._parts, no_overflow, self.given)
        return self._facts[no_overflow]

    def judge(self, value: Value, statements: Sequence[Property], budget: Budget) -> Verdict:
        """Faults without signed overflow are sought first, and the others marked."""
        if not self.unproved(value, statements, no_overflow=False):
            return Proved()
        careful = self.decide(value, statements, budget.part(0.6), no_overflow=True)
        if isinstance(careful, Refuted):
            return careful
        verdict = self.decide(value, statements, budget, no_overflow=False)
        if isinstance(verdict, Refuted) and isinstance(careful, Undecided):
            return Undecided(f"false for some inputs that overflow; for others, {careful.reason}")
        if isinstance(verdict, Refuted):
            return Refuted(verdict.breach, verdict.inputs, overflow_only=True)
        if isinstance(verdict, Undecided) and isinstance(careful, Proved):
            return Undecided(
                f"true unless a signed overflow occurs; with one, {verdict.reason}", True
            )
        return verdict

    def unproved(
        self, value: Value, statements: Sequence[Property], no_overflow: bool
    ) -> list[Property]:
        if not (self._use_facts and statements):
            return list(statements)
        fact = self.facts(no_overflow).of(value)
        return [each for each in statements if fact and not fact.implies(each, value.type)]

    def decide(
        self, value: Value, statements: Sequence[Property], budget: Budget, no_overflow: bool
    ) -> Verdict:
        if remaining := self.unproved(value, statements, no_overflow):
            return _Search(self, value, remaining, budget, no_overflow).run()
        return Proved()

    def proves(
        self, value: Value, statements: Sequence[Property], budget: Budget, no_overflow: bool
    ) -> bool:
        """A quick attempt that looks for no witness."""
        remaining = self.unproved(value, statements, no_overflow)
        if not remaining:
            return True
        query = self.query(value, remaining, no_overflow)
        return smt.rules_out(query, budget, small=len(in_order(query)) < smt.SMALL_QUERY)

    def query(self, value: Value, statements: Sequence[Property], no_overflow: bool) -> list[Term]:
        """Conditions that cannot all hold if induction proves the statements."""
        execution = self.execute(Slice(self.slicer, value), no_overflow)
        breaches = execution.breaches(execution.sightings[value], value, statements)
        return [self.terms.any(breach for _, breach in breaches), *execution.values.premises]

    def execute(
        self, part: Slice, no_overflow: bool, depth: int = 0, invariants: Invariants | None = None
    ) -> Execution:
        known = invariants or Invariants(self.facts(no_overflow), self.slicer.poison)
        return Execution(
            self.terms,
            part,
            known.of,
            self.given,
            depth=depth,
            no_overflow=no_overflow,
            tentative=known.tentative,
        )


class _Search:
    """For a proof or a witness, ever deeper into the loops."""

    def __init__(
        self,
        prover: Prover,
        value: Value,
        statements: list[Property],
        budget: Budget,
        no_overflow: bool,
    ) -> None:
        self._prover, self._value, self._statements = prover, value, statements
        self._budget, self._no_overflow = budget, no_overflow
        self._slice = Slice(prover.slicer, value)
        self._invariants = Invariants(prover.facts(no_overflow), prover.slicer.poison)
        self._lanes = Lanes()
        self._reason = "the time limit was reached"

    def run(self) -> Verdict:
        for attempt, depth in enumerate(_DEPTHS):
            if (
                attempt
                and not depth
                and not self._invariants.strengthen(self._execute, self._budget.part(0.5))
            ):
                continue
            try:
                execution = self._execute(depth)
            except TooLarge:
                break
            if not attempt and execution.summarised and (verdict := self._early_witness()):
                return verdict
            if verdict := self._at_one_depth(execution):
                return verdict
            if not execution.depends_on_depth or self._budget.left <= 0:
                break
            if execution.summarised and depth:
                self._reason = f"induction failed, and {depth} iterations hold no witness"
        return Undecided(self._reason)

    def _early_witness(self) -> Verdict | None:
        """Guesses at the first iterations, before any time goes into an induction."""
        try:
            return self._at_one_depth(self._execute(_DEPTHS[1]), guess_only=True)
        except TooLarge:
            return None

    def _execute(self, depth: int = 0) -> Execution:
        return self._prover.execute(self._slice, self._no_overflow, depth, self._invariants)

    def _at_one_depth(self, execution: Execution, guess_only: bool = False) -> Verdict | None:
        from ttsolve.solver.axis.concrete import Excluded
        from ttsolve.solver.axis.interpreter import replay

        terms, value = self._prover.terms, self._value
        breaches = execution.breaches(execution.sightings[value], value, self._statements)
        possible = terms.any(breach for _, breach in breaches)
        real = [(place, breach & place.exact) for place, breach in breaches]
        certain = terms.any(breach for _, breach in real)
        stated = -1
        for _ in range(_REFINEMENTS):
            premises = self._lanes.premises(execution)
            if stated == len(premises):
                return None  # the premise that the last witness broke lies in a later iteration
            stated = len(premises)
            circuit = Circuit([certain, *premises])
            found = self._guess(circuit, certain, premises)
            if found is None and guess_only:
                return None
            if found is None:
                found = self._solve(
                    circuit, certain, possible, premises, execution.depends_on_depth
                )
            if isinstance(found, NoModel):
                return Proved() if found is NoModel.IMPOSSIBLE else None
            solution = self._smallest(circuit, found, [certain, *premises])
            inputs = circuit.inputs(next(place for place, breach in real if circuit.value(breach)))
            try:
                breach = replay(self._slice, inputs, value, self._statements, self._no_overflow)
            except Excluded as excluded:
                self._lanes.add(excluded.op, excluded.coordinates)
                self._reason = f"each witness found is ruled out by {excluded}"
                continue
            if not breach:
                raise CheckFailed(f"the interpreter does not confirm the witness for {value.name}")
            self._prover.earlier[:] = [*self._prover.earlier[-7:], solution]
            return self._unless_unmodelled(Refuted(breach, inputs), certain)
        return None

    def _guess(
        self, circuit: Circuit, certain: Term, premises: list[Term]
    ) -> Assignment | NoModel | None:
        if certain is certain.terms.false:
            return None
        hard = smt.has_hard_arithmetic([certain, *premises])
        return guess(circuit, _MANY_GUESSES if hard else _FEW_GUESSES, self._prover.earlier)

    def _solve(
        self, circuit: Circuit, certain: Term, possible: Term, premises: list[Term], more: bool
    ) -> Assignment | NoModel:
        """A solution of `certain`, or `IMPOSSIBLE` if even `possible` has none. Cheapest first."""
        can_refute = certain is not certain.terms.false
        hard = smt.has_hard_arithmetic([possible, *premises])
        if hard and smt.rules_out([possible, *premises], self._budget.part(0.2)):
            return NoModel.IMPOSSIBLE
        if hard and can_refute and self._no_overflow:
            if (found := guess(circuit, 5 * _MANY_GUESSES, self._prover.earlier)) is not None:
                return found
            # Small inputs leave little of a multiplier to search.
            small = [no_larger_than(each, _SMALL_INPUT << each.zeros) for each in circuit.unknowns]
            answer = smt.solve([certain, *premises, *small], self._budget.part(0.3))
            if not isinstance(answer, NoModel):
                return answer
        answer = smt.solve([certain, *premises], self._budget.part(0.4 if more else 1))
        if certain is possible or not isinstance(answer, NoModel):
            return answer
        answer = smt.solve([possible, *premises], self._budget.part(0.2))
        return answer if answer is NoModel.IMPOSSIBLE else NoModel.UNDECIDED

    def _smallest(self, circuit: Circuit, solution: Assignment, query: list[Term]) -> Assignment:
        """The largest input comes down by bisection, and then each of the others."""
        if not circuit.holds(solution.__getitem__):
            raise CheckFailed(f"Z3's answer for {self._value.name} does not satisfy the query")
        best, too_small, budget = shrink(circuit, solution), -1, self._budget.part(0.3)
        for step in itertools.count() if self._prover.minimise else ():
            largest = max((magnitude(*pair) for pair in best.items()), default=0)
            if largest - too_small < 2:
                break
            most = (too_small + largest) // 2 if step else largest - 1
            limits = [no_larger_than(unknown, most) for unknown in circuit.unknowns]
            answer = smt.solve([*query, *limits], budget)
            if answer is NoModel.UNDECIDED:
                break
            if isinstance(answer, NoModel):
                too_small = most
            else:
                best = shrink(circuit, answer)
        return best

    def _unless_unmodelled(self, refuted: Refuted, breach: Term) -> Verdict:
        for term in in_order([breach]):
            if term.op == "unknown" and term.value.kind == "unmodelled":
                op = self._prover.program.definitions[term.value.subject]
                return Undecided(
                    f"false if {op.name} at {op.source}, which is not modelled, can give any value"
                )
        return refuted
