"""How sizes, places and names are spelt, in the terminal and on the page."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import PurePath

from ttsolve.analyses.results import KernelResult
from ttsolve.ir.locations import Source

Unit = Callable[[int], str]

_MOST_NAMES = 3
_HASHED_FOLDER = re.compile(r"(?<![^/\\])([A-Z2-7]{52}|[0-9a-f]{32,64})(?=[/\\]|$)")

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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some_of(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) <= _MOST_NAMES + 1:
        return ", ".join(distinct)
    return f"{', '.join(distinct[:_MOST_NAMES])} and {len(distinct) - _MOST_NAMES} more"


def in_columns(size: int) -> str:
    return counted(size, "column")


UNITS: dict[str, Unit] = {"shared": in_bytes, "tmem": in_columns}
MEMORIES = {"shared": "shared memory", "tmem": "tensor memory"}


def place(source: Source) -> str:
    return f"{PurePath(source.file).name}:{source.line}"


def short_path(file: str) -> str:
    """The hashes of Triton's cache are cut to a pattern, which a shell expands again."""
    return _HASHED_FOLDER.sub(lambda found: f"{found[0][:8]}*", file)


def build_of(kernel: KernelResult) -> str:
    """What tells an autotuner's builds of one function apart."""
    tiles = " ".join("x".join(map(str, shape)) for shape in kernel.tiles)
    words = [f"tiles {tiles}"] * bool(tiles)
    words += [counted(kernel.num_warps, "warp")] if kernel.num_warps else []
    return ", ".join([*words, _num_stages_of(kernel)])


def _num_stages_of(kernel: KernelResult) -> str:
    likely = kernel.schedule.likely_num_stages if kernel.schedule else None
    if not kernel.num_stages_guessed:
        return f"num_stages {kernel.num_stages}"
    if likely or kernel.num_stages_from == "inferred":
        return f"num_stages {likely or kernel.num_stages} (guessed from the IR)"
    return f"num_stages {kernel.num_stages} (assumed)"
