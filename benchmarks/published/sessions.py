"""Run one workload in several of ttsolve's sessions, and race the builds that each ends up with.

It needs a process of its own. Several may share a GPU, since they take turns to time.
"""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import on_gpu
import recording
import torch
import triton
import triton.testing
from table import Launch
from triton.runtime.autotuner import Autotuner
from workloads import WORKLOADS
from workloads.workload import private_caches

import ttsolve
from ttsolve.live import deciding
from ttsolve.live.parallel import in_parallel

sys.path.append(str(Path(__file__).parents[1] / "ops"))

from gpu_lock import GpuLock

_TUNING_MILLISECONDS = {"warmup": 5, "rep": 20}  # a fifth of Triton's, for every arm alike


class _Seen(NamedTuple):
    source: Any
    metadata: Any
    grid: tuple[int, ...]


class _Listener:
    """Hears each launch as it reaches the driver, so with the build that really runs."""

    def __init__(self) -> None:
        self._seen: list[_Seen] | None = None
        self._keeps = False
        driver = triton.runtime.driver.active
        driver.launcher_cls = partial(self._launcher, driver.launcher_cls)

    def launches_of(self, step: Callable[[], Any], keep: bool = False) -> list[_Seen]:
        """With `keep`, each build's first launch goes to `on_gpu`, under the build's hash."""
        seen = self._seen = []
        self._keeps = keep
        step()
        self._seen = None
        return seen

    def _launcher(self, original: Any, source: Any, metadata: Any) -> Callable[..., None]:
        launcher = original(source, metadata)

        def launch(*given: Any) -> None:
            if self._seen is not None:
                self._seen.append(_Seen(source, metadata, given[:3]))
                if self._keeps:
                    on_gpu.keep(metadata.hash, source, metadata, launcher, given)
            launcher(*given)

        return launch


def _tune_one_tile(launches: Sequence[Launch]) -> None:
    """That of the table, or else the first, so that all arms differ only in their builds."""
    prune = Autotuner.prune_configs

    def one_tile(tuner: Any, keywords: Any) -> list[Any]:
        configs, name = list(prune(tuner, keywords)), f".{tuner.base_fn.__name__}."
        tiles = (each.constexprs.items() for each in launches if name in each.name)
        known = (x for tile in tiles for x in configs if all(it in tile for it in x.kwargs.items()))
        first = next(known, configs[0])
        return [each for each in configs if each.kwargs == first.kwargs]

    Autotuner.prune_configs = one_tile


def _files_of(metadata: Any) -> on_gpu.Files:
    cached = recording.cached_files(metadata)
    return {cached[ending].name: str(cached[ending]) for ending in (".json", ".cubin")}


def _brute_force(shipped: _Seen, launch: Launch, count: int) -> list[Any]:
    plain = (each for each in launch.variants if each.microseconds and not each.latencies)
    own = on_gpu.options_of(shipped.metadata)

    def compiled(variant: Any) -> Any:
        options = {name: getattr(variant, name) for name in ("num_warps", "num_stages", "maxnreg")}
        with suppress(Exception):
            return triton.compile(shipped.source, shipped.metadata.target, own | options).metadata

    fastest = sorted(plain, key=lambda each: each.time)[:count]
    return list(filter(None, in_parallel(compiled, fastest)))


def _raced(key: str, builds: Mapping[str, Any], searched: Sequence[Any]) -> dict[str, Any]:
    """One build is timed once, however many arms have it."""
    files = {each.hash: _files_of(each) for each in (*builds.values(), *searched)}
    on_gpu.prepare(key, must_write=False)
    checked = {digest: on_gpu.check(key, each) for digest, each in files.items()}
    timed = on_gpu.race(key, list(files.values()), [rough for _, rough in checked.values()])
    on_gpu.forget(key)
    times = {digest: median for digest, (median, _) in zip(files, timed, strict=True)}
    best = min(times[each.hash] for each in (builds["shipped"], *searched))
    return {
        "microseconds": {arm: times[each.hash] for arm, each in builds.items()} | {"best": best},
        "errors": {arm: min(checked[each.hash][0], 9) for arm, each in builds.items()},
        "options": {arm: [x.num_warps, x.num_stages, x.maxnreg] for arm, x in builds.items()},
        "brute_force": len(searched),
    }


def compare(
    name: str, scratch: Path, arms: Mapping[str, dict], launches: Sequence[Launch], best_of: int
) -> dict[str, Any]:
    workload, lock = WORKLOADS[name], GpuLock()
    os.environ.update(private_caches(scratch / name), TRITON_CACHE_DIR=f"{scratch}/{name}/triton")
    warnings.simplefilter("ignore")
    torch.autograd.set_multithreading_enabled(False)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=on_gpu.DEVICE))
    triton.testing.do_bench = partial(triton.testing.do_bench, **_TUNING_MILLISECONDS)
    lock.around(triton.testing, "do_bench", first=lambda call, *_: call())
    lock.around(deciding, "try_builds")
    _tune_one_tile(launches)
    listener, seen, seconds, outcomes = _Listener(), {}, {}, {}

    def first_step(arm: str) -> None:
        workload.forget()
        started = time.monotonic()
        step()
        seconds[arm] = round(time.monotonic() - started, 1)
        step()  # once tuned, a package may launch other kernels, whose trials must not be heard
        print(f"{name}: the first step of '{arm}' took {seconds[arm]} s", file=sys.stderr)

    torch.manual_seed(0)
    step = workload.prepare(on_gpu.DEVICE)
    for arm, options in arms.items():
        with ttsolve.session(ttsolve.Options(**options), apply=True, verbosity=0) as results:
            first_step(arm)
            seen[arm] = listener.launches_of(step)
        said = (each for each in results.outcomes if "finalists" not in each.message)
        outcomes[arm] = [[each.name, each.message] for each in said]
    first_step("shipped")
    step = workload.prepare(on_gpu.DEVICE)  # other inputs, whose results no buffer holds yet
    with lock.held():
        seen["shipped"] = listener.launches_of(step, keep=True)
    launched = {arm: tuple((x.metadata.name, x.grid) for x in each) for arm, each in seen.items()}
    if len(set(launched.values())) > 1:
        raise RuntimeError(f"the arms launch other kernels or grids: {launched}")

    hashes = [each.metadata.hash for each in seen["shipped"]]
    kernels, ordinals = [], Counter()
    for key, count in Counter(hashes).items():
        at = hashes.index(key)
        shipped = seen["shipped"][at]
        ordinals[shipped.metadata.name] += 1
        ordinal = ordinals[shipped.metadata.name]
        case = recording.case_name(workload.package, name, shipped.metadata, ordinal)
        listed = next((each for each in launches if each.name == case), None)
        searched = _brute_force(shipped, listed, best_of) if listed else []
        builds = {arm: each[at].metadata for arm, each in seen.items()}
        with lock.held():
            kernels.append({"name": case, "launches": count, **_raced(key, builds, searched)})
    about = {"gpu": torch.cuda.get_device_name(), "triton": triton.__version__}
    return {"workload": name, **about, "kernels": kernels, "seconds": seconds, "outcomes": outcomes}
