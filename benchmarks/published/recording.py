"""Run launchers in this process with no GPU, and keep the IR of the looping kernels they launch."""

from __future__ import annotations

import math
import os
import re
import runpy
import shutil
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from workloads import WORKLOADS
from workloads.workload import private_caches

Case = dict[str, Any]
_KEPT = (".ttir", ".ttgir", ".json", ".ptx", ".cubin")


@dataclass
class Recording:
    cases: list[Case] = field(default_factory=list)
    failure: str | None = None


@dataclass
class _Launch:
    source: Any
    metadata: Any
    grid: tuple[int, int, int]
    scalars: dict[str, Any]


_launches: dict[str, _Launch] = {}  # the first of each build, by its hash


def start(sm: int, configs: int, scratch: Path) -> None:
    """Once in a process, before any package is imported."""
    # Nothing is timed here, so no choice may be remembered where a real run would find it.
    os.environ.update(private_caches(scratch), TRITON_CACHE_DIR=str(scratch / "triton"))
    warnings.simplefilter("ignore")  # the packages' own, by the hundred
    import absent_gpu

    absent_gpu.install(sm, _listen)
    absent_gpu.tune_without_timing(configs)


def record_workload(name: str, folder: Path) -> Recording:
    workload = WORKLOADS[name]
    try:
        origin = {"package": workload.package, "package_version": version(workload.package)}
    except PackageNotFoundError:
        return Recording(failure=f"{workload.package} is not installed")

    def launch() -> None:
        if workload.package == "torch":
            import absent_inductor

            with absent_inductor.compiling_for_the_gpu(), absent_inductor.choosing_without_timing():
                workload.prepare(absent_inductor.DEVICE)()
        else:
            import absent_gpu

            with absent_gpu.host_tensors():
                workload.prepare("cpu")()

    return _record(launch, origin | {"workload": name}, folder)


def record_script(command: Sequence[str], folder: Path) -> Recording:
    import absent_gpu

    def launch() -> None:
        sys.argv = list(command)
        sys.path.insert(0, str(Path(command[0]).resolve().parent))
        try:
            with absent_gpu.host_tensors():
                runpy.run_path(command[0], run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"it ended with {ending.code!r}") from None

    origin = {"package": "script", "package_version": None, "workload": Path(command[0]).stem}
    return _record(launch, origin, folder)


def _listen(source: Any, metadata: Any, grid: tuple[int, int, int], arguments: Sequence) -> None:
    scalars = scalars_of(source, arguments)
    _launches.setdefault(metadata.hash, _Launch(source, metadata, grid, scalars))


def scalars_of(source: Any, arguments: Sequence) -> dict[str, Any]:
    return {
        name: _plain(value)
        for name, value in zip(source.fn.arg_names, arguments, strict=False)
        if isinstance(value, int | float) and source.signature.get(name) != "constexpr"
    }


def constexprs_of(source: Any) -> dict[str, Any]:
    return {
        ".".join([source.fn.arg_names[first], *map(str, rest)]): _plain(value)
        for (first, *rest), value in source.constants.items()
    }


def cached_files(metadata: Any) -> dict[str, Path]:
    """By their endings."""
    from triton.runtime.cache import get_cache_manager

    cached = Path(get_cache_manager(metadata.hash).cache_dir)
    return {file.suffix: file for file in cached.iterdir() if not file.name.startswith("__grp__")}


def has_loop(metadata: Any) -> bool:
    return bool(re.search(r"\bscf\.(for|while)\b", cached_files(metadata)[".ttgir"].read_text()))


def case_name(package: str, workload: str, metadata: Any, ordinal: int) -> str:
    return f"{package}.{metadata.name[:100]}.{workload}-{ordinal}.sm{metadata.target.arch}"


def _record(launch: Callable[[], None], origin: Case, folder: Path) -> Recording:
    """What was launched before a failure is kept."""
    recording = Recording()
    _launches.clear()
    try:
        launch()
    except Exception as error:
        recording.failure = cause_of(error)
    seen: Counter[str] = Counter()
    for each in _launches.values():
        seen[each.metadata.name] += 1
        if case := _store(each, origin, seen[each.metadata.name], folder):
            recording.cases.append(case)
    return recording


def cause_of(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    words = " ".join(str(getattr(error, "error_message", None) or error).split())[:300]
    place = ""
    with suppress(IndexError):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f" ({Path(frame.filename).name}:{frame.lineno})"
    return f"{type(error).__name__}: {words}{place}"


def _store(launch: _Launch, origin: Case, ordinal: int, folder: Path) -> Case | None:
    metadata, source = launch.metadata, launch.source
    if not has_loop(metadata):
        return None
    triton, sm, files = metadata.triton_version, metadata.target.arch, cached_files(metadata)
    name = case_name(origin["package"], origin["workload"], metadata, ordinal)
    place = folder / triton / name
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir(parents=True)
    for suffix in files.keys() & _KEPT:
        shutil.copyfile(files[suffix], place / files[suffix].name)
    function = source.fn.fn
    # Inductor's modules are named by a hash of their text.
    module = origin["workload"] if origin["package"] == "torch" else function.__module__
    return origin | {
        "case": f"{triton}/{name}",
        "file": files[".ttgir"].name,
        "kernel": metadata.name,
        "module": module,
        "triton": triton,
        "sm": sm,
        "num_warps": metadata.num_warps,
        "num_stages": metadata.num_stages,
        "shared": metadata.shared,
        "grid": list(launch.grid),
        "scalars": launch.scalars,
        "constexprs": constexprs_of(source),
    }


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    value = getattr(value, "value", value)
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or value is None or isinstance(value, int | str) else str(value)
