"""Run the analyses on a kernel, on a file, or on many files at once."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from ttsolve.analyses.results import KernelReport, Report
from ttsolve.inputs.kernel import Kernel
from ttsolve.inputs.paths import load_kernels
from ttsolve.ir.analysis.form import unknown_ops
from ttsolve.ir.errors import InputError
from ttsolve.options import ANALYSES, Options


def analyze_kernel(
    kernel: Kernel, options: Options, only: Collection[str] = ANALYSES
) -> KernelReport:
    parts: dict[str, Any] = {}
    errors = []
    for name in ANALYSES:
        if name in only:
            # Imported here, so that a command loads only the solvers that it needs.
            analyze = getattr(
                importlib.import_module(f"ttsolve.analyses.{name}"), f"analyze_{name}"
            )
            try:
                parts[name] = analyze(kernel, options)
            except Exception as error:
                doing = f"the {name} analysis of {kernel.name}"
                errors.append(as_input_error(error, doing).at(kernel.file, kernel.function.op.line))
    return KernelReport(
        file=kernel.file,
        name=kernel.name,
        target=str(kernel.target) if kernel.target else None,
        rules=kernel.rules,
        rules_from=kernel.rules_from,
        stage=kernel.form.value,
        num_stages=kernel.num_stages,
        gpu=kernel.gpu,
        smem_limit=kernel.smem_limit,
        notes=kernel.notes,
        unknown_ops=tuple(unknown_ops(kernel.function)),
        errors=tuple({str(error): error for error in errors}.values()),
        **parts,
    )


def analyze_file(path: str, options: Options, only: Collection[str] = ANALYSES) -> Report:
    """One unit of work from `find_inputs`. No fault in it reaches the rest of a batch."""
    parts = []
    try:
        for item in load_kernels(path, options, replay=set(only) != {"axis"}):
            if isinstance(item, InputError):
                parts.append(Report(errors=(item,)))
            else:
                report = analyze_kernel(item, options, only)
                parts.append(Report((report,), report.errors))
    except Exception as error:
        parts.append(Report(errors=(as_input_error(error, "reading this file").at(path),)))
    return Report.of(parts)


def analyze_files(
    inputs: Sequence[str | InputError],
    options: Options,
    only: Collection[str] = ANALYSES,
    jobs: int = 1,
) -> Iterator[Report]:
    """A report for each input, in their order, as soon as it is ready."""
    paths = [item for item in inputs if isinstance(item, str)]
    work = partial(analyze_file, options=options, only=only)
    reports = _in_order(work, paths, jobs) if min(jobs, len(paths)) > 1 else map(work, paths)
    for item in inputs:
        yield Report(errors=(item,)) if isinstance(item, InputError) else next(reports)


def _in_order(work: Callable[[str], Report], paths: list[str], jobs: int) -> Iterator[Report]:
    from ttsolve.pool import in_processes

    done: dict[str, Report] = {}
    with closing(in_processes(work, dict.fromkeys(paths), jobs)) as finishing:
        for path in paths:
            while path not in done:
                finished, report = next(finishing)
                died = InputError("the process analysing it died", finished)
                done[finished] = report or Report(errors=(died,))
            yield done[path]


def as_input_error(error: Exception, doing: str) -> InputError:
    if isinstance(error, InputError):
        return error
    if os.environ.get("TTSOLVE_TRACEBACK"):
        raise error
    return InputError(
        f"{doing} failed ({type(error).__name__}: {error}). If Triton accepts this IR, that is a "
        "bug in ttsolve: TTSOLVE_TRACEBACK=1 shows where"
    )
