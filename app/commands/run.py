"""`ttsolve run`: a script, with each kernel analysed or improved as it compiles."""

from __future__ import annotations

import json
import os
import runpy
import sys
import traceback
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ttsolve.commands import EXIT_FAILED, EXIT_INTERRUPTED
from ttsolve.commands.common import (
    json_option,
    only_option,
    options_from,
    solver_options,
    verbose_option,
)
from ttsolve.ir.errors import InputError
from ttsolve.live.journal import PlanRefused, Session
from ttsolve.live.session import session

_OWN_FLAGS = {"--apply", "--plan", "--save-plan", "--measure"}


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--apply", is_flag=True, help="Compile each kernel with the recommended schedule.")
@click.option(
    "--measure",
    type=click.IntRange(0),
    default=0,
    metavar="K",
    help="Time the K best schedules and Triton's own at the first launch, and keep the fastest.",
)
@click.option("--save-plan", metavar="FILE", help="Write the chosen schedules to a plan.")
@click.option(
    "--plan", metavar="FILE", help="Replay a plan. With --apply, solve the kernels it lacks."
)
@click.option(
    "--strict", is_flag=True, help="Fail where Triton's own schedule would be used instead."
)
@only_option
@solver_options
@verbose_option
@click.option("--quiet", "-q", is_flag=True, help="Print only warnings.")
@json_option
@click.option("--module", "-m", is_flag=True, help="SCRIPT is a module, as in python -m.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(script: str, args: tuple[str, ...], module: bool, **arguments: Any) -> None:
    """Run SCRIPT, and analyse each Triton kernel as it compiles.

    Options go before SCRIPT; all that follows it is the script's. Reports go to stderr, and the
    exit status is the script's.
    """
    sys.path.insert(0, os.getcwd() if module else str(Path(script).resolve().parent))
    if not (find_spec(script.partition(".")[0]) if module else Path(script).exists()):
        raise InputError("no such module" if module else "no such file", script)
    for flag in sorted(_OWN_FLAGS.intersection(args)):
        click.echo(f"ttsolve: {flag} follows the script, so the script gets it", err=True)
    if arguments["measure"] and not arguments["save_plan"]:
        arguments["save_plan"] = arguments["plan"] or f"{Path(script).stem}.plan.json"
    document = _take_stdout() if arguments["as_json"] else None
    quiet = arguments["quiet"] or arguments["as_json"]
    keywords = ("apply", "plan", "save_plan", "measure", "only", "strict")
    sys.argv = [script, *args]
    results = None
    try:
        with session(
            options_from(arguments),
            verbosity=0 if quiet else 1 + arguments["verbose"],
            **{name: arguments[name] for name in keywords},
        ) as results:
            _run(script, module)
    finally:
        if results and document is not None:
            _write_json(results, document)


def _run(script: str, module: bool) -> None:
    """Ends as Python would, with a traceback that starts in the script."""
    try:
        if module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(script), run_name="__main__")
    except PlanRefused as refusal:
        click.echo(f"error: {refusal}", err=True)
        sys.exit(EXIT_FAILED)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(EXIT_FAILED)


def _take_stdout() -> int:
    """Send what the script and its libraries print to stderr; gives the real stdout."""
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    return real


def _write_json(results: Session, descriptor: int) -> None:
    outcomes = [asdict(outcome) for outcome in results.outcomes]
    with open(descriptor, "w", encoding="utf-8") as stream:
        print(json.dumps(results.report.to_json() | {"outcomes": outcomes}), file=stream)
