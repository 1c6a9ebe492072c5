"""Less memory by moving ops: the joint optimum, and moves that Triton's allocator rewards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ttsolve.heuristics.allocators import Allocation
from ttsolve.heuristics.buffers import Buffer, FunctionBuffers, packing_problem
from ttsolve.heuristics.in_flight import with_held_lives
from ttsolve.heuristics.movable import Movable, allocate, problem_of
from ttsolve.heuristics.registers import registers_at_ops
from ttsolve.ir.asynchrony import TMA_LOADS
from ttsolve.ir.core import Op
from ttsolve.ir.errors import InputError
from ttsolve.ir.locations import Source
from ttsolve.ir.moves import Move, moved
from ttsolve.ir.packing import Packing, PackingProblem
from ttsolve.ir.printer import print_module
from ttsolve.ir.reorder_problem import Choice
from ttsolve.ir.stage import Stage
from ttsolve.kernel import Kernel
from ttsolve.options import Options
from ttsolve.solver.cpsat import Budget
from ttsolve.solver.packing import pack
from ttsolve.solver.packing_check import check_packing, clashes
from ttsolve.solver.reorder import reorder, reorder_bound, shortest_lives, suit_allocator
from ttsolve.solver.status import CheckFailed, Status

SMALLEST_GAIN = 1 / 256
"""Ops are not moved to save less than this share of Triton's total."""
MAX_BUFFERS = 400

_WITHOUT_PROXY_FENCES = ("2022", "2025-05", "3.4")
_WITHOUT_TMEM_BARRIERS = (*_WITHOUT_PROXY_FENCES, "3.6")


class Given(Protocol):
    """The totals with every op where it stands."""

    @property
    def heuristic(self) -> int: ...
    @property
    def best(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class MovedOp:
    move: Move
    op: str
    source: Source
    size: int
    """That of the buffer whose life changes."""
    before_op: str
    before_source: Source
    registers: int
    """What this move alone adds to each thread, by estimate."""

    @property
    def sinks(self) -> bool:
        return self.move[1] > self.move[0]

    def to_json(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "index": self.move[0],
            "source": str(self.source),
            "size": self.size,
            "direction": "later" if self.sinks else "earlier",
            "before": {
                "op": self.before_op,
                "index": self.move[1],
                "source": str(self.before_source),
            },
            "added_registers": self.registers,
        }


@dataclass(frozen=True, kw_only=True)
class Reordered:
    best: int
    """The smallest packing after the moves."""
    bound: int
    """No legal moves allow a smaller one."""
    allocated: int
    """Triton's own total after the moves."""
    confirmed: bool = False
    """Whether `allocated` was asked of the real allocator."""
    moves: tuple[MovedOp, ...] = ()
    added_registers: int = 0
    """The most that the moves together add to a thread at any op, by estimate."""
    hazard: str | None = None
    """Why this Triton must not be given the moves."""

    @property
    def status(self) -> Status:
        return Status.OPTIMAL if self.best == self.bound else Status.FEASIBLE

    def to_json(self) -> dict[str, Any]:
        moves = [move.to_json() for move in self.moves]
        return vars(self) | {"status": self.status.value, "moves": moves}


def analyze_reorder(
    kernel: Kernel,
    options: Options,
    function: FunctionBuffers,
    given: Given,
    *,
    tmem: bool,
    keep_registers: bool = False,
) -> Reordered:
    """With `keep_registers`, only moves that hold no more registers are considered."""
    buffers = function.tmem if tmem else function.shared
    if not buffers or len(buffers) > MAX_BUFFERS:
        bound = max((buffer.size for buffer in buffers), default=given.best)
        return Reordered(best=given.best, bound=bound, allocated=given.heuristic)
    movable = Movable(function, tmem, keep_registers)
    problem = movable.problem
    tolerance = int(given.heuristic * SMALLEST_GAIN)
    worthwhile = given.heuristic - tolerance
    bound = reorder_bound(problem, given.heuristic)
    unmoved = Reordered(best=given.best, bound=min(bound, given.best), allocated=given.heuristic)
    if bound >= worthwhile or not problem.movers:
        return unmoved

    budget = Budget(options.limit)
    optimum = reorder(problem, budget.share(0.75))
    unmoved = replace(unmoved, bound=min(optimum.bound, given.best))
    # Triton may already overlap buffers that are in use; the moves must add no such pair.
    tritons = _packing(movable.allocate(problem.unmoved))
    known = set(clashes(problem.packing, tritons))

    def total_of(choice: Choice) -> int | None:
        allocation = movable.allocate(choice)
        is_safe = known.issuperset(clashes(problem.fixed(choice), _packing(allocation)))
        return allocation.total if is_safe else None

    starts = (optimum.choice, shortest_lives(problem))
    choice = suit_allocator(problem, starts, total_of, optimum.value, tolerance, budget.share(0.25))
    if not any(choice):
        return unmoved
    best = pack(problem.fixed(choice), budget.share(0.25), start=optimum.packing)
    assert best.packing and best.value is not None

    number = {op: at for at, op in enumerate(kernel.function.walk())}
    sizes = {one.op: buffers[one.buffer].size for one in movable.ranges}
    moves = tuple(
        MovedOp(
            move=(number[op], number[target]),
            op=op.name,
            source=op.source,
            size=sizes[op],
            before_op=target.name,
            before_source=target.source,
            registers=registers,
        )
        for op, target, registers in movable.moves(choice)
    )
    carried = {value for op, _, _ in movable.moves(choice) for value in op.operands + op.results}
    held_before = registers_at_ops(function.timeline, carried)
    try:
        with moved(kernel.function, [one.move for one in moves]):
            after = FunctionBuffers(kernel.function, function.rules, function.scratch)
            held, allocation = _reallocated(after, buffers, tmem)
            held_after = registers_at_ops(after.timeline, carried)
            asked = _ask_triton(kernel, options, tmem)
    except InputError as error:
        raise CheckFailed(f"the search chose an illegal move: {error}") from None
    check_packing(held, best.packing, best.value)
    allocated = allocation.total if asked is None else asked
    if allocated >= worthwhile or not known.issuperset(clashes(held, _packing(allocation))):
        return unmoved
    added = (held_after[op] - held_before[op] for op in held_after if op not in sizes)
    return Reordered(
        best=min(best.value, given.best, allocated),
        bound=min(unmoved.bound, allocated),
        allocated=allocated,
        confirmed=asked is not None,
        moves=moves,
        added_registers=max(0, *added, 0),
        hazard=_hazard(kernel.rules, buffers, tritons, _packing(allocation), tmem),
    )


def safe_moves(*results: Reordered) -> tuple[Move, ...]:
    """The moves for shared and for tensor memory do not depend on one another."""
    return tuple(one.move for result in results if not result.hazard for one in result.moves)


def _packing(allocation: Allocation) -> Packing:
    return Packing(allocation.offsets, allocation.halves)


def _reallocated(
    after: FunctionBuffers, original: Sequence[Buffer], tmem: bool
) -> tuple[PackingProblem, Allocation]:
    """The lives and Triton's offsets, read afresh from the moved IR, in the original order."""
    buffers = after.tmem if tmem else after.shared
    allocation = allocate(after, buffers, tmem)
    rank: dict[Op, int] = {buffer.op: at for at, buffer in enumerate(original)}
    order = sorted(range(len(buffers)), key=lambda at: rank[buffers[at].op])
    held = with_held_lives(after, [buffers[at] for at in order])
    offsets = tuple(allocation.offsets[at] for at in order)
    halves = tuple(allocation.halves[at] for at in order) if tmem else ()
    return problem_of(after, held, tmem), Allocation(offsets, allocation.total, halves)


def _ask_triton(kernel: Kernel, options: Options, tmem: bool) -> int | None:
    """The real allocator's total, where it would describe this kernel alone, as analysed."""
    is_alone = sum(function.is_public for function in kernel.module.functions) == 1
    if not kernel.build or not is_alone or options.scratch_size or kernel.stage == Stage.ALLOCATED:
        return None
    from ttsolve.compiler.scratch_probe import ask_placements

    answer = ask_placements(print_module(kernel.module), kernel.build)
    if isinstance(answer, str):
        return None
    return answer.tmem if tmem else answer.shared


def _hazard(
    rules: str, buffers: Sequence[Buffer], before: Packing, after: Packing, tmem: bool
) -> str | None:
    """Older Tritons do not order every reuse of memory, so moves must not make a new such reuse."""
    if rules not in (_WITHOUT_TMEM_BARRIERS if tmem else _WITHOUT_PROXY_FENCES):
        return None
    timeless = packing_problem([replace(buffer, live=range(1)) for buffer in buffers], tmem=tmem)
    new = set(clashes(timeless, after)) - set(clashes(timeless, before))
    if tmem and new:
        return "before 3.9, Triton puts no barrier between two uses of the same columns"
    values = (value for pair in new for at in pair for value in buffers[at].values)
    if any(user.name in TMA_LOADS for value in values for user in value.users):
        return "before 3.6, Triton puts no fence before a TMA copy into reused memory"
    return None
