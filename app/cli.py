"""The `ttsolve` command. Subcommands are imported only when they run, so `--help` is quick."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import click

from ttsolve.commands import EXIT_BAD_INPUT, EXIT_INTERRUPTED, ScriptInterrupted
from ttsolve.commands.streams import guarded_streams, say
from ttsolve.ir.errors import InputError

# Each is `command` in the module of its name under `ttsolve.commands`.
_COMMANDS = {
    "analyze": "Compare Triton's schedule, memory and axis info with the optimum.",
    "schedule": "Find the fastest loop schedules that fit.",
    "memory": "Explain shared and tensor memory, and find the smallest packing.",
    "axis": "Prove or refute Triton's alignment claims.",
    "run": "Run a script; analyse its kernels, or compile them with better schedules.",
    "check": "Fail if a heuristic is out of bounds, unsound or worse than a baseline.",
    "diff": "Show what changed between two builds of the same kernels.",
    "sweep": "Analyse kernels under many settings, to CSV or JSON Lines.",
    "export": "Write kernels' problems as JSON, CP-SAT protos, SMT-LIB, DOT and SSP.",
    "pack": "Pack the buffers of a MiniMalloc CSV file.",
    "calibrate": "Measure the GPU in this machine and write a model of it.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"ttsolve.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def main(self, args: Sequence[str] | None = None, *others: Any, **more: Any) -> Any:
        # A script under `run` has the streams to itself, as under `python`.
        runs_a_script = list(sys.argv[1:] if args is None else args)[:1] == ["run"]
        with nullcontext() if runs_a_script else guarded_streams():
            try:
                return super().main(args, *others, **more)
            except ScriptInterrupted:
                # Python then ends by the signal, which is what stops a shell's loop.
                hook = sys.excepthook
                sys.excepthook = lambda *_: setattr(sys, "excepthook", hook)
                raise KeyboardInterrupt from None

    def invoke(self, ctx: click.Context) -> Any:
        """Status 1 says that something was proved wrong, so no accident may end with it."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)
        except Exception as error:
            say(f"error: {_explained(error)}", err=True)
            ctx.exit(EXIT_BAD_INPUT)


def _explained(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    if os.environ.get("TTSOLVE_TRACEBACK"):
        raise error
    if isinstance(error, OSError):
        return InputError(error.strerror or str(error), error.filename)
    cause = f"{type(error).__name__}: {error}"
    return InputError(f"a bug in ttsolve ({cause}); TTSOLVE_TRACEBACK=1 shows where")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ttsolve")
def main() -> None:
    """Compare Triton's heuristics with the proved optimum, and hand better answers back."""
