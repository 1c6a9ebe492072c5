"""How sizes and places are spelt, in the terminal and on the page."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath

from ttsolve.ir.locations import Source

Unit = Callable[[int], str]


def in_bytes(size: int) -> str:
    return f"{size} B" if size < 1024 else f"{size / 1024:.1f} KiB"


def in_columns(size: int) -> str:
    return f"{size} column{'s' * (size != 1)}"


UNITS: dict[str, Unit] = {"shared": in_bytes, "tmem": in_columns}


def place(source: Source) -> str:
    return f"{PurePath(source.file).name}:{source.line}"
