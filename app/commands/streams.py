"""Standard output and error, made so that no fault of theirs ends in a traceback or status 1."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import click

from ttsolve.commands import EXIT_BAD_INPUT


class _Unfailing(io.BufferedIOBase):
    """Keeps the first error of a stream, and discards what is written from then on."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            if not self.error:
                self._stream.write(data)
                self._stream.flush()
        except OSError as error:
            self.error = error
            # Python flushes the stream once more as it exits.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
        return len(data)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()


def stdout_error() -> OSError | None:
    """Why nothing that is printed arrives any more, such as a closed pipe or a full disk."""
    buffer = getattr(sys.stdout, "buffer", None)
    return buffer.error if isinstance(buffer, _Unfailing) else None


@contextmanager
def guarded_streams() -> Iterator[None]:
    """A command that cannot print goes on to write its files, and then exits with 2."""
    plain = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = map(_guarded, plain)
    try:
        yield
    finally:
        if error := stdout_error():
            say(f"error: cannot write to standard output: {error.strerror}", err=True)
        sys.stdout, sys.stderr = plain
        if error:
            sys.exit(EXIT_BAD_INPUT)


def _guarded(stream: Any) -> Any:
    if not hasattr(stream, "buffer"):
        return stream
    buffer: Any = _Unfailing(stream.buffer)
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", write_through=True)


def say(line: str, *, err: bool = False) -> None:
    """Print a line that may hold names from the input."""
    from ttsolve.reports.words import printable

    click.echo(printable(line), err=err)
