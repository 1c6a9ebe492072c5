"""The best true axis info of a value."""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.heuristics.axis import Axis, AxisInfo
from ttsolve.ir.analysis.program.statements import Property, extents
from ttsolve.ir.core import Value
from ttsolve.ir.layouts.linear import log2
from ttsolve.solver.axis.prover import Proved, Prover, Undecided
from ttsolve.solver.budget import Budget


def strongest(prover: Prover, copies: Sequence[Value], budget: Budget) -> tuple[AxisInfo, bool]:
    """Figures that are all proved, and whether twice each of them is refuted as well."""
    type_, exact = copies[0].type, True

    def is_true(statement: Property) -> bool:
        nonlocal exact
        for value in copies:
            verdict = prover.decide(value, [statement], budget.part(0.25), no_overflow=False)
            if not isinstance(verdict, Proved):
                exact = exact and not isinstance(verdict, Undecided)
                return False
        return True

    def largest(name: str, axis: int, most: int, group: int = 1) -> int:
        def at(power: int) -> Property:
            return Property(name, axis, 2**power, group)

        low, high = 0, log2(most)
        while low < high and not any(prover.unproved(v, [at(low + 1)], False) for v in copies):
            low += 1
        # What is known cheaply is nearly always the truth, so the next power is tried first.
        power = low + 1
        while low < high:
            low, high = (power, high) if is_true(at(power)) else (low, power - 1)
            power = (low + high + 1) // 2
        return int(2**low)

    axes = []
    for axis, size in enumerate(extents(type_)):
        run = largest("contiguity", axis, size)
        divisibility = largest("divisibility", axis, 2**type_.bits, run)
        axes.append(Axis(run, divisibility, largest("constancy", axis, size) if run == 1 else 1))
    return AxisInfo.from_axes(axes), exact
