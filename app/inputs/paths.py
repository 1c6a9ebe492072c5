"""From the paths that a user names to kernels.

Files of one name in one folder are one compilation, as in Triton's cache and dump folders:
`k.ttir`, `k.before.ttgir`, `k.ttgir` and `k.json`.
"""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from ttsolve.inputs import dump_log, piped, traces
from ttsolve.inputs.compilation import Compilation, kernels_from
from ttsolve.inputs.kernel import Kernel, Metadata, kernels_of
from ttsolve.inputs.metadata import read_metadata
from ttsolve.ir.analysis.form import Form, form_of
from ttsolve.ir.core import Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import (
    MAX_CHARACTERS,
    SUFFIXES,
    ir_files_under,
    parse_splits,
    read_modules,
    read_text,
)
from ttsolve.ir.text.parser import parse_modules
from ttsolve.options import Options

_TTIR, _BEFORE, _FINAL, _METADATA = ".ttir", ".before.ttgir", ".ttgir", ".json"
_LATEST_FIRST = (_FINAL, _BEFORE, _TTIR)
_ROLES = (*_LATEST_FIRST, _METADATA)
_NAME = re.compile(r"(.+?)(\.ttir|\.before\.ttgir|\.ttgir|\.json)(\.gz)?", re.IGNORECASE)


def find_inputs(paths: Iterable[str]) -> Iterator[str | InputError]:
    """The units of work under these paths. Nothing is parsed yet, so this is quick."""
    named = dict.fromkeys(paths)
    for path in named:
        if path == piped.PATH:
            yield piped.standard_input()
        elif os.path.isdir(path):
            found = [str(file) for file in ir_files_under(Path(path)) if _leads(file)]
            found = found or sorted(filter(_is_named_trace, map(str, Path(path).rglob("*"))))
            yield from found
            if not found:
                yield InputError(f"no {', '.join(SUFFIXES)} file in this folder", path)
        elif _role(Path(path)) == _METADATA and (stages := _stages_beside(Path(path))):
            if not any(Path(other) in stages.values() for other in named):
                yield str(next(iter(stages.values())))
        else:
            yield path


def files_read(paths: Iterable[str]) -> Iterator[Path]:
    """The units of work under these paths, with the other files of their compilations."""
    for unit in find_inputs(paths):
        if isinstance(unit, str):
            yield Path(unit)
            yield from filter(None, (_sibling(Path(unit), one) for one in _ROLES))


def load_kernels(path: str, options: Options, replay: bool = True) -> Iterator[Kernel | InputError]:
    """The kernels of one unit of work. A bad part gives its error, and the rest go on.

    Without `replay`, Triton is not asked for forms that are missing.
    """
    empty = True
    try:
        for item in _load(path, options, replay):
            empty = False
            yield item
    except InputError as error:
        yield error
    else:
        if empty:
            yield InputError("no public function in this file", path, 1)


def _load(path: str, options: Options, replay: bool) -> Iterator[Kernel | InputError]:
    # A pipe can be read only once, and a log or a trace may be too large to hold.
    is_streamed = not (isinstance(path, piped.Piped) or _role(Path(path))) and os.path.isfile(path)
    text = (
        path.text
        if isinstance(path, piped.Piped)
        else _start(path)
        if is_streamed
        else read_text(path)
    )
    lines = _lines(path) if is_streamed else io.StringIO(text)
    if traces.is_trace(text) or _is_named_trace(path):
        for found in traces.compilations(lines, path):
            yield from (
                [found] if isinstance(found, InputError) else kernels_from(found, options, replay)
            )
        return
    if dump_log.HEADER in text and (not _role(Path(path)) or dump_log.has_compilation(text)):
        yield from _load_log(path, lines, options, replay)
        return
    parts = list(parse_splits(read_text(path) if is_streamed else text, path))
    for part in parts:
        if isinstance(part, InputError):
            yield part
            continue
        compilation = Compilation(path, ttir=part) if _is_ttir(part) else None
        compilation = compilation or Compilation(path, final=part)
        if len(parts) == 1 and _role(Path(path)):
            compilation, errors = _with_siblings(compilation, Path(path))
            yield from errors
        kernels = kernels_from(compilation, options, replay)
        if compilation.ttir is part:
            given = {each.name: each for each in kernels_of(part, options, compilation.metadata)}
            kernels = [
                each if each.module is part else replace(each, given=given.get(each.name))
                for each in kernels
            ]
        yield from kernels


def _is_ttir(module: Module) -> bool:
    return all(form_of(function) is Form.TTIR for function in module.functions)


def _role(file: Path) -> str | None:
    match = _NAME.fullmatch(file.name)
    return match[2].lower() if match else None


def _sibling(file: Path, role: str) -> Path | None:
    match = _NAME.fullmatch(file.name)
    names = [match[1] + role + packed for packed in ("", ".gz")] if match else []
    return next(
        (file.with_name(name) for name in names if os.path.isfile(file.with_name(name))), None
    )


def _stages_beside(file: Path) -> dict[str, Path]:
    """The IR files of this one's compilation, the latest form first."""
    return {role: found for role in _LATEST_FIRST if (found := _sibling(file, role))}


def _leads(file: Path) -> bool:
    """Whether the file stands for its compilation when a folder is searched."""
    stages = _stages_beside(file)
    return file not in stages.values() or file == next(iter(stages.values()))


def _with_siblings(compilation: Compilation, file: Path) -> tuple[Compilation, list[InputError]]:
    """Add the metadata and the earlier forms. A damaged one is an error, and is left out."""
    errors = []
    try:
        if (found := _sibling(file, _METADATA)) and (metadata := read_metadata(found)):
            compilation = replace(compilation, metadata=metadata)
    except InputError as error:
        errors.append(error)
    stages = _stages_beside(file)
    try:
        if compilation.ttir and _role(file) == _TTIR and _FINAL in stages:
            compilation = replace(compilation, final=_same_kernel(stages[_FINAL], compilation))
        if compilation.final and _role(file) != _BEFORE and _BEFORE in stages:
            compilation = replace(compilation, before=_same_kernel(stages[_BEFORE], compilation))
        if not compilation.ttir and _role(file) == _FINAL and _TTIR in stages:
            compilation = replace(compilation, ttir=_same_kernel(stages[_TTIR], compilation))
    except InputError as error:
        errors.append(error)
    return compilation, errors


def _same_kernel(file: Path, compilation: Compilation) -> Module:
    modules = read_modules(file)
    if [_public_names(module) for module in modules] != [_public_names(compilation.latest)]:
        cause = f"is named like a form of {compilation.file} but holds other functions; rename it"
        raise InputError(cause, str(file))
    return modules[0]


def _public_names(module: Module) -> list[str]:
    return [function.name for function in module.functions if function.is_public]


def _is_named_trace(path: str) -> bool:
    return path.lower().endswith(traces.SUFFIXES)


def _start(path: str) -> str:
    with _open_log(path) as stream:
        return stream.read(MAX_CHARACTERS)


def _lines(path: str) -> Iterator[str]:
    with _open_log(path) as stream:
        yield from iter(lambda: stream.readline(MAX_CHARACTERS), "")


@contextmanager
def _open_log(path: str) -> Iterator[IO[str]]:
    # A log also holds whatever else the program printed, which need not be UTF-8.
    opener = gzip.open if path.lower().endswith((".gz", ".bin.ndjson")) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            yield stream
    except gzip.BadGzipFile as error:
        cure = "; if it is zstd, pipe it in: `zstd -dc FILE | ttsolve analyze -`"
        raise InputError(f"{error}{cure * _is_named_trace(path)}", path) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or str(error), path) from None


def _load_log(
    path: str, lines: Iterable[str], options: Options, replay: bool
) -> Iterator[Kernel | InputError]:
    found = None
    for found in dump_log.compilations(lines):
        try:
            before, final = (
                parse_modules(dump.text, path, dump.line)[0] if dump else None
                for dump in (found.before, found.final)
            )
        except InputError as error:
            yield error
            continue
        metadata = Metadata(num_stages=found.num_stages)
        if before and final and _public_names(before) != _public_names(final):
            # The first compilation failed, and the second is of a Gluon kernel.
            yield from kernels_from(Compilation(path, None, before, None, metadata), options)
            before, metadata = None, Metadata()
        yield from kernels_from(Compilation(path, None, before, final, metadata), options, replay)
    if found is None:
        raise InputError("this dump ends before any kernel reaches Triton's pipeliner", path)
