"""Hints and assumptions: what they promise, whether they can hold, and whether they must."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from ttsolve.encodings.axis.execution import TooLarge
from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.heuristics.axis.info import hints_of
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Node
from ttsolve.ir.analysis.program.slices import Slice
from ttsolve.ir.analysis.program.statements import Property
from ttsolve.ir.core import Op, Value
from ttsolve.solver.axis import smt
from ttsolve.solver.axis.guess import Circuit, guess
from ttsolve.solver.axis.prover import Prover, Refuted
from ttsolve.solver.axis.smt import NoModel
from ttsolve.solver.budget import Budget

_GUESSES = 100_000
_DEPTH = 2


def promised(value: Value, claims: AxisClaims) -> tuple[Property, ...]:
    """A divisibility hint speaks of the start of each run, as Triton sees the runs."""
    claim = claims.of(value)
    hints = hints_of(value.op.attrs if value.op else value.attrs, claim.rank)
    # What a kernel's callers in the module pass to it is assumed like a hint.
    passed = () if value.op else claim.properties(value.type)
    if not hints:
        return passed
    info = replace(AxisInfo.nothing(value.type), **{"contiguity": claim.contiguity, **hints})  # type: ignore[arg-type]
    hinted = (each for each in info.properties(value.type) if each.name in hints)
    return tuple(dict.fromkeys((*hinted, *passed)))


def can_reach(prover: Prover, node: Node, budget: Budget) -> bool | None:
    """Whether some input that keeps every premise gets to a node; `None` if undecided."""
    part = Slice(prover.slicer, node, *prover.given)
    try:
        execution = prover.execute(part, no_overflow=False, depth=_DEPTH)
    except TooLarge:
        execution = prover.execute(part, no_overflow=False)
    reached = prover.terms.any(place.reached for place in execution.visits[node])
    query = [reached, *execution.values.premises]
    if guess(Circuit(query), _GUESSES, prover.earlier) is not None:
        return True
    answer = smt.solve(query, budget)
    return {NoModel.IMPOSSIBLE: False}.get(answer) if isinstance(answer, NoModel) else True


def contradictions(prover: Prover, budget: Budget) -> Iterator[tuple[Node, list[Op]]]:
    """Each first node that no allowed input reaches, with the fewest premises that bar it."""
    program, premises = prover.program, prover.slicer.premises

    def reaches(node: Node, kept: Collection[Op]) -> bool | None:
        ignored = [op for op in premises if op not in kept]
        return can_reach(Prover(program, (), ignored=ignored), node, budget.part(0.5))

    barred: list[Node] = []
    homes = [program.homes[op] for op in premises if not _on_argument(op)]
    for node in dict.fromkeys([program.nodes[0], *homes]) if homes else ():
        if any(program.dominates(first, node) for first in barred):
            continue
        if can_reach(prover, node, budget.part(0.5)) is False and reaches(node, ()):
            core = list(premises)
            for op in premises:
                if reaches(node, rest := [other for other in core if other is not op]) is False:
                    core = rest
            barred.append(node)
            yield node, core


def unfounded_hints(prover: Prover, budget: Budget) -> Iterator[tuple[Op, Refuted]]:
    """Op hints that some input breaks, unless the hint itself is taken to rule that input out."""
    for op in prover.slicer.premises:
        if op.name == opcodes.HINT and not _on_argument(op):
            value, statements = op.operands[0], op.attrs["properties"]
            if prover.unproved(value, statements, no_overflow=True):
                doubter = Prover(prover.program, [value], ignored=[op])
                verdict = doubter.decide(value, statements, budget.part(0.5), no_overflow=True)
                if isinstance(verdict, Refuted):
                    yield op, verdict


def _on_argument(op: Op) -> bool:
    return op.name == opcodes.HINT and op.result.op is None
