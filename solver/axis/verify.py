"""Check the claims on the values of one kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ttsolve.encodings.axis.smtlib import to_smtlib
from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.flatten import flatten
from ttsolve.ir.analysis.program.graph import Node
from ttsolve.ir.analysis.program.statements import Property, is_valid_shape
from ttsolve.ir.core import Function, Op, Value
from ttsolve.solver.axis import premises
from ttsolve.solver.axis.accesses import Access, dependents, relied_on
from ttsolve.solver.axis.prover import Proved, Prover, Refuted, Undecided, Verdict
from ttsolve.solver.axis.remedies import Remedies, Remedy, python_name
from ttsolve.solver.axis.results import AxisFault, ClaimResult, PremiseNote, Use
from ttsolve.solver.axis.strongest import strongest
from ttsolve.solver.axis.witness import cause_of, false_statements, fields_of, place_of, witness_of
from ttsolve.solver.budget import Budget


def label(value: Value) -> str:
    return python_name(value) or value.name


def unknown(value: Value, claim: AxisInfo, accesses: Sequence[Access], reason: str) -> ClaimResult:
    uses = tuple(
        Use(access.op.name, role, access.op.source)
        for access in accesses
        for role in ("pointer", "mask")
        if getattr(access, role) is value
    )
    op = place_of(value)
    return ClaimResult(value.name, op.line, op.source, claim, uses, "unknown", reason)


class Verifier:
    def __init__(
        self,
        function: Function,
        claims: AxisClaims,
        accesses: list[Access],
        targets: Mapping[Value, AxisInfo],
        thorough: bool = False,
    ) -> None:
        """`thorough` proves each witness the smallest, and seeks remedies for overflows too.

        Raises `Unsupported`.
        """
        self._claims, self._accesses, self._targets = claims, accesses, targets
        self._thorough = thorough
        self._program = program = flatten(function, lambda value: premises.promised(value, claims))
        self._equal_groups = [
            value
            for value, copies in program.copies.items()
            if copies and value not in targets and _is_computed_once_a_group(value, claims)
        ]
        watched = (*targets, *self._equal_groups)
        self._prover = Prover(program, [c for v in watched for c in program.copies.get(v, ())])
        self._remedies = Remedies(self._prover)
        self._barred: list[Node] = []

    def check_premises(self, budget: Budget) -> list[PremiseNote]:
        """Call this first: a claim that rests on a contradiction is then not called proved."""
        notes = []
        for node, core in premises.contradictions(self._prover, budget):
            self._barred.append(node)
            message = f"no input keeps {' and '.join(map(_premise_text, core))}"
            notes.append(PremiseNote("contradiction", tuple(op.source for op in core), message))
        for op, refuted in premises.unfounded_hints(self._prover, budget):
            message = f"{_premise_text(op)} does not follow from the code"
            witness = witness_of(refuted, self._program)
            notes.append(PremiseNote("unfounded", (op.source,), message, witness))
        return notes

    def check(self, value: Value, budget: Budget) -> ClaimResult:
        claim, program = self._targets[value], self._program
        result = unknown(value, claim, self._accesses, "")
        statements, copies = claim.properties(value.type), program.copies.get(value)
        if any(program.dominates(n, program.homes[c]) for n in self._barred for c in copies or ()):
            return replace(
                result, reason="hints, assumptions or undefined behaviour rule out every input"
            )
        if statements and (copies is None or not is_valid_shape(value.type)):
            return replace(result, reason="its shape, or the op that holds it, is not modelled")
        own = claim is self._claims.of(value)
        uses = (a for a in self._accesses if own and value in (a.pointer, a.mask))
        needed = [*dict.fromkeys(p for a in uses for p in relied_on(a, value, self._claims))]
        self._prover.minimise = self._thorough
        for_access = self._judge(copies or [], needed, budget.part(0.5))
        if isinstance(for_access, Refuted) and not for_access.overflow_only:
            verdict: Verdict = for_access
        else:
            verdict = self._judge(copies or [], statements, budget)
        if isinstance(verdict, Undecided):
            return replace(
                result, reason=verdict.reason, holds_barring_overflow=verdict.holds_barring_overflow
            )
        if isinstance(verdict, Proved):
            return replace(result, verdict="proved")
        breaks_access = (
            isinstance(for_access, Refuted) and for_access.overflow_only == verdict.overflow_only
        )
        return self._refuted(result, value, verdict, breaks_access, budget)

    def check_equal_groups(
        self, known: Sequence[ClaimResult], budget: Budget
    ) -> Iterator[ClaimResult]:
        """False constancy gives wrong numbers even where no address is computed from them."""
        blamed = {
            (c.fault.cause.value, c.fault.cause.line)
            for c in known
            if c.fault and c.fault.cause and not c.overflow_only
        }
        for value in self._equal_groups:
            claim = self._claims.of(value)
            result = unknown(value, claim, (), "")
            statements = [p for p in claim.properties(value.type) if p.name == "constancy"]
            for copy in (
                self._program.copies[value] if (value.name, result.line) not in blamed else ()
            ):
                if not self._starts_here(copy, statements):
                    continue
                verdict = self._prover.decide(copy, statements, budget.part(0.3), no_overflow=True)
                if isinstance(verdict, Refuted):
                    result = self._refuted(result, value, verdict, False, budget)
                    cause = result.fault and result.fault.cause
                    if cause and (cause.value, cause.line) not in blamed:
                        blamed.add((cause.value, cause.line))
                        yield result
                    break

    def _starts_here(self, copy: Value, statements: Sequence[Property]) -> bool:
        """Whether equal groups are claimed here that the operands are not claimed to have."""
        operands = [value for value in place_of(copy).operands if value.type.shape]
        claimed = [self._claims.of(value).constancy for value in operands]
        inherited = all(each[p.axis] >= p.amount for each in claimed for p in statements)
        return not inherited and bool(self._prover.unproved(copy, statements, no_overflow=True))

    def strongest(self, value: Value, budget: Budget) -> tuple[AxisInfo, bool] | None:
        copies = self._program.copies.get(value)
        if not copies or self._barred or not is_valid_shape(value.type):
            return None
        self._prover.minimise = False
        return strongest(self._prover, copies, budget)

    def queries(self, value: Value) -> Iterator[str]:
        """SMT-LIB scripts, one for each call that reaches the value."""
        statements = self._targets[value].properties(value.type)
        for copy in self._program.copies.get(value, ()) if statements else ():
            text, _ = to_smtlib(self._prover.query(copy, statements, no_overflow=False))
            yield f"(set-logic QF_UFBV)\n{text}\n(check-sat)\n"

    def _judge(
        self, copies: list[Value], statements: Sequence[Property], budget: Budget
    ) -> Verdict:
        """The worst verdict over all calls."""
        verdicts = [self._prover.judge(copy, statements, budget) for copy in copies]
        real = [v for v in verdicts if isinstance(v, Refuted) and not v.overflow_only]
        undecided = [v for v in verdicts if isinstance(v, Undecided)]
        undecided.sort(key=lambda each: each.holds_barring_overflow)
        worst_first: list[Verdict] = [*real, *undecided, *(v for v in verdicts if v != Proved())]
        return worst_first[0] if worst_first else Proved()

    def _refuted(
        self,
        result: ClaimResult,
        value: Value,
        refuted: Refuted,
        breaks_access: bool,
        budget: Budget,
    ) -> ClaimResult:
        cell, remedy = refuted.breach.cell, None
        cause = cause_of(refuted, self._program, self._claims)
        if self._thorough or not refuted.overflow_only:
            statements = result.claim.properties(value.type)
            remedy = self._remedies.find(cell.value, statements, refuted.overflow_only, budget)
        merges = bool(
            cause and "constancy" in cause.false_fields and cause.op in opcodes.ELEMENTWISE
        )
        fault = AxisFault(
            witness=witness_of(refuted, self._program),
            false_fields=fields_of(false_statements(cell, replace(result.claim, constant=None))),
            cause=cause,
            effect="access" if breaks_access else "values" if merges else "none",
            trigger=_trigger(refuted, remedy),
            remedy=tuple(_assumption_text(*each) for each in remedy.assumptions) if remedy else (),
            remedy_barring_overflow=bool(remedy and remedy.barring_overflow),
        )
        later = dependents(self._program, value, self._accesses) if not result.uses else []
        uses = result.uses or tuple(Use(a.op.name, "operand", a.op.source) for a in later)
        return replace(result, verdict="refuted", fault=fault, uses=uses)


def _is_computed_once_a_group(value: Value, claims: AxisClaims) -> bool:
    computed = value.op and (value.op.name in opcodes.ELEMENTWISE or value.op.name == "tt.load")
    return bool(computed and value.type.bits and max(claims.of(value).constancy) > 1)


def _trigger(refuted: Refuted, remedy: Remedy | None) -> str:
    if refuted.overflow_only:
        return "overflow"
    if remedy and all(statement.name == "at_least" for _, statement in remedy.assumptions):
        return "negative input" if remedy.on_inputs else "negative intermediate"
    return "ordinary"


def _assumption_text(value: Value, statement: Property) -> str:
    name = label(value)
    if statement.name == "divisibility":
        return f"tl.assume({name} % {statement.amount} == 0)"
    extreme, relation = ("min", ">=") if statement.name == "at_least" else ("max", "<=")
    subject = f"tl.{extreme}({name})" if value.type.shape else name
    return f"tl.assume({subject} {relation} {statement.amount})"


def _premise_text(op: Op) -> str:
    if op.name == opcodes.HINT:
        figures = ", ".join(f"{p.name} {p.amount}" for p in op.attrs["properties"])
        return f"the hint on {label(op.result)} ({figures})"
    if op.name == opcodes.ASSUME:
        return f"the assumption at {op.source}"
    return f"{op.name} at {op.source} defined"
