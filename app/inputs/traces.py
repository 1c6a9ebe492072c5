"""The compilations in a trace of tritonparse: one JSON event on each line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from ttsolve.inputs.compilation import Compilation
from ttsolve.inputs.metadata import checked_metadata
from ttsolve.ir.core import Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.parser import parse_module

SUFFIXES = (".ndjson", ".ndjson.gz")
_EVENT = re.compile(r'\s*\{\s*"')
_PLACEHOLDER = re.compile(r"<(file too large|error reading file)")


def is_trace(start: str) -> bool:
    first = start.lstrip().partition("\n")[0]
    return bool(_EVENT.match(first)) and '"event_type"' in first


def compilations(lines: Iterable[str], file: str) -> Iterator[Compilation | InputError]:
    """Each once, though every process logs its own. A damaged line spares the rest."""
    seen: set[str | int] = set()
    for number, line in enumerate(lines, 1):
        try:
            payload = _payload(line)
            if payload is None:
                continue
            identity = str(payload["metadata"].get("hash", "")) or hash(
                str(payload["file_content"])
            )
            if identity not in seen:
                seen.add(identity)
                yield _compilation(payload, file, number)
        except InputError as error:
            seen.add(number)
            yield error.at(file, number)
    if not seen:
        raise InputError("this trace records no compilation", file)


def _payload(line: str) -> dict[str, Any] | None:
    if not line.strip():
        return None
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        raise InputError("this line of the trace is not JSON; was it cut short?") from None
    if not isinstance(event, dict) or event.get("event_type") != "compilation":
        return None
    payload = event.get("payload")
    parts = ("metadata", "file_content")
    if not isinstance(payload, dict) or not all(isinstance(payload.get(k), dict) for k in parts):
        raise InputError("this compilation has no 'metadata' and 'file_content' in its payload")
    return payload


def _compilation(payload: dict[str, Any], file: str, line: int) -> Compilation:
    stages: dict[str, Module] = {}
    for name, text in payload["file_content"].items():
        suffix = PurePath(name).suffix
        if suffix in (".ttir", ".ttgir") and isinstance(text, str) and not _PLACEHOLDER.match(text):
            stages[suffix] = parse_module(text, f"{file}:{line} ({name})")
    if not stages:
        raise InputError("the trace holds neither the TTIR nor the TTGIR of this compilation")
    metadata = checked_metadata(payload["metadata"])
    return Compilation(file, stages.get(".ttir"), None, stages.get(".ttgir"), metadata)
