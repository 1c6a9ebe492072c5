"""A refutation as plain data: the inputs, what they give, and the op whose rule went wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ttsolve.encodings.axis.terms import signed
from ttsolve.heuristics.axis import AxisClaims, AxisInfo
from ttsolve.heuristics.axis.info import FIELDS, hints_of
from ttsolve.ir.analysis.program import opcodes
from ttsolve.ir.analysis.program.graph import Program
from ttsolve.ir.analysis.program.statements import Inputs, Property, Table
from ttsolve.ir.core import Op, Value
from ttsolve.ir.locations import Source
from ttsolve.ir.types import Type, pointee
from ttsolve.solver.axis.prover import Refuted
from ttsolve.solver.axis.remedies import python_name

if TYPE_CHECKING:
    from ttsolve.solver.axis.undefined import Cell

_MOST_CELLS = 64
_KINDS = {
    name: kind
    for kind, names in {
        "signed division": "arith.divsi",
        "signed remainder": "arith.remsi",
        "unsigned division": "arith.divui",
        "unsigned remainder": "arith.remui",
        "sign extension": "arith.extsi",
        "zero extension": "arith.extui",
        "truncation": "arith.trunci",
        "pointer offset": "tt.addptr",
        "sum": "arith.addi arith.subi",
        "product": "arith.muli",
        "shift": "arith.shli arith.shrsi arith.shrui",
        "comparison": "arith.cmpi",
        "minimum or maximum": "arith.minsi arith.minui arith.maxsi arith.maxui",
        "select": "arith.select",
        "masked load": "tt.load",
        "cast": "tt.bitcast tt.ptr_to_int tt.int_to_ptr",
        "merge of branches": "scf.if scf.for scf.while tt.func tt.call",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Witness:
    """Numbers are signed, except that a pointer is an address and an `i1` is 0 or 1."""

    args: dict[str, int | list[int]]
    """The kernel's arguments that matter, by their names in the IR."""
    labels: dict[str, str]
    """Python's names for those."""
    others: dict[str, int]
    """Program ids, loaded numbers and loop iterations. A cell not listed equals the first."""
    field: str
    axis: int
    index: tuple[int, ...]
    """The first element at which `field` is false."""
    values: tuple[int, ...]
    """The line of elements along `axis` through that one."""

    def to_json(self) -> dict[str, Any]:
        return {
            "args": self.args,
            "others": self.others,
            "field": self.field,
            "axis": self.axis,
            "index": list(self.index),
            "values": list(self.values),
        }


@dataclass(frozen=True)
class Cause:
    """The first op on the way to a value whose claim is false although its operands' are true."""

    kind: str
    op: str
    value: str
    line: int
    source: Source
    claim: AxisInfo
    false_fields: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "op": self.op,
            "value": self.value,
            "line": self.line,
            "source": str(self.source),
            "claim": self.claim.to_json(),
            "false_fields": list(self.false_fields),
        }


def place_of(value: Value) -> Op:
    """The op to point at for a value."""
    if value.op:
        return value.op
    owner = value.home.region.op
    return owner if value.home is owner.body or owner.name != "tt.func" else value.home.ops[0]


def _shown(number: int, type_: Type) -> int:
    number = int(number) % 2**type_.bits
    return number if type_.bits == 1 or pointee(type_) else signed(number, type_.bits)


def witness_of(refuted: Refuted, program: Program) -> Witness:
    from ttsolve.solver.axis.concrete import whole

    breach, inputs = refuted.breach, refuted.inputs
    type_, axis = breach.cell.value.type, breach.statement.axis
    line = (*breach.coordinates[:axis], slice(None), *breach.coordinates[axis + 1 :])
    arguments = [a for a in program.nodes[0].args if ("argument", a) in inputs.tables]
    others = _other_inputs(inputs)
    for header, number in breach.iterations.items():
        others[f"iteration of the loop at {header.origin.source}"] = number
    return Witness(
        args={argument.name: _argument(argument, inputs) for argument in arguments},
        labels={argument.name: python_name(argument) or argument.name for argument in arguments},
        others=others,
        field=breach.statement.name,
        axis=axis,
        index=breach.coordinates,
        values=tuple(_shown(n, type_) for n in whole(breach.cell.array, type_)[line]),
    )


def _argument(argument: Value, inputs: Inputs) -> int | list[int]:
    import numpy as np

    table, type_ = Table("argument", argument), argument.type
    numbers = [_shown(inputs.read(table, index), type_) for index in np.ndindex(type_.shape)]
    return numbers if type_.shape else numbers[0]


def _other_inputs(inputs: Inputs) -> dict[str, int]:
    others = {}
    for (kind, subject), cells in inputs.tables.items():
        for cell, number in list(cells.items())[:_MOST_CELLS]:
            if kind in opcodes.GRID.values():
                others[f"{kind}({subject})"] = number
            elif kind == "memory" and isinstance(subject, int):
                others[f"i{subject} at address {cell[0]}"] = signed(number, subject)
            elif kind not in ("argument", "carried") and isinstance(subject, Value):
                place = f" at {list(cell)}" if cell else ""
                others[f"{python_name(subject) or subject.name}{place}"] = _shown(
                    number, subject.type
                )
    return others


def false_statements(cell: Cell, claim: AxisInfo) -> list[Property]:
    return [p for p in statements_of(claim, cell.value.type) if cell.breach_of(p) is not None]


def statements_of(claim: AxisInfo, type_: Type) -> list[Property]:
    """Its properties, and its constant."""
    found = list(claim.properties(type_))
    if claim.constant is not None:
        found.append(Property("constant", 0, signed(claim.constant % 2**type_.bits, type_.bits)))
    return found


def fields_of(statements: Sequence[Property]) -> tuple[str, ...]:
    return tuple(name for name in (*FIELDS, "constant") if any(p.name == name for p in statements))


def _feeds(earlier: Property, later: Property, op: Op | None) -> bool:
    """Whether a rule could derive one figure from the other."""
    if earlier.name == "constant":
        return True
    if op and op.name in opcodes.MOVES:
        return later.name in (earlier.name, "divisibility")
    mixes = op and (op.name in opcodes.DIVISIONS or op.name == "arith.cmpi")
    sources = {"contiguity": ("contiguity", "constancy"), "constancy": ("constancy",)}
    return earlier.axis == later.axis and bool(
        mixes or earlier.name in sources.get(later.name, FIELDS)
    )


def cause_of(refuted: Refuted, program: Program, claims: AxisClaims) -> Cause | None:
    """`None` if the rules' own claim on the value is true of this witness."""

    def inputs_to(cell: Cell) -> list[Cell]:
        """Looks through the values that stand for nothing in the module."""
        found = ([p] if p.value in program.originals else inputs_to(p) for p in cell.parents)
        return [parent for group in found for parent in group]

    def wrong(cell: Cell) -> list[Property]:
        return false_statements(cell, claims.of(program.originals[cell.value]))

    def explained(cell: Cell, false: list[Property]) -> Iterator[tuple[Cell, list[Property]]]:
        for parent in inputs_to(cell):
            if earlier := [
                p for p in wrong(parent) if any(_feeds(p, q, cell.value.op) for q in false)
            ]:
                yield parent, earlier

    cell, seen = refuted.breach.cell, refuted.breach.statement
    false = wrong(cell)
    false = [p for p in false if p[:2] == seen[:2]] or false
    if not false:
        return None
    while step := next(explained(cell, false), None):
        cell, false = step
    fields = fields_of(false)
    value = program.originals[cell.value]
    op = place_of(value)
    kind = _KINDS.get(op.name, op.name) if value.op or op.name in _KINDS else "merge of branches"
    counters = [loop.counter.value for loop in program.loops.values() if loop.counter]
    from_counter = op.name in opcodes.MOVES or (
        fields == ("divisibility",) and not value.type.shape
    )
    if cell.value in counters or (from_counter and any(p.value in counters for p in cell.parents)):
        kind = "loop counter"
    elif "contiguity" in hints_of(op.attrs, claims.of(value).rank) and "divisibility" in fields:
        kind = "hint that shortens a run"
    elif "constant" in fields:
        kind = "constant folding"
    return Cause(kind, op.name, value.name, op.line, op.source, claims.of(value), fields)
