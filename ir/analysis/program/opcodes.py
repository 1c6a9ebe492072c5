"""Which ops have a modelled meaning, and which of those rule inputs out or give poison."""

from __future__ import annotations

from collections.abc import Mapping

from ttsolve.ir import ops
from ttsolve.ir.analysis.program.statements import is_valid_shape
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import is_integer, pointee


def _arith(names: str) -> frozenset[str]:
    return frozenset(f"arith.{name}" for name in names.split())


HINT = "hint"
"""Passes its operand on, and assumes the attribute `properties` of it."""
ASSUME = "llvm.intr.assume"
WRAPPING = _arith("addi subi muli")
DIVISIONS = _arith("divsi divui remsi remui ceildivsi ceildivui floordivsi")
SHIFTS = _arith("shli shrsi shrui")
BINARY = WRAPPING | DIVISIONS | SHIFTS | _arith("andi ori xori minsi maxsi minui maxui")
SIGNED_CASTS = _arith("extsi index_cast")
UNSIGNED_CASTS = _arith("extui trunci index_castui bitcast") | {
    "tt.bitcast",
    "tt.ptr_to_int",
    "tt.int_to_ptr",
}
ELEMENTWISE = (
    BINARY
    | SIGNED_CASTS
    | UNSIGNED_CASTS
    | {"arith.cmpi", "arith.select", "tt.addptr", "tt.mulhiui", "math.absi"}
)
COPIES = frozenset(
    {HINT, "ttg.convert_layout", "gluon.set_auto_layout", "builtin.unrealized_conversion_cast"}
)
MOVES = frozenset(
    f"tt.{name}" for name in "splat unsplat broadcast expand_dims trans reshape split".split()
)
GRID = {"tt.get_program_id": "program_id", "tt.get_num_programs": "num_programs"}
_LONGEST_FOLD = 256
_IN_ANY_ORDER = BINARY - DIVISIONS - SHIFTS - {"arith.subi"}
"""The layout chooses the order of a reduction, so only these have one result."""
_ARITY = {
    **dict.fromkeys(ELEMENTWISE | COPIES | MOVES | {"tt.reduce", "tt.scan", ASSUME}, 1),
    **dict.fromkeys(BINARY | {"arith.cmpi", "tt.addptr", "tt.mulhiui", "tt.join", "tt.gather"}, 2),
    **dict.fromkeys((*GRID, "arith.constant", "tt.make_range", "ub.poison"), 0),
    "arith.select": 3,
}


def is_modelled(op: Op) -> bool:
    """Whether the verifier knows what an op computes; else its results are arbitrary."""
    values = (*op.operands, *op.results)
    if not all(value.type.bits and is_valid_shape(value.type) for value in values):
        return False
    if op.name == "tt.load":
        return op.operands[0].type.shape == op.result.type.shape
    if _ARITY.get(op.name) != len(op.operands) or not (op.results or op.name == ASSUME):
        return False
    if op.name == "arith.constant":
        literal = op.attrs["value"]
        numbers = literal.values if isinstance(literal, Dense) else (literal,)
        whole = len(numbers) in (1, op.result.type.elements)
        return is_integer(op.result.type) and whole and all(isinstance(n, int) for n in numbers)
    if op.name in COPIES:
        old, new = op.operands[0].type, op.result.type
        return (old.shape, old.scalar, len(op.results)) == (new.shape, new.scalar, 1)
    if op.name in ("tt.reduce", "tt.scan"):
        return bool(combiner(op)) and op.operands[0].type.shape[op.attrs["axis"]] <= _LONGEST_FOLD
    if op.name == "tt.addptr":
        return pointee(op.result.type) is not None
    return not op.attrs.get("allow_reorder") and (op.name not in GRID or "axis" in op.attrs)


def combiner(op: Op) -> str | None:
    """The one integer op by which a reduction or scan combines two elements."""
    body = op.body
    first = body.ops[0]
    plain = len(body.ops) == 2 and set(first.operands) == set(body.args)
    plain = plain and body.terminator.operands == first.results
    return first.name if plain and first.name in _IN_ANY_ORDER else None


def reads_memory(op: Op) -> bool:
    """Whether an unmodelled op's results really can be anything."""
    return op.name in ops.LOADS | ops.ATOMICS | {"ttg.local_load", "ttng.tmem_load"}


def may_exclude(op: Op, definitions: Mapping[Value, Op]) -> bool:
    """Whether some inputs break an assumption or give undefined behaviour at a modelled op."""
    if op.name in DIVISIONS:
        safe = range(1, 2**op.result.type.bits - 1)
        return not is_constant_in(safe, op.operands[1], definitions)
    return op.name in (HINT, ASSUME, "tt.gather")


def may_poison(op: Op, definitions: Mapping[Value, Op]) -> bool:
    """Whether a modelled op can give poison although its operands hold none."""
    if op.name == "ub.poison" or (op.name in ELEMENTWISE and op.attrs.get("overflowFlags")):
        return True
    return op.name in SHIFTS and not is_constant_in(
        range(op.result.type.bits), op.operands[1], definitions
    )


def is_constant_in(unsigned: range, value: Value, definitions: Mapping[Value, Op]) -> bool:
    source = definitions.get(value)
    if not (source and source.name == "arith.constant" and is_modelled(source)):
        return False
    literal = source.attrs["value"]
    numbers = literal.values if isinstance(literal, Dense) else (literal,)
    return all(int(number) % 2**value.type.bits in unsigned for number in numbers)
