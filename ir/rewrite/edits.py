"""Change ops that exist, and keep the lists of users right.

Misuse that would leave the IR broken is a bug in the caller, and raises `ValueError`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ttsolve.ir.core import Block, Hole, Op, Successor, Value
from ttsolve.ir.types import Type

NEW_NAME = "%v"

# These spell only lists of values and types, so they can be printed with no template.
_ANY_COUNT = frozenset(
    "scf.yield scf.condition tt.return tt.reduce tt.reduce.return tt.scan tt.scan.return "
    "ttg.warp_yield ttg.async_wait ttg.async_commit_group ttng.warp_group_dot_wait".split()
)


def set_operands(op: Op, operands: Sequence[Value]) -> None:
    """Their number may change only for ops that take any number; see also `append_operand`."""
    if len(operands) != len(op.operands):
        _drop_template(op)
    link(op, operands)


def append_operand(op: Op, value: Value, keyword: str = ",") -> None:
    """Add an optional operand whose type is not spelt, such as a `mask` or a predicate."""
    spelt = [
        at for at, it in enumerate(op.template) if isinstance(it, Hole) and it.kind == "operand"
    ]
    if not spelt or str(op.template[0]).startswith('"'):
        raise ValueError(f"{op.name} has no operands in custom syntax to append to")
    lead = ", " if keyword == "," else f" {keyword} "
    added, at = (lead, Hole("operand", len(op.operands))), spelt[-1] + 1
    op.template = (*op.template[:at], *added, *op.template[at:])
    link(op, [*op.operands, value])


def link(op: Op, operands: Sequence[Value]) -> None:
    """Set operands with no regard to the template. The last ones go to the successors."""
    before, op.operands = op.operands, list(operands)
    for value in before:
        value.users.remove(op)
    for value in op.operands:
        value.users.append(op)
    start = len(op.operands) - sum(len(to.block.args) for to in op.successors)
    for at, to in enumerate(op.successors):
        op.successors[at] = Successor(to.block, op.operands[start : start + len(to.block.args)])
        start += len(to.block.args)


def remap(op: Op, mapping: Mapping[Value, Value]) -> None:
    link(op, [mapping.get(value, value) for value in op.operands])


def replace_uses(old: Value, new: Value, where: Callable[[Op], bool] = lambda op: True) -> None:
    for user in filter(where, dict.fromkeys(old.users)):
        remap(user, {old: new})


def add_result(op: Op, type_: Type) -> Value:
    _drop_template(op)
    op.results.append(Value(NEW_NAME, type_, len(op.results), op))
    return op.results[-1]


def add_argument(block: Block, type_: Type) -> Value:
    block.args.append(Value(NEW_NAME, type_, len(block.args), block=block, loc=block.region.op.loc))
    return block.args[-1]


def copy_attrs(source: Op | Value, target: Op | Value) -> None:
    """Unlike `set_attr` from `attrs`, this keeps widths, and tells a unit from `true`."""
    target.attrs.update(
        {name: source.attrs[name] for name in source.spelt_attrs if name in source.attrs}
    )
    target.spelt_attrs.update(source.spelt_attrs)


def erase(*ops: Op) -> None:
    """Remove ops, with all that they hold. Only they may use their results."""
    going = {inner: None for op in ops for inner in op.walk()}
    for op in ops:
        if user := next((user for user in op.users if user not in going), None):
            raise ValueError(f"cannot erase {op}: {user} uses it")
    for op in going:
        op.successors = []
        link(op, [])
    for op in ops:
        detach(op)


def detach(op: Op) -> None:
    if op.block:
        op.block.ops.remove(op)
        op.block = None


def capture_outer_values(op: Op) -> None:
    """Partitions of a `ttg.warp_specialize` see only its operands: pass them all that they use."""
    inside = set(op.values_inside())
    entries = [region.blocks[0] for region in op.regions[1:]]
    users = {
        entry: [user for block in entry.region.blocks for top in block.ops for user in top.walk()]
        for entry in entries
    }
    used = (value for each in users.values() for user in each for value in user.operands)
    wanted = [value for value in used if value not in inside]
    link(op, [*op.operands, *(v for v in dict.fromkeys(wanted) if v not in op.operands)])
    for entry in entries:
        for value in op.operands[len(entry.args) :]:
            add_argument(entry, value.type).name = value.name.partition("#")[0]
        mapping = dict(zip(op.operands, entry.args, strict=True))
        for user in users[entry]:
            remap(user, mapping)


def _drop_template(op: Op) -> None:
    if op.template and op.name not in _ANY_COUNT:
        raise ValueError(f"the syntax of {op} fixes how many operands and results it has")
    op.template = ()
