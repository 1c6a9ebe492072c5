"""Compare and time several builds of one kernel on the arguments of its first launch.

Importing this module imports Triton. Launching needs PyTorch, as Triton's own benchmarks do.
"""

from __future__ import annotations

import random
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from triton.runtime import driver
from triton.runtime.errors import OutOfResources

ROUNDS = 9
_MILLISECONDS_PER_ROUND = 2.0
_MOST_LAUNCHES_PER_ROUND = 10
_TOLERANCE = 0.01  # of the largest result: a schedule may change the order of a sum

# A launch is: three grid sizes, the stream, the function, its packed metadata, the launch's
# metadata, the enter and exit hooks, and then the kernel's arguments.
_STREAM, _LAUNCH_METADATA, _FIRST_ARGUMENT = 3, 6, 9
_Launcher = Callable[[Sequence[Any], bool], None]


@dataclass
class Findings:
    """Builds are known by their index. The first is the one that the others are compared with."""

    obstacle: str | None = None
    """Why nothing was launched."""
    wrong: list[int] = field(default_factory=list)
    milliseconds: dict[int, float] = field(default_factory=dict)


def try_at_first_launch(
    builds: Sequence[Any], front: int, timed: bool, choose: Callable[[Findings], int]
) -> None:
    """Make the build that the program gets try them all, and then turn into the chosen one."""
    kernel = builds[front]
    launchers: dict[int, _Launcher] = {}
    chosen: int | None = None
    slot = "_run" if "_run" in vars(kernel) else "run"
    own_launcher = None

    def load() -> None:
        nonlocal own_launcher
        del kernel._init_handles
        kernel._init_handles()
        for index, build in enumerate(builds):
            try:
                launchers[index] = _launcher(build)
            except OutOfResources:
                continue  # too many registers for its threads, say
        own_launcher = kernel.run
        setattr(kernel, slot, launch)

    def launch(*arguments: Any) -> None:
        nonlocal chosen
        if chosen is None:
            chosen = choose(_try(launchers, arguments, timed))
            setattr(kernel, slot, own_launcher)
            # Callers hold on to the object, so it takes the chosen build's binary and metadata.
            kernel.__dict__, builds[chosen].__dict__ = builds[chosen].__dict__, kernel.__dict__
        launchers[chosen](arguments, True)

    kernel._init_handles = load


def _launcher(build: Any) -> _Launcher:
    run, function, packed = build.run, build.function, build.packed_metadata

    def launch(arguments: Sequence[Any], with_hooks: bool) -> None:
        hooks = arguments[_LAUNCH_METADATA:_FIRST_ARGUMENT] if with_hooks else (None, None, None)
        run(*arguments[: _STREAM + 1], function, packed, *hooks, *arguments[_FIRST_ARGUMENT:])

    return launch


def _try(launchers: dict[int, _Launcher], arguments: Sequence[Any], timed: bool) -> Findings:
    torch = sys.modules.get("torch")
    given = list(_tensors(arguments[_FIRST_ARGUMENT:]))
    if torch is None or not all(isinstance(each, torch.Tensor) for each in given):
        return Findings("its arguments are not PyTorch tensors")
    if torch.cuda.is_current_stream_capturing():
        return Findings("its first launch is captured in a CUDA graph")
    if arguments[_STREAM] != torch.cuda.current_stream().cuda_stream:
        return Findings("it is not launched on PyTorch's current stream")
    if 0 not in launchers:
        return Findings("the build to compare with cannot be loaded")
    # The whole storage behind each tensor is kept, since a kernel may write outside a view.
    storages = {each.untyped_storage().data_ptr(): each for each in given}.values()
    try:
        with torch.inference_mode():
            memory = [each.new_empty(0).set_(each.untyped_storage()) for each in storages]
            return _Bench(torch, memory, arguments).run(launchers, timed)
    except torch.cuda.OutOfMemoryError:
        return Findings("the GPU has no room for copies of its arguments")


def _tensors(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, (tuple, list)):
            yield from _tensors(argument)
        elif hasattr(argument, "base"):  # a tensor descriptor, or a reinterpreted tensor
            yield argument.base
        elif hasattr(argument, "data_ptr"):
            yield argument


class _Bench:
    """Every launch starts from the memory as the program left it, which is also how it ends."""

    def __init__(self, torch: Any, memory: Sequence[Any], arguments: Sequence[Any]) -> None:
        self._torch = torch
        self._arguments = arguments
        torch.cuda.synchronize()  # other streams may still be writing to this memory
        self._saved = [(tensor, tensor.clone()) for tensor in memory]
        self._written = self._saved

    def run(self, launchers: dict[int, _Launcher], timed: bool) -> Findings:
        try:
            wrong = self._compare(launchers)
            right = {index: each for index, each in launchers.items() if index not in wrong}
            return Findings(None, wrong, self._time(right) if timed else {})
        finally:
            self._written = self._saved
            self._restore()

    def _restore(self) -> None:
        for tensor, copy in self._written:
            tensor.copy_(copy)

    def _launch(self, launcher: _Launcher) -> None:
        self._restore()
        launcher(self._arguments, False)
        self._torch.cuda.synchronize()

    def _compare(self, launchers: dict[int, _Launcher]) -> list[int]:
        self._launch(launchers[0])
        written = [pair for pair in self._saved if not self._identical(*pair)]
        results = {id(tensor): tensor.clone() for tensor, _ in written}

        def agrees(launcher: _Launcher) -> bool:
            self._launch(launcher)
            return all(
                self._close(tensor, results.get(id(tensor), copy), copy)
                for tensor, copy in self._saved
            )

        # A kernel that does not even agree with itself, through atomics say, proves nothing.
        repeatable = agrees(launchers[0])
        wrong = [at for at, each in launchers.items() if at and repeatable and not agrees(each)]
        self._restore()
        self._written = written
        return wrong

    def _identical(self, one: Any, other: Any) -> bool:
        return bool(one.view(self._torch.uint8).equal(other.view(self._torch.uint8)))

    def _close(self, result: Any, expected: Any, initial: Any) -> bool:
        if self._identical(result, expected):
            return True
        if not result.is_floating_point():
            return False
        tolerance = max(_TOLERANCE, 2 * self._torch.finfo(result.dtype).eps)
        result, expected, initial = result.float(), expected.float(), initial.float()
        computed = expected.where((expected != initial) & expected.isfinite(), 0)
        largest = float(computed.abs().max())
        return bool(result.allclose(expected, tolerance, tolerance * largest, equal_nan=True))

    def _time(self, launchers: dict[int, _Launcher]) -> dict[int, float]:
        cache_filler = driver.active.get_empty_cache_for_benchmark()

        def median_of(launcher: _Launcher, launches: int) -> float:
            events = []
            for _ in range(launches):
                self._restore()
                cache_filler.zero_()
                start, end = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
                start.record()
                launcher(self._arguments, False)
                end.record()
                events.append((start, end))
            self._torch.cuda.synchronize()
            return float(statistics.median(start.elapsed_time(end) for start, end in events))

        slowest = max(median_of(launcher, 1) for launcher in launchers.values())
        launches = min(_MOST_LAUNCHES_PER_ROUND, 1 + int(_MILLISECONDS_PER_ROUND / slowest))
        times: dict[int, list[float]] = {index: [] for index in launchers}
        # Shuffled rounds spread drifting clocks over all builds. The program's seed is left alone.
        order, shuffler = list(launchers), random.Random(0)
        for _ in range(ROUNDS):
            shuffler.shuffle(order)
            for index in order:
                times[index].append(median_of(launchers[index], launches))
        return {index: statistics.median(each) for index, each in times.items()}
