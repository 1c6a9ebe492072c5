"""From a race or a misaligned slot in a build to a small test.

Dropping a wait makes a race out of any kernel. So it is the pipeliner's input that is cut, and
Triton builds each candidate. A finished build loses only its arithmetic and its global accesses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ttsolve.compiler.child import TritonFailed
from ttsolve.compiler.trial import Build, trial_compile
from ttsolve.heuristics.axis import infer_axis_info
from ttsolve.ir import effects, ops
from ttsolve.ir.core import Module, Op, Value
from ttsolve.ir.literals import UNIT
from ttsolve.ir.rewrite import edits
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.ir.types import TensorType, pointee
from ttsolve.solver.reduce import shrinking
from ttsolve.solver.reduce.shrinking import KEPT, Change, changed, comment, shrink
from ttsolve.solver.schedule.races import RaceFinding, findings_of

_PIPELINER = (
    "-tritongpu-assign-latencies=num-stages={0} -tritongpu-schedule-loops "
    "-tritongpu-pipeline=num-stages={0}"
)
_ON_CHIP = effects.Memory.SHARED | effects.Memory.TENSOR


class RingSubject(NamedTuple):
    module: Module
    function: str
    rules: str
    build: Build | None = None
    """With one, the module is unscheduled IR for the installed Triton. Without, it is final."""

    def faults(self, module: Module | None = None) -> list[RaceFinding]:
        """Raises `TritonFailed`."""
        module = module or self.module
        if self.build:
            module = parse_module(trial_compile(print_module(module), self.build).final)
        named = (each for each in module.functions if each.name == self.function)
        found = [each for function in named for each in findings_of(function, self.rules)]
        return [each for each in found if each.decided]


def _likeness(fault: RaceFinding) -> object:
    return fault.kind, fault.op.name, fault.other and fault.other.name


def reduce_ring(subject: RingSubject, fault: RaceFinding) -> Module | None:
    """The result has a fault of the same kind, between the same kinds of op."""

    def shows(module: Module) -> bool:
        with suppress(TritonFailed):
            return _likeness(fault) in map(_likeness, subject.faults(module))
        return False

    def cutting(may_cut: Callable[[Value], bool]) -> shrinking.Edit:
        return shrinking.cutting(partial(infer_axis_info, rules=subject.rules), may_cut)

    if subject.build:
        start = changed(subject.module)
        tried = [_returning, shrinking.erasing, cutting(_is_in_registers), shrinking.bypassing]
        tried += [shrinking.inlining, shrinking.dropping_attributes]
    else:
        start = changed(subject.module, _keep_on_chip_ops)
        tried = [_erasing_global_stores, cutting(_is_data)]
    if not (start and shows(start)):
        return None
    smallest = shrink(start, shows, tried)
    for op in smallest.op.walk():
        op.set_attr(KEPT, None)
    return smallest


def _is_in_registers(value: Value) -> bool:
    is_descriptor = "tensordesc" in str(value.type)
    return isinstance(value.type, TensorType) or is_descriptor or _is_scalar(value)


def _is_scalar(value: Value) -> bool:
    return bool(value.type.bits and not value.type.shape)


def _is_data(value: Value) -> bool:
    """Slots, parities and trips come from integer scalars, which stay as they are."""
    is_data = isinstance(value.type, TensorType) or bool(pointee(value.type))
    return is_data and bool(value.op and KEPT not in value.op.attrs and not value.op.regions)


def _keep_on_chip_ops(module: Module) -> None:
    for op in (op for function in module.functions for op in function.walk()):
        row = effects.of(op)
        if (row.reads | row.writes) & _ON_CHIP or op.name in effects.WAITS:
            op.set_attr(KEPT, UNIT)


def _erasing_global_stores(module: Module, op: Op) -> Iterator[Change]:
    if op.name == "tt.store" or op.name in ops.ATOMICS:
        yield from shrinking.erasing(module, op)


def _returning(module: Module, op: Op) -> Iterator[Change]:
    """A loop's results are returned, in place of what follows it; or one result fewer is."""

    def end_at(loop: Op) -> None:
        assert loop.block
        *later, end = loop.block.ops[loop.block.ops.index(loop) + 1 :]
        edits.set_operands(end, [result for result in loop.results if _is_in_registers(result)])
        edits.erase(*later)

    def drop(at: int, end: Op) -> None:
        edits.set_operands(end, end.operands[:at] + end.operands[at + 1 :])

    if op.name == "scf.for" and op.block and op.block.terminator.name == "tt.return":
        yield end_at
    if op.name == "tt.return":
        yield from (partial(drop, at) for at in range(len(op.operands)))


def ring_test(subject: RingSubject, reduced: Module, fault: RaceFinding, heading: str) -> str:
    """The last RUN line fails for as long as the fault is there."""
    check = f"RUN: ttsolve check --only schedule --rules {subject.rules}"
    if subject.build:
        stages = subject.build.num_stages
        runs = [f"RUN: triton-opt %s {_PIPELINER.format(stages)} -o %t"]
        runs.append(f"{check} --num-stages {stages} %s")
        told = "This is the pipeliner's input. In the kernel's own build, "
    else:
        runs = ["RUN: triton-opt %s -o %t", f"{check} %s"]
        told = "This is the build, without its arithmetic. In the whole, "
    trips = [f"a trip count of {count} at {loop.source}" for loop, count in fault.trips]
    witness = [f"Witness: {', '.join(trips)}"] * bool(trips)
    return f"{comment(*runs, '', heading, told + fault.message, *witness)}\n{print_module(reduced)}"
