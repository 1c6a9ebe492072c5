"""Refuse ops whose shape the analyses could not rely on.

This is far less than Triton's verifier checks: only operand counts, required attributes, and the
agreement of the types that the analyses read.
"""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.ir import inherent, ops, types
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op, Value
from ttsolve.ir.types import UNKNOWN, MemDescType


def _each(names: str, *counts: int) -> dict[str, tuple[int, ...]]:
    return dict.fromkeys(names.split(), counts)


_ELEMENTWISE_BINARY = " ".join(
    f"arith.{name}"
    for name in "addi subi muli divsi divui remsi remui andi ori xori shli shrsi shrui minsi "
    "maxsi minui maxui addf subf mulf divf cmpi cmpf".split()
)
_SHAPE_PRESERVING = frozenset(
    f"{_ELEMENTWISE_BINARY} tt.addptr arith.extsi arith.extui arith.trunci arith.index_cast "
    "ttg.convert_layout tt.bitcast tt.ptr_to_int tt.int_to_ptr".split()
)
# The least operands, results and regions.
_LEAST = {
    **_each(" ".join(_SHAPE_PRESERVING | ops.MEMDESC_VIEWS | ops.LOADS), 1, 1, 0),
    **_each(f"{_ELEMENTWISE_BINARY} tt.addptr tt.gather tt.join", 2, 1, 0),
    **_each("tt.splat tt.unsplat tt.broadcast tt.expand_dims tt.trans tt.reshape", 1, 1, 0),
    **_each("ttg.local_load ttng.tmem_load tt.histogram", 1, 1, 0),
    **_each("arith.select tt.dot tt.dot_scaled ttng.warp_group_dot", 3, 1, 0),
    **_each("arith.constant tt.make_range ttg.local_alloc ttng.tmem_alloc", 0, 1, 0),
    **_each("tt.store ttg.local_store ttg.async_copy_global_to_local tt.atomic_rmw", 2, 0, 0),
    **_each("tt.descriptor_store ttng.tmem_store", 2, 0, 0),
    **_each("llvm.intr.assume ttg.local_dealloc scf.condition", 1, 0, 0),
    **_each("ttng.tc_gen5_mma", 5, 0, 0),
    **_each("ttng.tc_gen5_mma_scaled", 7, 0, 0),
    **_each("tt.reduce tt.scan", 1, 1, 1),
    "scf.for": (3, 0, 1),
    "scf.if": (1, 0, 1),
    "scf.while": (0, 0, 2),
    "ttg.warp_specialize": (0, 0, 1),
}
_REQUIRED_ATTRS: dict[str, dict[str, type | tuple[type, ...]]] = {
    "arith.constant": {"value": (int, float, Dense)},
    "tt.make_range": {"start": int, "end": int},
    "tt.expand_dims": {"axis": int},
    "tt.reduce": {"axis": int},
    "tt.scan": {"axis": int},
    "tt.trans": {"order": tuple},
    "tt.call": {"callee": str},
    "tt.func": {"sym_name": str},
    "ttg.warp_specialize": {"partitionNumWarps": tuple},
}
_INTEGER_ATTRS = frozenset(
    "tt.latency tt.self_latency tt.num_stages tt.scheduled_max_stage loop.stage loop.cluster "
    "allocation.offset allocation.size ttg.shared ttg.tensor_memory_size ttg.num-warps "
    "ttg.num-ctas tensor_memory_col_offset tensor_memory_row_offset".split()
)


def verify(root: Op) -> None:
    for op in root.walk():
        _check_counts(op)
    for op in root.walk():
        _check_attrs(op)
        _check_types(op)
        _check_control_flow(op)


def _check_counts(op: Op) -> None:
    parts = {"operands": len(op.operands), "results": len(op.results), "regions": len(op.regions)}
    for (what, found), least in zip(parts.items(), _LEAST.get(op.name, ()), strict=False):
        if found < least:
            raise op.error(f"{op.name} needs at least {least} {what}, and has {found}")
    for region in op.regions:
        if any(not block.ops for block in region.blocks):
            raise op.error(f"{op.name} has a block without ops")
    if op.name in ("scf.for", "scf.while") and not all(region.blocks for region in op.regions):
        raise op.error(f"{op.name} has an empty region")


def _check_attrs(op: Op) -> None:
    for name, kind in _REQUIRED_ATTRS.get(op.name, {}).items():
        if not isinstance(op.attrs.get(name), kind):
            raise op.error(f"{op.name} needs a valid '{name}'")
    for name in _INTEGER_ATTRS.intersection(op.attrs):
        if not isinstance(op.attrs[name], int):
            raise op.error(f"'{name}' must be an integer")
    if op.name == "arith.cmpi" and op.attrs.get("predicate") not in inherent.PREDICATES:
        raise op.error(f"arith.cmpi needs one of the predicates {', '.join(inherent.PREDICATES)}")


def _check_types(op: Op) -> None:
    if any(value.type == UNKNOWN for value in op.operands):
        return
    if op.name in _SHAPE_PRESERVING:
        if any(value.type.shape != op.result.type.shape for value in op.operands):
            raise op.error(f"the operands and result of {op.name} differ in shape")
    elif op.name in ("tt.load", "tt.store") and types.pointee(op.operands[0].type) is None:
        raise op.error(f"{op.name} needs a pointer, not {op.operands[0].type}")
    elif op.name in ops.ALLOCS:
        if not isinstance(op.result.type, MemDescType):
            raise op.error(f"{op.name} must give a !ttg.memdesc")
    elif op.name == "tt.make_range":
        if op.result.type.shape != (op.attrs["end"] - op.attrs["start"],):
            raise op.error("the shape of tt.make_range is not end - start")
    elif op.name in ("tt.expand_dims", "tt.reduce", "tt.scan"):
        rank = len(op.operands[0].type.shape) + (op.name == "tt.expand_dims")
        if not 0 <= op.attrs["axis"] < rank:
            raise op.error(f"{op.name} has no axis {op.attrs['axis']}")


def _check_control_flow(op: Op) -> None:
    for successor in op.successors:
        _check_passing(op, successor.args, successor.block.args)
    if op.name == "scf.for":
        _check_passing(op, op.operands[3:], op.body.args[1:])
        _check_passing(op, op.operands[3:], op.results)
        _check_passing(op.body.terminator, op.body.terminator.operands, op.results)
    elif op.name == "scf.if" and op.results:
        if len(op.regions) != 2 or not all(region.blocks for region in op.regions):
            raise op.error("an scf.if with results needs an else")
        for region in op.regions:
            end = region.blocks[0].terminator
            _check_passing(end, end.operands, op.results)
    elif op.name == "scf.while":
        test, body = (region.blocks[0] for region in op.regions)
        _check_passing(op, op.operands, test.args)
        _check_passing(test.terminator, test.terminator.operands[1:], body.args)
        _check_passing(test.terminator, test.terminator.operands[1:], op.results)
        _check_passing(body.terminator, body.terminator.operands, test.args)


def _check_passing(op: Op, given: Sequence[Value], taken: Sequence[Value]) -> None:
    if len(given) != len(taken):
        raise op.error(f"{op.name} passes {len(given)} values where {len(taken)} are expected")
    for value, receiver in zip(given, taken, strict=True):
        if value.type != UNKNOWN and value.type.shape != receiver.type.shape:
            raise op.error(f"{op.name} passes {value.name} to {receiver.name} of another shape")
