"""Processes that may hang or crash without harm to the one that gave them their work."""

from __future__ import annotations

import itertools
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import PriorityQueue
from typing import Any

from recording import cause_of

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "triton"])


class Failed(Exception):
    """A call raised an error, or its process died or hung."""


class TooLate(Exception):
    """The deadline came first."""


class Worker:
    """Keeps its state from call to call. After a failure that ends it, the next starts afresh."""

    def __init__(self, niceness: int = 0) -> None:
        self._niceness, self._process = niceness, None

    def call(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._process is None:
            self._pipe, theirs = _CONTEXT.Pipe()
            self._process = _CONTEXT.Process(target=_serve, args=(theirs, self._niceness))
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((function, arguments))
            if not self._pipe.poll(max(seconds, 0)):
                self.stop()
                raise Failed(f"no answer in {seconds:.0f} s")
            failure, result = self._pipe.recv()
        except (EOFError, OSError):
            self.stop()
            raise Failed("its process died") from None
        if failure:
            raise Failed(failure)
        return result

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the assembler that it may be running
            process.kill()


def _serve(pipe: Connection, niceness: int) -> None:
    os.setpgrp()
    os.nice(niceness)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Triton prints all the PTX that ptxas refuses
    with suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((None, function(*arguments)))
            except Exception as error:
                pipe.send((cause_of(error), None))


class Pool:
    """The least priority goes first. Its processes yield to those that feed the GPU."""

    def __init__(self, size: int, seconds_each: float, deadline: float) -> None:
        self._queue: PriorityQueue = PriorityQueue()
        self._seconds, self._deadline, self._arrivals = seconds_each, deadline, itertools.count()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(size)]
        for thread in self._threads:
            thread.start()

    def submit(self, priority: float, function: Callable[..., Any], *arguments: Any) -> Future:
        future: Future = Future()
        self._queue.put((priority, next(self._arrivals), future, function, arguments))
        return future

    def close(self) -> None:
        for _ in self._threads:
            self._queue.put((math.inf, next(self._arrivals), None, None, None))
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        worker = Worker(niceness=3)
        while True:
            _, _, future, function, arguments = self._queue.get()
            if future is None:
                return worker.stop()
            left = self._deadline - time.monotonic()
            try:
                if left <= 0:
                    raise TooLate
                future.set_result(worker.call(min(self._seconds, left), function, *arguments))
            except Exception as error:
                future.set_exception(error if time.monotonic() < self._deadline else TooLate())
