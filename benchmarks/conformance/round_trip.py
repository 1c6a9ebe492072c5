"""Check that the installed Triton parses what ttsolve prints to the module that it read.

Each file is printed twice: as it was read, and after it was built anew, op by op, with new values,
names and types. Triton's own print of each, locations included, must equal that of the file.
"""

from __future__ import annotations

import sys
from copy import copy
from importlib.metadata import version

from corpus import argument_parser, cases

from ttsolve.compiler.passes import Backend
from ttsolve.ir.core import Block, Module, Op, Region, Value
from ttsolve.ir.files import read_text
from ttsolve.ir.rewrite.builder import Builder, add_block
from ttsolve.ir.rewrite.edits import copy_attrs
from ttsolve.ir.rewrite.retyping import map_layouts, with_params
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.ir.types import Type

STAGES = ("before", "scheduled", "final", "allocated")
REFUSED = ""
# Created from name, operands, types and attributes alone. Any other op is cloned, since its
# generic syntax differs between versions.
CREATED = (
    *("arith.", "math.", "scf.", "cf.", "ttg.warp_", "ttg.convert_layout", "ttg.async_wait"),
    *("tt.reduce", "tt.scan", "tt.splat", "tt.addptr", "tt.broadcast", "tt.expand_dims"),
    *("tt.make_range", "tt.trans", "tt.return", "ttng.warp_group_dot_wait"),
)


def respelt(type_: Type) -> Type:
    return copy(map_layouts(type_, with_params))


def rebuild(op: Op, builder: Builder, values: dict[Value, Value], blocks: dict[Block, Block]) -> Op:
    if op.name.startswith(CREATED):
        builder.located_as = op
        operands = [values[value] for value in op.operands]
        targets = [blocks[to.block] for to in op.successors]
        types = [value.type for value in op.results]
        new = builder.create(op.name, operands, types, op.attrs, targets)
        copy_attrs(op, new)
        values.update(zip(op.results, new.results, strict=True))
    else:
        hollow = copy(op)
        hollow.regions = []
        new = builder.clone(hollow, values)
    for region in op.regions:
        new.regions.append(Region(new))
        for block in region.blocks:
            blocks[block] = add_block(new.regions[-1], [value.type for value in block.args])
            for old, value in zip(block.args, blocks[block].args, strict=True):
                values[old], value.loc = value, old.loc
                copy_attrs(old, value)
        for block in region.blocks:
            with builder.inside(blocks[block]):
                for inner in block.ops:
                    rebuild(inner, builder, values, blocks)
    return new


def rebuilt(module: Module) -> Module:
    outside = Op("builtin.module", module.op.origin, 0)
    root = rebuild(module.op, Builder.at_end(add_block(Region(outside))), {}, {})
    for value in root.values_inside():
        value.name, value.type = "", respelt(value.type)
    return Module(root, module.aliases)


def as_triton_prints(backend: Backend, text: str, has_locations: bool) -> str:
    """Without locations, Triton would record its own temporary file as each op's."""
    try:
        module = backend.parse(text)
    except RuntimeError:
        return REFUSED
    return str(module) if has_locations else module.str_nodebug()


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    checked, same = 0, {"as read": 0, "rebuilt": 0}
    for case in cases(arguments):
        if case.record["triton"] != version("triton"):
            continue
        backend = Backend(Target.cuda(case.record["sm"]), {})
        for stage in STAGES:
            original = read_text(case.path(stage))
            module = parse_module(original)
            texts = original, print_module(module), print_module(rebuilt(module))
            expected, *printed = (
                as_triton_prints(backend, one, "loc(" in original) for one in texts
            )
            checked += 1
            for way, text in zip(same, printed, strict=True):
                same[way] += text == expected != REFUSED
                if text != expected:
                    print(f"{case.name}/{stage} differs, {way}", flush=True)
    counts = " and ".join(f"{count} {way}" for way, count in same.items())
    print(f"Triton {version('triton')}: of {checked} files, {counts} give the same module")
    return int(set(same.values()) != {checked} or not checked)


if __name__ == "__main__":
    sys.exit(main())
