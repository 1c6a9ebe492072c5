"""What lies in the folders that a user names, and is not analysed as the user would expect."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ttsolve.ir.errors import InputError
from ttsolve.ir.files import CACHE_DRAFT, is_ir_name

# Triton has named its cache folders in hexadecimal, in base 64 and in base 32.
CACHE_FOLDER = re.compile(
    r"[0-9a-f]{32}|[0-9a-f]{64}|(?=.*[A-Z])(?=.*\d)[A-Za-z0-9_-]{43}|[A-Z2-7]{52}"
)
_PART = re.compile(r"(__grp__)?(.+?)\.(source|ttir|(?:before\.)?ttgir|cubin|hsaco|json)(?:\.gz)?")


def omissions(paths: Iterable[str]) -> list[InputError]:
    """These are no errors: the rest is analysed, and each of them is said."""
    folders = [path for path in dict.fromkeys(paths) if os.path.isdir(path)]
    searched = {Path(os.path.realpath(folder)) for folder in folders}
    found: list[InputError] = []

    def unreadable(error: OSError) -> None:
        found.append(InputError(f"this folder is left out: {error.strerror}", error.filename))

    for top in folders:
        for folder, inner, files in os.walk(top, onerror=unreadable):
            found += _links(Path(folder), inner, files, searched)
            found += _half_written(Path(folder), inner, files)
            inner[:] = [name for name in inner if not name.startswith(CACHE_DRAFT)]
    return sorted({str(one): one for one in found}.values(), key=str)


def _links(
    folder: Path, inner: Iterable[str], files: Iterable[str], searched: set[Path]
) -> Iterator[InputError]:
    for link in filter(os.path.islink, (folder / name for name in inner)):
        target = Path(os.path.realpath(link))
        if searched.isdisjoint((target, *target.parents)):
            cause = "this symlink to a folder is not followed; name it as a PATH to include it"
            yield InputError(cause, str(link))
    for link in filter(os.path.islink, (folder / name for name in files)):
        try:
            link.stat()
        except OSError as error:
            if is_ir_name(link) or not link.suffix:  # it may have been a folder
                yield InputError(f"this symlink is left out: {error.strerror}", str(link))


def _half_written(folder: Path, inner: Iterable[str], files: Iterable[str]) -> Iterator[InputError]:
    """Triton writes each form as it is made, then the metadata, and last a list of them all."""
    parts: dict[str, set[str]] = {}
    for match in filter(None, map(_PART.fullmatch, files)):
        parts.setdefault(match[2], set()).add("list" if match[1] else match[3])
    is_hashed = bool(CACHE_FOLDER.fullmatch(folder.absolute().name))
    causes = [
        f"{name}.{lacking} is missing"
        for name, present in parts.items()
        if (lacking := _lacking(present, is_hashed))
    ]
    if not parts and any(name.startswith(CACHE_DRAFT) for name in inner):
        causes.append("none of its files is finished")
    for cause in causes:
        yield InputError(f"this cache entry is half-written: {cause}", str(folder))


def _lacking(present: Collection[str], is_hashed: bool) -> str | None:
    in_cache = "list" in present or ("source" in present and is_hashed)
    has_ttir = "ttir" in present and "before.ttgir" not in present
    if "ttgir" not in present:
        return "ttgir" if in_cache or (has_ttir and (is_hashed or "json" in present)) else None
    # A folder of TRITON_KERNEL_DUMP has a binary, but never any metadata.
    stopped = is_hashed and has_ttir and "cubin" not in present and "hsaco" not in present
    return "json" if "json" not in present and (in_cache or stopped) else None
