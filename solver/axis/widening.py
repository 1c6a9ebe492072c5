"""Accesses that could move more elements at once, and what that takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ttsolve.heuristics.axis import Axis, AxisInfo
from ttsolve.ir import ops
from ttsolve.ir.analysis.program.statements import step_of
from ttsolve.ir.core import Value
from ttsolve.ir.locations import Source
from ttsolve.ir.target import threads_per_warp
from ttsolve.solver.axis.accesses import PIPELINED_FROM_BYTES, PLAIN, WIDEST_BYTES, Access


class ArgumentFact(NamedTuple):
    """A fact about one argument of a kernel. Exactly one of the last two is set."""

    argument: str
    """Its name in Python, or else in the IR."""
    position: int
    """Among the arguments in the IR, which lack those that are constants."""
    equals: int | None = None
    multiple_of: int | None = None
    """In bytes, for a pointer."""

    def holds_of(self, number: int) -> bool:
        return number % self.multiple_of == 0 if self.multiple_of else number == self.equals

    def to_json(self) -> dict[str, Any]:
        fact = {"multiple_of": self.multiple_of} if self.multiple_of else {"equals": self.equals}
        return {"argument": self.argument, **fact}


def together(needs: Iterable[ArgumentFact]) -> tuple[ArgumentFact, ...]:
    """The strongest for each argument, in the order of the arguments."""
    weakest_first = sorted(needs, key=lambda need: (need.position, need.multiple_of or 0))
    return tuple({need.position: need for need in weakest_first}.values())


@dataclass(frozen=True)
class Fix:
    """A change to the kernel's Python. With `code`, it can be pasted."""

    source: Source
    advice: str
    code: tuple[str, ...] = ()
    replaces: str | None = None
    """The text that `code` stands in for. Without it, `advice` says where the lines go."""

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "source": str(self.source), "code": list(self.code)}


@dataclass(frozen=True)
class Widening:
    """Widths are in elements."""

    op: str
    source: Source
    width: int
    possible: int
    element_bytes: int
    unblocks_pipelining: bool
    """It is a load in a loop that is too narrow to be pipelined, and would no longer be."""
    fixes: tuple[Fix, ...] = ()
    needs: tuple[ArgumentFact, ...] = ()
    """None can be dropped or weakened. Empty where the code itself allows the width."""
    provided: tuple[str, ...] = ()
    """Assumptions that the proof takes besides, and that Triton would make unasked."""
    barring_overflow: bool = False
    confirmed_by: str | None = None
    """The Triton that takes this width once it knows the needs, if one was asked."""

    @property
    def hints(self) -> tuple[str, ...]:
        """All the code to paste."""
        return tuple(line for fix in self.fixes for line in fix.code)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "source": str(self.source),
            "hints": list(self.hints),
            "fixes": [fix.to_json() for fix in self.fixes],
            "needs": [need.to_json() for need in self.needs],
            "provided": list(self.provided),
        }


class Vector(NamedTuple):
    """The elements that one instruction moves."""

    width: int
    axis: int

    def of_pointer(self, pointer: Value) -> AxisInfo:
        """What must be true of it."""
        return self._along(pointer, Axis(self.width, self.width * step_of(pointer.type)))

    def of_mask(self, mask: Value) -> AxisInfo:
        return self._along(mask, Axis(constancy=self.width))

    def _along(self, value: Value, figures: Axis) -> AxisInfo:
        axes = range(len(value.type.shape))
        return AxisInfo.from_axes(figures if axis == self.axis else Axis() for axis in axes)

    def rests_on(self, access: Access) -> dict[Value, AxisInfo]:
        mask = {access.mask: self.of_mask(access.mask)} if access.mask else {}
        return {access.pointer: self.of_pointer(access.pointer), **mask}


def widest(access: Access, warps: int | None = None) -> int:
    """What an instruction and a thread's share of the tile allow. `warps` is for TTIR."""
    op, pointer, mask = access
    if op.name not in PLAIN or (mask and mask.type.shape != pointer.type.shape):
        return 1
    threads = (warps or op.num_warps) * threads_per_warp(op)
    return max(min(WIDEST_BYTES // step_of(pointer.type), pointer.type.elements // threads), 1)


def vector_of(access: Access, info_of: Callable[[Value], AxisInfo], most: int) -> Vector:
    """The best that this axis info allows, under the layout that suits it."""
    step, vectors = step_of(access.pointer.type), []
    for axis, (run, divisor, _) in enumerate(info_of(access.pointer).axes):
        equal = info_of(access.mask).constancy[axis] if access.mask else most
        vectors.append(Vector(min(run, max(divisor // step, 1), equal, most), axis))
    return max(vectors)


def widening(access: Access, now: Vector, then: Vector) -> Widening:
    op, step = access.op, step_of(access.pointer.type)
    loop = op.nearest("scf.for") if op.name == "tt.load" else None
    may_be_pipelined = loop is not None and not any(x.name in ops.BARRIERS for x in loop.walk())
    unblocks = may_be_pipelined and now.width * step < PIPELINED_FROM_BYTES <= then.width * step
    return Widening(op.name, op.source, now.width, then.width, step, unblocks)
