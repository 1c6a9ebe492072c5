"""Create, clone and move ops at an insertion point."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

from ttsolve.ir import ops
from ttsolve.ir.attributes import Attribute
from ttsolve.ir.core import Block, Op, Region, Successor, Value
from ttsolve.ir.rewrite import edits
from ttsolve.ir.text.inherent import custom_order
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.types import Type

Attributes = Mapping[str, Attribute]
_Self = TypeVar("_Self", bound="Builder")


def add_region(op: Op, argument_types: Sequence[Type] = ()) -> Block:
    """A further region, and its first block."""
    op.regions.append(Region(op))
    return add_block(op.regions[-1], argument_types)


def add_block(region: Region, argument_types: Sequence[Type] = ()) -> Block:
    taken = {block.label for block in region.blocks}
    free = (label for number in count(len(taken)) if (label := f"^bb{number}") not in taken)
    block = Block(region, next(free) if region.blocks else "")
    region.blocks.append(block)
    for type_ in argument_types:
        edits.add_argument(block, type_)
    return block


@dataclass
class Builder:
    """Puts ops into `block` before `following`, or else last, but before a terminator."""

    block: Block
    following: Op | None
    located_as: Op
    """New ops take their location from this one. Clones keep their own."""

    @classmethod
    def before(cls: type[_Self], op: Op) -> _Self:
        assert op.block
        return cls(op.block, op, op)

    @classmethod
    def after(cls: type[_Self], op: Op) -> _Self:
        assert op.block
        return cls(op.block, next(iter(op.block.ops[op.block.ops.index(op) + 1 :]), None), op)

    @classmethod
    def at_end(cls: type[_Self], block: Block) -> _Self:
        return cls(block, None, block.region.op)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Build at the end of another block for a while."""
        outside = self.block, self.following
        self.block, self.following = block, None
        try:
            yield block
        finally:
            self.block, self.following = outside

    def move(self, op: Op) -> Op:
        """Take an op from where it is to the insertion point."""
        if op is self.following:
            self.following = self.after(op).following
            return op
        if op is self.block.region.op or op in self.block.region.op.ancestors():
            raise ValueError(f"cannot move {op} into itself")
        edits.detach(op)
        held = self.block.ops
        ended = bool(held) and held[-1].name in ops.TERMINATORS
        held.insert(held.index(self.following) if self.following else len(held) - ended, op)
        op.block = self.block
        return op

    def create(
        self,
        name: str,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] = (),
        attrs: Attributes | None = None,
        successors: Sequence[Block] = (),
    ) -> Op:
        """An op as generic syntax has it. A branch's last operands go to its successors."""
        at = self.located_as
        op = Op(name, at.origin, at.line, list(operands), loc=at.loc)
        for key, value in (attrs or {}).items():
            op.set_attr(key, value)
        if custom_order(op) != list(range(len(operands))):
            raise ValueError(f"{name} spells its operands in an order of its own: use `spell`")
        op.operands, op.successors = [], [Successor(block, []) for block in successors]
        edits.link(op, operands)
        for type_ in result_types:
            edits.add_result(op, type_)
        return self.move(op)

    def spell(self, text: str, *operands: Value, attrs: Attributes | None = None) -> Op:
        """An op in custom syntax, in which `%0`, `%1` and so on are `operands`.

        That syntax changes less between versions than generic syntax does. The op is checked as
        if it were read from a file, and cannot be a terminator.
        """
        arguments = ", ".join(f"%{at}: {value.type}" for at, value in enumerate(operands))
        holder = parse_module(f"tt.func @f({arguments}) {{ {text}\ntt.return }}").functions[0]
        spelt, _ = holder.op.body.ops
        op = self.clone(spelt, dict(zip(holder.args, operands, strict=True)))
        at = self.located_as
        for inner in op.walk():
            inner.origin, inner.line, inner.loc = at.origin, at.line, at.loc
        for key, value in (attrs or {}).items():
            op.set_attr(key, value)
        return op

    def clone(self, op: Op, mapping: dict[Value, Value] | None = None) -> Op:
        """A copy that uses the mapped values. `mapping` gains those that the copy defines."""
        return self.move(clone(op, mapping))


def clone(root: Op, mapping: dict[Value, Value] | None = None) -> Op:
    """As `Builder.clone`, but in no block. Its locations may name aliases of the same text."""
    values = {} if mapping is None else mapping
    blocks: dict[Block, Block] = {}
    copies: dict[Op, Op] = {}

    def copy_value(value: Value, op: Op | None, block: Block | None) -> Value:
        attrs, spelt = dict(value.attrs), dict(value.spelt_attrs)
        values[value] = replace(value, op=op, block=block, users=[], attrs=attrs, spelt_attrs=spelt)
        return values[value]

    def copy_op(op: Op, home: Block | None) -> Op:
        new = copies[op] = Op(op.name, op.origin, op.line, block=home, loc=op.loc)
        new.attrs, new.spelt_attrs, new.template = dict(op.attrs), dict(op.spelt_attrs), op.template
        new.results = [copy_value(value, new, None) for value in op.results]
        for region in op.regions:
            new.regions.append(Region(new))
            for old in region.blocks:
                block = blocks[old] = Block(new.regions[-1], old.label)
                block.args = [copy_value(value, None, block) for value in old.args]
                block.ops = [copy_op(inner, block) for inner in old.ops]
                new.regions[-1].blocks.append(block)
        return new

    copy_op(root, None)
    # Last, since a block may use what a later one defines.
    for op, new in copies.items():
        new.successors = [Successor(blocks.get(to.block, to.block), []) for to in op.successors]
        edits.link(new, [values.get(value, value) for value in op.operands])
    return copies[root]
