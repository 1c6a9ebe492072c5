"""One of the program's compilations, as Triton alone answers it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ttsolve.live.launches import LaunchSizer, SeenLaunch
from ttsolve.live.replay import Rejected, memory_of, read
from ttsolve.solver.schedule.races import findings_of

if TYPE_CHECKING:
    from ttsolve.compiler.hooks import CompiledKernel, Request, Unscheduled
    from ttsolve.live.journal import Journal


@dataclass
class PlainBuild:
    request: Request
    kernel: CompiledKernel
    first_launch: SeenLaunch | None = None

    @cached_property
    def found(self) -> Unscheduled | None:
        return unscheduled(self.request)

    @cached_property
    def sizer(self) -> LaunchSizer:
        return LaunchSizer(self.kernel)

    def can_be_timed(self, journal: Journal) -> bool:
        """It fits, and no TMA copy or barrier stops the GPU. A race does not spoil a timing."""
        if memory_of(self.kernel).excess_over(journal.limit_of(self.request)):
            return False
        final = self.kernel.asm.get("ttgir", "")
        with suppress(Rejected):
            if "async_tma" in final:
                return not any(
                    each.decided for each in findings_of(read(final, self.kernel.name)[1])
                )
        return True


def unscheduled(request: Request) -> Unscheduled | None:
    with suppress(Exception):  # if the kernel is at fault, Triton's own compilation says so
        return None if request.obstacle else request.unscheduled()
    return None
