"""Check each rule on its own, for every input, within stated bounds on shapes and facts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ttsolve.encodings.axis.elementwise import ElementOp
from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.heuristics.axis.dataflow import JOIN, ProposedRule
from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.heuristics.axis.rules import apply_rule, rules_of
from ttsolve.heuristics.axis.versions import SWITCHES
from ttsolve.heuristics.rules import NEWEST
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.flatten import flatten
from ttsolve.ir.analysis.program.statements import Property, step_of
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.parser import parse_modules
from ttsolve.solver.axis.audit_cases import FORMS, AuditedOp, bounds_of
from ttsolve.solver.axis.lemmas import Operand, follows
from ttsolve.solver.axis.premises import promised
from ttsolve.solver.axis.prover import Prover, Refuted, Undecided
from ttsolve.solver.axis.witness import Witness, statements_of, witness_of
from ttsolve.solver.budget import Budget
from ttsolve.solver.status import Limit


@dataclass(frozen=True)
class Counterexample:
    operands: tuple[AxisInfo, ...]
    claim: AxisInfo
    witness: Witness
    ir: str
    """A function that shows the fault in `%v`."""
    overflow_only: bool
    """The rule errs only where a run passes from the largest signed number to the smallest."""

    def to_json(self) -> dict[str, Any]:
        def described(info: AxisInfo) -> dict[str, Any]:
            return {**info.to_json(), "constant": info.constant}

        return {
            "operands": list(map(described, self.operands)),
            "claim": described(self.claim),
            "witness": self.witness.to_json(),
            "overflow_only": self.overflow_only,
            "ir": self.ir,
        }


@dataclass
class RuleAudit:
    rule: str
    cases: int = 0
    undecided: int = 0
    counterexamples: dict[str, Counterexample] = field(default_factory=dict)
    """One for each field that the rule gets wrong."""

    @property
    def verdict(self) -> str:
        return "unsound" if self.counterexamples else "unknown" if self.undecided else "sound"

    @property
    def bounds(self) -> list[str]:
        """The cases that "sound" speaks of."""
        return bounds_of(self.rule)

    def to_json(self) -> dict[str, Any]:
        found = [each.to_json() for each in self.counterexamples.values()]
        return {
            "rule": self.rule,
            "verdict": self.verdict,
            "cases": self.cases,
            "undecided": self.undecided,
            "bounds": self.bounds,
            "counterexamples": found,
        }


def audit_rules(
    rules: str, proposed: Mapping[str, ProposedRule] | None = None, limit: Limit | None = None
) -> Iterator[RuleAudit]:
    """Audit a rule set, or else the `proposed` rules, which are keyed by op name."""
    if unknown := set(proposed or ()) - set(FORMS):
        raise InputError(
            f"no audit for {', '.join(sorted(unknown))}; there is one for {', '.join(FORMS)}"
        )
    for name in proposed or (name for name in FORMS if name in rules_of(rules) or name == JOIN):
        rule = proposed[name] if proposed else partial(_built_in, rules)
        yield audit_rule(name, rule, rules, limit or Limit())


def _built_in(rules: str, op: Op, *operands: AxisInfo) -> AxisInfo:
    if op.name == JOIN:
        return SWITCHES[rules].join(*operands)
    return apply_rule(op, list(operands), rules)


def audit_rule(name: str, rule: ProposedRule, rules: str, limit: Limit) -> RuleAudit:
    audit = RuleAudit(name)
    for form in FORMS[name]:
        op = _result(form.text()).op
        assert op
        for operands in form.facts(SWITCHES[rules]):
            audit.cases += 1
            claim = rule(op, *operands)
            for statement in statements_of(claim, op.result.type):
                known = audit.counterexamples.get(statement.name)
                if known and not known.overflow_only:
                    continue
                if not _follows(op, operands, statement, steady=bool(known)):
                    _decide(audit, form, operands, claim, statement, limit)
    return audit


def _follows(op: Op, operands: tuple[AxisInfo, ...], statement: Property, steady: bool) -> bool:
    """The quick way, for elementwise ops: many cases come down to one lemma."""
    if op.name not in opcodes.ELEMENTWISE or statement.name not in FIELDS:
        return False
    size = op.result.type.elements
    sides = [
        Operand(
            value.type.bits,
            step_of(value.type),
            info.axes[0] if value.type.shape else info.axes[0]._replace(constancy=size),
            info.constant,
            steady=steady,
        )
        for value, info in zip(op.operands, operands, strict=True)
    ]
    return follows(ElementOp.of(op), sides, statement.name, statement.amount, statement.group)


def _result(text: str) -> Value:
    module = parse_modules(text, "audit", 1)[0]
    return next(value for op in module.op.walk() for value in op.results if value.name == "%v")


def _decide(
    audit: RuleAudit,
    form: AuditedOp,
    operands: tuple[AxisInfo, ...],
    claim: AxisInfo,
    statement: Property,
    limit: Limit,
) -> None:
    text, budget = form.text(operands), Budget(limit, solver_time_only=True)
    value = _result(text)
    function = Function(value.home.region.op)
    hinted = {a: AxisInfo.nothing(a.type).with_hints(a.attrs) for a in function.args}

    def promises(argument: Value, wrapping_runs: bool) -> tuple[Property, ...]:
        found = promised(argument, AxisClaims(hinted, NEWEST))
        runs = (p for p in found if p.name == "contiguity" and not wrapping_runs)
        return (*found, *(run._replace(name="steady") for run in runs))

    known = audit.counterexamples.get(statement.name)
    for wrapping_runs in (False,) if known else (True, False):
        program = flatten(function, partial(promises, wrapping_runs=wrapping_runs))
        copy = program.copies[value][0]
        prover = Prover(program, [copy], use_facts=False, minimise=True)
        if prover.proves(copy, [statement], budget, no_overflow=False):
            return
        verdict = prover.decide(copy, [statement], budget, no_overflow=False)
        audit.undecided += isinstance(verdict, Undecided)
        if not isinstance(verdict, Refuted):
            return
        witness = witness_of(verdict, program)
        example = Counterexample(operands, claim, witness, text, overflow_only=wrapping_runs)
        audit.counterexamples[statement.name] = example
