"""Run functions in a long-lived child process, since Triton aborts on IR that it dislikes.

A function travels by name, so it must be at the top level of a module, and should import Triton
in its body: this process then never loads Triton. Threads that call at once get a child each.
"""

from __future__ import annotations

import atexit
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

TIME_LIMIT_SECONDS = 300
GRACE_SECONDS = 1.5
"""What one ordinary trial is given, however little time is left."""
_MOST_CHILDREN = max(1, min((os.cpu_count() or 1) // 2, 6))
_START = "import sys; sys.path[:] = sys.argv[2:]; from ttsolve.compiler.child import serve; serve()"
# The user's dumps are about the user's compilations, not about trials.
_DUMP_SWITCHES = ("MLIR_ENABLE_DUMP", "MLIR_ENABLE_TIMING", "TRITON_REPRODUCER_PATH")


class TritonFailed(Exception):
    """Triton raised an error, aborted or hung. The message is one line."""


class OutOfTime(TritonFailed):
    """The time that `limited_to` gave ran out."""


@contextmanager
def limited_to(seconds: float | None) -> Iterator[None]:
    """Calls made meanwhile share this much time, not counting Triton's start. `None`: no limit."""
    token = _allowance.set(None if seconds is None else [seconds])
    try:
        yield
    finally:
        _allowance.reset(token)


def call(function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """`function(*args, **kwargs)` in the child. Raises `TritonFailed`; later calls still work."""
    return call_with_output(function, *args, **kwargs)[0]


def call_with_output(
    function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs
) -> tuple[_T, str]:
    """As `call`, with what the child printed meanwhile on stdout and stderr."""
    request = pickle.dumps((function, args, kwargs))
    with _turns:
        with _lock:
            child = _idle.pop() if _idle else _Child()
        try:
            failure, result = child.ask(request)
        except BaseException:
            child.close()
            raise
        output = child.take_output()
        _idle.append(child)
    if failure:
        raise TritonFailed(_diagnostic(output) or failure)
    return result, output


def start(count: int = 1) -> None:
    """Have children load Triton now, while this process does something else."""
    with _lock:
        while len(_children) < min(count, _MOST_CHILDREN):
            _idle.insert(0, _Child())


@atexit.register
def stop() -> None:
    """End the children. The next call starts another."""
    with _lock, suppress(IndexError):
        while True:
            _idle.pop().close()


class _Child:
    def __init__(self) -> None:
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._is_ready = False
        watched, held = os.pipe()
        self.lifeline = os.fdopen(held, "wb")
        """Nothing is written to it. It closes when this process ends, however that happens."""
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, str(watched), *sys.path],
            pass_fds=[watched],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env={name: text for name, text in os.environ.items() if name not in _DUMP_SWITCHES},
        )
        os.close(watched)
        _children.add(self)

    def ask(self, request: bytes) -> tuple[str | None, Any]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        try:
            if not self._is_ready:
                self._await_reply(None)
                self._is_ready = pickle.load(replies)
            requests.write(request)
            requests.flush()
            self._await_reply(_allowance.get())
            reply: tuple[str | None, Any] = pickle.load(replies)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise TritonFailed(
                f"Triton crashed: {_diagnostic(self.take_output()) or cause}"
            ) from None
        return reply

    def _await_reply(self, allowance: list[float] | None) -> None:
        assert self._process.stdout
        seconds = min([TIME_LIMIT_SECONDS, *(allowance or ())])
        started = time.monotonic()
        is_answered = select.select([self._process.stdout], [], [], max(seconds, 0))[0]
        if allowance:
            allowance[0] -= time.monotonic() - started
        if not is_answered and seconds < TIME_LIMIT_SECONDS:
            raise OutOfTime("Triton gave no answer within the time limit")
        if not is_answered:
            raise TritonFailed(f"Triton gave no answer in {TIME_LIMIT_SECONDS} s")

    def take_output(self) -> str:
        self._output.seek(0)
        text = self._output.read().decode(errors="replace")
        self._output.truncate(0)
        return text

    def close(self) -> None:
        _children.discard(self)
        with suppress(BrokenPipeError), self.lifeline, self._output, self._process:
            self._process.kill()


def _diagnostic(output: str) -> str | None:
    """The first line in which MLIR or LLVM says what went wrong."""
    for line in output.splitlines():
        for marker in ("error: ", "LLVM ERROR: ", "Assertion "):
            if marker in line:
                source = re.search(r'([^/\\"(]+\.py)"?:(\d+)', line[: line.index(marker)])
                cause = line[line.index(marker) :].removeprefix("error: ")[:300]
                return f"{cause} (from {source[1]}:{source[2]})" if source else cause
    return None


def serve() -> None:
    """The child's side: answer requests until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _end_with_parent(int(sys.argv[1]))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(ImportError):
        import triton  # noqa: F401
    replies.write(pickle.dumps(True))
    replies.flush()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        reply: tuple[str | None, Any]
        try:
            reply = None, function(*args, **kwargs)
        except Exception as error:
            reply = " ".join(f"{type(error).__name__}: {error}".split())[:300], None
        sys.stdout.flush()
        replies.write(pickle.dumps(reply))
        replies.flush()


def _end_with_parent(lifeline: int) -> None:
    """Linux ends this process by SIGIO, even within a pass that holds the interpreter's lock."""
    import fcntl

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, daemon=True).start()


def _forget_parents_children() -> None:
    global _lock, _turns
    for child in _children:
        child.lifeline.close()
    _children.clear()
    _idle.clear()
    _lock, _turns = threading.Lock(), threading.Semaphore(_MOST_CHILDREN)


_children: set[_Child] = set()
_idle: list[_Child] = []
_lock, _turns = threading.Lock(), threading.Semaphore(_MOST_CHILDREN)
_allowance: ContextVar[list[float] | None] = ContextVar("seconds left", default=None)
if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_forget_parents_children)
