"""Read IR, JSON and TOML from files, and write files whole."""

from __future__ import annotations

import gzip
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttsolve.ir.core import Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.parser import parse_modules

MAX_CHARACTERS = 64 * 2**20
SUFFIXES = (".ttir", ".ttgir", ".mlir")

_SPLIT = re.compile(r"^[ \t]*// -----[ \t]*$", re.MULTILINE)


def is_ir_name(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES)


def ir_files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if is_ir_name(path) and path.is_file())


def read_text(path: str | Path) -> str:
    """The text of a file, which may be gzipped."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            text: str = stream.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text", str(path)) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or str(error), str(path)) from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"larger than the limit of {MAX_CHARACTERS >> 20} MiB", str(path))
    return text


def read_json(path: str | Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON: {error.msg}", str(path), error.lineno) from None
    except (RecursionError, ValueError):
        raise InputError("nested too deeply, or a number is too long", str(path)) from None


def read_toml(path: str | Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        table: dict[str, Any] = tomllib.loads(read_text(path))
    except (RecursionError, ValueError) as error:
        raise InputError(str(error), str(path)) from None
    return table


@contextmanager
def errors_in(path: str | Path) -> Iterator[None]:
    """Bad input in the block is blamed on this file, unless it names another."""
    try:
        yield
    except InputError as error:
        raise error.at(str(path)) from None


def parse_splits(text: str, file: str) -> Iterator[Module | InputError]:
    """The modules between `// -----` lines; a bad part gives its error and the rest go on."""
    line = 1
    for part in _SPLIT.split(text):
        try:
            yield from parse_modules(part, file, line)
        except InputError as error:
            yield error
        line += part.count("\n")


def read_modules(path: str | Path) -> list[Module]:
    """All modules of a file; raises the first error."""
    modules = []
    for item in parse_splits(read_text(path), str(path)):
        if isinstance(item, InputError):
            raise item
        modules.append(item)
    return modules


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make this folder: {error.strerror}", str(path)) from None


def write_whole(path: str | Path, text: str) -> None:
    """Replace a file in one step, so that an interruption never leaves half of it."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        if target.exists() and not target.is_file():
            target.write_text(text, encoding="utf-8")  # a pipe or a device cannot be replaced
            return
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write: {error.strerror}", str(path)) from None
    finally:
        if draft.is_file():
            draft.unlink()
