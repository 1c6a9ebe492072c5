"""Pick the modules that matter out of what `MLIR_ENABLE_DUMP=1` prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

HEADER = "// -----// IR Dump Before "

_UNSCHEDULED = "tritongpu-assign-latencies"
# The first pass after the final TTGIR: NVIDIA's, and AMD's from 3.4 on.
_FINAL = re.compile("tritongpu-allocate-warp-groups|tritonamdgpu-update-async-wait-count")
_ALIAS = re.compile(r"[#!][\w$.]+ = ")
_NUM_STAGES = re.compile(r"num-stages=(\d{1,4})")


@dataclass(frozen=True)
class Dump:
    text: str
    line: int


@dataclass(frozen=True)
class LoggedCompilation:
    """Gluon kernels have no `before`, and a compilation that failed has no `final`."""

    before: Dump | None
    final: Dump | None
    num_stages: int | None
    """Newer releases print each pass's options."""


def has_compilation(text: str) -> bool:
    """A file of IR may begin with the header of the one dump that it was cut from."""
    return text.count(HEADER) > 1 and (_UNSCHEDULED in text or bool(_FINAL.search(text)))


def compilations(lines: Iterable[str]) -> Iterator[LoggedCompilation]:
    """Reads line by line: the log of an autotuned kernel can be gigabytes."""
    before, num_stages = None, None
    for header, dump in _dumps(lines):
        if _FINAL.search(header):
            yield LoggedCompilation(before, dump, num_stages)
            before, num_stages = None, None
            continue
        if before:
            yield LoggedCompilation(before, None, num_stages)
        option = _NUM_STAGES.search(header)
        before, num_stages = dump, int(option[1]) if option else None
    if before:
        yield LoggedCompilation(before, None, num_stages)


def _dumps(lines: Iterable[str]) -> Iterator[tuple[str, Dump]]:
    header, start, closed = "", 0, False
    kept: list[str] = []
    for number, line in enumerate(lines, 1):
        # A module ends with the aliases after its last brace; the program's own output may follow.
        if header and (HEADER in line or (closed and line.strip() and not _ALIAS.match(line))):
            yield header, Dump("".join(kept), start)
            header = ""
        if HEADER in line and (_UNSCHEDULED in line or _FINAL.search(line)):
            header, start, closed, kept = line, number + 1, False, []
        elif header:
            kept.append(line)
            closed |= line.startswith("}")
    if header:
        yield header, Dump("".join(kept), start)
