"""Which values can be poison, and which of those in some elements only."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Program
from ttsolve.ir.analysis.reach import closure
from ttsolve.ir.core import Op, Value


class Poison:
    def __init__(self, program: Program) -> None:
        modelled = [op for node in program.nodes for op in node.ops if op in program.modelled]
        self.sources = {op for op in modelled if opcodes.may_poison(op, program.definitions)}
        feeds: dict[Value, list[Value]] = defaultdict(list)
        for op in modelled if self.sources else ():
            for operand in op.operands:
                feeds[operand] += op.results
        for way in (way for node in program.nodes for way in node.exits):
            for source, argument in zip(way.values, way.to.args, strict=True):
                feeds[source].append(argument)
        self.possible = set(closure((op.result for op in self.sources), feeds.__getitem__))
        uneven = [op for op in self.sources if not _is_all_or_nothing(op, program.definitions)]
        uneven += (op for op in modelled if op.results and _mixes(op))
        tensors = {v: [fed for fed in feeds[v] if fed.type.shape] for v in self.possible}
        seeds = (op.result for op in uneven if op.result in self.possible and op.result.type.shape)
        self.partial = set(closure(seeds, tensors.__getitem__))
        """Any other value is poison as a whole or not at all."""


def _is_all_or_nothing(source: Op, definitions: Mapping[Value, Op]) -> bool:
    if source.name not in opcodes.SHIFTS or source.attrs.get("overflowFlags"):
        return source.name == "ub.poison"
    amount = definitions.get(source.operands[1])
    return bool(amount and amount.name == "tt.splat")


def _mixes(op: Op) -> bool:
    """Whether the elements of the result come from different operands."""
    if op.name == "arith.select":
        return bool(op.operands[0].type.shape)
    return op.name == "tt.join" or (op.name == "tt.load" and len(op.operands) > 1)
