"""Assumptions under which a false claim is proved true."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.statements import Property
from ttsolve.ir.core import Value
from ttsolve.ir.types import is_integer
from ttsolve.solver.axis.prover import Prover
from ttsolve.solver.axis.trials import Trials
from ttsolve.solver.budget import Budget

_Assumptions = list[tuple[Value, Property]]
_NONNEGATIVE = Property("at_least", 0, 0)
_MOST_CANDIDATES = 48


@dataclass(frozen=True)
class Remedy:
    assumptions: tuple[tuple[Value, Property], ...]
    on_inputs: bool
    """Whether they speak only of arguments and loaded values."""
    barring_overflow: bool
    """Whether the proof also needs that no signed add, subtract or multiply overflows."""


def python_name(value: Value) -> str | None:
    owner = value.op or value.home.region.op
    source = owner.origin.locations.source(value.op.loc if value.op else value.loc)
    return source.name if source else None


class Remedies:
    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self._earlier: list[Remedy] = []

    def find(
        self, value: Value, statements: Sequence[Property], overflow_only: bool, budget: Budget
    ) -> Remedy | None:
        """Prefers assumptions about inputs to those about what is computed from them."""
        attempt = _Attempt(self._prover, value, statements, not overflow_only, budget)
        for remedy in self._earlier:
            assumptions = list(remedy.assumptions)
            if attempt.works(assumptions) and attempt.is_possible(assumptions):
                return attempt.remedy(assumptions, remedy.on_inputs)
        inputs, computed = self._candidates(value)
        signs = [(each, _NONNEGATIVE) for each in inputs]
        longest = max(max(p.group, p.amount if p.name != "divisibility" else 1) for p in statements)
        divisor = max([longest, *(p.amount for p in statements if p.amount <= 1024)])
        multiples = [(v, Property("divisibility", 0, divisor)) for v in inputs if not v.type.shape]
        if overflow_only:
            bounds = ([(v, Property("at_most", 0, 2**n)) for v in inputs] for n in (30, 24, 16, 12))
            options = [*((bound + signs, True) for bound in bounds), (multiples, True)]
        else:
            inner = [(each, _NONNEGATIVE) for each in computed]
            options = [(signs, True), (signs + inner, False), (signs + multiples, True)]
        for thorough in (False, True):
            attempt.thorough = thorough
            for assumptions, on_inputs in options:
                if assumptions and attempt.works(assumptions):
                    for each in reversed(assumptions):
                        rest = [other for other in assumptions if other is not each]
                        assumptions = rest if rest and attempt.works(rest) else assumptions
                    if attempt.is_possible(assumptions):
                        self._earlier.append(attempt.remedy(assumptions, on_inputs))
                        return self._earlier[-1]
        return None

    def least(self, value: Value, statements: Sequence[Property], budget: Budget) -> Remedy | None:
        """As `find`, for a claim that may need no more than that nothing overflows."""
        attempt = _Attempt(self._prover, value, statements, True, budget, thorough=True)
        if attempt.works([]) and attempt.is_possible([]):
            return attempt.remedy([], on_inputs=True)
        return self.find(value, statements, False, budget)

    def _candidates(self, target: Value) -> tuple[list[Value], list[Value]]:
        """Integers that a kernel's author could name, in program order."""
        program, facts = self._prover.program, self._prover.facts(no_overflow=True)
        parts = self._prover.slicer.closure([target])
        inputs, computed = [], []
        for value in program.homes:
            if not (isinstance(value, Value) and value in parts and value in program.originals):
                continue
            fact, op = facts.of(value), program.definitions.get(value)
            if (
                not (fact and is_integer(value.type) and value.type.bits > 1)
                or fact.constant is not None
            ):
                continue
            while op and op.name == opcodes.HINT:
                op = program.definitions.get(op.operands[0])
            is_argument = not value.op and program.homes[value] is program.nodes[0]
            if is_argument or (op and (opcodes.reads_memory(op) or op.name in opcodes.GRID)):
                inputs.append(value)
            elif not value.type.shape and fact.range.low < 0 and _is_a_variable(value):
                computed.append(value)
        return inputs[:_MOST_CANDIDATES], computed[-_MOST_CANDIDATES:]


def is_part_of_a_statement(value: Value) -> bool:
    """Triton gives each part of an expression the name that the whole is assigned to."""
    if not (value.op and (place := value.op.source).name):
        return False
    later = (user.source for user in value.users if user.results and not user.regions)
    return any((each.name, each.line) == (place.name, place.line) for each in later)


def _is_a_variable(value: Value) -> bool:
    """Whether its name still means this value once all that is computed from it has been."""
    name = python_name(value)
    later = (result for user in value.users if not user.regions for result in user.results)
    return name is None or all(python_name(result) != name for result in later)


@dataclass
class _Attempt:
    prover: Prover
    value: Value
    statements: Sequence[Property]
    no_overflow: bool
    budget: Budget
    thorough: bool = False

    def _assuming(self, assumptions: _Assumptions) -> Prover:
        given: dict[Value, list[Property]] = {}
        for value, statement in assumptions:
            given.setdefault(value, []).append(statement)
        return Prover(self.prover.program, [self.value, *given], given=given)

    def works(self, assumptions: _Assumptions) -> bool:
        prover = self._assuming(assumptions)
        if self.thorough:
            budget = self.budget.part(0.2, most=0.2)
            return prover.proves(self.value, self.statements, budget, self.no_overflow)
        return not prover.unproved(self.value, self.statements, self.no_overflow)

    def is_possible(self, assumptions: _Assumptions) -> bool:
        """Whether a run keeps them, and all else that the proof assumed, and gives the value."""
        trials = Trials(self._assuming(assumptions), [self.value], self.no_overflow)
        return trials.confirm(self.value, self.statements, self.budget.part(0.3))

    def remedy(self, assumptions: _Assumptions, on_inputs: bool) -> Remedy:
        needs_it = self.no_overflow and not self._assuming(assumptions).proves(
            self.value, self.statements, self.budget.part(0.2, most=0.2), no_overflow=False
        )
        return Remedy(tuple(assumptions), on_inputs, needs_it)
