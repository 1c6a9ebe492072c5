"""`ttsolve calibrate`: a GPU model from microbenchmarks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any

import click

from ttsolve.commands.outputs import Outputs
from ttsolve.compiler import child, installed
from ttsolve.inputs.gpus import choose_gpu
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import write_whole
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import ASSUMED, Gpu, dump_gpu

OLDEST_CAPABILITY = 80
FITTED_ON = "H200"


@click.command()
@click.option("--output", "-o", metavar="FILE.toml", help="Where to write. Default: stdout.")
@click.option(
    "--base",
    metavar="NAME_OR_FILE",
    help="The model that gives what cannot be measured. Default: the nearest built-in one.",
)
def command(output: str | None, base: str | None) -> None:
    """Measure the GPU in this machine and write a model of it, for --gpu.

    Needs Triton, PyTorch, an idle GPU and 2 GiB of its memory. CUDA_VISIBLE_DEVICES chooses among
    several GPUs.
    """
    Outputs([base]).claim("-o", output)
    device = _usable_device()
    start = choose_gpu(Options(gpu=base), device.target)
    if start.capability // 10 != device.target.capability // 10:
        click.echo(f"note: {start.name} is of another architecture than this GPU", err=True)
    click.echo(f"Measuring {device.name}, starting from the model {start.name} ...", err=True)
    try:
        figures = child.call(_measure)
    except child.TritonFailed as failure:
        raise InputError(f"the microbenchmarks failed: {failure}") from None
    gpu = calibrated(start, device.name, figures)
    click.echo(_comparison(start, gpu, figures), err=True)
    text = annotated(gpu, start, figures)
    if output in (None, "-"):
        click.echo(text, nl=False)
    else:
        write_whole(output, text)
        click.echo(f"Wrote {output}; pass it to --gpu.", err=True)


def calibrated(base: Gpu, name: str, figures: Mapping[str, Any]) -> Gpu:
    """`base` with the measured figures. A time that was disturbed can come out negative."""
    for key, value in figures.items():
        if not 0 < value < float("inf"):
            raise InputError(f"{key} was measured as {value}; is another program using the GPU?")
    rounded: dict[str, Any] = {
        key: value if isinstance(value, int) else float(f"{value:.4g}")
        for key, value in figures.items()
    }
    gpu = replace(base, name=name, version=base.version + 1, calibrated=True, **rounded)
    return replace(gpu, borrowed_from="", fitted_to=_fitted_to(base, name))


def _fitted_to(base: Gpu, name: str) -> str:
    """Microbenchmarks give none of the fitted figures, which every built-in model shares."""
    is_users = base.calibrated and base.name != FITTED_ON
    origin = base.fitted_to or (base.name if is_users else FITTED_ON)
    return "" if origin in (name, name.removeprefix("NVIDIA ")) else origin


def annotated(gpu: Gpu, base: Gpu, measured: Collection[str]) -> str:
    """The model's file, with a word on each figure that this run did not measure."""
    described = {"format", "name", "version", "calibrated", "fitted_to", *measured}
    lines = []
    for line in dump_gpu(gpu).splitlines():
        key = line.partition(" = ")[0]
        origin = "assumed" if key in ASSUMED else f"not measured: as in {base.name!r}"
        lines.append(line if key in described else f"{line}  # {origin}")
    return "\n".join([*lines, ""])


def _usable_device() -> installed.Device:
    device = installed.gpu_present()
    if device is None or not device.target.is_nvidia:
        raise InputError(
            "calibrate needs an NVIDIA GPU, and nvidia-smi reports none. "
            "The other commands work without one: choose a model with --gpu."
        )
    if (capability := device.target.capability) < OLDEST_CAPABILITY:
        raise InputError(f"{device.name} is sm_{capability}; Triton pipelines from sm_80 on")
    if missing := [name for name in ("triton", "torch") if find_spec(name) is None]:
        raise InputError(
            f"calibrate needs {' and '.join(missing)}: pip install {' '.join(missing)}"
        )
    return device


def _measure() -> dict[str, float]:
    from ttsolve.compiler.microbenchmarks import measure

    return measure()


def _comparison(base: Gpu, gpu: Gpu, figures: Mapping[str, float]) -> str:
    before, after = asdict(base), asdict(gpu)
    rows = [f"{key:18}{before[key]:10g}{after[key]:10g}" for key in before if key in figures]
    return "\n".join([f"{'':18}{'base':>10}{'measured':>10}", *rows])
