"""Which GPU a kernel is judged for, and what the user must be told about that choice."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ttsolve.compiler import installed
from ttsolve.ir.analysis.form import Form, form_of
from ttsolve.ir.core import Function
from ttsolve.ir.target import Target, threads_per_warp
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import Gpu, find_gpu, gpu_for_device, gpu_for_target

_USUAL = Target.cuda(90)
_MATRIX_CORE = re.compile(r"amd_(mfma|wmma)<\{version(?:Major)? = (\d)")
_FIRST_WITH = {
    "mfma": {"1": "gfx908", "2": "gfx90a", "3": "gfx942", "4": "gfx950"},
    "wmma": {"1": "gfx1100", "2": "gfx1201", "3": "gfx1250"},
}


def choose_gpu(options: Options, target: Target | None) -> Gpu:
    """The option, else the GPU present if it could run the kernel, else the target's usual one."""
    if options.gpu:
        return find_gpu(options.gpu)
    device = installed.gpu_present()
    if device is None or (target and str(target) != str(device.target)):
        return gpu_for_target(target or _USUAL)
    return gpu_for_device(device.name, device.target, installed.driver_limits(device))


def implied_target(function: Function) -> Target | None:
    """IR that names no target may still use what only some GPUs have."""
    if any(op.name.startswith(("ttng.tmem_", "ttng.tc_gen5_")) for op in function.walk()):
        return Target.cuda(100)
    values = [*function.args, *(value for op in function.walk() for value in op.results)]
    layouts = " ".join({value.type.encoding.text for value in values if value.type.encoding})
    found = max(_MATRIX_CORE.findall(layouts), default=None)
    arch = found and _FIRST_WITH[found[0]].get(found[1])
    if arch or threads_per_warp(function.op) == 64:
        return Target.parse(f"hip:{arch or 'gfx942'}")
    return None


def notes_on(
    gpu: Gpu, target: Target | None, function: Function, options: Options
) -> Iterator[str]:
    """`target` is the one that the IR or its metadata names."""
    own = gpu.target
    if target is None:
        if not options.gpu and form_of(function) is not Form.TTIR:
            yield f"the IR names no target, so it is judged for {gpu.name}; --gpu chooses another"
    elif str(target) != str(own):
        yield (
            f"compiled for {target.short_name}, but judged by the limits of {gpu.name}; Triton may "
            f"compile it differently for {own.short_name}"
        )
    elif own.architecture is None and not options.gpu and options.smem_limit is None:
        device = installed.gpu_present()
        if not (device and device.target == own and installed.driver_limits(device)):
            yield (
                f"the limits of {own.short_name} are not known: {gpu.shared_per_block:,} bytes of "
                "shared memory are assumed; --smem-limit or --gpu FILE gives the right ones"
            )
