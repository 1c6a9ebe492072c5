"""The analyses, called from Python on files, on IR text or on Triton's own objects."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from ttsolve.batch.runner import Batch
from ttsolve.heuristics.rules import RULE_SETS
from ttsolve.inputs import in_memory
from ttsolve.inputs.compilation import Compilation, kernels_from
from ttsolve.inputs.heuristic import heuristic_of
from ttsolve.inputs.kernel import Kernel
from ttsolve.inputs.paths import find_inputs, load_kernels
from ttsolve.ir.analysis.form import Form, form_of
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import parse_splits
from ttsolve.ir.problems.schedule import Assignment, ScheduleProblem
from ttsolve.options import ANALYSES, RANGES, SEEDS, Options, search_of
from ttsolve.reports.report import Report
from ttsolve.solver.machine.gpu import find_gpu

if TYPE_CHECKING:
    import networkx as nx

    from ttsolve.solver.schedule.kernel_model import KernelModel

_TEXT = "<text>"


@dataclass(frozen=True)
class Jit:
    """A `@triton.jit` function and how to compile it. This needs Triton, but no GPU."""

    function: Any
    signature: Mapping[str, str]
    """Triton's types, such as `*fp16` or `i32`. `i32:16` promises a multiple of 16."""
    constexprs: Mapping[str, Any] = field(default_factory=dict)
    target: str | None = None
    """Such as `sm_90`. By default that of the GPU in `Options`, or else of the one present."""
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    """Triton's own, such as `num_warps` and `num_stages`."""


@runtime_checkable
class CompiledKernel(Protocol):
    """What a launch, `warmup` or `triton.compile` returns."""

    asm: Any
    metadata: Any


Source = str | os.PathLike[str] | Jit | CompiledKernel


class KernelProblem(NamedTuple):
    file: str
    name: str
    problem: ScheduleProblem
    heuristic: Assignment
    """Triton's own schedule."""


def analyze(
    source: Source | Iterable[Source],
    options: Options | None = None,
    *,
    only: str | Collection[str] = ANALYSES,
    jobs: int = 1,
) -> Report:
    """Analyse files, folders, IR text, `Jit` functions or compiled kernels.

    A bad input is listed in the report's `errors` and the rest go on. If no analysis of any kernel
    succeeds, the first error is raised. `jobs` processes share the files.
    """
    options = checked(options)
    only = [only] if isinstance(only, str) else list(only)
    if not only or set(only) - set(ANALYSES):
        raise InputError(f"only takes one or more of {', '.join(ANALYSES)}, not {only}")
    batch = Batch(options, only)
    parts: list[Report] = []
    for are_paths, group in groupby(sources_in(source), is_path):
        if are_paths:
            parts += batch.of_files(list(_units(group)), jobs)
        else:
            parts += map(batch.of_kernel, kernels_in(group, options, batch.replays))
    report = Report.of(parts)
    if report.errors and not any(one.schedule or one.memory or one.axis for one in report.kernels):
        raise report.errors[0]
    return report


def schedule_problems(
    source: Source | Iterable[Source], options: Options | None = None
) -> Iterator[KernelProblem]:
    """The problem of each kernel that has a loop to pipeline.

    A bad input gives a warning and the rest go on; if there is no problem at all, it is raised.
    Memory figures are estimates, whereas `analyze` has Triton confirm them where it can.
    """
    for kernel, model in _models(source, options):
        yield KernelProblem(kernel.file, kernel.name, model.problem, model.heuristic)


def dependence_graphs(
    source: Source | Iterable[Source], options: Options | None = None
) -> Iterator[nx.MultiDiGraph[int]]:
    """That of each loop whose ops may be reordered, in the kernels of `schedule_problems`."""
    from ttsolve.solver.schedule.graph import graphs_of

    for kernel, model in _models(source, options):
        for graph in graphs_of(model):
            graph.graph.update(file=kernel.file, kernel=kernel.name)
            yield graph


def _models(
    source: Source | Iterable[Source], options: Options | None
) -> Iterator[tuple[Kernel, KernelModel]]:
    from ttsolve.analyses.schedule import model_of
    from ttsolve.ir.rewrite.loop_plan import loops_of

    options = checked(options)
    errors, found = [], False
    for kernel in kernels_in(sources_in(source), options):
        try:
            if isinstance(kernel, InputError):
                raise kernel
            has_loops = loops_of((kernel.before or kernel).function)
            if has_loops and (model := model_of(kernel, options)).spaces:
                yield kernel, model
                found = True
        except InputError as error:
            errors.append(error)
            warnings.warn(str(error), stacklevel=3)
    if errors and not found:
        raise errors[0]


def checked(options: Options | None) -> Options:
    """The command line's own checks, for values that did not come through it."""
    options = options or Options()
    if options.rules not in (None, *RULE_SETS):
        raise InputError(f"rules is one of {RULE_SETS}, not {options.rules!r}")
    for name, allowed in RANGES.items():
        value = getattr(options, name)
        if value is not None and not (hasattr(value, "__index__") and int(value) in allowed):
            raise InputError(f"{name} is from {allowed[0]} to {allowed[-1]}, not {value!r}")
        plain: dict[str, Any] = {name: None if value is None else int(value)}  # not NumPy's
        options = replace(options, **plain)
    if not options.time_limit > 0:
        raise InputError(f"time_limit must be above 0, not {options.time_limit}")
    if options.seed is not None and not (type(options.seed) is int and options.seed in SEEDS):
        raise InputError(f"seed is from 0 to {SEEDS[-1]}, not {options.seed!r}")
    options = replace(options, search=search_of(options.search))
    if options.heuristic:
        options = replace(options, heuristic=heuristic_of(options.heuristic))
    if options.gpu:
        options = replace(options, gpu=str(options.gpu))
        find_gpu(str(options.gpu))
    return options


def sources_in(source: Source | Iterable[Source]) -> list[Source]:
    several = isinstance(source, Iterable) and not isinstance(source, str | bytes)
    sources: list[Any] = list(source) if several else [source]  # type: ignore[arg-type]
    for each in sources:
        if hasattr(each, "fn") and not isinstance(each, CompiledKernel):
            raise TypeError("a @triton.jit function needs its types: give Jit(function, signature)")
        if not isinstance(each, str | os.PathLike | Jit | CompiledKernel):
            raise TypeError(f"a {type(each).__name__} is no path, IR text, Jit or compiled kernel")
    return sources


def is_path(source: Source) -> bool:
    if isinstance(source, str):
        return not ("\n" in source or "tt.func " in source)
    return isinstance(source, os.PathLike)


def _units(paths: Iterable[Any]) -> Iterator[str | InputError]:
    return find_inputs(os.path.expanduser(path) for path in paths)


def kernels_in(
    sources: Iterable[Source], options: Options, replay: bool = True
) -> Iterator[Kernel | InputError]:
    for source in sources:
        try:
            if is_path(source):
                for unit in _units([source]):
                    yield from load_kernels(unit, options) if isinstance(unit, str) else [unit]
            elif isinstance(source, str):
                yield from _in_text(source, options, replay)
            elif isinstance(source, Jit):
                yield in_memory.from_jit(**vars(source), options=options)
            else:
                yield in_memory.from_compiled(source, options)
        except InputError as error:
            yield error


def _in_text(text: str, options: Options, replay: bool) -> list[Kernel | InputError]:
    found: list[Kernel | InputError] = []
    for part in parse_splits(text.removeprefix("\ufeff").replace("\r\n", "\n"), _TEXT):
        if isinstance(part, InputError):
            found.append(part)
        elif all(form_of(function) is Form.TTIR for function in part.functions):
            found += kernels_from(Compilation(_TEXT, ttir=part), options, replay)
        else:
            found += kernels_from(Compilation(_TEXT, final=part), options, replay)
    return found or [InputError("no public function in this text", _TEXT, 1)]
