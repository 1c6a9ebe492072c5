"""Time several builds of one kernel at its first launch, on that launch's arguments.

Importing this module imports Triton; timing needs PyTorch, as Triton's own benchmarks do.
"""

from __future__ import annotations

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from triton.runtime import driver

ROUNDS = 9
_MILLISECONDS_PER_ROUND = 2.0
_MOST_LAUNCHES_PER_ROUND = 10


def race_at_first_launch(
    builds: Sequence[Any], choose: Callable[[list[float] | str], int]
) -> None:
    """Make `builds[0]` time all builds when it is first launched, then become the chosen one.

    `choose` is given the milliseconds of each build, or the reason why there are none.
    """
    front = builds[0]
    for build in builds:
        build._init_handles()
    launchers = [_launcher(build) for build in builds]
    slot = "_run" if "_run" in vars(front) else "run"
    own_launcher = getattr(front, slot)
    chosen: int | None = None

    def launch(*arguments: Any) -> None:
        nonlocal chosen
        if chosen is None:
            import torch

            if torch.cuda.is_current_stream_capturing():
                return launchers[0](arguments, True)
            chosen = choose(_race(launchers, arguments))
            setattr(front, slot, own_launcher)
            # Callers hold on to `front`, so it takes the winner's binary and metadata.
            winner = builds[chosen]
            front.__dict__, winner.__dict__ = winner.__dict__, front.__dict__
        launchers[chosen](arguments, True)

    setattr(front, slot, launch)


_Launcher = Callable[[Sequence[Any], bool], None]
# A launch is: three grid sizes, the stream, the function, its packed metadata, the launch's
# metadata, the enter and exit hooks, and then the kernel's arguments.
_STREAM, _LAUNCH_METADATA, _FIRST_ARGUMENT = 3, 6, 9


def _launcher(build: Any) -> _Launcher:
    run, function, packed = build.run, build.function, build.packed_metadata

    def launch(arguments: Sequence[Any], with_hooks: bool) -> None:
        hooks = arguments[_LAUNCH_METADATA:_FIRST_ARGUMENT] if with_hooks else (None, None, None)
        run(*arguments[: _STREAM + 1], function, packed, *hooks, *arguments[_FIRST_ARGUMENT:])

    return launch


def _race(launchers: Sequence[_Launcher], arguments: Sequence[Any]) -> list[float] | str:
    import torch

    try:
        memory = {bytes_.data_ptr(): bytes_ for bytes_ in _memory(arguments[_FIRST_ARGUMENT:])}
        saved = [(bytes_, bytes_.clone()) for bytes_ in memory.values()]
        cache_filler = driver.active.get_empty_cache_for_benchmark()
    except TypeError as error:
        return str(error)
    except torch.cuda.OutOfMemoryError:
        return "there is no room on the GPU for a copy of its arguments"

    def restore(pairs: Sequence[tuple[Any, Any]]) -> None:
        for bytes_, copy in pairs:
            bytes_.copy_(copy)

    def timed(launcher: _Launcher, launches: int) -> float:
        events = []
        for _ in range(launches):
            restore(written)
            cache_filler.zero_()
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            launcher(arguments, False)
            end.record()
            events.append((start, end))
        torch.cuda.synchronize()
        return float(statistics.median(start.elapsed_time(end) for start, end in events))

    try:
        launchers[0](arguments, False)
        torch.cuda.synchronize()
        written = [(bytes_, copy) for bytes_, copy in saved if not torch.equal(bytes_, copy)]
        slowest = max(timed(launcher, 1) for launcher in launchers)
        launches = min(_MOST_LAUNCHES_PER_ROUND, 1 + int(_MILLISECONDS_PER_ROUND / slowest))
        times: list[list[float]] = [[] for _ in launchers]
        # Shuffled rounds spread drifting clocks over all builds. The program's seed is left alone.
        order, shuffler = list(range(len(launchers))), random.Random(0)
        for _ in range(ROUNDS):
            shuffler.shuffle(order)
            for index in order:
                times[index].append(timed(launchers[index], launches))
    finally:
        restore(saved)
    return [statistics.median(each) for each in times]


def _memory(arguments: Sequence[Any]) -> Iterator[Any]:
    """The whole storage behind each tensor, as bytes: a kernel may write outside a view."""
    import torch

    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            whole = torch.empty(0, dtype=torch.uint8, device=argument.device)
            yield whole.set_(argument.untyped_storage())
        elif isinstance(argument, (tuple, list)):
            yield from _memory(argument)
        elif hasattr(argument, "base"):  # a tensor descriptor, or a reinterpreted tensor
            yield from _memory([argument.base])
        elif hasattr(argument, "data_ptr"):
            raise TypeError(f"a {type(argument).__name__} cannot be restored")
