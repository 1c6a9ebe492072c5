"""`ttsolve export`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ttsolve.commands import EXIT_BAD_INPUT
from ttsolve.commands.common import options_from, solver_options
from ttsolve.commands.outputs import Outputs
from ttsolve.commands.streams import say
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import make_folder, write_whole
from ttsolve.options import Options

if TYPE_CHECKING:
    from ttsolve.inputs.kernel import Kernel
    from ttsolve.ir.problems.files import Problem

_SUFFIXES = {"json": ".json", "cpsat": ".pb.txt", "smtlib": ".smt2"}
_OF_A_LOOP = {"dot": ".dot", "ssp": ".ssp.mlir"}


@click.command("export")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--output",
    "-o",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    metavar="FOLDER",
    help="Where to write NAME.schedule.*, NAME.shared.*, NAME.tmem.* and NAME.loopN.*.",
)
@click.option(
    "--format",
    "forms",
    type=click.Choice([*_SUFFIXES, *_OF_A_LOOP]),
    multiple=True,
    default=list(_SUFFIXES),
    help="The problem, its model as a CP-SAT text proto, or that as SMT-LIB; or each loop's "
    "dependence graph, for Graphviz or as CIRCT's SSP. Default: the first three.",
)
@solver_options
def command(paths: list[str], folder: Path, forms: list[Any], **arguments: Any) -> None:
    """Write each kernel's scheduling and packing problems, and their models, for other solvers.

    The queries about axis info come from `ttsolve axis --smtlib FOLDER`.
    """
    from ttsolve.batch.runner import as_input_error
    from ttsolve.commands.batch import say_omissions
    from ttsolve.inputs.paths import find_inputs, load_kernels

    options = replace(options_from(arguments), reorder=False)
    outputs = Outputs.beside(arguments | {"paths": paths})
    make_folder(folder)
    say_omissions(paths)
    seen: Counter[str] = Counter()
    failed = False
    for unit in find_inputs(paths):
        for kernel in load_kernels(unit, options) if isinstance(unit, str) else [unit]:
            try:
                if isinstance(kernel, InputError):
                    raise kernel
                name = re.sub(r"\W", "_", kernel.name, flags=re.ASCII)[:100]
                seen[name.lower()] += 1
                name += f"-{seen[name.lower()]}" * (seen[name.lower()] > 1)
                _export(kernel, options, folder / name, forms, outputs)
            except click.UsageError:
                raise
            except Exception as error:
                cause = as_input_error(error, "exporting").at(kernel.file)
                say(f"error: {cause}", err=True)
                failed = True
    if failed:
        raise SystemExit(EXIT_BAD_INPUT)


def _export(
    kernel: Kernel, options: Options, stem: Path, forms: list[Any], outputs: Outputs
) -> None:
    from ttsolve.analyses.schedule import model_of, why_no_schedule
    from ttsolve.ir.problems.files import save_problem
    from ttsolve.solver.export import export_model
    from ttsolve.solver.schedule.graph import graphs_of, to_dot, to_ssp

    kinds = []
    of_problems = [form for form in _SUFFIXES if form in forms]
    for kind, problem in _problems(kernel, options) if of_problems else ():
        kinds.append(kind)
        for form in of_problems:
            path = f"{stem}.{kind}{_SUFFIXES[form]}"
            outputs.claim("-o", path)
            if form == "json":
                save_problem(path, problem)
            else:
                write_whole(path, export_model(problem, "cpsat" if form == "cpsat" else "smtlib"))
    of_loops = [form for form in _OF_A_LOOP if form in forms]
    has_loops = of_loops and not why_no_schedule(kernel)
    for graph in graphs_of(model_of(kernel, options)) if has_loops else ():
        kinds.append(f"loop{graph.graph['loop']}")
        for form in of_loops:
            outputs.claim("-o", path := f"{stem}.{kinds[-1]}{_OF_A_LOOP[form]}")
            write_whole(path, to_dot(graph) if form == "dot" else to_ssp(graph))
    say(f"{stem}.*: {', '.join(kinds) or 'no problem'} of {kernel.name} in {kernel.file}")


def _problems(kernel: Kernel, options: Options) -> Iterator[tuple[str, Problem]]:
    from ttsolve.analyses.memory import analyze_memory
    from ttsolve.analyses.schedule import model_of, why_no_schedule

    if not why_no_schedule(kernel) and (model := model_of(kernel, options)).spaces:
        yield "schedule", model.problem
    for kind, space in analyze_memory(kernel, options).spaces.items():
        if space.buffers:
            yield kind, space.problem
