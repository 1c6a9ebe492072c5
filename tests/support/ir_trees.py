"""A module as nested lists, without what depends on its spelling."""

import math

from ttsolve.ir.attributes import Dense

# Generic syntax also spells defaults and bookkeeping, so only what the analyses read is compared.
_READ = frozenset(
    "value predicate overflowFlags axis callee lhs rhs allow_reorder efficient_layout start end "
    "order sym_name partitionNumWarps num pendings isAsync is_async pure unsignedCmp N dim "
    "alignment offset".split()
)
_TRUE_IF_SET = ("isVolatile", "reverse", "isAsync", "is_async")


def _plain(value):
    if isinstance(value, Dense):
        return [_plain(one) for one in value.values]
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def _attrs(op):
    read = {
        k: _plain(v)
        for k, v in op.attrs.items()
        if (k in _READ or "." in k) and k not in _TRUE_IF_SET
    }
    read |= {name: True for name in _TRUE_IF_SET if op.attrs.get(name)}
    return read | {"precision": op.attrs.get("inputPrecision", "ieee")}


def tree_of(module):
    ops = list(module.op.walk())
    blocks = [block for op in ops for region in op.regions for block in region.blocks]
    values = [v for op in ops for v in op.results] + [v for block in blocks for v in block.args]
    number = {item: at for at, item in enumerate([*values, *blocks])}
    return [
        (
            op.name,
            number.get(op.block),
            [number[value] for value in op.operands],
            [str(value.type) for value in op.results],
            _attrs(op),
            [(number[to.block], [number[value] for value in to.args]) for to in op.successors],
            [
                [(str(v.type), v.attrs) for v in block.args]
                for region in op.regions
                for block in region.blocks
            ],
        )
        for op in ops
    ]
