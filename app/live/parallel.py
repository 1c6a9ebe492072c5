"""Compile side by side. Triton's passes, `ptxas` and CP-SAT all run without Python's lock."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 16  # each may hold a gigabyte in LLVM or ptxas


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1


def in_parallel(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """As `map`, with the caller's context variables. No thread outlives it."""
    threads = min(cores(), len(items), _MOST_THREADS)
    if threads <= 1:
        return list(map(function, items))
    # Triton's front end swaps the filters of warnings, which threads would leave mixed up.
    with warnings.catch_warnings(), ExitStack() as stack:
        try:
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(threads)
            stack.callback(pool.shutdown, cancel_futures=True)
            futures = [pool.submit(copy_context().run, function, item) for item in items]
        except RuntimeError:  # Python is ending, and its threads and exit handlers get no pool
            return list(map(function, items))
        return [future.result() for future in futures]
