"""Standard input as a unit of work."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import TextIO

from ttsolve.ir.errors import InputError
from ttsolve.ir.files import MAX_CHARACTERS

PATH = "-"
_NAME = "<stdin>"


class Piped(str):
    """Its name, with its text: a pipe cannot be read again, or by another process."""

    text: str


@lru_cache(maxsize=1)
def piped(stream: TextIO | None) -> Piped | InputError:
    if stream is None or stream.isatty():
        return InputError("nothing is piped in", _NAME)
    data = stream.buffer.read(MAX_CHARACTERS + 1)
    if len(data) > MAX_CHARACTERS:
        return InputError(f"larger than the limit of {MAX_CHARACTERS >> 20} MiB", _NAME)
    unit = Piped(_NAME)
    # A log also holds whatever else the program printed, which need not be UTF-8.
    unit.text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return unit


def standard_input() -> Piped | InputError:
    return piped(sys.stdin)
