"""Less memory by moving ops: the joint optimum, and moves that Triton's allocator rewards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ttsolve.heuristics.memory.buffers import FunctionBuffers, OpBuffer, packing_problem
from ttsolve.heuristics.memory.in_flight import with_held_lives
from ttsolve.heuristics.memory.movable import Movable, allocated
from ttsolve.heuristics.registers import registers_at_ops
from ttsolve.ir.errors import InputError
from ttsolve.ir.locations import Source
from ttsolve.ir.ops import TMA_LOADS
from ttsolve.ir.problems.packing import Packing, PackingProblem
from ttsolve.ir.problems.reorder import Positions
from ttsolve.ir.rewrite.moves import Move, moved
from ttsolve.solver.budget import Budget
from ttsolve.solver.memory.packing import PackingResult, pack_kernel
from ttsolve.solver.memory.packing_check import check_packing, clashes
from ttsolve.solver.memory.reorder import reorder, reorder_bound, shortest_lives, suit_allocator
from ttsolve.solver.status import CheckFailed, Limit, Status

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
    may_be_gluon: bool = False
    hazard: str | None = None
    """Why this Triton must not be given the moves."""

    @property
    def status(self) -> Status:
        return Status.OPTIMAL if self.best == self.bound else Status.FEASIBLE

    def to_json(self) -> dict[str, Any]:
        moves = [move.to_json() for move in self.moves]
        return vars(self) | {"status": self.status.value, "moves": moves}


def find_moves(
    function: FunctionBuffers,
    given: Given,
    rules: str,
    ask: Callable[[], int | None],
    limit: Limit,
    tmem: bool,
    keep_registers: bool = False,
) -> Reordered:
    """`ask` gives the real allocator's total for the IR as it then stands, if it can.

    With `keep_registers`, only moves that hold no more registers are considered.
    """
    buffers = function.tmem if tmem else function.shared
    if not buffers or len(buffers) > MAX_BUFFERS:
        bound = max((buffer.size for buffer in buffers), default=given.best)
        return Reordered(best=given.best, bound=bound, allocated=given.heuristic)
    movable = Movable(function, tmem, keep_registers)
    problem = movable.problem
    tolerance = int(given.heuristic * SMALLEST_GAIN)
    bound = reorder_bound(problem, given.heuristic)
    unmoved = Reordered(best=given.best, bound=min(bound, given.best), allocated=given.heuristic)
    if bound >= given.heuristic - tolerance or not problem.movers:
        return unmoved

    budget = Budget(limit)
    optimum = reorder(problem, budget.share(0.7))
    unmoved = replace(unmoved, bound=min(optimum.bound, given.best))
    starts = (optimum.choice, shortest_lives(problem))
    # Triton may already overlap buffers that are in use; the moves must add no such pair.
    known = set(clashes(problem.packing, movable.allocate(problem.unmoved)))

    def total_of(choice: Positions) -> int | None:
        packing = movable.allocate(choice)
        is_safe = known.issuperset(clashes(problem.fixed(choice), packing))
        return problem.packing.total(packing) if is_safe else None

    choice = suit_allocator(problem, starts, total_of, optimum.value, tolerance, budget.share(0.2))
    if not any(choice):
        return unmoved
    best = pack_kernel(problem.fixed(choice), budget.share(0.1), start=optimum.packing)
    result = _tried(rules, ask, movable, choice, best, known)
    if result is None or result.allocated >= given.heuristic - tolerance:
        return unmoved
    least = min(result.best, given.best, result.allocated)
    return replace(result, best=least, bound=min(unmoved.bound, least))


def safe_moves(*results: Reordered) -> tuple[Move, ...]:
    """The moves for shared and for tensor memory do not depend on one another."""
    return tuple(one.move for result in results if not result.hazard for one in result.moves)


def _tried(
    rules: str,
    ask: Callable[[], int | None],
    movable: Movable,
    choice: Positions,
    best: PackingResult,
    known_clashes: set[tuple[int, int]],
) -> Reordered | None:
    """Make the moves, and judge them by the IR alone. `None` if Triton's offsets are unsafe."""
    function, tmem = movable.function, movable.tmem
    moves = _described(movable, choice)
    ops = {op for op, _, _ in movable.moves(choice)}
    carried = {value for op in ops for value in op.operands + op.results}
    registers = registers_at_ops(function.liveness, carried)
    try:
        with moved(function.function, [one.move for one in moves]):
            after = FunctionBuffers(function.function, function.rules, function.scratch)
            problem, packing = _reallocated(after, movable.buffers, tmem)
            added = registers_at_ops(after.liveness, carried) - registers
            asked = ask()
    except InputError as error:
        raise CheckFailed(f"the search chose an illegal move: {error}") from None
    assert best.packing and best.value is not None
    check_packing(problem, best.packing, best.value)
    if not known_clashes.issuperset(clashes(problem, packing)):
        return None
    before = movable.allocate(movable.problem.unmoved)
    return Reordered(
        best=best.value,
        bound=0,
        allocated=problem.total(packing) if asked is None else asked,
        confirmed=asked is not None,
        moves=moves,
        added_registers=max((added[op] for op in added if op not in ops), default=0),
        hazard=_hazard(rules, movable.buffers, before, packing, tmem),
    )


def _described(movable: Movable, choice: Positions) -> tuple[MovedOp, ...]:
    number = {op: at for at, op in enumerate(movable.function.function.walk())}
    sizes = {one.op: movable.buffers[one.buffer].size for one in movable.ranges}
    return tuple(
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


def _reallocated(
    after: FunctionBuffers, original: Sequence[OpBuffer], tmem: bool
) -> tuple[PackingProblem, Packing]:
    """The lives and Triton's offsets, read afresh from the moved IR, in the original order."""
    buffers = after.tmem if tmem else after.shared
    rank = {buffer.op: at for at, buffer in enumerate(original)}
    order = sorted(range(len(buffers)), key=lambda at: rank[buffers[at].op])
    held = with_held_lives(after, [buffers[at] for at in order])
    problem = packing_problem(held, tmem=tmem, steps=after.tmem_steps)
    return problem, allocated(after, buffers, tmem, order)


def _hazard(
    rules: str, buffers: Sequence[OpBuffer], before: Packing, after: Packing, tmem: bool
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
