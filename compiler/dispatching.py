"""One kernel for the program, which launches the build that was chosen for each size of launch.

Importing this module imports Triton.
"""

from __future__ import annotations

import copy
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from triton.compiler.compiler import CompiledKernel

from ttsolve.compiler.entrants import LaunchCall
from ttsolve.compiler.launching import failure_to_load

_BEFORE_ARGUMENTS = 3  # the launch's metadata, and the enter and exit hooks
_magnitude = int.bit_length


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
        self._sizes = _tuple_getter([_BEFORE_ARGUMENTS + at for at in watched])
        self._handles: dict[tuple[int, ...], tuple[Any, Any, Any]] = {}
        self._lock = threading.Lock()
        self.kernel = _Borrowing(shown)
        self.kernel._init_handles = self._load

    def _load(self) -> None:
        with self._lock:
            if "_init_handles" in vars(self.kernel):
                loaded = [each for each in self._builds if not failure_to_load(each)]
                self._become(loaded[0] if loaded else self._builds[0])

    def _become(self, build: Any) -> None:
        """Callers hold on to the kernel, so it takes the build's binary and metadata."""
        if failure := failure_to_load(build):
            raise copy.copy(failure)  # a traceback on the one that is kept would hold tensors
        slot = "_run" if "_run" in vars(build) else "run"  # the latter in Triton 3.4
        self.kernel.__dict__ = {**vars(build), slot: self._launch}

    def _launch(self, x: int, y: int, z: int, stream: int, _: Any, __: Any, *rest: Any) -> None:
        """On the path of every launch. The handles given may be those of another build."""
        try:
            sizes = _magnitude(x * y * z), *map(_magnitude, self._sizes(rest))
            run, function, packed = self._handles[sizes]
        except (KeyError, TypeError):
            if not (x and y and z):
                return
            run, function, packed = self._look_up((x, y, z), stream, rest)
        run(x, y, z, stream, function, packed, *rest)

    def _look_up(
        self, grid: Sequence[Any], stream: int, rest: tuple[Any, ...]
    ) -> tuple[Any, Any, Any]:
        x, y, z = map(operator.index, grid)  # NumPy's integers will do for Triton
        numbers = (each if isinstance(each, int) else 0 for each in self._sizes(rest))
        sizes = _magnitude(x * y * z), *map(_magnitude, numbers)
        with self._lock:
            if sizes in self._handles:
                return self._handles[sizes]
            if (build := self._picker.stopgap()) is not None:
                return _handles_of(build)
            build = self._picker.pick(LaunchCall((x, y, z), stream, rest[_BEFORE_ARGUMENTS:]))
            self._become(build)
            if build not in self._builds:
                self._builds.append(build)
            self._handles[sizes] = _handles_of(build)
            return self._handles[sizes]


def _handles_of(build: Any) -> tuple[Any, Any, Any]:
    return build.run, build.function, build.packed_metadata


def _tuple_getter(places: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
