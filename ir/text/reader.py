"""Read what all ops share: results, attributes, regions and blocks."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ttsolve.ir.core import Block, Hole, Module, Op, Origin, Region, Value
from ttsolve.ir.literals import MAX_NESTING, unquote
from ttsolve.ir.locations import Locations
from ttsolve.ir.text import inherent
from ttsolve.ir.text.lexer import END, Tokens
from ttsolve.ir.text.names import UNNAMED
from ttsolve.ir.text.scopes import Scopes
from ttsolve.ir.text.templates import Draft
from ttsolve.ir.text.type_parser import TypeParser, is_type, listed
from ttsolve.ir.types import Type

MAX_RESULTS = 10_000

CANONICAL_NAMES = {
    "module": "builtin.module",
    "func": "tt.func",
    "func.func": "tt.func",
    "return": "tt.return",
    "func.return": "tt.return",
    "func.call": "tt.call",
}
_LOCATION = re.compile(r"(?<=[(\[ ])#loc\d*\b")
OP_NAME = re.compile(r"[A-Za-z_][\w$]*\.[\w$.]+")


Syntax = Callable[["Reader", Draft], Sequence[Type]]
"""Reads what follows an op's name, and gives the types of its results."""


class Reader:
    def __init__(self, tokens: Tokens, file: str, syntax_of: Callable[[str, bool], Syntax]) -> None:
        """`syntax_of` takes an op's name, and whether it is spelt in generic syntax."""
        self.tokens = tokens
        self.types = TypeParser()
        self.scopes = Scopes()
        self.aliases: dict[str, str] = {}
        self.origin = Origin(file, Locations(self.aliases), self.types.aliases)
        self._drafts: list[Draft] = []
        self._syntax_of = syntax_of

    def modules(self) -> list[Module]:
        outer = Op("builtin.module", self.origin, self.tokens.line or 1)
        region = Region(outer)
        outer.regions = [region]
        outer.template = ("module", Hole("attributes", "attributes"), Hole("region", 0))
        region.blocks.append(block := Block(region))
        self.scopes.enter(region)
        while self.tokens.peek() != END:
            if self.tokens.peek()[0] in "#!":
                self._alias()
            else:
                self._op(block)
        self.scopes.leave()
        for draft in self._drafts:  # only now has every operand its type
            draft.op.template = draft.template()
        notes = self._supply_locations()
        if any(op.name != "builtin.module" for op in block.ops):
            return [Module(outer, self.aliases, notes)]
        for op in block.ops:
            op.block = None
        return [Module(op, self.aliases, notes) for op in block.ops]

    def _supply_locations(self) -> tuple[str, ...]:
        """A paste often ends at the module's last brace, and Triton refuses what is undefined."""
        spelt = {token for token in self.tokens.texts if token.startswith("loc(")}
        missing = {name for token in spelt for name in _LOCATION.findall(token)} - {*self.aliases}
        if not missing:
            return ()
        defined = dict(self.aliases)
        self.aliases.clear()
        self.aliases |= dict.fromkeys(sorted(missing), "loc(unknown)") | defined
        return ("some `#loc` lines are missing, so lines of the IR stand for those of the Python",)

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
        if not (spelt.startswith('"') or spelt in CANONICAL_NAMES or OP_NAME.fullmatch(spelt)):
            raise tokens.expected("an operation")
        name = unquote(tokens.next())
        op = Op(CANONICAL_NAMES.get(name, name), self.origin, line, block=block)
        draft = Draft(op, tokens, len(names))
        result_types = self._syntax_of(op.name, spelt.startswith('"'))(self, draft)
        if inherent.needs_template(op, spelt.startswith('"')):
            draft.finish()
            self._drafts.append(draft)
        op.loc = self.location()
        if names and len(names) != len(result_types):
            raise op.error(f"{name} has {len(names)} results, but {len(result_types)} result types")
        names = names or [f"{UNNAMED}{start}#{index}" for index in range(len(result_types))]
        for index, (result_name, type_) in enumerate(zip(names, result_types, strict=True)):
            op.results.append(self.scopes.define(Value(result_name, type_, index, op)))
        inherent.normalise(op)
        block.ops.append(op)

    def _result_names(self) -> list[str]:
        if not self.tokens.peek().startswith("%"):
            return []
        return [name for group in listed(self.tokens, "=", self._result_group) for name in group]

    def _result_group(self, tokens: Tokens) -> list[str]:
        name = self.value_name()
        if not tokens.accept(":"):
            return [name]
        count = self.types.literal(tokens.next())
        if not (isinstance(count, int) and 0 < count <= MAX_RESULTS):
            raise tokens.error(f"expected a number of results from 1 to {MAX_RESULTS}")
        return [f"{name}#{index}" for index in range(count)]

    def value_name(self) -> str:
        if not self.tokens.peek().startswith("%"):
            raise self.tokens.expected("a %value")
        return self.tokens.next()

    def operand(self, draft: Draft) -> None:
        self.scopes.use(self.value_name(), draft.op)
        draft.operand()

    def location(self) -> str:
        return self.tokens.next() if self.tokens.peek().startswith("loc(") else ""

    def attributes(self, draft: Draft, keyword: str = "") -> None:
        """An optional attribute dictionary."""
        tokens, first = self.tokens, self.tokens.index
        if tokens.peek() != (keyword or "{"):
            return draft.may_hold_attributes(keyword)
        if keyword:
            tokens.next()
        self.dictionary(tokens, draft.op)
        draft.attributes(keyword, first)

    def dictionary(self, tokens: Tokens, holder: Op | Value) -> list[str]:
        def entry(tokens: Tokens) -> str:
            start = tokens.start
            name, value = self.types.entry(tokens)
            holder.attrs[name] = value
            holder.spelt_attrs[name] = tokens.text[start : tokens.previous_end]
            return name

        tokens.expect("{")
        return listed(tokens, "}", entry)

    def _argument(self, tokens: Tokens) -> Value:
        name = "" if is_type(tokens.peek()) else self.value_name()
        if name:
            tokens.expect(":")
        argument = Value(name, self.types.type(tokens))
        if tokens.peek() == "{":
            self.dictionary(tokens, argument)
        argument.loc = self.location()
        return argument

    def arguments(self) -> list[Value]:
        self.tokens.expect("(")
        return listed(self.tokens, ")", self._argument)

    def _bind(self, block: Block, arguments: Sequence[Value]) -> None:
        for value in arguments:
            value.block, value.index = block, len(block.args)
            block.args.append(self.scopes.define(value))

    def region(self, draft: Draft, arguments: Sequence[Value] | None = None) -> None:
        """`arguments` are the first block's, where the op's syntax binds them."""
        tokens, op, first = self.tokens, draft.op, self.tokens.index
        if self.scopes.depth >= MAX_NESTING:
            raise tokens.error(f"regions nest deeper than {MAX_NESTING} levels")
        tokens.expect("{")
        region = Region(op)
        self.scopes.enter(region)
        if arguments or not (tokens.peek() == "}" or tokens.peek().startswith("^")):
            region.blocks.append(Block(region))
            self._bind(region.blocks[0], arguments or ())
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
        draft.region(first, args_are_bound=arguments is not None)
        op.regions.append(region)

    def _block_header(self, region: Region) -> None:
        tokens = self.tokens
        block = self.scopes.block(tokens.next())
        region.blocks.append(block)
        if tokens.peek() == "(":
            self._bind(block, self.arguments())
        tokens.expect(":")

    def _ensure_yield(self, region: Region) -> None:
        if not region.blocks and not region.op.regions:
            region.blocks.append(Block(region))
        for block in region.blocks:
            if not block.ops or block.terminator.name != "scf.yield":
                block.ops.append(Op("scf.yield", self.origin, region.op.line, block=block))

    def target(self, op: Op) -> Block:
        if not self.tokens.peek().startswith("^"):
            raise self.tokens.expected("a ^block")
        return self.scopes.block(self.tokens.next(), op)
