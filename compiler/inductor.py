"""Make `torch.compile` pass every kernel through this process's `triton.compile`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ttsolve.compiler.patching import once_imported, replaced


@contextmanager
def through_triton_compile(salt: str, own_launcher: bool) -> Iterator[None]:
    """Never imports PyTorch. `salt` keeps Inductor's caches apart from those of a plain run.

    Without `own_launcher`, Inductor launches kernels through Triton, where they can be tried.
    """

    def configure(config: Any) -> Any:
        # A graph that is cached with its binaries would be loaded without compiling them.
        off = ["bundle_triton_into_fx_graph_cache"]
        if not own_launcher:
            off += ["use_static_cuda_launcher", "use_static_triton_launcher"]
        return _overridden(config, off, lambda _: False)

    def tag_caches(config: Any) -> Any:
        return _overridden(config, ["cache_key_tag"], lambda tag: f"{tag}ttsolve-{salt}")

    def keep_out_of_workers(async_compile: Any) -> Any:
        return replaced(async_compile.AsyncCompile, "use_process_pool", staticmethod(lambda: False))

    with ExitStack() as stack:
        stack.enter_context(once_imported("torch._inductor.config", configure))
        stack.enter_context(once_imported("torch._inductor.async_compile", keep_out_of_workers))
        stack.enter_context(once_imported("torch._inductor.codecache", _loaded_kernels_forgotten))
        if salt:
            stack.enter_context(once_imported("torch.compiler.config", tag_caches))
            stack.enter_context(once_imported("torch.utils._triton", _backend_hash_forgotten))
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
