"""Run the analyses on a kernel, on a file, or on many files at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ttsolve.inputs.kernel import Kernel
from ttsolve.inputs.paths import load_kernels
from ttsolve.ir.analysis.dimensions import loaded_tiles
from ttsolve.ir.analysis.form import unknown_ops
from ttsolve.ir.errors import InputError
from ttsolve.options import ANALYSES, Options
from ttsolve.reports.report import KernelReport, Report


def analyze_kernel(
    kernel: Kernel, options: Options, only: Collection[str] = ANALYSES
) -> KernelReport:
    parts: dict[str, Any] = {}
    errors = []
    for name in ANALYSES:
        if name in only:
            analyze = _analysis(name)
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
        num_stages_from=kernel.num_stages_from,
        num_warps=kernel.function.op.inherited("ttg.num-warps"),
        tiles=loaded_tiles(kernel.function),
        max_stages=options.max_stages,
        recorded_shared=kernel.recorded_shared,
        gpu=kernel.gpu,
        smem_limit=kernel.smem_limit,
        notes=kernel.notes,
        unknown_ops=tuple(unknown_ops(kernel.function)),
        errors=tuple({str(error): error for error in errors}.values()),
        **parts,
    )


def _analysis(name: str) -> Callable[[Kernel, Options], object]:
    """Imported here, so that a command loads only the solvers that it needs."""
    if name == "schedule":
        from ttsolve.analyses.schedule import analyze_schedule_and_options

        return analyze_schedule_and_options
    if name == "memory":
        from ttsolve.analyses.memory import analyze_memory

        return analyze_memory
    from ttsolve.analyses.axis import analyze_axis

    return analyze_axis


@dataclass(frozen=True)
class Batch:
    """What to do with each unit of work from `find_inputs`. Faults become a report's errors."""

    options: Options
    only: Collection[str] = ANALYSES
    analyze: Callable[[Kernel, Options, Collection[str]], KernelReport] = analyze_kernel
    load: Callable[[str, Options, bool], Iterable[Kernel | InputError]] = load_kernels

    @property
    def replays(self) -> bool:
        """Whether Triton is asked for missing forms. Axis info needs none, but rings do."""
        return set(self.only) != {"axis"} or bool(self.options.reduce)

    def of_files(self, inputs: Sequence[str | InputError], jobs: int = 1) -> Iterator[Report]:
        """A report for each input, in their order, so that `jobs` changes no result."""
        if min(jobs, sum(isinstance(item, str) for item in inputs)) <= 1:
            yield from map(self.of_file, inputs)
            return
        from ttsolve.batch.pool import in_processes

        done: dict[str | InputError, Report] = {}
        with closing(in_processes(self.of_file, dict.fromkeys(inputs), jobs)) as finishing:
            for item in inputs:
                while item not in done:
                    finished, report = next(finishing)
                    done[finished] = report or died_on(str(finished))
                yield done[item]

    def of_file(self, path: str | InputError) -> Report:
        if isinstance(path, InputError):
            return Report(errors=(path,))
        parts = []
        try:
            for kernel in self.load(path, self.options, self.replays):
                parts.append(self.of_kernel(kernel))
        except Exception as error:
            parts.append(Report(errors=(as_input_error(error, "reading this file").at(path),)))
        return Report.of(parts)

    def of_kernel(self, kernel: Kernel | InputError) -> Report:
        if isinstance(kernel, InputError):
            return Report(errors=(kernel,))
        try:
            found = self.analyze(kernel, self.options, self.only)
        except InputError as error:
            return Report(errors=(error.at(kernel.file, kernel.function.op.line),))
        return Report((found,), found.errors)


def died_on(path: str) -> Report:
    return Report(errors=(InputError("the process analysing it died", path),))


def as_input_error(error: Exception, doing: str) -> InputError:
    if isinstance(error, InputError):
        return error
    if os.environ.get("TTSOLVE_TRACEBACK"):
        raise error
    if isinstance(error, OSError) and error.strerror:
        return InputError(f"{doing} failed: {error.strerror}")
    return InputError(
        f"{doing} failed ({type(error).__name__}: {error}). If Triton accepts this IR, that is a "
        "bug in ttsolve: TTSOLVE_TRACEBACK=1 shows where"
    )
