"""The least changes to a kernel's sizes that make it fit.

Each knob is turned in whole steps, such as halvings. Memory mostly shrinks with them, but not
always, so every answer is one that was itself tried.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from ttsolve.ir.target import OnChipMemory

Steps = tuple[int, ...]
"""For each knob, how far it is turned."""

_IDLE_STEPS = 2
"""Totals of tensor memory are rounded up, so one step may show no gain."""


def least_changes(
    ranges: Sequence[int],
    memory_of: Callable[[Steps], OnChipMemory | None],
    limit: OnChipMemory,
    has_time: Callable[[], bool] = lambda: True,
) -> list[Steps]:
    """Settings that fit, and in which no knob could be turned back by a step.

    `ranges` are the most steps of each knob, and `memory_of` is `None` for a setting that does
    not compile. Once an answer is known, more are sought only while there is time.
    """
    search = _Descents(ranges, memory_of, limit)
    found: list[Steps] = []
    for candidate in search.candidates(lambda: not found or has_time()):
        found.append(search.trimmed(candidate))
    return [
        one
        for one in dict.fromkeys(found)
        if not any(other != one and all(map(int.__le__, other, one)) for other in found)
    ]


class _Descents:
    def __init__(
        self,
        ranges: Sequence[int],
        memory_of: Callable[[Steps], OnChipMemory | None],
        limit: OnChipMemory,
    ) -> None:
        self._ranges, self._memory_of, self._limit = ranges, cache(memory_of), limit
        self._start = (0,) * len(ranges)

    def candidates(self, goes_on: Callable[[], bool]) -> Iterator[Steps]:
        """Each knob alone, then all together unless one step of one was enough."""
        knobs, is_easy = range(len(self._ranges)), False
        for allowed in [*([knob] for knob in knobs), knobs]:
            if (
                goes_on()
                and not (is_easy and allowed is knobs)
                and (steps := self._descent(allowed))
            ):
                is_easy |= sum(steps) == 1
                yield steps

    def trimmed(self, steps: Steps) -> Steps:
        looser = (_turned(steps, knob, -1) for knob, taken in enumerate(steps) if taken)
        fitting = next((one for one in looser if any(one) and not self._excess(one)), None)
        return self.trimmed(fitting) if fitting else steps

    def _descent(self, knobs: Sequence[int]) -> Steps | None:
        """Take the step that gains most, until the kernel fits or no step gains."""
        steps = self._start
        while excess := self._excess(steps):
            for stride in range(1, _IDLE_STEPS + 1):
                turnable = (knob for knob in knobs if steps[knob] + stride <= self._ranges[knob])
                onward = [_turned(steps, knob, stride) for knob in turnable]
                if onward and self._excess(best := min(onward, key=self._excess)) < excess:
                    steps = best
                    break
            else:
                return None
        return steps if any(steps) else None

    def _excess(self, steps: Steps) -> float:
        """As a share of the limits; 0 if it fits."""
        taken, limit = self._memory_of(steps), self._limit
        if taken is None:
            return float("inf")
        pairs = ((taken.shared, limit.shared), (taken.tmem, limit.tmem))
        return sum(max(needed - allowed, 0) / max(allowed, 1) for needed, allowed in pairs)


def _turned(steps: Steps, knob: int, by: int) -> Steps:
    return (*steps[:knob], steps[knob] + by, *steps[knob + 1 :])
