"""Give both syntaxes the same attributes and the same order of operands.

Custom syntax spells some attributes as bare words, and generic syntax spells enumerations as
numbers. Either way an op ends up with:

| op | attribute | value |
|---|---|---|
| `arith.constant` | `value` | number, boolean or `Dense` |
| `arith.cmpi`, `arith.cmpf` | `predicate` | `"slt"` and so on |
| `arith.*` | `overflowFlags` | a tuple of `"nsw"` and `"nuw"`, absent if empty |
| `tt.get_program_id`, `tt.get_num_programs` | `axis` | 0, 1 or 2 |
| `tt.call` | `callee` | the name |
| dots | `inputPrecision` | `"tf32"` and so on |
| scaled dots | `lhs`, `rhs` | `"e2m1"` and so on |
| `tt.reshape` | `allow_reorder`, `efficient_layout` | `True`, if set |
| `scf.for` | `unsignedCmp` | `True`, if set |
| `ttng.init_barrier`, `ttng.arrive_barrier` | `count` | a number |
| `ttng.barrier_expect` | `size` | bytes |
| `tt.elementwise_inline_asm` | `asm_string` | the text |
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain

from ttsolve.ir import ops
from ttsolve.ir.attributes import Attribute, DialectAttr
from ttsolve.ir.core import Block, Op, Successor
from ttsolve.ir.literals import identifier, literal, quoted
from ttsolve.ir.text.type_parser import with_type
from ttsolve.ir.types import I1

PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()
_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
_SCALED_TYPES = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "bf16", "fp16")
_GRID_OPS = ("tt.get_program_id", "tt.get_num_programs")
_FIRST_WORD = {
    "arith.constant": "value",
    "arith.cmpi": "predicate",
    "arith.cmpf": "predicate",
    "tt.call": "callee",
    "tt.elementwise_inline_asm": "asm_string",
    "ttng.init_barrier": "count",
    "ttng.arrive_barrier": "count",
    "ttng.barrier_expect": "size",
    **dict.fromkeys(_GRID_OPS, "axis"),
}
_FLAGS = ("allow_reorder", "efficient_layout")
_BINDS_OR_BRANCHES = "scf.for scf.if scf.while ttg.warp_specialize cf.br cf.cond_br".split()


def needs_template(op: Op, is_generic: bool) -> bool:
    """A generic constant spells its type twice, so it too is printed in custom syntax."""
    return op.name not in _BINDS_OR_BRANCHES and not (is_generic and op.name == "arith.constant")


def name_bare_word(op: Op, word: Attribute, is_first: bool) -> str | None:
    """Store a word as the attribute that it stands for, if any, and give that name."""
    if is_first and op.name in _FIRST_WORD:
        name = _FIRST_WORD[op.name]
    elif isinstance(word, str) and word.startswith("overflow<"):
        name = "overflowFlags"
    elif word in _FLAGS:
        name, word = word, True
    else:
        return None
    op.attrs[name] = word
    return name


def bare_word(op: Op, name: str) -> str:
    value = op.attrs[name]
    if name == "value":
        return literal(value, op.result.type)
    if name in ("callee", "sym_name"):
        return f"@{identifier(value)}"
    if name == "overflowFlags":
        return f"overflow<{', '.join(value)}>"
    if name == "asm_string":
        return quoted(value)
    return "xyz"[value] if name == "axis" else name if name in _FLAGS else str(value)


def enumerated(op: Op, name: str) -> str | None:
    """The dictionary's entry for an attribute that `attrs` holds by its name."""
    value: Attribute = op.attrs.get(name)
    predicates = PREDICATES if op.name == "arith.cmpi" else _FLOAT_PREDICATES
    if name == "predicate" and value in predicates and op.name.startswith("arith."):
        return f"{name} = {predicates.index(value)} : i64"
    if name == "inputPrecision" and value in _PRECISIONS:
        return f"{name} = {_PRECISIONS.index(value)} : i32"
    if name == "overflowFlags" and value:
        return f"{name} = #arith.{bare_word(op, name)}"
    return f"{name} = {bare_word(op, name)}" if name == "callee" and op.name == "tt.call" else None


def normalise(op: Op) -> None:
    attrs = op.attrs
    if not attrs:
        return
    if op.name == "arith.constant" and "value" in attrs and op.results:
        attrs["value"] = with_type(attrs["value"], op.result.type)
    elif op.name == "arith.cmpi":
        _name_number(op, "predicate", "predicate", PREDICATES)
    elif op.name == "arith.cmpf" and isinstance(attrs.get("predicate"), bool):
        attrs["predicate"] = str(attrs["predicate"]).lower()
    elif op.name == "arith.cmpf":
        _name_number(op, "predicate", "predicate", _FLOAT_PREDICATES)
    elif op.name in _GRID_OPS and attrs.get("axis") in ("x", "y", "z"):
        attrs["axis"] = "xyz".index(attrs["axis"])
    _name_number(op, "inputPrecision", "inputPrecision", _PRECISIONS)
    for side, letter in (("lhs", "a"), ("rhs", "b")):
        _name_number(op, f"{letter}_type", side, _SCALED_TYPES)
        _name_number(op, f"{letter}_elem_type", side, _SCALED_TYPES)
    if flags := attrs.pop("overflowFlags", None):
        text = flags.text if isinstance(flags, DialectAttr) else str(flags)
        if named := tuple(re.findall("n[su]w", text)):
            attrs["overflowFlags"] = named


def _name_number(op: Op, numbered: str, named: str, names: Sequence[str]) -> None:
    number = op.attrs.get(numbered)
    if isinstance(number, int) and 0 <= number < len(names):
        op.attrs[named] = names[number]


def _is_tuple_of(value: Attribute, kind: type) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, kind) for item in value)


def custom_order(op: Op) -> list[int]:
    """A few ops spell their operands in another order than they hold them."""
    held = list(range(len(op.operands)))
    if op.name in ("tt.descriptor_store", "tt.descriptor_reduce", "ttg.local_scatter"):
        return [*held[:1], *held[2:], *held[1:2]]
    if op.name in ("ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather"):
        return [*held[:-3], *held[-2:-1], *held[-3:-2], *held[-1:]]
    if op.name == "ttng.tmem_store":
        return [*held[-2:-1], *held[:-2], *held[-1:]]
    if op.name == "tt.dot_scaled":
        left_has_none = op.attrs.get("operandSegmentSizes") == (1, 1, 1, 0, 1)
        split = 3 if left_has_none else 4
        return [*held[:1], *held[3:split], *held[1:2], *held[split:], *held[2:3]]
    if op.name in ops.MMAV5:
        # After two flags come the barriers, and then the predicate of each.
        start = next((at + 2 for at in held if op.operands[at].type == I1), len(held))
        count, odd = divmod(len(held[start:]), 2)
        pairs = (held[start + at :: count] for at in range(count))
        return held if odd else [*held[:start], *chain.from_iterable(pairs)]
    return held


def unpack_generic(op: Op, targets: Sequence[Block]) -> None:
    """Undo what generic syntax does to branches, function arguments and partitions."""
    if op.name == "cf.cond_br":
        sizes = op.attrs.get("operandSegmentSizes", ())
        if len(targets) != 2 or not (_is_tuple_of(sizes, int) and len(sizes) == 3):
            raise op.error("cf.cond_br needs two successors and operandSegmentSizes")
        split = 1 + sizes[1]
        groups = [op.operands[1:split], op.operands[split:]]
    elif op.name == "cf.br" and len(targets) != 1:
        raise op.error("cf.br needs one successor")
    else:
        groups = [list(op.operands) if op.name == "cf.br" else [] for _ in targets]
    op.successors = [Successor(*pair) for pair in zip(targets, groups, strict=True)]
    if op.name == "tt.func" and op.regions and op.regions[0].blocks:
        if not _is_tuple_of(op.attrs.get("arg_attrs", ()), dict):
            raise op.error("arg_attrs must be a list of dictionaries")
        for argument, attrs in zip(op.body.args, op.attrs.get("arg_attrs", ()), strict=False):
            argument.attrs = attrs
    if op.name == "ttg.warp_specialize" and len(op.regions) == 2:
        for holder in [inner for block in op.regions.pop().blocks for inner in block.ops]:
            for value in holder.operands:
                value.users[value.users.index(holder)] = op
            op.operands += holder.operands
            op.regions += holder.regions
            for region in holder.regions:
                region.op = op
