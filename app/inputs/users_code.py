"""Run a user's heuristic or rule, so that whatever goes wrong in it is bad input with a line."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from ttsolve.ir.errors import InputError

MOST_SECONDS = 20.0
"""Of CPU time, so that neither a busy machine nor a pause in a debugger counts."""


class _Overdue(BaseException):
    """No `except Exception` of the user's catches it."""


@contextmanager
def as_users_code(file: str | None) -> Iterator[None]:
    """What it prints stays out of a JSON document."""
    try:
        with redirect_stdout(sys.stderr), _stopped_if_endless():
            yield
    except InputError as error:
        raise error.at(file) if file else error from None
    except (Exception, SystemExit, _Overdue) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file and frame.lineno]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, _Overdue):
            cause = f"it was stopped here, with no answer after {MOST_SECONDS:g} s"
        raise InputError(cause, file, line) from None


@contextmanager
def _stopped_if_endless() -> Iterator[None]:
    """A signal would not do: it reaches only the main thread, and Windows has no timer for one."""
    caller, done = ctypes.c_ulong(threading.get_ident()), threading.Event()
    started = time.process_time()

    def watch() -> None:
        while not done.wait(MOST_SECONDS / 10):
            if time.process_time() - started > MOST_SECONDS:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(caller, ctypes.py_object(_Overdue))
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
