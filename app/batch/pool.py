"""Run a function over many items in worker processes, any of which may die."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_processes(
    work: Callable[[_Item], _Result], items: Iterable[_Item], jobs: int
) -> Generator[tuple[_Item, _Result | None]]:
    """Each item with its result, as soon as that is ready; `None` if its process died.

    Each worker has a pool of its own, so that a death is pinned on one item and spares the rest.
    """
    others = set(multiprocessing.active_children())
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[_Result], tuple[_Item, ProcessPoolExecutor]] = {}
    waiting = iter(items)
    try:
        while True:
            for _, item in zip(range(jobs - len(running)), waiting, strict=False):
                pool = idle.pop() if idle else _new_pool()
                running[pool.submit(work, item)] = item, pool
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                item, pool = running.pop(future)
                died = isinstance(future.exception(), BrokenProcessPool)
                idle += [] if died else [pool]
                yield item, None if died else future.result()
    finally:
        for worker in set(multiprocessing.active_children()) - others if running else ():
            worker.terminate()
        for pool in (*idle, *(pool for _, pool in running.values())):
            pool.shutdown()


def _new_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker would otherwise wait for ever after its parent was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
