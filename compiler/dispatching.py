"""One kernel for the program, which launches the build that was chosen for each size of launch.

Importing this module imports Triton.
"""

from __future__ import annotations

import copy
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from triton.compiler.compiler import CompiledKernel

from ttsolve.compiler.entrants import LaunchCall
from ttsolve.compiler.launching import failure_to_load

# A launch is: three grid sizes, the stream, the function, its packed metadata, the launch's
# metadata, the enter and exit hooks, and then the kernel's arguments.
_STREAM, _FUNCTION, _PACKED, _LAUNCH_METADATA, _FIRST_ARGUMENT = 3, 4, 5, 6, 9
_Handles = tuple[Any, Any, Any]


class BuildPicker(Protocol):
    def stopgap(self) -> Any | None:
        """A build for this launch alone, if it is not one to choose by."""

    def pick(self, call: LaunchCall) -> Any:
        """The build for this launch, and for all whose sizes have the same powers of two."""


def dispatching(
    shown: Any, others: Sequence[Any], watched: Sequence[int], picker: BuildPicker
) -> Any:
    """A kernel that is the build `shown` until it is launched, and then the latest one picked.

    `watched` are the places of the integer arguments that count as sizes, besides the grid.
    `others` are loaded with `shown`, since to load one while a kernel runs may wait for that.
    """
    return _Dispatcher(shown, others, watched, picker).kernel


class _Borrowing(CompiledKernel):  # type: ignore[misc]
    chooses_at_launch = True

    def __init__(self, build: Any) -> None:
        self.__dict__ = dict(vars(build))

    def __del__(self) -> None:
        """Triton unloads a kernel's binary here. That is left to the build that it belongs to."""


class _Dispatcher:
    def __init__(
        self, shown: Any, others: Sequence[Any], watched: Sequence[int], picker: BuildPicker
    ) -> None:
        # Callers and CUDA graphs may hold the handles of any of the builds, so all stay alive.
        self._builds = [shown, *others]
        self._picker = picker
        self._watched = tuple(_FIRST_ARGUMENT + at for at in watched)
        self._handles: dict[int, _Handles] = {}
        """By the bit lengths of a launch's sizes."""
        self._launch = _launcher(self._watched, self._handles, self._look_up)
        self._lock = threading.Lock()
        self._is_loaded = False
        self.kernel = _Borrowing(shown)
        self.kernel._init_handles = self._load

    def _load(self) -> None:
        with self._lock:
            if not self._is_loaded:
                loaded = [each for each in self._builds if not failure_to_load(each)]
                self._become(loaded[0] if loaded else self._builds[0])
                self._is_loaded = True

    def _become(self, build: Any) -> None:
        """Callers hold on to the kernel, so it takes the build's binary and metadata."""
        if failure := failure_to_load(build):
            raise copy.copy(failure)  # a traceback on the one that is kept would hold tensors
        slot = "_run" if "_run" in vars(build) else "run"  # the latter in Triton 3.4
        # Each launch asks for loading, and `tuple()` is the quickest way to do nothing.
        self.kernel.__dict__ = {**vars(build), slot: self._launch, "_init_handles": tuple}

    def _look_up(self, launch: tuple[Any, ...]) -> _Handles | None:
        """`None` for an empty grid."""
        x, y, z = map(operator.index, launch[:_STREAM])  # NumPy's integers will do for Triton
        if not (key := (x * y * z).bit_length()):
            return None
        for at in self._watched:
            size = launch[at] if at < len(launch) else None
            key = key << 7 | (size.bit_length() if isinstance(size, int) else 0)
        with self._lock:
            if key in self._handles:
                return self._handles[key]
            if (build := self._picker.stopgap()) is not None:
                return _handles_of(build)
            call = LaunchCall((x, y, z), launch[_STREAM], launch[_FIRST_ARGUMENT:])
            build = self._picker.pick(call)
            self._become(build)
            if build not in self._builds:
                self._builds.append(build)
            self._handles[key] = _handles_of(build)
            return self._handles[key]


def _launcher(
    watched: Sequence[int],
    handles: Mapping[int, _Handles],
    look_up: Callable[[tuple[Any, ...]], _Handles | None],
) -> Callable[..., None]:
    """What every launch passes through, so it calls nothing that it need not."""

    def run_chosen(*launch: Any) -> None:
        try:
            key = (launch[0] * launch[1] * launch[2]).bit_length()
            for at in watched:
                key = key << 7 | launch[at].bit_length()
            found = handles.get(key)
        except (AttributeError, IndexError):
            found = None
        if not (found := found or look_up(launch)):
            return
        run, function, packed = found
        if function is launch[_FUNCTION] and packed is launch[_PACKED]:
            run(*launch)
        else:  # Inductor, for one, keeps the handles of the build that it was shown
            run(*launch[:_FUNCTION], function, packed, *launch[_LAUNCH_METADATA:])

    return run_chosen


def _handles_of(build: Any) -> _Handles:
    return build.run, build.function, build.packed_metadata
