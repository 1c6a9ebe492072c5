"""Generic syntax, and the custom syntax of the ops that bind values or branch."""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.ir.core import Op, Successor, Value
from ttsolve.ir.literals import unquote
from ttsolve.ir.text import inherent
from ttsolve.ir.text.lexer import Tokens
from ttsolve.ir.text.reader import Reader, Syntax
from ttsolve.ir.text.templates import Draft
from ttsolve.ir.text.type_parser import listed
from ttsolve.ir.types import INDEX, UNKNOWN, Type


def read_generic(reader: Reader, draft: Draft) -> Sequence[Type]:
    tokens, op = reader.tokens, draft.op
    tokens.expect("(")
    listed(tokens, ")", lambda _: reader.operand(draft))
    targets = listed(tokens, "]", lambda _: reader.target(op)) if tokens.accept("[") else []
    if tokens.peek().startswith("<{"):
        names = reader.dictionary(Tokens(tokens.next()[1:-1]), op)
        draft.last_token("properties", tuple(names))
    if tokens.accept("("):
        listed(tokens, ")", lambda _: reader.region(draft))
    reader.attributes(draft)
    tokens.expect(":")
    first = tokens.index
    signature = reader.types.function_type(tokens)
    draft.signature(first, signature)
    if len(signature.inputs) != len(op.operands):
        raise op.error(f"{len(op.operands)} operands, but {len(signature.inputs)} types")
    for value, type_ in zip(op.operands, signature.inputs, strict=True):
        if value.type not in (type_, UNKNOWN):
            raise op.error(f"{value.name} is used with another type than it has")
    draft.reorder(inherent.custom_order(op))
    inherent.unpack_generic(op, targets)
    return signature.results


def _module(reader: Reader, draft: Draft) -> Sequence[Type]:
    if reader.tokens.peek().startswith("@"):
        reader.tokens.next()
    reader.attributes(draft, "attributes")
    reader.region(draft)
    return ()


def _function(reader: Reader, draft: Draft) -> Sequence[Type]:
    tokens, op = reader.tokens, draft.op
    if tokens.peek() in ("public", "private", "nested"):
        op.attrs["sym_visibility"] = tokens.next()
        draft.since(tokens.index - 1, "word", "sym_visibility")
    if not tokens.peek().startswith("@"):
        raise tokens.expected("the function's @name")
    op.attrs["sym_name"] = unquote(tokens.next())
    draft.since(tokens.index - 1, "word", "sym_name")
    first, arguments = tokens.index, reader.arguments()
    draft.since(first, "arguments")
    first, returned = tokens.index, []
    if tokens.accept("->"):
        listing = tokens.peek() == "("
        returned = [v.type for v in reader.arguments()] if listing else [reader.types.type(tokens)]
    draft.since(first, "returned", tuple(returned))
    reader.attributes(draft, "attributes")
    if tokens.peek() == "{":
        reader.region(draft, arguments)
    return ()


def _assignments(reader: Reader, draft: Draft) -> list[str]:
    """`(%inner = %outer, ...)`: the outer values become operands."""

    def assignment(tokens: Tokens) -> str:
        name = reader.value_name()
        tokens.expect("=")
        reader.operand(draft)
        return name

    reader.tokens.expect("(")
    return listed(reader.tokens, ")", assignment)


def _typed(op: Op, names: list[str], types: Sequence[Type]) -> list[Value]:
    if len(names) != len(types):
        raise op.error(f"{op.name} carries {len(names)} values, but has {len(types)} types")
    return [Value(name, type_) for name, type_ in zip(names, types, strict=True)]


def _for(reader: Reader, draft: Draft) -> Sequence[Type]:
    tokens, op = reader.tokens, draft.op
    if tokens.accept("unsigned"):
        op.attrs["unsignedCmp"] = True
    counter = reader.value_name()
    for keyword in ("=", "to", "step"):
        tokens.expect(keyword)
        reader.operand(draft)
    carried = []
    if tokens.accept("iter_args"):
        names = _assignments(reader, draft)
        tokens.expect("->")
        carried = _typed(op, names, reader.types.types(tokens))
    counter_type = reader.types.type(tokens) if tokens.accept(":") else INDEX
    reader.region(draft, [Value(counter, counter_type), *carried])
    reader.attributes(draft)
    return [argument.type for argument in carried]


def _while(reader: Reader, draft: Draft) -> Sequence[Type]:
    tokens, op = reader.tokens, draft.op
    names = _assignments(reader, draft) if tokens.peek() == "(" else []
    tokens.expect(":")
    signature = reader.types.function_type(tokens)
    reader.region(draft, _typed(op, names, signature.inputs))
    tokens.expect("do")
    reader.region(draft)
    reader.attributes(draft, "attributes")
    return signature.results


def _warp_specialize(reader: Reader, draft: Draft) -> Sequence[Type]:
    tokens, op = reader.tokens, draft.op
    tokens.expect("(")
    listed(tokens, ")", lambda _: reader.operand(draft))
    reader.attributes(draft, "attributes")
    tokens.expect("default")
    reader.region(draft)
    warps = []
    while tokens.peek().startswith("partition"):
        tokens.next()
        arguments = reader.arguments()
        tokens.expect("num_warps")
        tokens.expect("(")
        warps.append(reader.types.literal(tokens.next()))
        tokens.expect(")")
        reader.region(draft, arguments)
    op.attrs["partitionNumWarps"] = tuple(warps)
    tokens.expect(":")
    return reader.types.function_type(tokens).results


def _branch(reader: Reader, draft: Draft) -> Sequence[Type]:
    tokens, op = reader.tokens, draft.op
    if op.name == "cf.cond_br":
        reader.operand(draft)
        tokens.expect(",")
        _successor(reader, draft)
        tokens.expect(",")
    _successor(reader, draft)
    reader.attributes(draft)
    return ()


def _successor(reader: Reader, draft: Draft) -> None:
    op = draft.op
    target, first = reader.target(op), len(op.operands)
    if reader.tokens.accept("("):
        listed(reader.tokens, ":", lambda _: reader.operand(draft))
        listed(reader.tokens, ")", reader.types.type)
    op.successors.append(Successor(target, op.operands[first:]))


SYNTAXES: dict[str, Syntax] = {
    "builtin.module": _module,
    "tt.func": _function,
    "scf.for": _for,
    "scf.while": _while,
    "ttg.warp_specialize": _warp_specialize,
    "cf.br": _branch,
    "cf.cond_br": _branch,
}
