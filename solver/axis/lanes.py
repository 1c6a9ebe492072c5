"""The elements at which premises about whole tensors are stated, besides those in a query."""

from __future__ import annotations

import itertools

from ttsolve.encodings.axis.execution import Execution
from ttsolve.encodings.axis.terms import Term
from ttsolve.ir.analysis.program.statements import extents
from ttsolve.ir.core import Op

_AT_ONCE = 256


class Lanes:
    def __init__(self) -> None:
        self._lanes: list[tuple[Op, tuple[int, ...]]] = []

    def add(self, op: Op, coordinates: tuple[int, ...]) -> None:
        """Where a run broke a premise. The first time one element, the second time others too."""
        if not (op.results and coordinates):
            return
        self._lanes.append((op, coordinates))
        if sum(other is op for other, _ in self._lanes) == 2:
            everywhere = itertools.product(*map(range, extents(op.result.type)))
            self._lanes += ((op, each) for each in itertools.islice(everywhere, _AT_ONCE))

    def premises(self, execution: Execution) -> list[Term]:
        for op, coordinates in self._lanes:
            execution.state_premise(op, coordinates)
        return list(execution.values.premises)
