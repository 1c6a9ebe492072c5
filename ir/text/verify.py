"""Refuse ops whose shape the analyses could not rely on.

This is far less than Triton's verifier checks: the structure of regions, the attributes that the
analyses read, and the agreement of types (`verify_types`).
"""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.ir import ops
from ttsolve.ir.attributes import Attribute, Dense
from ttsolve.ir.core import Block, Op, Value
from ttsolve.ir.text import inherent
from ttsolve.ir.text.verify_types import alike, check_types
from ttsolve.ir.types import UNKNOWN

MOST_STAGES = 256

# For an op with regions: how many it may have, and what ends the blocks of each.
_FUNCTION_ENDS = ("tt.return", "cf.br", "cf.cond_br", "llvm.return")
_REGIONS: dict[str, tuple[range, tuple[str, ...]]] = {
    "scf.for": (range(1, 2), ("scf.yield",)),
    "scf.if": (range(1, 3), ("scf.yield",)),
    "scf.while": (range(2, 3), ("scf.condition", "scf.yield")),
    "tt.reduce": (range(1, 2), ("tt.reduce.return",)),
    "tt.scan": (range(1, 2), ("tt.scan.return",)),
    "ttg.warp_specialize": (range(1, 65), ("ttg.warp_yield", "ttg.warp_return")),
}
_HAVE_REGIONS = frozenset(
    "builtin.module tt.func tt.map_elementwise scf.execute_region ttg.mask "
    "ttg.warp_specialize.partitions".split()
).union(_REGIONS)
_REQUIRED_ATTRS: dict[str, dict[str, type | tuple[type, ...]]] = {
    "arith.constant": {"value": (int, float, Dense)},
    "tt.make_range": {"start": int, "end": int},
    **{
        f"tt.{name}": {"axis": int}
        for name in "expand_dims reduce scan gather get_program_id get_num_programs".split()
    },
    "tt.trans": {"order": tuple},
    "tt.call": {"callee": str},
    "tt.func": {"sym_name": str},
    "ttg.async_wait": {"num": int},
    "ttg.warp_specialize": {"partitionNumWarps": tuple},
    "ttng.warp_group_dot_wait": {"pendings": int},
}
_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_INTEGER_ATTRS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("tt.latency", "tt.self_latency", "tt.num_stages"), range(-1, MOST_STAGES + 1)),
    **dict.fromkeys(("loop.stage", "tt.scheduled_max_stage"), range(MOST_STAGES + 1)),
    **dict.fromkeys(("ttg.num-warps", "ttg.num-ctas", "ttg.threads-per-warp"), _COUNTS),
    **dict.fromkeys(
        "loop.cluster allocation.offset allocation.size ttg.shared ttg.tensor_memory_size "
        "tensor_memory_col_offset tensor_memory_row_offset".split(),
        range(2**31),
    ),
}
_HINTS = ("tt.divisibility", "tt.contiguity", "tt.constancy")


def verify(root: Op) -> None:
    every = list(root.walk())
    for op in every:
        _check_regions(op)
        _check_attrs(op)
    for op in every:
        if not any(value.type is UNKNOWN for value in op.operands):
            check_types(op)
        _check_control_flow(op)
    _check_calls(every)


def _check_regions(op: Op) -> None:
    if op.name in ops.TERMINATORS and op.block and op is not op.block.terminator:
        raise op.error(f"{op.name} must be the last op of its block")
    if op.name == "tt.func" and op.parent and op.parent.name != "builtin.module":
        raise op.error(f"a function cannot stand inside {op.parent.name}")
    if op.regions and op.name not in _HAVE_REGIONS and ops.is_known(op.name):
        raise op.error(f"{op.name} cannot have a region")
    blocks = [block for region in op.regions for block in region.blocks]
    if op.name != "builtin.module" and any(not block.ops for block in blocks):
        raise op.error(f"{op.name} has a block without ops")
    if op.name == "tt.func":
        for block in blocks:
            _check_end(block, _FUNCTION_ENDS)
    if op.name not in _REGIONS:
        return
    count, ends = _REGIONS[op.name]
    if len(op.regions) not in count:
        raise op.error(f"{op.name} cannot have {len(op.regions)} regions")
    for at, region in enumerate(op.regions):
        end = ends[min(at, len(ends) - 1)]
        if op.name.startswith("scf.") and len(region.blocks) > 1:
            raise op.error(f"a region of {op.name} has one block, not {len(region.blocks)}")
        if not region.blocks and not (op.name == "scf.if" and at):
            raise op.error(f"{op.name} has an empty region")
        for block in region.blocks:
            _check_end(
                block, (end,) if op.name.startswith("scf.") else (end, "cf.br", "cf.cond_br")
            )
    if op.name == "scf.for" and not op.body.args:
        raise op.error("scf.for has no counter")


def _check_end(block: Block, allowed: Sequence[str]) -> None:
    last = block.terminator
    is_foreign = not ops.is_known(last.name) and not block.region.op.name.startswith("scf.")
    if last.name not in allowed and not is_foreign:
        raise last.error(f"a block of {block.region.op.name} ends in {allowed[0]}, not {last.name}")


def _check_attrs(op: Op) -> None:
    for name, kind in _REQUIRED_ATTRS.get(op.name, {}).items():
        if not isinstance(op.attrs.get(name), kind):
            raise op.error(f"{op.name} needs a valid '{name}'")
    for name, value in op.attrs.items():
        allowed = _INTEGER_ATTRS.get(name)
        if allowed and not (isinstance(value, int) and value in allowed):
            wanted = "a power of two" if allowed is _COUNTS else "an integer"
            raise op.error(f"'{name}' must be {wanted} from {allowed[0]} to {allowed[-1]}")
    for attrs in (op.attrs, *(one.attrs for one in _arguments_of(op))):
        for name in _HINTS if attrs else ():
            if name in attrs and not _is_hint(attrs[name]):
                raise op.error(f"'{name}' must be a positive integer, or one for each axis")
    if op.name == "arith.cmpi" and op.attrs.get("predicate") not in inherent.PREDICATES:
        raise op.error(f"arith.cmpi needs one of the predicates {', '.join(inherent.PREDICATES)}")
    if op.name == "ttg.warp_specialize":
        warps = op.attrs["partitionNumWarps"]
        if len(warps) != len(op.regions) - 1 or not all(
            type(n) is int and n in _COUNTS for n in warps
        ):
            raise op.error("each partition needs a number of warps that is a power of two")
    if not isinstance(op.attrs.get("ttg.target", ""), str):
        raise op.error("'ttg.target' must be a string")


def _arguments_of(op: Op) -> Sequence[Value]:
    return op.body.args if op.name == "tt.func" and op.regions and op.regions[0].blocks else ()


def _is_hint(value: Attribute) -> bool:
    figures = value.values if isinstance(value, Dense) else (value,)
    return all(isinstance(figure, int) and figure > 0 for figure in figures)


def _check_control_flow(op: Op) -> None:
    for successor in op.successors:
        if successor.block is successor.block.region.blocks[0]:
            raise op.error("a branch cannot go to the first block of a region")
        _check_passing(op, successor.args, successor.block.args)
    if op.name == "scf.for":
        _check_passing(op, op.operands[3:], op.body.args[1:])
        _check_passing(op, op.operands[3:], op.results)
        _check_passing(op.body.terminator, op.body.terminator.operands, op.results)
    elif op.name == "scf.if":
        blocks = [block for region in op.regions for block in region.blocks]
        if op.results and len(blocks) != 2:
            raise op.error("an scf.if with results needs an else")
        for block in blocks:
            _check_passing(op, (), block.args)
            _check_passing(block.terminator, block.terminator.operands, op.results)
    elif op.name == "scf.while":
        test, body = (region.blocks[0] for region in op.regions)
        _check_passing(op, op.operands, test.args)
        _check_passing(test.terminator, test.terminator.operands[1:], body.args)
        _check_passing(test.terminator, test.terminator.operands[1:], op.results)
        _check_passing(body.terminator, body.terminator.operands, test.args)
    elif op.name == "ttg.warp_specialize":
        for region in op.regions[1:]:
            _check_passing(op, op.operands, region.blocks[0].args)
    elif op.name == "ttg.warp_yield" and op.parent:
        _check_passing(op, op.operands, op.parent.results)


def _check_calls(every: Sequence[Op]) -> None:
    functions: dict[tuple[Block | None, str], Op] = {}
    for op in every:
        if (
            op.name == "tt.func"
            and functions.setdefault((op.block, op.attrs["sym_name"]), op) is not op
        ):
            raise op.error(f"the function @{op.attrs['sym_name']} is defined twice")
    for op in (op for op in every if op.name == "tt.call"):
        caller = next((outer for outer in op.ancestors() if outer.name == "tt.func"), op)
        callee = functions.get((caller.block, op.attrs["callee"]))
        if callee and callee.regions and callee.regions[0].blocks:
            _check_passing(op, op.operands, callee.body.args)
            for end in (block.terminator for block in callee.regions[0].blocks):
                if end.name == "tt.return":
                    _check_passing(op, end.operands, op.results)


def _check_passing(op: Op, given: Sequence[Value], taken: Sequence[Value]) -> None:
    if len(given) != len(taken):
        raise op.error(f"{op.name} passes {len(given)} values where {len(taken)} are expected")
    for value, receiver in zip(given, taken, strict=True):
        if value.type is not UNKNOWN and not alike(value, receiver):
            raise op.error(f"{op.name} passes {value.name} to {receiver.name} of another type")
