"""Run points on a Dask cluster. Their files travel with them, so no disk need be shared."""

from __future__ import annotations

import logging
import tempfile
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ttsolve.ir.errors import InputError
from ttsolve.solver.machine.gpu import dump_gpu, find_gpu
from ttsolve.sweep.points import SweepPoint, files_of
from ttsolve.sweep.rows import Row, analysed

LOCAL = "local"
_QUEUED_FOR_EACH_THREAD = 4
_SECONDS_TO_CONNECT = 10
# Z3's context and the caches belong to the process, so a worker's threads take turns.
_turn = threading.Lock()


def on_dask(
    points: Iterable[SweepPoint], address: str, jobs: int
) -> Generator[tuple[SweepPoint, list[Row] | None]]:
    """Each point with its rows, as soon as they are ready; `None` if it kills every worker."""
    with _client(address, jobs) as client:
        from distributed import as_completed

        waiting, finished = deque(points), as_completed(loop=client.loop)
        running: dict[Any, SweepPoint] = {}
        while waiting or running:
            # Asked anew each time, since workers may come and go.
            room = _QUEUED_FOR_EACH_THREAD * max(sum(client.nthreads().values()), 1)
            while waiting and len(running) < room:
                point = waiting.popleft()
                if files := _contents(point.path):
                    gpu = point.options.gpu and dump_gpu(find_gpu(point.options.gpu))
                    future = client.submit(_analysed_elsewhere, point, files, gpu, pure=False)
                    running[future] = point
                    finished.add(future)
                else:
                    yield point, analysed(point)  # which says why it cannot be read
            if running:
                future = next(finished)
                yield running.pop(future), _result(future)


def _result(future: Any) -> list[Row] | None:
    from distributed import KilledWorker

    try:
        rows: list[Row] = future.result()
    except KilledWorker:
        return None
    except Exception as error:
        raise InputError(f"the Dask cluster failed: {type(error).__name__}: {error}") from None
    return rows


@contextmanager
def _client(address: str, jobs: int) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("--dask needs the extra: pip install 'ttsolve[dask]'") from None
    with ExitStack() as stack:
        cluster: Any = address
        if address == LOCAL:
            cluster = distributed.LocalCluster(
                n_workers=jobs,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=None,
                silence_logs=logging.ERROR,
            )
            stack.enter_context(cluster)
        try:
            client = distributed.Client(cluster, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at '{address}': {error}") from None
        yield stack.enter_context(client)


def _contents(path: str) -> dict[str, bytes]:
    try:
        return {file.name: file.read_bytes() for file in files_of(path)}
    except OSError:
        return {}


def _analysed_elsewhere(point: SweepPoint, files: dict[str, bytes], gpu: str | None) -> list[Row]:
    with _turn, tempfile.TemporaryDirectory() as folder:
        inputs, model = Path(folder, "inputs"), Path(folder, "gpu.toml")
        inputs.mkdir()
        for name, content in files.items():
            (inputs / name).write_bytes(content)
        model.write_text(gpu or "", encoding="utf-8")
        copy = inputs / Path(point.path).name
        options = replace(point.options, gpu=gpu and str(model))
        rows = analysed(replace(point, path=str(copy), options=options))
    there, here = str(copy).removesuffix(copy.name), point.path.removesuffix(copy.name)
    return [
        {
            key: cell.replace(there, here) if isinstance(cell, str) else cell
            for key, cell in row.items()
        }
        for row in rows
    ]
