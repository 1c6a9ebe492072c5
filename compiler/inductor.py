"""Make `torch.compile` pass every kernel through this process's `triton.compile`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

from ttsolve.compiler.patching import once_imported, replaced

_LAUNCHERS = "torch._inductor.runtime.triton_heuristics"
# Where Inductor compiles and times what it may never use: modules, classes and methods.
_TUNING = (
    (_LAUNCHERS, "CachingAutotuner", "_precompile_config"),
    (_LAUNCHERS, "CachingAutotuner", "bench"),
    ("torch._inductor.autotune_process", "BenchmarkRequest", "benchmark"),
    ("torch._inductor.scheduler", "Scheduler", "benchmark_codegened_module"),
    ("torch._inductor.scheduler", "Scheduler", "benchmark_fused_nodes"),
)
_Context = Callable[[], AbstractContextManager[None]]


@contextmanager
def through_triton_compile(salt: str) -> Iterator[None]:
    """Never imports PyTorch. `salt` keeps Inductor's caches apart from those of a plain run."""

    def configure(config: Any) -> Any:
        # A graph that is cached with its binaries would be loaded without compiling them.
        return _overridden(config, ["bundle_triton_into_fx_graph_cache"], lambda _: False)

    def tag_caches(config: Any) -> Any:
        return _overridden(config, ["cache_key_tag"], lambda tag: f"{tag}ttsolve-{salt}")

    def keep_out_of_workers(async_compile: Any) -> Any:
        return replaced(async_compile.AsyncCompile, "use_process_pool", staticmethod(lambda: False))

    with ExitStack() as stack:
        stack.enter_context(once_imported("torch._inductor.config", configure))
        stack.enter_context(once_imported("torch._inductor.async_compile", keep_out_of_workers))
        stack.enter_context(once_imported("torch._inductor.codecache", _loaded_kernels_forgotten))
        if salt:
            stack.enter_context(once_imported(_LAUNCHERS, _choices_left_to_triton))
            stack.enter_context(once_imported("torch.compiler.config", tag_caches))
            stack.enter_context(once_imported("torch.utils._triton", _backend_hash_forgotten))
        yield


@contextmanager
def tuning_within(context: _Context) -> Iterator[None]:
    """Inductor's autotuners compile and time their configurations inside `context()`."""

    def wrapped(owner: str, name: str, module: Any) -> AbstractContextManager[None]:
        if not (original := getattr(getattr(module, owner, None), name, None)):
            return nullcontext()

        @wraps(original)
        def method(*args: Any, **keywords: Any) -> Any:
            with context():
                return original(*args, **keywords)

        return replaced(getattr(module, owner), name, method)

    with ExitStack() as stack:
        for module, *method in _TUNING:
            stack.enter_context(once_imported(module, partial(wrapped, *method)))
        yield


@contextmanager
def _overridden(config: Any, names: Sequence[str], change: Callable[[Any], Any]) -> Iterator[None]:
    """Change what every thread reads, whatever the program sets; `config.patch` reaches one.

    Each of PyTorch's config modules has a class of its own.
    """

    def setting(name: str) -> property:
        return property(lambda module: change(module.__getattr__(name)))

    with ExitStack() as stack:
        for name in names:
            if hasattr(config, name):
                stack.enter_context(replaced(type(config), name, setting(name)))
        yield


def _choices_left_to_triton(launchers: Any) -> AbstractContextManager[None]:
    """Inductor's own launcher is quicker, but loads one binary and so allows no trial."""
    static = getattr(launchers, "StaticTritonCompileResult", None)
    if static is None or not hasattr(static, "can_statically_launch"):
        switches = ["use_static_cuda_launcher", "use_static_triton_launcher"]
        return _overridden(sys.modules["torch._inductor.config"], switches, lambda _: False)
    original = static.can_statically_launch

    def can_statically_launch(kernel: Any, *args: Any, **keywords: Any) -> Any:
        has_choice = getattr(kernel, "chooses_at_launch", False)
        return None if has_choice else original(kernel, *args, **keywords)

    return replaced(static, "can_statically_launch", staticmethod(can_statically_launch))


@contextmanager
def _loaded_kernels_forgotten(code_cache: Any) -> Iterator[None]:
    """A graph that is compiled again would otherwise get the kernels of an earlier session."""
    code_cache.PyCodeCache.cache_clear()
    yield


@contextmanager
def _backend_hash_forgotten(utilities: Any) -> Iterator[None]:
    """Inductor writes this hash into each kernel's source, by which it remembers the kernel."""
    utilities.triton_hash_with_backend.cache_clear()
    try:
        yield
    finally:
        utilities.triton_hash_with_backend.cache_clear()
