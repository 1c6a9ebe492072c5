"""A baseline: the snapshots of an earlier run, with its findings accepted."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from ttsolve.gate.pairing import HASHED, Pairing, pair_kernels, stable_path
from ttsolve.gate.snapshot import ANALYSIS_OF, Snapshot
from ttsolve.ir.documents import Decoder, FileFormat, encode
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import errors_in, read_json, write_whole

# Version 2 adds the schedule that was read. An entry without `read_from` is one that lacks it.
_FORMAT = FileFormat("baseline", "ttsolve_baseline", migrations=(dict,))
_FIELDS_OF = {
    "schedule": (
        "model",
        "search",
        "loops",
        "read_from",
        "pipelines",
        "loads",
        "loads_if_final",
        "dots",
    ),
    "memory": ("buffers",),
    "axis": ("accesses",),
}


@dataclass(frozen=True)
class Matched:
    partners: list[Snapshot | None]
    """For each kernel of the run, its entry."""
    missing: list[Snapshot]
    """Entries under the paths that were searched, for which no kernel was found."""
    moved: tuple[PurePath, PurePath] | None = None


def read_baseline(file: str | Path) -> list[Snapshot]:
    if not os.path.lexists(file):
        raise InputError("no such baseline; --write-baseline makes one", str(file))
    with errors_in(file):
        records = _FORMAT.body(read_json(file)).get("kernels")
        entries = Decoder(lenient=(object,)).read(tuple[Snapshot, ...], records, "kernels")
    folder = os.path.dirname(os.path.abspath(file))
    # The file spells paths in UTF-8, whatever the locale.
    paths = (os.fsdecode(one.path.encode(errors="surrogateescape")) for one in entries)
    return [
        replace(one, path=os.path.normpath(os.path.join(folder, path)))
        for one, path in zip(entries, paths, strict=True)
    ]


def entries_to_keep(file: str | Path) -> list[Snapshot]:
    """Those of a baseline that is to be rewritten. A file that cannot be read whole is refused."""
    if not os.path.isfile(file) or not os.path.getsize(file):
        return []
    try:
        return read_baseline(file)
    except InputError as error:
        cause = f"{error.cause}. It is left as it is: mend it, or delete it to start anew"
        raise InputError(cause, error.file, error.line) from None


def write_baseline(
    file: str | Path, run: Sequence[Snapshot], searched: Iterable[str]
) -> list[Snapshot]:
    """Entries outside the searched paths, and analyses that did not run, stay as they were."""
    pairing = _paired(entries_to_keep(file), run)
    entries = [*pairing.added, *(_updated(old, new) for old, new in pairing.pairs)]
    is_missing, arrived = _covers(searched), set(map(_likeness, pairing.added))
    entries += [
        one
        for one in pairing.removed
        if not is_missing(one) and (_may_exist(one) or _likeness(one) not in arrived)
    ]
    folder = os.path.dirname(os.path.abspath(file))
    records = [_record(one, folder) for one in entries]
    records.sort(key=lambda record: (record["path"], record["name"], _place_among_likes(record)))
    document = _FORMAT.header | {"written_by": version("ttsolve"), "kernels": records}
    write_whole(file, _laid_out(document, 0) + "\n")
    return entries


def _likeness(entry: Snapshot) -> tuple[str, ...]:
    """What an entry keeps when its folder is moved."""
    return stable_path(entry.path).name, entry.name, entry.variant


def match(entries: Sequence[Snapshot], run: Sequence[Snapshot], searched: Iterable[str]) -> Matched:
    pairing, moved = _paired(entries, run), None
    if not pairing.partner and (moved := _move(entries, run)):
        old, new = moved
        entries = [
            replace(one, path=str(new / stable_path(one.path).relative_to(old))) for one in entries
        ]
        pairing = _paired(entries, run)
    partners = [
        entries[pairing.partner[at]] if at in pairing.partner else None for at in range(len(run))
    ]
    return Matched(partners, list(filter(_covers(searched), pairing.removed)), moved)


def _paired(entries: Sequence[Snapshot], run: Sequence[Snapshot]) -> Pairing[Snapshot]:
    pairing = Pairing(entries, run)
    pair_kernels(pairing, lambda kernel: (stable_path(kernel.path), kernel.name))
    return pairing


def _move(entries: Sequence[Snapshot], run: Sequence[Snapshot]) -> tuple[PurePath, PurePath] | None:
    """From and to where, if the folder of all the entries is clearly found in another place."""
    if not entries:
        return None
    common = PurePath(os.path.commonpath([stable_path(one.path).parent for one in entries]))
    old = PurePath(*takewhile(lambda part: part != HASHED, common.parts))
    known = {(stable_path(one.path).relative_to(old), one.name) for one in entries}
    votes = Counter(
        folder
        for path, name in {(stable_path(one.path), one.name) for one in run}
        for folder in path.parents
        if (path.relative_to(folder), name) in known
    )
    likeliest = [folder for folder, count in votes.items() if count == max(votes.values())]
    return (old, likeliest[0]) if len(likeliest) == 1 else None


def _covers(searched: Iterable[str]) -> Callable[[Snapshot], bool]:
    """Whether an entry would have been found. One folder of a cache says nothing of the others."""
    roots = {PurePath(os.path.abspath(path).removesuffix(".gz")) for path in searched}
    return lambda entry: (
        not roots.isdisjoint((stable_path(entry.path), *stable_path(entry.path).parents))
    )


def _may_exist(entry: Snapshot) -> bool:
    path = Path(*takewhile(lambda part: part != HASHED, stable_path(entry.path).parts))
    return os.path.exists(path) or os.path.exists(f"{path}.gz")


def _updated(old: Snapshot, new: Snapshot) -> Snapshot:
    kept: Collection[str] = [name for name in old.analyses if name not in new.analyses]

    def is_kept(kind: str) -> bool:
        return ANALYSIS_OF.get(kind) in kept

    return replace(
        new,
        analyses=tuple(name for name in _FIELDS_OF if name in (*kept, *new.analyses)),
        figures={k: one for k, one in old.figures.items() if is_kept(k)} | new.figures,
        accepted_gaps={k: one for k, one in old.accepted_gaps.items() if is_kept(k)}
        | new.accepted_gaps,
        findings=(*(one for one in old.findings if is_kept(one.kind)), *new.findings),
        **{field: getattr(old, field) for name in kept for field in _FIELDS_OF.get(name, ())},
    )


def _place_among_likes(record: dict[str, Any]) -> str:
    """The kernels of one file keep their order; those of a cache get one that lasts."""
    return json.dumps(record) if HASHED in PurePath(record["path"]).parts else ""


def _record(entry: Snapshot, folder: str) -> Any:
    """Without the fields that have their default, or that are only for display."""
    path = stable_path(os.path.relpath(entry.path, folder)).as_posix()
    entry = replace(
        entry,
        path=os.fsencode(path).decode(errors="surrogateescape"),
        figures=dict(sorted(entry.figures.items())),
        accepted_gaps=dict(sorted(entry.accepted_gaps.items())),
    )
    return encode(entry, lambda field, value: field.compare and value not in (field.default, {}))


def _laid_out(value: Any, depth: int) -> str:
    """A line for each figure, buffer and finding, so that a review shows what changed."""
    items = value.values() if isinstance(value, dict) else value
    if not isinstance(value, dict | list) or not any(isinstance(one, dict | list) for one in items):
        return json.dumps(value)
    keys = (
        [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    )
    lines = (key + _laid_out(item, depth + 1) for key, item in zip(keys, items, strict=True))
    opener, closer = "{}" if isinstance(value, dict) else "[]"
    indent = "\n" + "  " * depth
    return f"{opener}{indent}  {f',{indent}  '.join(lines)}{indent}{closer}"
