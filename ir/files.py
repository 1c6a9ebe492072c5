"""Read IR, JSON and TOML from files, and write files whole."""

from __future__ import annotations

import gzip
import json
import os
import re
import stat
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ttsolve.ir.core import Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.text.pasted import Excerpt, excerpts

MAX_CHARACTERS = 64 * 2**20
SUFFIXES = (".ttir", ".ttgir", ".mlir")
CACHE_DRAFT = "tmp.pid_"
"""Triton writes each file of its cache in a folder named so, and then moves it out."""

_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})( |$)", re.MULTILINE)
_SPLIT = re.compile(r"^[ \t]*// -----[ \t]*$", re.MULTILINE)


def is_ir_name(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES)


def ir_files_under(folder: Path) -> list[Path]:
    """Symlinks to folders are not followed."""
    found = []
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if not name.startswith(CACHE_DRAFT)]
        found += [Path(parent, name) for name in names]
    return sorted(path for path in found if is_ir_name(path) and os.path.isfile(path))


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
    text = read_text(path)
    try:
        with errors_in(path):
            return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cause = "a merge conflict is not resolved" if _CONFLICT.search(text) else error.msg
        raise InputError(f"not JSON: {cause}", str(path), error.lineno) from None
    except (RecursionError, ValueError):
        raise InputError("nested too deeply, or a number is too long", str(path)) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A merge can leave a key twice, and all but the last would be lost in silence."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value:
            raise InputError(f"the key '{key}' is given twice, with different values")
    return table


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
            found = [] if _CONFLICT.search(part) else excerpts(part, line)
            yield from (item for one in found for item in _parse_excerpt(one, file))
            yield from [error] * (not found)
        line += part.count("\n")


def _parse_excerpt(excerpt: Excerpt, file: str) -> Iterator[Module | InputError]:
    try:
        for module in parse_modules(excerpt.text, file, excerpt.first_line):
            lines = f"lines {excerpt.first_line} to {excerpt.last_line}"
            module.notes += (f"the IR was picked out of other text: {lines}",)
            yield module
    except InputError as error:
        yield error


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
    data = text.encode(errors="backslashreplace")
    data = gzip.compress(data, mtime=0) if str(path).lower().endswith(".gz") else data
    try:
        try:
            old = os.stat(path)
        except FileNotFoundError:
            old = None
        if old and (descriptor := _standard_stream(old)):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif old and not stat.S_ISREG(old.st_mode):
            Path(path).write_bytes(data)  # a pipe or a device cannot be replaced
        else:
            _replace(Path(os.path.realpath(path)), data, old)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot write: {getattr(error, 'strerror', error)}", str(path)) from None


def _standard_stream(file: os.stat_result) -> int | None:
    """To replace the file that stdout or stderr goes to would lose what is printed."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if file.st_ino and os.path.samestat(file, os.fstat(descriptor)):
                return descriptor
    return None


def _replace(target: Path, data: bytes, old: os.stat_result | None) -> None:
    draft = target.with_name(f".ttsolve-{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as stream:
            if old:
                draft.chmod(stat.S_IMODE(old.st_mode))
            stream.write(data)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
