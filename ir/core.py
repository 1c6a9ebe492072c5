"""The tree of a module: ops hold regions, regions hold blocks, blocks hold ops.

Custom and generic syntax give the same tree. `ir.rewrite` changes it and keeps its links right.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ttsolve.ir.attributes import Attribute
from ttsolve.ir.errors import InputError
from ttsolve.ir.literals import Typed, entry
from ttsolve.ir.locations import Locations, Source
from ttsolve.ir.types import Type


class _Attributed:
    __slots__ = ()
    attrs: dict[str, Attribute]
    spelt_attrs: dict[str, str]
    """The entries of the printed dictionary, which keep the widths that `attrs` lacks."""

    def set_attr(self, name: str, value: Attribute) -> None:
        """`None` removes it. Numbers are `i32` or `f32` unless `Typed`; see also `UNIT`."""
        if value is None:
            self.attrs.pop(name, None)
            self.spelt_attrs.pop(name, None)
        else:
            self.attrs[name] = value.value if isinstance(value, Typed) else value
            entries = sorted({**self.spelt_attrs, name: entry(name, value)}.items())
            self.spelt_attrs.clear()
            self.spelt_attrs.update(entries)


@dataclass(eq=False, repr=False, slots=True)
class Value(_Attributed):
    """A result of `op`, or an argument of `block`."""

    name: str
    type: Type
    index: int = 0
    op: Op | None = None
    block: Block | None = None
    users: list[Op] = field(default_factory=list)
    """One entry for each use, in the order in which they were read or made."""
    attrs: dict[str, Attribute] = field(default_factory=dict)
    """Those of a function's argument, such as `tt.divisibility`."""
    loc: str = ""
    spelt_attrs: dict[str, str] = field(default_factory=dict)

    @property
    def home(self) -> Block:
        """The block that defines this value."""
        block = self.op.block if self.op else self.block
        assert block
        return block

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Successor:
    block: Block
    args: list[Value]


class Hole(NamedTuple):
    """A place in an op's template, which the printer fills from the op as it is by then."""

    kind: str
    key: Any = ""
    """Which operand, result, region or attribute; before a dictionary, its keyword."""
    as_read: str = ""


@dataclass(frozen=True, slots=True)
class Origin:
    """What the ops of one text share."""

    file: str
    locations: Locations
    expanded_aliases: Mapping[str, str]


@dataclass(eq=False, repr=False, slots=True)
class Op(_Attributed):
    """One operation.

    `operands` are in the order of the text and include those passed to successors. `attrs` also
    has what custom syntax spells without a name: see `ir.inherent`. `scf.for`, `scf.if` and
    `scf.while` always end in a terminator. `ttg.warp_specialize` has its default region first and
    then one region for each partition, whose arguments are the op's operands.
    """

    name: str
    origin: Origin
    line: int
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attrs: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Successor] = field(default_factory=list)
    block: Block | None = None
    loc: str = ""
    template: tuple[str | Hole, ...] = ()
    """The syntax that it was read in. Empty where the printer needs none."""
    spelt_attrs: dict[str, str] = field(default_factory=dict)

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def body(self) -> Block:
        return self.regions[0].blocks[0]

    @property
    def parent(self) -> Op | None:
        return self.block.region.op if self.block else None

    @property
    def users(self) -> list[Op]:
        return [user for result in self.results for user in result.users]

    @property
    def source(self) -> Source:
        """The Python line; without one, this op's line in the IR file."""
        return self.origin.locations.source(self.loc) or Source(self.origin.file, self.line)

    @property
    def function(self) -> Op:
        return next(op for op in self.ancestors() if op.name == "tt.func")

    def ancestors(self) -> Iterator[Op]:
        """The enclosing ops, innermost first."""
        op = self.parent
        while op:
            yield op
            op = op.parent

    def nearest(self, *names: str) -> Op | None:
        """The innermost enclosing op with one of these names."""
        return next((outer for outer in self.ancestors() if outer.name in names), None)

    def inherited(self, name: str, default: Attribute = None) -> Attribute:
        """An attribute of this op or the nearest one around it, such as `ttg.target`."""
        holders = (op for op in (self, *self.ancestors()) if name in op.attrs)
        return next((op.attrs[name] for op in holders), default)

    @property
    def num_ctas(self) -> int:
        """The blocks of a cluster."""
        return int(self.inherited("ttg.num-ctas", 1))

    @property
    def num_warps(self) -> int:
        """The warps that run this op: its partition's, or else its module's."""
        for op in (self, *self.ancestors()):
            if op.block and op.parent and op.parent.name == "ttg.warp_specialize":
                position = op.parent.regions.index(op.block.region)
                if position:
                    return int(op.parent.attrs["partitionNumWarps"][position - 1])
        return int(self.inherited("ttg.num-warps", 4))

    def children(self) -> Iterator[Op]:
        return (op for region in self.regions for block in region.blocks for op in block.ops)

    def walk(self) -> Iterator[Op]:
        """This op and all inside it, in the order of the text."""
        pending = [self]
        while pending:
            op = pending.pop()
            yield op
            if op.regions:
                pending.extend(reversed(list(op.children())))

    def walk_post_order(self) -> Iterator[Op]:
        """As `walk`, but an op comes after those inside it, as in MLIR's default walk."""
        for child in self.children():
            yield from child.walk_post_order()
        yield self

    def values_inside(self) -> Iterator[Value]:
        """The results and block arguments of this op and of all inside it."""
        for op in self.walk():
            yield from op.results
            yield from (arg for one in op.regions for block in one.blocks for arg in block.args)

    def error(self, cause: str) -> InputError:
        source = self.origin.locations.source(self.loc)
        cause += f" (from {source})" if source else ""
        return InputError(cause, self.origin.file, self.line)

    def __repr__(self) -> str:
        return f"<{self.name} at line {self.line}>"


@dataclass(eq=False, repr=False, slots=True)
class Block:
    region: Region
    label: str = ""
    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    @property
    def terminator(self) -> Op:
        return self.ops[-1]

    def enclosing(self, op: Op) -> Op | None:
        """The op of this block that is `op` or holds it."""
        if op.block is self:
            return op
        return next((outer for outer in op.ancestors() if outer.block is self), None)


@dataclass(eq=False, repr=False, slots=True)
class Region:
    op: Op
    blocks: list[Block] = field(default_factory=list)


@dataclass(frozen=True)
class Function:
    op: Op

    @property
    def name(self) -> str:
        return str(self.op.attrs["sym_name"])

    @property
    def is_public(self) -> bool:
        return bool(self.op.attrs.get("sym_visibility", "public") == "public")

    @property
    def blocks(self) -> list[Block]:
        return self.op.regions[0].blocks

    @property
    def args(self) -> list[Value]:
        return self.op.body.args

    def walk(self) -> Iterator[Op]:
        """The ops of the body, in the order of the text."""
        return (op for child in self.op.children() for op in child.walk())

    def callee(self, call: Op) -> Function | None:
        """The function that a `tt.call` names; `None` if it is only declared."""
        siblings = self.op.block.ops if self.op.block else []
        named = (op for op in siblings if op.attrs.get("sym_name") == call.attrs["callee"])
        return next((Function(op) for op in named if _is_defined_function(op)), None)

    def called(self) -> list[Function]:
        """The functions that it calls, directly or not."""
        found = [self]
        for function in found:
            for call in (op for op in function.walk() if op.name == "tt.call"):
                if (callee := function.callee(call)) and all(callee.op is not x.op for x in found):
                    found.append(callee)
        return found[1:]


@dataclass(eq=False)
class Module:
    """A top-level module with the aliases that its text needs."""

    op: Op
    aliases: dict[str, str]
    notes: tuple[str, ...] = ()
    """What the reader had to leave out or make up."""
    remarks: Mapping[int, list[str]] = field(default_factory=dict)
    """In a lit test, what `expected-remark` comments say of each line."""

    @property
    def file(self) -> str:
        return self.op.origin.file

    @property
    def attrs(self) -> dict[str, Attribute]:
        return self.op.attrs

    @property
    def functions(self) -> list[Function]:
        """Those with a body, in nested modules too."""
        return [Function(op) for op in self.op.walk() if _is_defined_function(op)]

    def function(self, name: str) -> Function:
        return next(each for each in self.functions if each.name == name)


def _is_defined_function(op: Op) -> bool:
    return op.name == "tt.func" and bool(op.regions and op.regions[0].blocks)
