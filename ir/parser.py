"""Parse the text of TTIR or TTGIR into modules.

Ops that bind values or branch have a parser of their own. All other custom syntax is read by one
rule: `%names` are operands, `{...}` is a dictionary or a region, and types follow `:` or `->`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ttsolve.ir import inherent, ops, signatures
from ttsolve.ir.attributes import Attribute
from ttsolve.ir.core import AttrSlot, Block, Module, Op, Origin, Region, Successor
from ttsolve.ir.errors import InputError
from ttsolve.ir.lexer import END, MAX_NESTING, Tokens
from ttsolve.ir.locations import Locations
from ttsolve.ir.scopes import Scopes
from ttsolve.ir.type_parser import TypeParser, is_type, listed, unquote
from ttsolve.ir.types import INDEX, Type
from ttsolve.ir.verify import verify

MAX_RESULTS = 10_000

_CANONICAL_NAMES = {
    "module": "builtin.module",
    "func": "tt.func",
    "func.func": "tt.func",
    "return": "tt.return",
    "func.return": "tt.return",
    "func.call": "tt.call",
}
_OP_NAME = re.compile(r"[A-Za-z_][\w$]*\.[\w$.]+")
_ATTRS_COME_FIRST = ("arith.constant", "scf.yield", "tt.return", "ub.poison")
_ATTRS_COME_LAST = ("scf.if", "llvm.intr.assume", "builtin.unrealized_conversion_cast")


@dataclass
class _Argument:
    name: str
    type: Type
    attrs: dict[str, Attribute] = field(default_factory=dict)
    loc: str = ""


@dataclass
class _Draft:
    """An op being read. `cut` is where the text that `spelling` lacks so far begins."""

    op: Op
    result_count: int
    cut: int
    has_slot: bool = False


def parse_modules(text: str, file: str = "<string>", first_line: int = 1) -> list[Module]:
    """The modules of a text that has no `// -----` in it."""
    try:
        tokens = Tokens(text, first_line)
    except InputError as error:
        raise error.at(file) from None
    try:
        modules = _Parser(tokens, file).modules()
    except InputError as error:
        raise error.at(file, tokens.line) from None
    for module in modules:
        verify(module.op)
    return modules


def parse_module(text: str, file: str = "<string>") -> Module:
    """The module of a text that holds exactly one."""
    modules = parse_modules(text, file)
    if len(modules) != 1:
        raise InputError(f"expected one module, found {len(modules)}", file)
    return modules[0]


class _Parser:
    def __init__(self, tokens: Tokens, file: str) -> None:
        self.tokens = tokens
        self.types = TypeParser()
        self.scopes = Scopes()
        self.aliases: dict[str, str] = {}
        self.origin = Origin(file, Locations(self.aliases))
        self.forms: dict[str, Callable[[_Draft], Sequence[Type]]] = {
            "builtin.module": self._module,
            "tt.func": self._function,
            "scf.for": self._for,
            "scf.while": self._while,
            "ttg.warp_specialize": self._warp_specialize,
            "cf.br": self._branch,
            "cf.cond_br": self._branch,
        }

    def modules(self) -> list[Module]:
        outer = Op("builtin.module", self.origin, self.tokens.line or 1)
        region = Region(outer)
        outer.regions, outer.spelling = [region], ["module", AttrSlot("attributes"), region]
        region.blocks.append(block := Block(region))
        self.scopes.enter(region)
        while self.tokens.peek() != END:
            if self.tokens.peek()[0] in "#!":
                self._alias()
            else:
                self._op(block)
        self.scopes.leave()
        if any(op.name != "builtin.module" for op in block.ops):
            return [Module(outer, self.aliases)]
        for op in block.ops:
            op.block = None
        return [Module(op, self.aliases) for op in block.ops]

    def _alias(self) -> None:
        tokens = self.tokens
        name = tokens.next()
        tokens.expect("=")
        start = tokens.start
        if tokens.peek().startswith("loc("):
            self.aliases[name] = tokens.next()
            return
        self.types.attribute(tokens)
        self.aliases[name] = tokens.text[start : tokens.previous_end]
        self.types.define(name, self.aliases[name])

    def _op(self, block: Block) -> None:
        tokens = self.tokens
        line, start = tokens.line or 1, tokens.start
        names = self._result_names()
        spelt = tokens.peek()
        if not (spelt.startswith('"') or spelt in _CANONICAL_NAMES or _OP_NAME.fullmatch(spelt)):
            raise tokens.expected("an operation")
        name = unquote(tokens.next())
        op = Op(_CANONICAL_NAMES.get(name, name), self.origin, line, block=block)
        draft = _Draft(op, len(names), start)
        form = self._generic if spelt.startswith('"') else self.forms.get(op.name, self._custom)
        result_types = form(draft)
        self._slot(draft)
        op.loc = self._location()
        self._spell(draft)
        if names and len(names) != len(result_types):
            raise op.error(f"{name} has {len(names)} results, but {len(result_types)} result types")
        names = names or [f"%unnamed.{start}#{index}" for index in range(len(result_types))]
        for index, (result_name, type_) in enumerate(zip(names, result_types, strict=True)):
            result = self.scopes.define(result_name, type_)
            result.op, result.index = op, index
            op.results.append(result)
        inherent.normalise(op)
        block.ops.append(op)

    def _result_names(self) -> list[str]:
        if not self.tokens.peek().startswith("%"):
            return []
        return [name for group in listed(self.tokens, "=", self._result_group) for name in group]

    def _result_group(self, tokens: Tokens) -> list[str]:
        name = self._value_name()
        if not tokens.accept(":"):
            return [name]
        count = self.types.literal(tokens.next())
        if not (isinstance(count, int) and 0 < count <= MAX_RESULTS):
            raise tokens.error(f"expected a number of results from 1 to {MAX_RESULTS}")
        return [f"{name}#{index}" for index in range(count)]

    def _value_name(self) -> str:
        if not self.tokens.peek().startswith("%"):
            raise self.tokens.expected("a %value")
        return self.tokens.next()

    def _operand(self, op: Op) -> None:
        self.scopes.use(self._value_name(), op)

    def _location(self) -> str:
        return self.tokens.next() if self.tokens.peek().startswith("loc(") else ""

    def _spell(self, draft: _Draft) -> None:
        """Add the text up to the last token read to the op's spelling."""
        end = self.tokens.previous_end
        if end > draft.cut:
            draft.op.spelling.append(self.tokens.text[draft.cut : end])
            draft.cut = end

    def _slot(self, draft: _Draft, keyword: str = "") -> None:
        """If no dictionary was seen, mark this as the place for one."""
        if not draft.has_slot:
            self._spell(draft)
            draft.op.spelling.append(AttrSlot(keyword))
            draft.has_slot = True

    def _attributes(self, draft: _Draft, keyword: str = "") -> None:
        """An optional attribute dictionary."""
        tokens, op = self.tokens, draft.op
        if tokens.peek() != (keyword or "{"):
            return self._slot(draft, keyword)
        self._spell(draft)
        op.spelling = [piece for piece in op.spelling if not isinstance(piece, AttrSlot)]
        draft.has_slot = False
        self._slot(draft, keyword)
        if keyword:
            tokens.next()
        tokens.expect("{")

        def entry(tokens: Tokens) -> None:
            start = tokens.start
            name, value = self.types.entry(tokens)
            op.attrs[name] = value
            op.spelt_attrs[name] = tokens.text[start : tokens.previous_end]

        listed(tokens, "}", entry)
        draft.cut = tokens.previous_end

    def _argument(self, tokens: Tokens) -> _Argument:
        name = "" if is_type(tokens.peek()) else self._value_name()
        if name:
            tokens.expect(":")
        argument = _Argument(name, self.types.type(tokens))
        if tokens.peek() == "{":
            argument.attrs = self.types.dictionary(tokens)
        argument.loc = self._location()
        return argument

    def _arguments(self) -> list[_Argument]:
        self.tokens.expect("(")
        return listed(self.tokens, ")", self._argument)

    def _bind(self, block: Block, arguments: Sequence[_Argument]) -> None:
        for argument in arguments:
            value = self.scopes.define(argument.name, argument.type)
            value.block, value.index = block, len(block.args)
            value.attrs, value.loc = argument.attrs, argument.loc
            block.args.append(value)

    def _region(self, draft: _Draft, arguments: Sequence[_Argument] = ()) -> None:
        tokens, op = self.tokens, draft.op
        if self.scopes.depth >= MAX_NESTING:
            raise tokens.error(f"regions nest deeper than {MAX_NESTING} levels")
        self._spell(draft)
        tokens.expect("{")
        region = Region(op)
        self.scopes.enter(region)
        if arguments or not (tokens.peek() == "}" or tokens.peek().startswith("^")):
            region.blocks.append(Block(region))
            self._bind(region.blocks[0], arguments)
        while not tokens.accept("}"):
            if tokens.peek().startswith("^"):
                self._block_header(region)
            elif tokens.peek() == END:
                raise tokens.error(f"the text ends inside the {op.name} of line {op.line}")
            else:
                self._op(region.blocks[-1])
        self.scopes.leave()
        if op.name in ("scf.for", "scf.if"):
            self._ensure_yield(region)
        op.regions.append(region)
        op.spelling.append(region)
        draft.cut = tokens.previous_end

    def _block_header(self, region: Region) -> None:
        tokens = self.tokens
        start = tokens.start
        block = self.scopes.block(tokens.next())
        if block.spelling:
            raise tokens.error(f"the block {block.label} is defined twice")
        region.blocks.append(block)
        if tokens.peek() == "(":
            self._bind(block, self._arguments())
        tokens.expect(":")
        block.spelling = tokens.text[start : tokens.previous_end]

    def _ensure_yield(self, region: Region) -> None:
        if not region.blocks and not region.op.regions:
            region.blocks.append(Block(region))
        for block in region.blocks:
            if not block.ops or block.terminator.name != "scf.yield":
                block.ops.append(Op("scf.yield", self.origin, region.op.line, block=block))

    def _generic(self, draft: _Draft) -> Sequence[Type]:
        tokens, op = self.tokens, draft.op
        tokens.expect("(")
        listed(tokens, ")", lambda _: self._operand(op))
        targets = listed(tokens, "]", lambda _: self._target(op)) if tokens.accept("[") else []
        if tokens.peek().startswith("<{"):
            op.attrs.update(self.types.dictionary(Tokens(tokens.next()[1:-1])))
        if tokens.accept("("):
            listed(tokens, ")", lambda _: self._region(draft))
        self._attributes(draft)
        tokens.expect(":")
        signature = self.types.function_type(tokens)
        if len(signature.inputs) != len(op.operands):
            raise op.error(f"{len(op.operands)} operands, but {len(signature.inputs)} types")
        inherent.unpack_generic(op, targets)
        return signature.results

    def _target(self, op: Op) -> Block:
        if not self.tokens.peek().startswith("^"):
            raise self.tokens.expected("a ^block")
        return self.scopes.block(self.tokens.next(), op)

    def _module(self, draft: _Draft) -> Sequence[Type]:
        if self.tokens.peek().startswith("@"):
            self.tokens.next()
        self._attributes(draft, "attributes")
        self._region(draft)
        return ()

    def _function(self, draft: _Draft) -> Sequence[Type]:
        tokens, op = self.tokens, draft.op
        if tokens.peek() in ("public", "private", "nested"):
            op.attrs["sym_visibility"] = tokens.next()
        if not tokens.peek().startswith("@"):
            raise tokens.expected("the function's @name")
        op.attrs["sym_name"] = unquote(tokens.next())
        arguments = self._arguments()
        if tokens.accept("->"):
            if tokens.peek() == "(":
                self._arguments()
            else:
                self.types.type(tokens)
        self._attributes(draft, "attributes")
        if tokens.peek() == "{":
            self._region(draft, arguments)
        return ()

    def _assignments(self, op: Op) -> list[str]:
        """`(%inner = %outer, ...)`: the outer values become operands."""

        def assignment(tokens: Tokens) -> str:
            name = self._value_name()
            tokens.expect("=")
            self._operand(op)
            return name

        self.tokens.expect("(")
        return listed(self.tokens, ")", assignment)

    def _typed(self, op: Op, names: list[str], types: Sequence[Type]) -> list[_Argument]:
        if len(names) != len(types):
            raise op.error(f"{op.name} carries {len(names)} values, but has {len(types)} types")
        return [_Argument(name, type_) for name, type_ in zip(names, types, strict=True)]

    def _for(self, draft: _Draft) -> Sequence[Type]:
        tokens, op = self.tokens, draft.op
        if tokens.accept("unsigned"):
            op.attrs["unsignedCmp"] = True
        counter = self._value_name()
        for keyword in ("=", "to", "step"):
            tokens.expect(keyword)
            self._operand(op)
        carried = []
        if tokens.accept("iter_args"):
            names = self._assignments(op)
            tokens.expect("->")
            carried = self._typed(op, names, self.types.types(tokens))
        counter_type = self.types.type(tokens) if tokens.accept(":") else INDEX
        self._region(draft, [_Argument(counter, counter_type), *carried])
        self._attributes(draft)
        return [argument.type for argument in carried]

    def _while(self, draft: _Draft) -> Sequence[Type]:
        tokens, op = self.tokens, draft.op
        names = self._assignments(op) if tokens.peek() == "(" else []
        tokens.expect(":")
        signature = self.types.function_type(tokens)
        self._region(draft, self._typed(op, names, signature.inputs))
        tokens.expect("do")
        self._region(draft)
        self._attributes(draft, "attributes")
        return signature.results

    def _warp_specialize(self, draft: _Draft) -> Sequence[Type]:
        tokens, op = self.tokens, draft.op
        tokens.expect("(")
        listed(tokens, ")", lambda _: self._operand(op))
        self._attributes(draft, "attributes")
        tokens.expect("default")
        self._region(draft)
        warps = []
        while tokens.peek().startswith("partition"):
            tokens.next()
            arguments = self._arguments()
            tokens.expect("num_warps")
            tokens.expect("(")
            warps.append(self.types.literal(tokens.next()))
            tokens.expect(")")
            self._region(draft, arguments)
        op.attrs["partitionNumWarps"] = tuple(warps)
        tokens.expect(":")
        return self.types.function_type(tokens).results

    def _branch(self, draft: _Draft) -> Sequence[Type]:
        tokens, op = self.tokens, draft.op
        if op.name == "cf.cond_br":
            self._operand(op)
            tokens.expect(",")
            self._successor(op)
            tokens.expect(",")
        self._successor(op)
        self._attributes(draft)
        return ()

    def _successor(self, op: Op) -> None:
        target, first = self._target(op), len(op.operands)
        if self.tokens.accept("("):
            listed(self.tokens, ":", lambda _: self._operand(op))
            listed(self.tokens, ")", self.types.type)
        op.successors.append(Successor(target, op.operands[first:]))

    def _custom(self, draft: _Draft) -> Sequence[Type]:
        tokens, op = self.tokens, draft.op
        words: list[Attribute] = []
        before: list[Type] = []
        after: list[Type] = []
        side: list[Type] | None = None
        depth = 0
        if op.name in _ATTRS_COME_FIRST:
            self._slot(draft)
        while depth or not self._at_end_of_op():
            token = tokens.peek()
            if token == "{":
                (self._region if self._at_region(op) else self._attributes)(draft)
                continue
            if token == ":" and not depth and op.name not in _ATTRS_COME_LAST:
                self._slot(draft)
            tokens.next()
            if token[0] == "%":
                self.scopes.use(token, op)
            elif token in ("(", "[", ")", "]"):
                depth += 1 if token in "([" else -1
                if depth < 0:
                    raise op.error(f"'{token}' closes nothing")
            elif token == ":" and side is None and not depth:
                side = before
            elif token == "->" or (token == "to" and side is before):
                side = after
            elif side is not None and token[0] == "<":
                prefix = signatures.elided_prefix(op.name, len(side), token)
                side.append(self.types.spelt_type(prefix + token))
            elif side is not None and is_type(token):
                side.append(self.types.spelt_type(token))
            elif (
                side is not None and token not in (",", "*", ":", "else") and ops.is_known(op.name)
            ):
                raise op.error(f"expected a type, found '{token[:40]}'")
            elif tokens.accept("="):
                op.attrs[token] = tokens.next()
            elif token[0] not in ",*:^=?|" and token not in ("+", "-"):
                words.append(self.types.literal(token))
        inherent.name_bare_words(op, words)
        count = draft.result_count or signatures.unnamed_results(op, after)
        return signatures.result_types(op, count, before, after) if count else ()

    def _at_region(self, op: Op) -> bool:
        first, second = self.tokens.peek(1), self.tokens.peek(2)
        if first == "}":
            return op.name == "scf.if"
        if first[:1] in ("%", "^"):
            return True
        return ops.is_known(first) if second == "}" else second not in ("=", ",")

    def _at_end_of_op(self) -> bool:
        """Custom syntax has no terminator: an op ends where the next thing begins."""
        tokens = self.tokens
        token = tokens.peek()
        if token in (END, "}") or token.startswith("loc("):
            return True
        if token[0] == "%":
            return tokens.peek(-1) != "," and self._at_result_names()
        if token[0] == '"':
            return tokens.peek(1) == "("
        if token[0] == "^" or token in _CANONICAL_NAMES:
            return tokens.begins_line()
        return bool(_OP_NAME.fullmatch(token))

    def _at_result_names(self) -> bool:
        peek, ahead = self.tokens.peek, 0
        while peek(ahead).startswith("%"):
            ahead += 3 if peek(ahead + 1) == ":" else 1
            if peek(ahead) != ",":
                return peek(ahead) == "="
            ahead += 1
        return False
