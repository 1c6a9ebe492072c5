"""How sizes, places and names are spelt, in the terminal and on the page."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath

from ttsolve.ir.locations import Source

Unit = Callable[[int], str]

# One character for each, so that the spans of styled text stay where they are.
_STAND_INS = {
    **{code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"},
    **dict.fromkeys([*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], 0xFFFD),
}


def printable(text: str) -> str:
    """With a symbol for each character that would command a terminal, or reorder a line."""
    return text.translate(_STAND_INS)


def in_bytes(size: int) -> str:
    return f"{size} B" if size < 1024 else f"{size / 1024:.1f} KiB"


def in_columns(size: int) -> str:
    return f"{size} column{'s' * (size != 1)}"


UNITS: dict[str, Unit] = {"shared": in_bytes, "tmem": in_columns}


def place(source: Source) -> str:
    return f"{PurePath(source.file).name}:{source.line}"
