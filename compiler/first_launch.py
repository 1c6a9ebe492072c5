"""Put off the choice between builds of one kernel until its first launch can try them.

Importing this module imports Triton.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from triton.compiler.compiler import CompiledKernel

from ttsolve.compiler.entrants import Entrant, Findings, LaunchCall
from ttsolve.compiler.launching import failure_to_load

# A launch is: three grid sizes, the stream, the function, its packed metadata, the launch's
# metadata, the enter and exit hooks, and then the kernel's arguments.
_STREAM, _LAUNCH_METADATA, _FIRST_ARGUMENT = 3, 6, 9


def try_at_first_launch(
    reference: Any | None,
    entrants: Sequence[Entrant],
    shown: Any,
    choose: Callable[[Findings], Any],
    timed: bool = True,
) -> Any:
    """A kernel for the program, which is the build `shown` until it is first launched.

    That launch makes a trial, and the kernel becomes the build that `choose` then gives.
    """
    return _Undecided(reference, entrants, shown, choose, timed).kernel


class _Borrowing(CompiledKernel):  # type: ignore[misc]
    def __init__(self, build: Any) -> None:
        self.__dict__ = dict(vars(build))

    def __del__(self) -> None:
        """Triton unloads a kernel's binary here. That is left to the build that it belongs to."""


class _Undecided:
    def __init__(
        self,
        reference: Any | None,
        entrants: Sequence[Entrant],
        shown: Any,
        choose: Callable[[Findings], Any],
        timed: bool,
    ) -> None:
        self._reference, self._entrants, self._choose = reference, entrants, choose
        self._shown, self._timed = shown, timed
        self._chosen: Any | None = None
        self._lock = threading.Lock()
        self.kernel = _Borrowing(shown)
        self.kernel._init_handles = self._load

    def _load(self) -> None:
        """All builds now, since loading one while another kernel runs may wait for that."""
        with self._lock:
            if "_init_handles" not in vars(self.kernel):
                return
            builds = [each.build for each in self._entrants]
            builds += [] if self._reference is None else [self._reference]
            loaded = [each for each in (self._shown, *builds[::-1]) if not failure_to_load(each)]
            if not loaded and (failure := failure_to_load(self._shown)):
                raise failure
            self._shown = loaded[0]
            slot = "_run" if "_run" in vars(self._shown) else "run"  # the latter in Triton 3.4
            self._become(self._shown, **{slot: self._launch})

    def _become(self, build: Any, **changes: Any) -> None:
        """Callers hold on to the kernel, so it takes the build's binary and metadata."""
        # They may also hold the handles of any of the builds, so all stay alive.
        self.kernel.__dict__ = {**vars(build), "_builds": self, **changes}

    def _launch(self, *arguments: Any) -> None:
        if self._chosen is None:
            grid = arguments[:_STREAM]
            if 0 in grid:
                return
            with self._lock:
                if self._chosen is None:
                    call = LaunchCall(grid, arguments[_STREAM], arguments[_FIRST_ARGUMENT:])
                    self._chosen = self._choose(self._trial(call))
                    self._become(self._chosen)
        # Inductor keeps this method, with the handles of the build that it was shown.
        build = self._chosen
        loaded = build.function, build.packed_metadata
        build.run(*arguments[: _STREAM + 1], *loaded, *arguments[_LAUNCH_METADATA:])

    def _trial(self, call: LaunchCall) -> Findings:
        entrants = self._entrants
        if self._reference is None:
            return Findings.without_trial(entrants, "no plainer build fits")
        if "torch" not in sys.modules:
            return Findings.without_trial(entrants, "the program does not use PyTorch")
        from ttsolve.compiler.trial_launch import launch_trial

        try:
            return launch_trial(self._reference, entrants, call, self._timed)
        except Exception as error:
            # If the program's own launch is at fault, that raises the error in a moment.
            cause = str(error).strip().partition("\n")[0]
            return Findings.without_trial(entrants, f"its trial launch failed ({cause})")
