"""The files that a command writes, none of which may be another of them or one that it reads."""

from __future__ import annotations

import os
import stat
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import click

_Path = str | Path | None


class Outputs:
    def __init__(self, inputs: Iterable[_Path]) -> None:
        self._inputs = inputs
        self.any = False

    @cached_property
    def _taken(self) -> dict[Hashable, str]:
        """Folders are searched only if there is an output."""
        found = (path for path in self._inputs if path and os.path.exists(path))
        return {_identity(path): f"the input {path}" for path in found}

    @staticmethod
    def beside(arguments: Mapping[str, Any], *inputs: _Path) -> Outputs:
        """For a command that takes PATH... and --gpu, with any further inputs."""
        from ttsolve.inputs.paths import files_read

        given = arguments["gpu"], getattr(arguments.get("heuristic"), "path", None)
        return Outputs(chain(files_read(arguments["paths"]), given, inputs))

    def claim(self, flag: str, path: _Path) -> None:
        """Call it before the work where the name is known by then."""
        if not path:
            return
        self.any = True
        if (identity := _identity(path)) is None:
            return
        if identity in self._taken:
            raise click.UsageError(f"{flag} {path} would overwrite {self._taken[identity]}")
        self.reserve(flag, path)

    def reserve(self, flag: str, path: _Path) -> None:
        """For an output that updates its file, and so may be an input too."""
        if path:
            self._taken[_identity(path)] = f"the file of {flag}"


def _identity(path: str | Path) -> Hashable:
    """The same for all names of a file; `None` for a pipe or device, which loses nothing."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return os.path.normcase(os.path.realpath(path))
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None
