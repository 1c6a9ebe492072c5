"""What an autotuner would compile and launch for a configuration, found without doing either."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import MockTensor

from ttsolve.compiler.frontend import jit_under
from ttsolve.compiler.hooks import Request, Unscheduled, intercepted
from ttsolve.compiler.patching import replaced


@dataclass(frozen=True)
class Launch:
    kernel: Unscheduled
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    """Those that are not compiled into the kernel, in order."""
    source: Any = None


class RuledOut(Exception):
    """The kernel's own `static_assert` refuses the configuration."""


class _Seen(Exception):
    pass


def autotuner_under(function: Any) -> Any:
    while not isinstance(function, Autotuner):
        if not hasattr(function, "fn"):
            raise TypeError("ttsolve.prune goes above @triton.autotune")
        function = function.fn
    return function


def traced_by_torch() -> bool:
    """Whether `torch.compile` is tracing the caller, whose arguments are then not real."""
    if "torch" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    return bool(torch.compiler.is_dynamo_compiling() or torch._guards.detect_fake_mode())


def launch_of(
    tuner: Any, config: Any, positional: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Launch | None:
    """`None` if the kernel has no schedule to look at. Raises what Triton's front end raises."""
    # `warmup` takes a dtype in place of a tensor.
    positional = {name: MockTensor.wrap_dtype(value) for name, value in positional.items()}
    jit, thread = jit_under(tuner), threading.get_ident()
    bound = {each.name: each.default for each in jit.params if each.has_default} | {**positional}
    run = jit.run

    def note_arguments(*args: Any, **kwargs: Any) -> Any:
        bound.update(kwargs)  # with those that `@triton.heuristics` has added on the way
        return run(*args, **kwargs)

    def stop(request: Request) -> Any:
        if threading.get_ident() != thread:
            return request.plain()
        raise _Seen(None if request.obstacle else request.unscheduled(), request.source)

    if config.pre_hook:
        config.pre_hook({**positional, **keywords, **config.all_kwargs()})
    try:
        with intercepted(stop, ""), replaced(jit, "run", note_arguments):
            tuner.fn.run(
                *positional.values(), **{**keywords, "warmup": True}, **config.all_kwargs()
            )
    except CompileTimeAssertionFailure as failure:
        raise RuledOut from failure
    except _Seen as seen:
        kernel, source = seen.args
        signature = source.signature
        grid = keywords.get("grid") or ()
        arguments = {name: bound[name] for name, kind in signature.items() if kind != "constexpr"}
        if kernel:
            return Launch(kernel, tuple(grid(bound) if callable(grid) else grid), arguments, source)
    return None
