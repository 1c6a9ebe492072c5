"""Through which of its arguments a kernel reads and writes global memory, and what else it does."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product

from ttsolve.ir import effects, ops
from ttsolve.ir.analysis.aliases import branched
from ttsolve.ir.analysis.reach import closure
from ttsolve.ir.core import Function, Module, Op, Value
from ttsolve.ir.text.printer import print_op
from ttsolve.ir.types import PointerType, TensorDescType, Type, is_integer


@dataclass
class ArgumentUse:
    read: bool = False
    written: set[str] = field(default_factory=set)
    """The types of the elements that are stored."""
    accumulated: bool = False
    """Whether blocks add floats to it, in an order that no launch repeats."""


def is_address(value: Value) -> bool:
    return isinstance(value.type.scalar, PointerType | TensorDescType)


def uses_of_addresses(module: Module, kernel: Function) -> list[ArgumentUse] | None:
    """One for each pointer or descriptor argument of a kernel in TTIR, in order.

    `None` if it uses an address that is not derived from those arguments.
    """
    uses = {argument: ArgumentUse() for argument in kernel.args if is_address(argument)}
    sources: dict[Value, list[Value]] = defaultdict(list)
    for function in module.functions:
        for op in function.walk():
            for source, target in _flows(function, op):
                if is_address(source):
                    sources[target].append(source)
    for op in module.op.walk():
        row = effects.of(op)
        if op.name == "tt.call" or effects.Memory.GLOBAL not in row.reads | row.writes:
            continue
        made_from = () if row.opaque else closure(op.operands[:1], sources.__getitem__)
        roots = [value for value in made_from if not sources[value]]
        if not roots or not all(root in uses for root in roots):
            return None
        for use in (uses[root] for root in roots):
            use.read |= effects.Memory.GLOBAL in row.reads
            if effects.writes_global(op):
                stored = _element(op.operands[0].type)
                use.written.add(str(stored))
                use.accumulated |= effects.Memory.GLOBAL in row.reads and not is_integer(stored)
    return list(uses.values())


def effect_beyond_memory(module: Module) -> str | None:
    """What a launch may do that an extra launch, on copies of its memory, must not."""
    for op in module.op.walk():
        if op.name == "tt.print":
            return "it prints"
        if effects.of(op).opaque and op.name != "tt.call":  # the callee is walked too
            return f"it has an op of unknown effect, {op.name}"
        system_wide = op.name in ops.ATOMICS and re.search(r"\bsys\b", print_op(op))
        if system_wide or op.attrs.get("isVolatile"):
            return "it may signal to, or wait for, another device"
    return "it may wait for another kernel" if polls(module) else None


def polls(module: Module) -> bool:
    """Whether a loop may go on until someone else writes to memory."""
    return any(
        op.name == "tt.atomic_poll" or (op.name == "scf.while" and _ends_on_a_reread(op))
        for op in module.op.walk()
    )


def _ends_on_a_reread(loop: Op) -> bool:
    """Its condition depends on an atomic, a call, or a load of the same address each time."""
    carried = {value for region in loop.regions for value in region.blocks[0].args}
    for value in _inputs_within(loop, loop.body.terminator.operands[0]):
        row = effects.of(value.op) if value.op else effects.PURE
        if value.op and effects.Memory.GLOBAL in row.reads:
            if row.opaque or row.synchronises:
                return True
            if carried.isdisjoint(_inputs_within(loop, value.op.operands[0])):
                return True
    return False


def _inputs_within(loop: Op, value: Value) -> list[Value]:
    """The value and those in the loop that it is computed from, in earlier iterations too."""
    inside = set(loop.values_inside())
    passed: dict[Value, list[Value]] = defaultdict(list)
    for op in loop.walk():
        for source, target in _carried(op):
            passed[target].append(source)
    found = [value] if value in inside else []
    for each in found:
        sources = {*passed[each], *(each.op.operands if each.op else ())}
        found += (sources & inside).difference(found)
    return found


def _carried(op: Op) -> Iterator[tuple[Value, Value]]:
    yield from branched(op)
    if op.name == "scf.while":
        yield from zip(op.body.terminator.operands[1:], op.results, strict=False)


def _flows(function: Function, op: Op) -> Iterable[tuple[Value, Value]]:
    if op.name == "tt.call" and (callee := function.callee(op)):
        returns = (inner for inner in callee.walk() if inner.name == "tt.return")
        results = [pair for each in returns for pair in zip(each.operands, op.results, strict=True)]
        return [*zip(op.operands, callee.args, strict=True), *results]
    # A descriptor that lies in memory points elsewhere than the pointer to it does.
    if effects.of(op).pure and not op.regions and "reinterpret_tensor" not in op.name:
        return product(op.operands, op.results)
    return _carried(op)


def _element(address: Type) -> Type:
    scalar = address.scalar
    assert isinstance(scalar, PointerType | TensorDescType)
    return (scalar.pointee if isinstance(scalar, PointerType) else scalar.block).scalar
