"""Hints and assumptions: what they promise, whether they can hold, and whether they must."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.heuristics.axis.info import hints_of
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Node
from ttsolve.ir.analysis.program.statements import Property
from ttsolve.ir.core import Op, Value
from ttsolve.solver.axis.prover import Prover, Refuted
from ttsolve.solver.axis.trials import Trials
from ttsolve.solver.budget import Budget


@dataclass(frozen=True)
class Barred:
    """A node, with all that it dominates, that no allowed run is known to get through."""

    node: Node
    inside: list[Op]
    """The ops, loops and branches there that have a premise."""
    core: list[Op] | None
    """The fewest premises that contradict each other; `None` if that they do is not proved."""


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


def barred_regions(prover: Prover, trials: Trials, budget: Budget) -> Iterator[Barred]:
    """Each premise must be met and kept by some run, unless it lies in dead code."""
    program = prover.program
    places = [(program.homes[op], op) for op in prover.slicer.premises]
    for node in trials.slice.control:
        # A loop that ends only if it is skipped would make anything true of its body.
        latches = (
            before for before, _ in program.incoming[node] if program.dominates(node, before)
        )
        places += ((home, node.origin) for home in (node, *latches))
    homes = {node for node, _ in places}
    done: list[Node] = []
    for node in [node for node in program.nodes if node in homes]:
        if any(program.dominates(first, node) for first in done):
            continue
        if trials.reaches(node, budget.part(0.5)):
            continue
        while (above := program.dominators[node]) and not trials.reaches(above, budget.part(0.5)):
            node = above
        done.append(node)
        inside = [*dict.fromkeys(op for home, op in places if program.dominates(node, home))]
        if trials.is_barred(node, inside, budget.part(0.3)):
            continue
        if trials.reaches(node, budget) is None:
            yield Barred(node, inside, None)
            continue
        everything, ignored = dict.fromkeys(op for _, op in places), list[Op]()
        for op in everything:
            if trials.is_barred(node, [*ignored, op], budget.part(0.3)):
                ignored.append(op)
        yield Barred(node, inside, [op for op in everything if op not in ignored])


def unfounded_hints(
    prover: Prover, skipped: Collection[Op], budget: Budget
) -> Iterator[tuple[Op, Refuted]]:
    """Op hints that some input breaks, unless the hint itself is taken to rule that input out."""
    for op in prover.slicer.premises:
        if op.name == opcodes.HINT and not is_on_argument(op) and op not in skipped:
            value, statements = op.operands[0], op.attrs["properties"]
            if prover.unproved(value, statements, no_overflow=True):
                doubter = Prover(prover.program, [value], ignored=[op])
                verdict = doubter.decide(value, statements, budget.part(0.5), no_overflow=True)
                if isinstance(verdict, Refuted):
                    yield op, verdict


def is_on_argument(op: Op) -> bool:
    return op.name == opcodes.HINT and op.result.op is None
