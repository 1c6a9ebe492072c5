"""Shared memory that rings gain if buffers which a loop does not use are filled after it."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ttsolve.heuristics.memory.buffers import FunctionBuffers
from ttsolve.heuristics.memory.movable import Movable
from ttsolve.ir.core import Function
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.rewrite.moves import Move
from ttsolve.solver.memory.moves import MAX_BUFFERS


class Room(NamedTuple):
    moves: tuple[Move, ...]
    registers: dict[int, int]
    """For each loop, by its position: those in which the moved buffers' data then waits."""


def room_for_rings(function: Function, rules: str, loops: Collection[int]) -> Room:
    """Each allocation that can sink past one of the loops goes as far as it may."""
    buffers, registers = FunctionBuffers(function, rules), dict.fromkeys(loops, 0)
    if len(buffers.shared) > MAX_BUFFERS:
        return Room((), registers)
    number = {op: at for at, op in enumerate(function.walk())}
    starts = {loop: number[loops_of(function)[loop]] for loop in loops}
    moves = []
    for op, target, held in Movable(buffers, tmem=False).latest_allocations():
        passed = [loop for loop, start in starts.items() if number[op] < start < number[target]]
        moves += [(number[op], number[target])] if passed else []
        for loop in passed:
            registers[loop] += held
    return Room(tuple(moves), registers)
