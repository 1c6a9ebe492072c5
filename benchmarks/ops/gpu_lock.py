"""Let processes compile side by side, but time alone."""

from __future__ import annotations

import fcntl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_PATH = Path(tempfile.gettempdir(), "ttsolve-gpu.lock")


class GpuLock:
    def __init__(self) -> None:
        self._file, self._depth = _PATH.open("w"), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def around(self, owner: Any, name: str, first: Callable[..., Any] | None = None) -> None:
        """Hold it during every call of a function. `first` gets its arguments before that."""
        original = getattr(owner, name)

        def alone(*arguments: Any, **keywords: Any) -> Any:
            if first:
                first(*arguments)
            with self.held():
                return original(*arguments, **keywords)

        setattr(owner, name, alone)
