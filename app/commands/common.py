"""The options that several subcommands share."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from ttsolve.heuristics.rules import RULE_SETS
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import is_ir_name
from ttsolve.options import ANALYSES, MAX_STAGES, SEARCHES, Options, search_of
from ttsolve.solver.status import DEFAULT_SECONDS

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _all_of(*decorators: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _in_a_folder(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    """A slip in the name of an output is refused before the work, not after it."""
    if path is not None and is_ir_name(Path(path)):
        raise click.BadParameter(f"'{path}' is named like an IR file, and would be overwritten")
    if path is not None and not os.path.isdir(Path(path).parent):
        raise click.BadParameter(f"the folder '{Path(path).parent}' does not exist")
    return path


def _search(_context: click.Context, _option: click.Parameter, names: str) -> tuple[str, ...]:
    try:
        return search_of(names)
    except InputError as error:
        raise click.BadParameter(error.cause) from None


def _heuristic(_context: click.Context, _option: click.Parameter, path: str | None) -> object:
    from ttsolve.inputs.heuristic import heuristic_of

    return None if path is None else heuristic_of(path)


def output_option(name: str, help_: str) -> Callable[[_Function], _Function]:
    path = click.Path(dir_okay=False)
    return click.option(name, type=path, callback=_in_a_folder, metavar="FILE", help=help_)


time_limit_option = click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="Search allowed for each problem.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
jobs_option = click.option(
    "--jobs", "-j", type=click.IntRange(1), default=1, metavar="N", help="Processes at once."
)
verbose_option = click.option(
    "--verbose", "-v", is_flag=True, help="Show every load, buffer and claim."
)
only_option = click.option(
    "--only",
    type=click.Choice(ANALYSES),
    multiple=True,
    help="Just this analysis. May be repeated.",
)
heuristic_option = click.option(
    "--heuristic",
    callback=_heuristic,
    metavar="FILE",
    help="Also judge the latencies that this file's latencies(loop) gives. The file is run.",
)
html_option = output_option("--html", "Also write the results as one self-contained page.")

launch_options = _all_of(
    click.option(
        "--search",
        default="latencies",
        show_default=True,
        callback=_search,
        metavar="LIST",
        help=f"What the solver may choose, with commas between: {', '.join(SEARCHES)}.",
    ),
    click.option(
        "--trip-count",
        type=click.IntRange(1, 2**20),
        metavar="N",
        help="Iterations of loops whose bounds are not constant.",
    ),
    click.option(
        "--grid",
        type=click.IntRange(1),
        metavar="BLOCKS",
        help="Blocks in a launch. Default: enough to fill the GPU many times.",
    ),
    time_limit_option,
    click.option(
        "--no-triton", "use_triton", flag_value=False, default=True, help="Never import Triton."
    ),
)

solver_options = _all_of(
    click.option(
        "--rules",
        type=click.Choice(RULE_SETS),
        help="Which Triton's rules. Default: from metadata, else from the syntax, else the newest.",
    ),
    click.option(
        "--num-stages",
        type=click.IntRange(0, MAX_STAGES),
        metavar="N",
        help="What Triton was given. Default: from metadata, else 3.",
    ),
    click.option(
        "--max-stages",
        type=click.IntRange(1, MAX_STAGES),
        metavar="N",
        help="Most stages allowed. Default: num_stages, or Triton's own count if that is higher.",
    ),
    click.option(
        "--gpu",
        metavar="NAME_OR_FILE",
        help="A card (t4, h100), an architecture (sm_87, gfx942) or a model's file. Default: the "
        "GPU present, else the usual one for the target.",
    ),
    click.option(
        "--smem-limit",
        type=click.IntRange(0),
        metavar="BYTES",
        help="Shared memory allowed. Default: the GPU's.",
    ),
    launch_options,
)

batch_options = _all_of(
    click.argument("paths", nargs=-1, required=True, metavar="PATH..."),
    solver_options,
    jobs_option,
    verbose_option,
    json_option,
)


def analyses_of(only: Collection[str]) -> list[str]:
    return [name for name in ANALYSES if name in (only or ANALYSES)]


def options_from(arguments: dict[str, Any]) -> Options:
    """The `Options` among a command's arguments."""
    names = {field.name for field in fields(Options)}
    return Options(**{name: value for name, value in arguments.items() if name in names})
