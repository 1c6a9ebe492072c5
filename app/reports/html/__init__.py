"""The report as one self-contained page, and as a fragment for a notebook."""

from __future__ import annotations

import base64
import hashlib
import os
import uuid
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from itertools import takewhile

import jinja2

from ttsolve.analyses.results import BatchResult, KernelResult
from ttsolve.reports import findings
from ttsolve.reports.findings import axis, memory, schedule
from ttsolve.reports.findings.finding import KernelFinding
from ttsolve.reports.html import curve, memory_map, overview, sources, timeline
from ttsolve.reports.terminal import launch_options
from ttsolve.reports.terminal.schedule import intervals, origin_of
from ttsolve.reports.words import MEMORIES, UNITS, build_of, counted, in_bytes, place, short_path

_COLUMNS = {
    "schedule": "Schedule gap",
    "shared": "Shared memory",
    "tmem": "Tensor memory",
    "axis": "Axis claims",
}
_MOST_UNFOLDED = 12


@dataclass(frozen=True)
class _Entry:
    kernel: KernelResult
    found: list[KernelFinding]
    cells: dict[str, overview.TableCell]
    anchor: str
    file: str


def page(report: BatchResult) -> str:
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _render("page.html", report, "kernel", script_digest=digest)


def fragment(report: BatchResult) -> str:
    """Its styles and anchors do not reach the rest of the document."""
    return _render("report.html", report, f"ttsolve-{uuid.uuid4().hex[:8]}")


def _render(template: str, report: BatchResult, prefix: str, **context: object) -> str:
    sources.forget()
    folder = _common_folder([kernel.file for kernel in report.kernels])
    entries = [
        _Entry(
            kernel,
            findings.findings_of(kernel),
            overview.cells(kernel),
            anchor=f"{prefix}-{number}",
            file=kernel.file[len(folder) :],
        )
        for number, kernel in enumerate(report.kernels, 1)
    ]
    entries.sort(key=lambda entry: findings.urgency(entry.found))
    used = {name for entry in entries for name in entry.cells}
    html = (
        _templates()
        .get_template(template)
        .render(
            report=report,
            entries=entries,
            folder=folder,
            prefix=prefix,
            columns={name: title for name, title in _COLUMNS.items() if name in used},
            unfolded=len(entries) <= _MOST_UNFOLDED,
            **context,
        )
    )
    # A file name that is not UTF-8 reaches here with lone surrogates in it.
    return html.encode(errors="replace").decode()


def _common_folder(files: list[str]) -> str:
    levels = zip(*(file.split(os.sep)[:-1] for file in files), strict=False)
    shared = takewhile(lambda names: len(names) > 1 and len(set(names)) == 1, levels)
    return "".join(names[0] + os.sep for names in shared)


def _asset(name: str) -> str:
    return (resources.files(__name__) / "templates" / name).read_text(encoding="utf-8")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        bytes=in_bytes,
        grouped="{:,}".format,
        place=place,
        short_path=short_path,
    )
    environment.globals.update(
        asset=_asset,
        version=metadata.version("ttsolve"),
        units=UNITS,
        no_cell=overview.TableCell(),
        line_of=sources.line_of,
        memories=MEMORIES,
        build_of=build_of,
        counted=counted,
        origin_of=origin_of,
        intervals=intervals,
        of_schedule=schedule,
        of_memory=memory,
        of_axis=axis,
        launch_options=launch_options,
        timeline=timeline,
        curve=curve,
        findings=findings,
        memory_map=memory_map,
    )
    return environment
