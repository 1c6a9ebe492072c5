"""`ttsolve memory`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ttsolve.commands.common import batch_options, html_option
from ttsolve.commands.outputs import Outputs
from ttsolve.commands.streams import say
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import make_folder, write_whole

if TYPE_CHECKING:
    from ttsolve.reports.report import Report
    from ttsolve.solver.memory.results import LiveSet, MemoryResult


@click.command("memory")
@batch_options
@html_option
@click.option(
    "--at",
    "place",
    metavar="PLACE",
    help="Also list the buffers live at a Python line (LINE or FILE:LINE), at a line of the IR "
    "(ir:LINE), or where a value is made (%NAME).",
)
@click.option(
    "--export-csv",
    "export",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Write the packing problems for `ttsolve pack` or MiniMalloc: one kernel's to FILE.csv, "
    "or every kernel's into a folder.",
)
@click.option(
    "--no-reorder", "reorder", flag_value=False, default=True, help="Leave every op where it is."
)
def command(place: str | None, export: Path | None, **arguments: Any) -> None:
    """Explain shared and tensor memory, and compare Triton's packing with the optimum.

    A PATH is an IR file (.ttgir, .mlir, also gzipped) or a folder such as Triton's cache.
    """
    from ttsolve.commands.batch import analyze_paths, exit_on_trouble, print_json
    from ttsolve.solver.memory.snapshots import find_points

    if place is not None:
        find_points((), place)  # a misspelt place is refused before any work
    outputs = Outputs.beside(arguments)
    outputs.claim("--export-csv", export)
    report = analyze_paths(["memory"], arguments, outputs)
    found = [_snapshots(kernel.memory, place) for kernel in report.kernels]
    if arguments["as_json"]:
        document = report.to_json()
        for kernel, snapshots in zip(document["kernels"], found, strict=True):
            for label, snapshot in snapshots.items():
                kernel[label]["at"] = snapshot.to_json()
        print_json(document)
    else:
        _show_snapshots(report, found)
    if export:
        _export(report, export, outputs)
    exit_on_trouble(report)
    if place is not None and not any(found):
        raise InputError(f"no kernel has an op at {place}")


def _snapshots(result: MemoryResult | None, place: str | None) -> dict[str, LiveSet]:
    """Where a line has several ops, the one with the most memory live."""
    from ttsolve.solver.memory.snapshots import find_points, fullest

    points = find_points(result.points, place) if result and place is not None else []
    if not (result and points):
        return {}
    return {
        label: fullest(space.buffers, result.points, points)
        for label, space in result.spaces.items()
    }


def _show_snapshots(report: Report, found: list[dict[str, LiveSet]]) -> None:
    from ttsolve.reports.terminal import console
    from ttsolve.reports.terminal.memory import render_snapshot

    output = console()
    for kernel, snapshots in zip(report.kernels, found, strict=True):
        if kernel.memory and snapshots:
            output.print(f"{kernel.name}  {kernel.file}", style="bold")
            for label, snapshot in snapshots.items():
                for line in render_snapshot(label, kernel.memory.spaces[label], snapshot):
                    output.print(line)


def _export(report: Report, target: Path, outputs: Outputs) -> None:
    from ttsolve.ir.problems.packing_csv import dump_csv

    for stem, result in _stems(report, target):
        for label, space in result.spaces.items():
            path = f"{stem}{'' if label == 'shared' else '.tmem'}.csv"
            if Path(path) != target:
                outputs.claim("--export-csv", path)
            write_whole(path, dump_csv(space.problem))
            say(f"wrote {path}", err=True)


def _stems(report: Report, target: Path) -> Iterator[tuple[Path, MemoryResult]]:
    results = [(one.name, one.memory) for one in report.kernels if one.memory and one.memory.shared]
    if target.suffix.lower() == ".csv":
        if len(results) > 1:
            raise InputError(f"there are {len(results)} kernels: name a folder", str(target))
        yield from ((target.with_suffix(""), result) for _, result in results)
        return
    make_folder(target)
    seen: Counter[str] = Counter()
    for name, result in results:
        stem = re.sub(r"\W", "_", name)[:100]
        seen[key := stem.lower()] += 1  # some file systems ignore case
        yield target / (stem if seen[key] == 1 else f"{stem}-{seen[key]}"), result
