"""Survey many files, in processes if asked."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ttsolve.analyses.results import Report
from ttsolve.analyses.run import as_input_error
from ttsolve.gate.survey import survey
from ttsolve.inputs.kernel import Kernel
from ttsolve.inputs.paths import load_kernels
from ttsolve.ir.errors import InputError
from ttsolve.options import Options

Loader = Callable[[str, Options, bool], Iterable[Kernel | InputError]]


@dataclass(frozen=True)
class Surveyor:
    options: Options
    only: Collection[str]
    with_estimates: bool = False
    load: Loader = load_kernels

    def of_files(self, inputs: Sequence[str | InputError], jobs: int) -> Iterator[Report]:
        """A report for each input, in their order, so that `jobs` changes no result."""
        if min(jobs, len(inputs)) <= 1:
            yield from map(self.of_file, inputs)
            return
        from ttsolve.pool import in_processes

        early: dict[int, Report] = {}
        turn = 0
        for (at, path), report in in_processes(self._of_numbered, enumerate(inputs), jobs):
            died = InputError("the process analysing it died", str(path))
            early[at] = report or Report(errors=(died,))
            while turn in early:
                yield early.pop(turn)
                turn += 1

    def _of_numbered(self, item: tuple[int, str | InputError]) -> Report:
        return self.of_file(item[1])

    def of_file(self, path: str | InputError) -> Report:
        if isinstance(path, InputError):
            return Report(errors=(path,))
        try:
            kernels = self.load(path, self.options, set(self.only) != {"axis"})
            return Report.of(map(self.of_kernel, kernels))
        except Exception as error:
            return Report(errors=(as_input_error(error, "reading this file").at(path),))

    def of_kernel(self, kernel: Kernel | InputError) -> Report:
        if isinstance(kernel, InputError):
            return Report(errors=(kernel,))
        try:
            found = survey(kernel, self.options, self.only, self.with_estimates)
        except InputError as error:
            return Report(errors=(error.at(kernel.file, kernel.function.op.line),))
        return Report((found,), found.errors)
