"""The user's source, for showing a finding at its line."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from ttsolve.ir.errors import InputError
from ttsolve.ir.files import is_ir_name, read_text
from ttsolve.ir.locations import Source
from ttsolve.reports.html.drawing import shortened

_LONGEST_LINE = 240


def line_of(source: Source) -> str | None:
    lines = _lines(source.file)
    found = lines[source.line - 1].strip() if 0 < source.line <= len(lines) else None
    return found and shortened(found, _LONGEST_LINE)


def forget() -> None:
    """Files may have been edited since the last page was made."""
    _lines.cache_clear()


@lru_cache(maxsize=8)
def _lines(file: str) -> list[str]:
    # The IR chooses this path and the page gets passed around, so only source code is quoted.
    path = Path(file)
    try:
        quotable = (path.suffix == ".py" or is_ir_name(path)) and path.is_file()
        return read_text(path).split("\n") if quotable else []
    except (InputError, OSError):
        return []
