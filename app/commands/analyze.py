"""`ttsolve analyze`."""

from __future__ import annotations

from typing import Any

import click

from ttsolve.commands.common import batch_options, html_option
from ttsolve.options import ANALYSES


@click.command("analyze")
@batch_options
@html_option
def command(**arguments: Any) -> None:
    """Compare Triton's loop schedules, memory placement and axis info with the optimum.

    A PATH is an IR file (.ttir, .ttgir, .mlir, also gzipped), an MLIR_ENABLE_DUMP log, or a folder
    such as Triton's cache.
    """
    from ttsolve.commands.batch import run_batch

    run_batch(ANALYSES, arguments)
