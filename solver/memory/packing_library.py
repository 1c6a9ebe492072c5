"""Tight packings of hundreds of buffers, from the branch and bound of OmniMalloc.

The library knows only sizes and intervals. So all that is taken from it is an order of the buffers
from the bottom up.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import count

from omnimalloc import Allocation
from omnimalloc.allocators.supermalloc import SortKey, SupermallocAllocator, SupermallocResult

from ttsolve.ir.problems.packing import PackingProblem
from ttsolve.solver.budget import Budget

# Which buffer to try first: by the load on its Time, its Width in time, or its Area.
_PREFERENCES = ("TWA", "TAW", "WAT")
_FIRST_TURN_SECONDS = 0.3
# The library counts only time, so a limit on work leaves it this much room for a slow machine.
_SLOWEST_MACHINE = 4


def orders(problem: PackingProblem, enough: int, most: int, budget: Budget) -> Iterator[list[int]]:
    """Orders of the buffers, until one is as low as `enough`, or as the library can ever get.

    There are none if the buffers, padded to their alignment and without gaps, need over `most`.
    """
    allocations = _allocations(problem, enough)
    # No preference suits every problem, so they take turns of ever more time.
    for doublings in count():
        for preference in _PREFERENCES:
            if not (seconds := min(_FIRST_TURN_SECONDS * 2**doublings, budget.left)):
                return
            budget.charge(seconds)
            timeout = seconds * _SLOWEST_MACHINE if budget.deterministic else seconds
            result = _search(allocations, preference, timeout)
            if result.lower_bound > most:
                return
            # How far an unfinished search came depends on the machine.
            if result.proved_optimal or not budget.deterministic:
                offsets = {one.id: one.offset or 0 for one in result.allocations}
                yield sorted(range(len(problem.buffers)), key=lambda i: offsets.get(i, result.peak))
            if result.proved_optimal:
                return


def _allocations(problem: PackingProblem, enough: int) -> tuple[Allocation, ...]:
    buffers = problem.buffers
    moments = sorted({end for b in buffers for end in (b.live.start, b.live.stop)})
    # Durations guide the search, so they are kept, unless an area would overflow.
    largest = max(b.size + b.alignment for b in buffers)
    exact = (moments[-1] - moments[0]) * largest < 2**62
    time = {at: at - moments[0] if exact else rank for rank, at in enumerate(moments)}
    # Sorted, so that the order of a file's rows does not change the search.
    shapes = sorted(
        (time[b.live.start], time[b.live.stop], b.size + -b.size % b.alignment, index)
        for index, b in enumerate(buffers)
        if b.size and b.live
    )
    # The library only minimises. A buffer after all others makes it stop at that buffer's size.
    shapes.append((time[moments[-1]], time[moments[-1]] + 1, max(1, enough), len(buffers)))
    return tuple(Allocation(index, size, start, stop) for start, stop, size, index in shapes)


def _search(
    allocations: tuple[Allocation, ...], preference: str, seconds: float
) -> SupermallocResult:
    # One thread lowers the best so far. The other aims at the bound, which prunes the most.
    allocator = SupermallocAllocator(seconds, (tuple(map(SortKey, preference)),), num_threads=2)
    answer: Future[SupermallocResult] = Future()

    def search() -> None:
        try:
            answer.set_result(allocator.solve(allocations))
        except Exception as error:
            answer.set_exception(error)

    # The search cannot be stopped, so Ctrl-C must be able to leave it behind.
    threading.Thread(target=search, daemon=True).start()
    return answer.result()
