"""Record the passes that the installed backend runs, so that they can be run in parts.

Importing this module imports Triton.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia_backend
from triton.compiler import make_backend

from ttsolve.compiler.patching import replaced
from ttsolve.ir.errors import InputError
from ttsolve.ir.target import Target
from ttsolve.ir.text.foreign import for_stock_triton
from ttsolve.ir.text.parser import parse_modules

TritonModule = Any

ASSIGN_LATENCIES = "add_assign_latencies"
SCHEDULE_LOOPS = "add_schedule_loops"
ALLOCATE_TMEM = "add_allocate_tensor_memory"
_SPECIALISED = "tt.warp_specialize"


@dataclass(frozen=True)
class Pass:
    name: str
    add: Callable[..., None]
    args: tuple[Any, ...]


def gpu_target(target: Target) -> Any:
    """Triton's own type, in which NVIDIA's architectures are numbers."""
    return GPUTarget(target.backend, target.capability or target.arch, target.warp_size)


def position(passes: Sequence[Pass], name: str) -> int | None:
    return next((index for index, each in enumerate(passes) if each.name == name), None)


def with_planned_depth(passes: Sequence[Pass], text: str) -> list[Pass]:
    """Give the warp-specialising pass the `tt.num_stages` of the loops that have a plan.

    After 3.4, that pass takes the depth of all rings from its option, whatever a loop says.
    """
    module_ops = parse_modules(text)[0].op.walk() if _SPECIALISED in text else ()
    depths = [
        loop.attrs["tt.num_stages"]
        for loop in module_ops
        if "tt.num_stages" in loop.attrs
        and loop.inherited(_SPECIALISED)
        and any("tt.latency" in op.attrs for op in loop.children())
    ]
    return [
        replace(each, args=(min(depths),))
        if depths and each.name == "add_warp_specialize"
        else each
        for each in passes
    ]


def run(passes: Sequence[Pass], module: TritonModule) -> None:
    manager = ir.pass_manager(module.context)
    manager.enable_debug()
    for each in passes:
        each.add(manager, *each.args)
    # From 3.6 on, a run has a name.
    manager.run(module, *["ttsolve"][: "arg1" in manager.run.__doc__])


def tidy(module: TritonModule) -> str:
    """Fold constants and drop dead code. Triton's axis info fails on a branch never taken.

    No CSE: from 3.9 on, it merges two reads of a slot across the inline PTX that waits between.
    """
    common, gluon = nvidia_backend.passes.common, nvidia_backend.passes.gluon
    steps = (common.add_sccp, common.add_canonicalizer, gluon.add_canonicalizer)
    run([Pass("tidy", add, ()) for add in steps], module)
    return str(module)


def parse(text: str, context: Any) -> TritonModule:
    try:
        return _parse_exactly(text, context)
    except RuntimeError:
        with suppress(InputError):
            if (plainer := for_stock_triton(text)) != text:
                return _parse_exactly(plainer, context)
        raise


def _parse_exactly(text: str, context: Any) -> TritonModule:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


@contextmanager
def diverted(
    instead: Callable[[list[Pass]], None], backend: ModuleType = nvidia_backend
) -> Iterator[None]:
    """In this thread, the backend hands each pass list to `instead` and does not run it."""
    with _swap_lock, ExitStack() as stack:
        thread = threading.get_ident()

        def pass_manager(context: Any) -> Any:
            mine = threading.get_ident() == thread
            return _Recorder(context, instead) if mine else ir.pass_manager(context)

        stack.enter_context(replaced(backend, "ir", _Spy(ir, pass_manager=pass_manager)))
        for name in vars(backend).keys() & {"passes", "nvidia", "amd"}:
            stack.enter_context(replaced(backend, name, _Spy(getattr(backend, name))))
        yield


class Backend:
    """Triton's backend for one target and one set of compile options."""

    def __init__(self, target: Target, options: Mapping[str, Any]) -> None:
        self._target = target
        self._backend = make_backend(gpu_target(target))
        arch = f"sm{target.arch}" if target.is_nvidia else target.arch
        self._options = self._backend.parse_options({**options, "arch": arch})

    def parse(self, text: str) -> TritonModule:
        context = ir.context()
        ir.load_dialects(context)
        self._backend.load_dialects(context)
        if hasattr(context, "disable_multithreading"):
            context.disable_multithreading()
        return parse(text, context)

    def make(self, stage: str, module: TritonModule) -> TritonModule:
        """All of `make_ttir` or `make_ttgir`, as a compilation runs it."""
        capability = [self._target.capability] * self._target.is_nvidia
        return getattr(self._backend, stage)(module, {}, self._options, *capability)

    def passes(self, stage: str, module: TritonModule) -> list[Pass]:
        """The pass list of `make_ttir`, `make_ttgir` or `make_llir`."""

        def stop(passes: list[Pass]) -> None:
            raise _Recorded(passes)

        try:
            with diverted(stop, sys.modules[type(self._backend).__module__]):
                self.make(stage, module)
        except _Recorded as recorded:
            return list(recorded.args[0])
        raise RuntimeError(f"{stage} ran no passes")

    def assemble(self, module: TritonModule) -> tuple[dict[str, Any], str, bytes]:
        """The metadata, PTX and cubin of final TTGIR."""
        metadata, backend = dict(vars(self._options)), self._backend
        rest = metadata, self._options, self._target.capability
        ptx = backend.make_ptx(backend.make_llir(module, *rest), *rest)
        return metadata, ptx, backend.make_cubin(ptx, *rest)


class _Recorded(Exception):
    pass


class _Recorder:
    """Stands in for a pass manager."""

    def __init__(self, context: Any, instead: Callable[[list[Pass]], None]) -> None:
        self._context = context
        self._instead = instead
        self.passes: list[Pass] = []

    def enable_debug(self) -> Any:
        return ir.pass_manager(self._context).enable_debug()

    def run(self, module: TritonModule, *name: str) -> None:
        self._instead(self.passes)


class _Spy:
    """One of Triton's extension modules, whose `add_*` functions also accept a `_Recorder`."""

    def __init__(self, module: ModuleType, **overrides: Any) -> None:
        self._module = module
        vars(self).update(overrides)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)
        if isinstance(member, ModuleType):
            return _Spy(member)
        if not name.startswith("add_"):
            return member

        def add(manager: Any, *args: Any) -> None:
            if isinstance(manager, _Recorder):
                manager.passes.append(Pass(name, member, args))
            else:
                member(manager, *args)

        return add


def _unlock_in_fork() -> None:
    """The thread that may hold the lock is not there to release it."""
    global _swap_lock
    _swap_lock = threading.RLock()


_swap_lock = threading.RLock()
os.register_at_fork(after_in_child=_unlock_in_fork)
