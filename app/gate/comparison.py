"""Two builds of the same kernels, side by side."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from ttsolve.analyses.results import SCHEMA
from ttsolve.gate import changes
from ttsolve.gate.changes import Change
from ttsolve.gate.gaps import prediction
from ttsolve.gate.pairing import Pairing, is_cached, pair_kernels, stable_path
from ttsolve.gate.schedule_changes import comparable_loads, schedule_changes
from ttsolve.gate.snapshot import ANALYSIS_OF, Snapshot
from ttsolve.gate.survey import Surveyed, survey, surveyed
from ttsolve.gate.threads import thread_changes, thread_use
from ttsolve.inputs.compilation import Compilation, kernels_from
from ttsolve.inputs.kernel import Kernel
from ttsolve.inputs.paths import find_inputs, load_kernels
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_modules
from ttsolve.options import Options
from ttsolve.reports.report import Report

_FORM_FILES = ("before.ttgir", "scheduled.ttgir", "final.ttgir", "allocated.ttgir")


@dataclass(frozen=True)
class FigurePair:
    old: int
    new: int
    estimated: bool


@dataclass(frozen=True)
class KernelDiff:
    old: Surveyed
    new: Surveyed
    figures: dict[str, FigurePair]
    changes: tuple[Change, ...]
    notes: tuple[str, ...]

    @property
    def changed(self) -> bool:
        return bool(self.changes) or any(one.old != one.new for one in self.figures.values())

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.new.name,
            "old": _identity(self.old),
            "new": _identity(self.new),
            "changed": self.changed,
            "figures": {kind: vars(pair) for kind, pair in self.figures.items()},
            "changes": [change.to_json() for change in self.changes],
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class BuildComparison:
    kernels: tuple[KernelDiff, ...]
    removed: tuple[Surveyed, ...]
    added: tuple[Surveyed, ...]
    report: Report
    """Of both sides together."""

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "errors": Report(errors=self.report.errors).to_json()["errors"],
            "kernels": [kernel.to_json() for kernel in self.kernels],
            "removed": [_identity(kernel) for kernel in self.removed],
            "added": [_identity(kernel) for kernel in self.added],
            "interrupted": self.report.interrupted,
        }


def _identity(kernel: Surveyed) -> dict[str, Any]:
    facts = {key: getattr(kernel, key) for key in ("file", "name", "target", "rules", "stage")}
    return facts | {
        "variant": kernel.snapshot.variant,
        "read_from": kernel.schedule and kernel.schedule.read_from,
    }


def inputs_of(path: str) -> list[str | InputError]:
    """A folder with a file for each form is one compilation, for which `final.ttgir` stands."""
    found = list(find_inputs([path]))
    if not os.path.isdir(path):
        return found
    return [
        item
        for item in found
        if not isinstance(item, str)
        or stable_path(item).name not in _FORM_FILES
        or _form_file(item, "final.ttgir") in (None, Path(item))
    ]


def load_build(path: str, options: Options, replay: bool) -> Iterator[Kernel | InputError]:
    before = stable_path(path).name == "final.ttgir" and _form_file(path, "before.ttgir")
    forms = [read_modules(file) for file in (before, path)] if before else []
    if [len(modules) for modules in forms] == [1, 1]:
        compilation = Compilation(path, before=forms[0][0], final=forms[1][0])
        yield from kernels_from(compilation, options, replay)
    else:
        yield from load_kernels(path, options, replay)


def _form_file(beside: str, name: str) -> Path | None:
    files = (Path(beside).with_name(name + packed) for packed in ("", ".gz"))
    return next((file for file in files if file.is_file()), None)


def survey_build(kernel: Kernel, options: Options, only: Collection[str]) -> Surveyed:
    found = survey(kernel, options, only, with_estimates=True)
    has_layouts = found.memory and not found.memory.skipped
    return (
        replace(found, threads=thread_use(kernel, found.memory))
        if found.memory and has_layouts
        else found
    )


def compare(old: Report, new: Report, old_root: str, new_root: str) -> BuildComparison:
    olds, news = surveyed(old), surveyed(new)
    pairing = Pairing(_relative(olds, old_root), _relative(news, new_root))
    _pair(pairing)
    paired = sorted(pairing.partner.items())
    whole = Report.of((old, new), old.interrupted or new.interrupted)
    taken = set(pairing.partner.values())
    removed = [kernel for at, kernel in enumerate(olds) if at not in taken]
    added = [kernel for at, kernel in enumerate(news) if at not in pairing.partner]
    if whole.interrupted:
        removed, added = [], []
    kernels = tuple(_kernel_diff(olds[first], news[second]) for second, first in paired)
    return BuildComparison(kernels, tuple(removed), tuple(added), whole)


def _relative(kernels: Sequence[Surveyed], root: str) -> list[Snapshot]:
    folder = root if Path(root).is_dir() else Path(root).parent
    snapshots = (kernel.snapshot for kernel in kernels)
    return [replace(one, path=os.path.relpath(one.path, folder)) for one in snapshots]


def _pair(pairing: Pairing[Snapshot]) -> None:
    """Unlike a baseline's, these pairs decide nothing, so likely ones are worth showing."""
    pair_kernels(pairing, lambda kernel: (stable_path(kernel.path), kernel.name))
    paths_tell = bool(pairing.partner)

    def likeness(kernel: Snapshot, ignored: tuple[str, ...]) -> Hashable:
        facts = (fact for fact in kernel.variant.split(", ") if not fact.endswith(ignored))
        return (is_cached(kernel) or not paths_tell) and (kernel.name, *facts)

    for ignored in ((), ("stages",), ("stages", "warps")):
        pairing.by(lambda kernel: likeness(kernel, ignored), evenly=bool(ignored))  # noqa: B023
    if not paths_tell:
        pair_kernels(pairing, lambda kernel: (PurePath(kernel.path).name, kernel.name))
        pair_kernels(pairing, lambda kernel: kernel.name)
    if len(pairing.old) == len(pairing.new) == 1:
        pairing.by(lambda kernel: True)


def _kernel_diff(first: Surveyed, second: Surveyed) -> KernelDiff:
    old, new = first.snapshot, second.snapshot
    figures, notes = {}, []
    for kind in ANALYSIS_OF:
        was, now = old.figures.get(kind), new.figures.get(kind)
        if not (was and now) or changes.repeats_shared(kind, old, new):
            continue
        if kind == "cycles" and (reason := changes.why_cycles_are_not_comparable(old, new)):
            notes.append(f"cycles are not compared: {reason}")
        elif was.value or now.value:
            alike = changes.like_for_like(was, now) or (was.value, now.value)
            figures[kind] = FigurePair(*alike, was.estimated or now.estimated)
    if first.stage != second.stage and {first.stage, second.stage} & {"ttir", "scheduled"}:
        notes.append(f"these are different forms of IR: {first.stage} and {second.stage}")
    elif len({side[0].observed for side in comparable_loads(old, new) if side}) > 1:
        notes.append("only one of these is final IR, so the other's memory lacks its rings")
    if old.variant != new.variant:
        facts = [one.variant.split(", ") for one in (old, new)]
        sides = (", ".join(f for f in own if f not in other) for own, other in (facts, facts[::-1]))
        notes.append("compiled differently: " + " -> ".join(side or "unknown" for side in sides))
    for side, one in (("A", first), ("B", second)):
        notes += [f"{side}: {doubt.check.message}" for doubt in one.doubts if doubt.analyses]
        notes += [f"{side}: {one.shared_mismatch}"] if one.shared_mismatch else []
        if one.snapshot.read_from == "rules" and "cycles" in figures:
            notes.append(f"{side}: its schedule is {prediction(one)}")
    found = [*changes.argument_changes(old, new), *schedule_changes(old, new)]
    found += changes.access_changes(old, new)
    if first.threads and second.threads:
        found += thread_changes(first.threads, second.threads)
    if "shared" in old.figures and "shared" in new.figures:
        found += changes.buffer_changes(old, new)
    if old.analyses == new.analyses:
        found += changes.finding_changes(old, new)
    return KernelDiff(first, second, figures, tuple(found), tuple(notes))
