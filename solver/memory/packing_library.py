"""Tight packings of hundreds of buffers, from the branch and bound of OmniMalloc.

The library knows only sizes and intervals, and does not say whether a search ended in a proof. So
all that is taken from it is an order of the buffers from the bottom up. Its inner interface is
used, and its version pinned, because only that takes a target and a limit in nodes.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import count

from omnimalloc._cpp import Allocation, Partition, Solution, try_solve_many

from ttsolve.ir.problems.packing import PackingProblem
from ttsolve.solver.budget import Budget

# Which buffer to try first: by the load on its Time, its Width in time, or its Area.
_PREFERENCES = ("TWA", "TAW", "WAT")
_FIRST_TURN_SECONDS = 0.3
_WORK_PER_NODE_AND_BUFFER = 2.5e-7


class OrderSearch:
    def __init__(self, problem: PackingProblem) -> None:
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
        self._count = len(buffers)
        self._indices = [index for *_, index in shapes]
        whole = Partition.from_allocations(
            [Allocation(at, size, start, stop) for at, (start, stop, size, _) in enumerate(shapes)]
        )
        self._partitions = [whole.reorder(preference) for preference in _PREFERENCES]
        self.bound: int = whole.lower_bound
        """The least height with every size padded to its alignment and no gaps."""

    def attempts(self) -> Iterator[tuple[Partition, float]]:
        """No preference suits every problem, so they take turns of ever more time."""
        for doublings in count():
            for partition in self._partitions:
                yield partition, _FIRST_TURN_SECONDS * 2**doublings

    def order_within(
        self, height: int, attempt: tuple[Partition, float], budget: Budget
    ) -> list[int] | None:
        partition, seconds = attempt
        seconds = max(1e-3, min(seconds, budget.left))
        nodes = 1 + int(seconds / _WORK_PER_NODE_AND_BUFFER / self._count)
        budget.charge(seconds)
        answer: Future[Solution | None] = Future()

        def search() -> None:
            try:
                answer.set_result(
                    try_solve_many(
                        [partition.with_bound(height + 1)],
                        height + 1,
                        nodes if budget.deterministic else None,
                        canonical=True,
                        dominance=True,
                        floor_inference=True,
                        monotonic_floor=True,
                        decompose=True,
                        timeout=None if budget.deterministic else seconds,
                        num_threads=1,
                    )
                )
            except Exception as error:
                answer.set_exception(error)

        # The search cannot be stopped, so Ctrl-C must be able to leave it behind.
        threading.Thread(target=search, daemon=True).start()
        solution = answer.result()
        if solution is None:
            return None
        offsets = {self._indices[int(one.id)]: one.offset or 0 for one in solution.allocations}
        return sorted(range(self._count), key=lambda index: offsets.get(index, height))
