"""Check the claims on the values of one kernel."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ttsolve.encodings.axis.smtlib import to_smtlib
from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.flatten import flatten
from ttsolve.ir.analysis.program.statements import Property, is_valid_shape
from ttsolve.ir.core import Function, Op, Value
from ttsolve.solver.axis import premises
from ttsolve.solver.axis.accesses import Access, dependents, relied_on
from ttsolve.solver.axis.prover import Proved, Prover, Refuted, Undecided, Verdict
from ttsolve.solver.axis.remedies import Remedies, Remedy, python_name
from ttsolve.solver.axis.results import AxisFault, ClaimResult, PremiseNote, Use
from ttsolve.solver.axis.strongest import strongest
from ttsolve.solver.axis.trials import Trials
from ttsolve.solver.axis.witness import cause_of, fields_of, place_of, statements_of, witness_of
from ttsolve.solver.budget import Budget

_CONTRADICTION = "hints, assumptions or undefined behaviour rule out every input"
_PREMISES_NAMED = 6
_ONLY_IF_BARRED = "its proof needs premises elsewhere that no input is known to keep"
_NO_RUN_FOUND = "no input was found that keeps the hints and assumptions, and ends every loop"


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


class Provisos(NamedTuple):
    assumptions: tuple[str, ...] = ()
    barring_overflow: bool = False


class Verifier:
    def __init__(
        self,
        function: Function,
        claims: AxisClaims,
        accesses: list[Access],
        targets: Mapping[Value, AxisInfo],
        thorough: bool = False,
        with_constant: Container[Value] = (),
    ) -> None:
        """`thorough` proves each witness the smallest, and seeks remedies for overflows too.
        For the targets `with_constant`, a claimed constant is checked besides the figures.

        Raises `Unsupported`.
        """
        self._claims, self._accesses, self._targets = claims, accesses, targets
        self._thorough, self._with_constant = thorough, with_constant
        self._program = program = flatten(function, lambda value: premises.promised(value, claims))
        self._equal_groups = [
            value
            for value, copies in program.copies.items()
            if copies and value not in targets and _is_computed_once_a_group(value, claims)
        ]
        watched = (*targets, *self._equal_groups)
        self._watched = [copy for value in watched for copy in program.copies.get(value, ())]
        self._prover = Prover(program, self._watched)
        self._trials = Trials(self._prover, [c for v in targets for c in program.copies.get(v, ())])
        self._remedies = Remedies(self._prover)
        self._barred: list[premises.Barred] = []
        self._wary: Prover | None = None
        """Without the barred premises, which would tell any claim that no run goes their way."""

    def check_premises(self, budget: Budget, doubt_hints: bool = True) -> list[PremiseNote]:
        """Call this first: no proof then rests on premises that no input is known to keep."""
        self._barred = [*premises.barred_regions(self._prover, self._trials, budget)]
        notes = [*map(_note_on, self._barred)]
        if self._barred:
            ignored = [op for region in self._barred for op in region.inside]
            self._wary = Prover(self._program, self._watched, ignored=ignored)
        blamed = [op for region in self._barred for op in region.core or ()]
        unfounded = premises.unfounded_hints(self._prover, blamed, budget) if doubt_hints else ()
        for op, refuted in unfounded:
            message = f"{_premise_text(op)} does not follow from the code"
            witness = witness_of(refuted, self._program)
            notes.append(PremiseNote("unfounded", (op.source,), message, witness))
        return notes

    def check(self, value: Value, budget: Budget) -> ClaimResult:
        claim, program = self._targets[value], self._program
        result = unknown(value, claim, self._accesses, "")
        statements, copies = self._statements(value, claim), program.copies.get(value)
        for region in self._barred:
            if any(program.dominates(region.node, program.homes[copy]) for copy in copies or ()):
                return replace(result, reason=_CONTRADICTION if region.core else _NO_RUN_FOUND)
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
            return self._proved(result, copies if copies and statements else [], statements, budget)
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
        info, exact = strongest(self._prover, copies, budget)
        statements = info.properties(value.type)
        # Anything is true of a value that no run gives, and no advice should come of that.
        given = [self._trials.confirm(copy, statements, budget.part(0.2)) for copy in copies]
        return (info, exact) if any(given) else None

    def provisos(self, value: Value, claim: AxisInfo, budget: Budget) -> Provisos | None:
        """What a proof of a target's claim takes, for advice. It seeks no witness, which is slow.

        `None` without a proof, or without a run that keeps all that the proof assumed.
        """
        statements, remedies = claim.properties(value.type), []
        copies = () if self._barred else self._program.copies.get(value, ())
        for copy in copies:
            if self._prover.proves(copy, statements, budget.part(0.2), no_overflow=False):
                if not self._trials.confirm(copy, statements, budget.part(0.3)):
                    return None
            elif remedy := self._remedies.least(copy, statements, budget):
                remedies.append(remedy)
            else:
                return None
        texts = (_assumption_text(*each) for remedy in remedies for each in remedy.assumptions)
        overflow = any(remedy.barring_overflow for remedy in remedies)
        return Provisos(tuple(dict.fromkeys(texts)), overflow) if copies else None

    def queries(self, value: Value) -> Iterator[str]:
        """SMT-LIB scripts, one for each call that reaches the value."""
        statements = self._statements(value, self._targets[value])
        for copy in self._program.copies.get(value, ()) if statements else ():
            text, _ = to_smtlib(self._prover.query(copy, statements, no_overflow=False))
            yield f"(set-logic QF_UFBV)\n{text}\n(check-sat)\n"

    def _statements(self, value: Value, claim: AxisInfo) -> list[Property]:
        checked = claim if value in self._with_constant else replace(claim, constant=None)
        return statements_of(checked, value.type)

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

    def _proved(
        self, result: ClaimResult, copies: list[Value], statements: list[Property], budget: Budget
    ) -> ClaimResult:
        for copy in copies:
            if self._wary and self._wary.decide(copy, statements, budget, False) != Proved():
                return replace(result, reason=_ONLY_IF_BARRED)
            self._trials.confirm(copy, statements, budget.part(0.05))
        return replace(result, verdict="proved")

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
        statements = self._statements(value, result.claim)
        if not self._barred and (self._thorough or not refuted.overflow_only):
            remedy = self._remedies.find(cell.value, statements, refuted.overflow_only, budget)
        merges = (
            cause is not None
            and "constancy" in cause.false_fields
            and (cause.op in opcodes.ELEMENTWISE or _feeds_equal_groups(value, self._claims))
        )
        fault = AxisFault(
            witness=witness_of(refuted, self._program),
            false_fields=fields_of([p for p in statements if cell.breach_of(p) is not None]),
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


def _feeds_equal_groups(value: Value, claims: AxisClaims) -> bool:
    """Whether its constancy is handed on to an op of which Triton computes one element a group."""
    pending, seen = [value], {value}
    while pending:
        for user in pending.pop().users:
            for result in (each for each in user.results if each not in seen and each.type.shape):
                if max(claims.of(result).constancy) > 1:
                    if user.name in opcodes.ELEMENTWISE:
                        return True
                    seen.add(result)
                    pending.append(result)
    return False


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


def _note_on(region: premises.Barred) -> PremiseNote:
    def suspects_first(op: Op) -> tuple[bool, bool]:
        return premises.is_on_argument(op), op.name not in (opcodes.HINT, opcodes.ASSUME)

    ops = sorted(region.core or region.inside, key=suspects_first)
    texts = [*dict.fromkeys(map(_premise_text, ops))]
    listed = " and ".join(texts[:_PREMISES_NAMED])
    listed += f" and {len(texts) - _PREMISES_NAMED} more" if texts[_PREMISES_NAMED:] else ""
    sources = tuple(op.source for op in ops)
    if region.core:
        return PremiseNote("contradiction", sources, f"no input keeps {listed}")
    return PremiseNote("undecided", sources, f"it is undecided whether any input keeps {listed}")


def _premise_text(op: Op) -> str:
    if op.name == opcodes.HINT:
        along = " along axis {}" if op.result.type.shape[1:] else ""
        figures = ", ".join(
            f"{p.name} {p.amount}{along.format(p.axis)}" for p in op.attrs["properties"]
        )
        return f"the hint on {label(op.result)} ({figures})"
    if op.name == opcodes.ASSUME:
        return f"the assumption at {op.source}"
    if op.name in ("scf.for", "scf.while", "cf.br", "cf.cond_br"):
        return f"{op.name} at {op.source} finite and defined"
    return f"{op.name} at {op.source} defined"
