"""Read the custom syntax of any op by one rule.

`%names` are operands, `{...}` is a dictionary or a region, and types follow `:` or `->`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.ir import ops
from ttsolve.ir.core import Op
from ttsolve.ir.text import inherent, signatures
from ttsolve.ir.text.lexer import END
from ttsolve.ir.text.reader import CANONICAL_NAMES, OP_NAME, Reader
from ttsolve.ir.text.templates import Draft
from ttsolve.ir.text.type_parser import is_type
from ttsolve.ir.types import Type

_ATTRS_COME_FIRST = ("arith.constant", "scf.yield", "tt.return", "ub.poison")
_ATTRS_COME_LAST = ("scf.if", "llvm.intr.assume", "builtin.unrealized_conversion_cast")


def read_custom(reader: Reader, draft: Draft) -> Sequence[Type]:
    tokens, op = reader.tokens, draft.op
    before: list[Type] = []
    after: list[Type] = []
    side: list[Type] | None = None
    depth = words = 0
    if op.name in _ATTRS_COME_FIRST:
        draft.may_hold_attributes()
    while depth or not _at_end_of_op(reader):
        token = tokens.peek()
        if token == "{":
            (reader.region if _at_region(reader, op) else reader.attributes)(draft)
            continue
        if token == ":" and not depth and op.name not in _ATTRS_COME_LAST:
            draft.may_hold_attributes()
        tokens.next()
        if token[0] == "%":
            reader.scopes.use(token, op)
            draft.operand()
        elif token in ("(", "[", ")", "]"):
            depth += 1 if token in "([" else -1
            if depth < 0:
                raise op.error(f"'{token}' closes nothing")
        elif token == ":" and side is None and not depth:
            side = before
        elif token == "->" or (token == "to" and side is before):
            side = after
        elif side is not None and (token[0] == "<" or is_type(token)):
            prefix = signatures.elided_prefix(op.name, len(side), token) if token[0] == "<" else ""
            side.append(reader.types.spelt_type(prefix + token))
            draft.last_token("result type" if side is after else "operand type", side[-1])
        elif side is not None and token not in (",", "*", ":", "else") and ops.is_known(op.name):
            raise op.error(f"expected a type, found '{token[:40]}'")
        elif tokens.accept("="):
            if tokens.peek()[:1] not in "[(%":
                op.attrs[token] = tokens.next()
                draft.word(token, length=3)
        elif token[0] not in ",*:^=?|" and token not in ("+", "-"):
            if name := inherent.name_bare_word(op, reader.types.literal(token), not words):
                draft.word(name)
            words += 1
    count = draft.result_count or signatures.unnamed_results(op, after)
    return signatures.result_types(op, count, before, after) if count else ()


def _at_region(reader: Reader, op: Op) -> bool:
    first, second = reader.tokens.peek(1), reader.tokens.peek(2)
    if first == "}":
        return op.name == "scf.if"
    if first[:1] in ("%", "^"):
        return True
    return ops.is_known(first) if second == "}" else second not in ("=", ",")


def _at_end_of_op(reader: Reader) -> bool:
    """Custom syntax has no terminator: an op ends where the next thing begins."""
    tokens = reader.tokens
    token = tokens.peek()
    if token[:1] == "%":
        return tokens.peek(-1) != "," and _at_result_names(reader)
    if token in (",", ":", "->"):  # the commonest, to save time
        return False
    if token in (END, "}") or token.startswith("loc("):
        return True
    if token[0] == '"':
        return tokens.peek(1) == "("
    if token[0] == "^" or token in CANONICAL_NAMES:
        return tokens.begins_line()
    return bool(OP_NAME.fullmatch(token))


def _at_result_names(reader: Reader) -> bool:
    peek, ahead = reader.tokens.peek, 0
    while peek(ahead).startswith("%"):
        ahead += 3 if peek(ahead + 1) == ":" else 1
        if peek(ahead) != ",":
            return peek(ahead) == "="
        ahead += 1
    return False
