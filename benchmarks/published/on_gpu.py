"""Keep a workload's launches with their arguments, and repeat them with other builds.

Each function here runs in the workload's own process, which a build may hang or crash.
"""

from __future__ import annotations

import math
import os
import random
import statistics
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import recording
import torch
import triton
from table import Launch
from variants import Source
from workloads import WORKLOADS
from workloads.workload import private_caches

DEVICE = "cuda"
_OPTIONS = (
    "num_warps num_ctas num_stages maxnreg enable_fp_fusion enable_reflect_ftz "
    "launch_cooperative_grid launch_pdl"
).split()
_EVICTING_BYTES = 256 << 20
_REST_CYCLES = 600_000
_ROUNDS, _FEWEST_ROUNDS = 11, 3
_RACE_MICROSECONDS = 600_000
_HOPELESS = 3  # times the fastest

Files = dict[str, str]


@dataclass
class _Kept:
    source: Any
    metadata: Any
    launcher: Callable[..., None]
    call: tuple[Any, ...]
    """The grid, the stream, the function and its packed metadata."""
    arguments: tuple[Any, ...]
    memory: list[tuple[torch.Tensor, torch.Tensor]]
    """All that the arguments point to, and a copy from before the launch."""
    written: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] | None = None
    """Of those that the package's build changes, with what it leaves there."""

    def launch(self, kernel: Any = None) -> None:
        run, call = self.launcher, self.call
        if kernel is not None:
            run, call = kernel.run, (*call[:4], kernel.function, kernel.packed_metadata)
        run(*call, None, None, None, *self.arguments)

    def reset(self) -> None:
        for now, before, *_ in self.written or self.memory:
            now.copy_(before)


_kept: dict[str, _Kept] = {}
_results: list[Any] = []
_loaded: dict[tuple[str, ...], Any] = {}


def capture(workload: str, scratch: Path) -> tuple[list[tuple[Launch, Source]], str | None]:
    """Run it once. Gives its looping kernels, slowest first, and why it failed, if it did."""
    os.environ.update(private_caches(scratch / workload))
    warnings.simplefilter("ignore")
    failure, package = None, WORKLOADS[workload].package
    import absent_gpu

    offered = absent_gpu.tune_without_timing(1)
    torch.manual_seed(0)
    torch.autograd.set_multithreading_enabled(False)  # Inductor's settings are this thread's
    untimed = _inductor_untimed() if package == "torch" else nullcontext([])
    with _keeping_launches(workload), untimed as templates:
        try:
            _results.append(_run(workload))
        except Exception as error:
            failure = recording.cause_of(error)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEVICE))
    found = []
    for name, kept in _kept.items():
        configs = [vars(each) for each in offered.get(kept.source.fn.fn, [])]
        configs += templates if len(_kept) == 1 else []
        found.append((_quick_time(kept), *_describe(name, workload, configs, scratch)))
    torch.cuda.empty_cache()
    return [each[1:] for each in sorted(found, key=lambda each: -each[0])], failure


def _inductor_untimed() -> Any:
    import absent_inductor

    return absent_inductor.choosing_without_timing()


def _run(workload: str) -> Any:
    step = WORKLOADS[workload].prepare(DEVICE)
    return step, step()


def _keeping_launches(workload: str) -> Any:
    driver = triton.runtime.driver.active
    original, seen, hashes = driver.launcher_cls, Counter(), set()

    def launcher_cls(source: Any, metadata: Any) -> Callable[..., None]:
        launcher = original(source, metadata)

        def launch(*given: Any) -> None:
            if metadata.hash not in hashes:
                hashes.add(metadata.hash)
                seen[metadata.name] += 1
                if recording.has_loop(metadata):
                    origin = WORKLOADS[workload].package, workload
                    name = recording.case_name(*origin, metadata, seen[metadata.name])
                    keep(name, source, metadata, launcher, given)
            launcher(*given)

        return launch

    return patch.object(driver, "launcher_cls", launcher_cls)


def keep(name: str, source: Any, metadata: Any, launcher: Any, given: tuple[Any, ...]) -> None:
    """Just before a launch, of which `given` is all that the driver gets. The first one stays."""
    if name not in _kept:
        memory = [(each, each.clone()) for each in _storages(given[9:])]
        _kept[name] = _Kept(source, metadata, launcher, given[:6], given[9:], memory)


def options_of(metadata: Any) -> dict[str, Any]:
    return {key: getattr(metadata, key) for key in _OPTIONS if hasattr(metadata, key)}


def _storages(arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Each whole allocation once, as a row of its tensor's elements."""
    found = {}
    for each in arguments:
        if not isinstance(each, torch.Tensor):  # a descriptor, or a view of a package's own
            each = getattr(each, "base", getattr(each, "_base", None))
        if isinstance(each, torch.Tensor) and each.numel():
            whole = torch.empty(0, dtype=each.dtype, device=each.device)
            found.setdefault(each.untyped_storage().data_ptr(), whole.set_(each.untyped_storage()))
    return list(found.values())


def _describe(name: str, workload: str, configs: list, scratch: Path) -> tuple[Launch, Source]:
    kept, package = _kept[name], WORKLOADS[workload].package
    source, metadata = kept.source, kept.metadata
    ttir = scratch / "ir" / name / "kernel.ttir"
    if not ttir.exists():
        ttir.parent.mkdir(parents=True)
        ttir.write_text(recording.cached_files(metadata)[".ttir"].read_text())
    own = options_of(metadata)
    offered = {(each["num_warps"], each["num_stages"]) for each in [own, *configs]}
    names = source.fn.arg_names
    if len(names) > len(kept.arguments):  # Inductor may leave the constants out
        names = [each for each in names if source.signature.get(each) != "constexpr"]
    launch = Launch(
        name=name,
        package=package,
        package_version=version(package),
        workload=workload,
        gpu=torch.cuda.get_device_name(),
        triton=triton.__version__,
        grid=tuple(map(int, kept.call[:3])),
        num_warps=own["num_warps"],
        num_stages=own["num_stages"],
        maxnreg=own["maxnreg"],
        offered=tuple(sorted(offered)),
        scalars=recording.scalars_of(source, kept.arguments),
        constexprs=recording.constexprs_of(source),
        tensors={
            key: [str(each.dtype).removeprefix("torch."), *each.shape]
            for key, each in zip(names, kept.arguments, strict=False)
            if isinstance(each, torch.Tensor)
        },
    )
    return launch, Source(ttir, metadata.target.arch, own)


def _quick_time(kept: _Kept) -> float:
    """Other processes may be using the GPU, so this is only good for ranking."""
    pairs = []
    for _ in range(3):
        kept.reset()
        pairs.append(_timed(kept.launch))
    torch.cuda.synchronize()
    return min(start.elapsed_time(end) for start, end in pairs)


def _timed(launch: Callable[..., None], *arguments: Any) -> tuple[Any, Any]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    launch(*arguments)
    end.record()
    return start, end


def _load(name: str, files: Files) -> Any:
    """With the package's own source, so that it takes the same arguments."""
    key = tuple(files.values())
    if key not in _loaded:
        _loaded[key] = triton.compiler.CompiledKernel(_kept[name].source, files, key[0])
        _loaded[key]._init_handles()
    return _loaded[key]


_counters: dict[str, torch.Tensor] = {}


def place_counters(name: str, loops: int) -> int:
    blocks = math.prod(_kept[name].call[:3])
    _counters[name] = torch.zeros(loops, blocks, dtype=torch.int32, device=DEVICE)
    return _counters[name].data_ptr()


def count_trips(name: str, files: Files) -> tuple[tuple[float, int], ...]:
    counters = _counters[name]  # first, as the build writes to where they were placed
    _kept[name].reset()
    _kept[name].launch(_load(name, files))
    counts = counters.cpu()
    return tuple((round(float(each.double().mean()), 2), int(each.max())) for each in counts)


def prepare(name: str, must_write: bool = True) -> None:
    """Learn what the package's own build writes."""
    kept = _kept[name]
    kept.reset()
    kept.launch()
    kept.written = [(now, old, now.clone()) for now, old in kept.memory if not _same(now, old)]
    if must_write and not kept.written:
        raise RuntimeError("the package's own build changes nothing")


def _same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(one.view(torch.uint8), other.view(torch.uint8))


def check(name: str, files: Files) -> tuple[float, float]:
    """The worst error as a part of the largest value written, and a first, rough time."""
    kept, kernel = _kept[name], _load(name, files)
    kept.reset()
    torch.cuda._sleep(_REST_CYCLES)
    start, end = _timed(kept.launch, kernel)
    error = max((_error(*each) for each in kept.written), default=0.0)
    torch.cuda.synchronize()
    return error, 1000 * start.elapsed_time(end)


def _error(now: torch.Tensor, before: torch.Tensor, expected: torch.Tensor) -> float:
    if _same(now, expected):
        return 0.0
    got, want = now.float(), expected.float()
    largest = want.abs().where((want != before.float()) & want.isfinite(), 0).max()
    agree = (got == want) | (got.isnan() & want.isnan())
    error = float((got - want).abs().where(~agree, 0).max() / largest)
    return math.inf if math.isnan(error) else error


@cache
def _ballast() -> torch.Tensor:
    return torch.ones(_EVICTING_BYTES // 4, device=DEVICE)


def race(name: str, builds: Sequence[Files], rough: Sequence[float]) -> list[tuple[float, float]]:
    """Each build's median microseconds, and its interquartile range as a part of that."""
    kept, kernels = _kept[name], [_load(name, files) for files in builds]
    close = [index for index, time in enumerate(rough) if time <= _HOPELESS * min(rough)]
    rounds = min(round(_RACE_MICROSECONDS / sum(rough[index] for index in close)), _ROUNDS)
    pairs: list[list[tuple[Any, Any]]] = [[] for _ in kernels]
    shuffler = random.Random(0)
    _ballast().sum()
    for round_ in range(max(rounds, _FEWEST_ROUNDS + 2)):
        entrants = range(len(kernels)) if round_ < _FEWEST_ROUNDS else close
        torch.cuda._sleep(10 * _REST_CYCLES)
        for index in shuffler.sample(entrants, len(entrants)):
            kept.reset()
            # The rest keeps the GPU under its power limit and lets the host queue ahead.
            torch.cuda._sleep(_REST_CYCLES)
            # Reading evicts the L2 without leaving dirty lines for the kernel to write back.
            _ballast().sum()
            pairs[index].append(_timed(kept.launch, kernels[index]))
    torch.cuda.synchronize()
    times = ([1000 * start.elapsed_time(end) for start, end in each] for each in pairs)
    quartiles = [statistics.quantiles(each, method="inclusive") for each in times]
    return [(round(median, 1), round((high - low) / median, 3)) for low, median, high in quartiles]


def forget(name: str) -> None:
    _kept[name].written, _kept[name].memory = None, []
    torch.cuda.empty_cache()
