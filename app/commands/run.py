"""`ttsolve run`: a script, with each kernel analysed or improved as it compiles."""

from __future__ import annotations

import atexit
import json
import os
import sys
from contextlib import ExitStack
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ttsolve.commands import EXIT_BAD_INPUT, EXIT_FAILED, ScriptInterrupted
from ttsolve.commands.common import (
    heuristic_option,
    json_option,
    only_option,
    options_from,
    solver_options,
    verbose_option,
)
from ttsolve.ir.errors import InputError
from ttsolve.live import program
from ttsolve.live.journal import Journal, PlanRefused, Session
from ttsolve.live.session import close, following, journal_for
from ttsolve.live.workers import spawned_workers_following

_OWN_FLAGS = {"--apply", "--plan", "--save-plan", "--measure"}


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--apply", is_flag=True, help="Use the recommended schedule where it is faster.")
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
    "--strict", is_flag=True, help="Fail in place of falling back, or of using an uncompared build."
)
@only_option
@heuristic_option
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
    program.put_on_path(script, module)
    if not (find_spec(script.partition(".")[0]) if module else Path(script).exists()):
        raise InputError("no such module" if module else "no such file", script)
    for flag in sorted(_OWN_FLAGS.intersection(args)):
        click.echo(f"ttsolve: {flag} follows the script, so the script gets it", err=True)
    if arguments["measure"] and not arguments["save_plan"]:
        arguments["save_plan"] = arguments["plan"] or f"{Path(script).stem}.plan.json"
    document = _take_stdout() if arguments["as_json"] else None
    quiet = arguments["quiet"] or arguments["as_json"]
    keywords = ("apply", "plan", "save_plan", "measure", "only", "strict")
    journal = journal_for(
        options_from(arguments),
        verbosity=0 if quiet else 1 + arguments["verbose"],
        **{name: arguments[name] for name in keywords},
    )
    _ScriptRun(journal, document).start(script, args, module)


class _ScriptRun:
    """The session lasts until the script's threads and its own exit handlers are done."""

    def __init__(self, journal: Journal, document: int | None) -> None:
        self._journal, self._document = journal, document
        self._finished = False
        self._hooks = ExitStack()
        self._hooks.enter_context(following(journal))
        self._hooks.enter_context(spawned_workers_following(journal))
        atexit.register(self._end)

    def start(self, script: str, args: tuple[str, ...], module: bool) -> None:
        try:
            program.run_as_main(script, args, module)
        except SystemExit as ending:
            self._finished = not ending.code
            raise
        except PlanRefused as refusal:
            click.echo(f"error: {refusal}", err=True)
            sys.exit(EXIT_FAILED)
        except BaseException as error:
            program.report_uncaught(error)
            if type(error) is KeyboardInterrupt:
                raise ScriptInterrupted from None
            sys.exit(EXIT_FAILED)
        self._finished = True

    def _end(self) -> None:
        if self._journal.process != os.getpid():
            return
        self._hooks.close()
        if self._document is not None:
            _write_json(self._journal.results, self._document)
        try:
            close(self._journal, self._finished)
        except InputError as error:
            click.echo(f"error: {error}", err=True)
            sys.stdout.flush()
            os._exit(EXIT_BAD_INPUT)  # an exit handler has no other way to set the status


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
