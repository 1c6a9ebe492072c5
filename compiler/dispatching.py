"""One kernel for the program, which launches the build that was chosen for each kind of launch.

Importing this module imports Triton.
"""

from __future__ import annotations

import copy
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from triton.compiler.compiler import CompiledKernel

from ttsolve.compiler.entrants import GuardedBuild, LaunchCall
from ttsolve.compiler.launching import failure_to_load

# A launch is: three grid sizes, the stream, the function, its packed metadata, the launch's
# metadata, the enter and exit hooks, and then the kernel's arguments.
_STREAM, _FUNCTION, _PACKED, _LAUNCH_METADATA, _FIRST_ARGUMENT = 3, 4, 5, 6, 9
_Handles = tuple[Any, Any, Any]
_Routes = tuple[tuple[tuple[tuple[int, int, int], ...], _Handles], ...]
"""Guards, by places in the whole launch, and where each leads."""


class BuildPicker(Protocol):
    def stopgap(self, call: LaunchCall) -> Any | None:
        """A build for this launch alone, if it is not one to choose by."""

    def pick(self, call: LaunchCall) -> Sequence[GuardedBuild]:
        """For all launches whose sizes have the same powers of two, the first that serves them.

        One must serve this launch. It is asked again for a launch that none serves.
        """


def dispatching(
    shown: Any, others: Sequence[Any], watched: Sequence[int], picker: BuildPicker
) -> Any:
    """A kernel that is the build `shown` until it is launched, and then the latest one picked.

    It never becomes a guarded build, since a program may take its binary and launch that itself.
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
        self._handles: dict[int, _Routes] = {}
        """By the bit lengths of a launch's sizes."""
        self._picked: dict[int, Sequence[GuardedBuild]] = {}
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
        call = LaunchCall((x, y, z), launch[_STREAM], launch[_FIRST_ARGUMENT:])
        with self._lock:
            if not any(each.serves(call) for each in self._picked.get(key, ())):
                if (build := self._picker.stopgap(call)) is not None:
                    return _handles_of(build)
                self._route(key, self._picker.pick(call))
            return _handles_of(next(x.build for x in self._picked[key] if x.serves(call)))

    def _route(self, key: int, picked: Sequence[GuardedBuild]) -> None:
        for build, guard in reversed(picked):
            if not guard:
                self._become(build)
            if build not in self._builds:
                self._builds.append(build)
        self._picked[key] = picked
        self._handles[key] = tuple(
            (tuple((_FIRST_ARGUMENT + at, m, b) for at, m, b in guard), _handles_of(build))
            for build, guard in picked
        )


def _launcher(
    watched: Sequence[int],
    handles: Mapping[int, _Routes],
    look_up: Callable[[tuple[Any, ...]], _Handles | None],
) -> Callable[..., None]:
    """What every launch passes through, so it calls nothing that it need not."""

    def run_chosen(*launch: Any) -> None:
        found = None
        try:
            key = (launch[0] * launch[1] * launch[2]).bit_length()
            for at in watched:
                key = key << 7 | launch[at].bit_length()
            for guard, route in handles[key]:
                for at, mask, bits in guard:
                    if launch[at] & mask != bits:
                        break
                else:
                    found = route
                    break
        except (AttributeError, LookupError, TypeError, OverflowError):
            pass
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
