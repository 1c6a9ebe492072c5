"""Stand between a program and `triton.compile`, in the program's own process.

Triton's own hooks are not used: 3.4 has none, 3.6 leaves them out of the cache key, and each slot
holds only one tool. Importing this module imports Triton.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Protocol

import triton
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ttsolve.compiler import passes
from ttsolve.compiler.entrants import LaunchCall
from ttsolve.compiler.launching import launch_waiting_for
from ttsolve.compiler.patching import replaced
from ttsolve.compiler.trial import SWITCHES
from ttsolve.ir.target import Target

CompiledKernel = Any


@dataclass(frozen=True)
class Unscheduled:
    """A kernel just before Triton assigns latencies."""

    name: str
    target: Target
    options: dict[str, Any]
    content: str
    """A digest of all that decides the schedule. Source positions and names do not count."""
    text: str


class Editor(Protocol):
    """Changes one compilation. Each method gives new IR, or `None` to leave it as it is."""

    def unscheduled(self, kernel: Unscheduled) -> str | None: ...

    def final(self, text: str) -> str | None:
        """Called only where `unscheduled` gave new IR."""

    def metadata(self) -> dict[str, Any]:
        """Stored with the kernel, so that it can be read after a cache hit too."""


@dataclass(frozen=True)
class Request:
    """One call of `triton.compile`, which may be answered in several ways."""

    source: Any
    target: Target
    options: dict[str, Any]
    _compile: Callable[[dict[str, Any]], CompiledKernel]
    launch: LaunchCall | None = None
    """The one that waits for the kernel, if any does."""
    _specialise: Callable[[str], str] | None = None

    @property
    def obstacle(self) -> str | None:
        """Why the schedule of this kernel cannot be changed."""
        if not self.target.is_nvidia:
            return "it is not for an NVIDIA GPU"
        if isinstance(self.source, str):
            return None if self.source.endswith(".ttir") else "it is compiled from later IR"
        if self.source.language.name != "TRITON":
            return "it is written in Gluon"
        if self.options.get("ir_override") or triton.knobs.compilation.override:
            return "its IR is overridden"
        return None

    def plain(self) -> CompiledKernel:
        """Exactly what Triton does alone, with the same cache entry."""
        assert not self._specialise
        return self.edited(None, "")

    def varied(
        self, options: Mapping[str, Any], specialise: Callable[[str], str] | None
    ) -> Request:
        """With other options, and edited TTIR, for which the salt of `edited` must stand too."""
        return replace(self, options={**self.options, **options}, _specialise=specialise)

    def edited(self, editor: Editor | None, salt: str) -> CompiledKernel:
        """`salt` goes into Triton's cache key, so it must determine what `editor` does."""
        token = _current.set((editor, salt, self._specialise))
        try:
            return self._compile(self.options)
        finally:
            _current.reset(token)

    def unscheduled(self) -> Unscheduled | None:
        """Compile only that far. `None` if Triton pipelines nothing for this target."""
        try:
            self.edited(_Stop(), "")
        except _Stopped as stopped:
            kernel: Unscheduled | None = stopped.args[0]
            return kernel
        return None


@contextmanager
def intercepted(handler: Callable[[Request], CompiledKernel], salt: str) -> Iterator[None]:
    """Let `handler` answer every `triton.compile`.

    Meanwhile JIT functions have caches of their own, and so do autotuners if `salt` is not empty,
    which it must not be if `handler` gives anything but plain kernels.
    """
    original = triton.compiler.compiler.compile
    active = True

    def compile(src: Any, target: Any = None, options: Any = None, **more: Any) -> CompiledKernel:
        # JIT functions keep a reference to this function beyond the `with` block.
        if not active or _current.get():
            return original(src, target, options, **more)
        target = target or triton.runtime.driver.active.get_current_target()
        ours = Target(target.backend, str(target.arch), target.warp_size)
        compile_it = partial(original, src, target, **more)
        launch = launch_waiting_for(src, or_warmup=_only_asking.get())
        request = Request(src, ours, dict(options or {}), compile_it, launch)
        if _only_asking.get():
            raise _Stopped(request)
        return handler(request)

    with ExitStack() as stack:
        for module in (triton, triton.compiler, triton.compiler.compiler):
            stack.enter_context(replaced(module, "compile", compile))
        stack.enter_context(_salted_backend(salt))
        stack.enter_context(_edited_pipeline())
        stack.enter_context(_specialised_ttir())
        stack.enter_context(_stopped_compilations_unstored())
        stack.enter_context(
            _set_aside(JITFunction, "device_caches", lambda jit: defaultdict(jit.create_binder))
        )
        if salt:
            stack.enter_context(_set_aside(Autotuner, "cache", lambda tuner: {}))
        try:
            yield
        finally:
            active = False


def request_made_by(warm_up: Callable[[], object]) -> Request | None:
    """Stop a rehearsal of a launch where it would compile. Only under `intercepted`."""
    token = _only_asking.set(True)
    try:
        warm_up()
    except _Stopped as stopped:
        request: Request = stopped.args[0]
        return request
    finally:
        _only_asking.reset(token)
    return None


_only_asking = ContextVar("asking", default=False)
_current: ContextVar[tuple[Editor | None, str, Callable[[str], str] | None] | None]
_current = ContextVar("compilation", default=None)
_serial_numbers = count()


class _Stopped(Exception):
    pass


class _Stop:
    def unscheduled(self, kernel: Unscheduled) -> str | None:
        raise _Stopped(kernel)

    def final(self, text: str) -> str | None:
        return None

    def metadata(self) -> dict[str, Any]:
        raise _Stopped(None)


@contextmanager
def _stopped_compilations_unstored() -> Iterator[None]:
    """They must not be answered from Triton's cache, nor leave their first files in it."""
    original = triton.compiler.compiler.get_cache_manager
    nowhere = SimpleNamespace(get_group=lambda name: None, put=lambda *_, **__: None)

    def get_cache_manager(key: str) -> Any:
        editor, *_ = _current.get() or (None,)
        return nowhere if isinstance(editor, _Stop) else original(key)

    with replaced(triton.compiler.compiler, "get_cache_manager", get_cache_manager):
        yield


@contextmanager
def _salted_backend(default_salt: str) -> Iterator[None]:
    """The backend's hash is in the keys of the kernel, autotuning and Inductor caches."""
    original = CUDABackend.hash

    def salted(backend: Any) -> str:
        _, salt, _ = _current.get() or (None, default_salt, None)
        plain = str(original(backend)).partition("-ttsolve-")[0]
        return f"{plain}-ttsolve-{salt}" if salt else plain

    with replaced(CUDABackend, "hash", salted):
        yield


@contextmanager
def _set_aside(owner: type, name: str, fresh: Callable[[Any], Any]) -> Iterator[None]:
    """Give every instance a fresh attribute for a while, and its own back afterwards."""
    # Every launch reads it, so no Python runs for that. It stays with the instance after the block,
    # since Triton unloads a kernel that nothing refers to, though a CUDA graph may still launch it.
    temporary = f"_ttsolve_{name}_{next(_serial_numbers)}"
    made_at_first_use = cached_property(fresh)
    made_at_first_use.__set_name__(owner, temporary)

    def set_(instance: Any, value: Any) -> None:
        vars(instance).setdefault(name, fresh(instance))
        vars(instance)[temporary] = value

    with (
        replaced(owner, temporary, made_at_first_use),
        replaced(owner, name, property(attrgetter(temporary), set_)),
    ):
        yield


@contextmanager
def _specialised_ttir() -> Iterator[None]:
    """The signature stays, and so do the arguments' types and the launcher."""
    original = CUDABackend.make_ttir
    if getattr(original, "__module__", None) == __name__:
        yield  # nested
        return

    def make_ttir(module: Any, *rest: Any) -> Any:
        *_, specialise = _current.get() or (None,)
        result = original(module, *rest)
        if specialise is None:
            return result
        return original(passes.parse(specialise(str(result)), module.context), *rest)

    with replaced(CUDABackend, "make_ttir", staticmethod(make_ttir)):
        yield


@contextmanager
def _edited_pipeline() -> Iterator[None]:
    original = CUDABackend.make_ttgir
    if getattr(original, "__module__", None) == __name__:
        yield  # nested: the outer replacement already follows `_current`
        return

    def make_ttgir(module: Any, metadata: dict[str, Any], options: Any, capability: int) -> Any:
        editor, *_ = _current.get() or (None,)
        if editor is None:
            return original(module, metadata, options, capability)
        result = module

        def run_in_halves(recorded: list[passes.Pass]) -> None:
            nonlocal result
            settings = {**metadata, **vars(options)}
            result = _run_edited(recorded, module, editor, settings, Target.cuda(capability))

        with passes.diverted(run_in_halves):
            original(module, metadata, options, capability)
        metadata["tensordesc_meta"] = result.get_tensordesc_metadata()
        metadata.update(editor.metadata())
        return result

    with replaced(CUDABackend, "make_ttgir", staticmethod(make_ttgir)):
        yield


def _run_edited(
    recorded: list[passes.Pass],
    module: Any,
    editor: Editor,
    options: dict[str, Any],
    target: Target,
) -> Any:
    middle = passes.position(recorded, passes.ASSIGN_LATENCIES)
    content = _digest(module, recorded, options)
    passes.run(recorded[:middle], module)
    if middle is None:
        return module
    context, name = module.context, module.get_entry_func_name()
    edited = editor.unscheduled(Unscheduled(name, target, options, content, str(module)))
    if edited is not None:
        module = passes.parse(edited, context)
        recorded = passes.with_planned_depth(recorded, edited)
    passes.run(recorded[middle:], module)
    if edited is not None and (moved := editor.final(str(module))) is not None:
        module = passes.parse(moved, context)
    return module


def _digest(ttir: Any, recorded: list[passes.Pass], options: dict[str, Any]) -> str:
    """Of TTIR, since some passes order ops differently in each run; and of the passes' settings."""
    # Flags are left out: one of them only says whether IR is dumped.
    settings = [
        (each.name, [value for value in each.args if type(value) in (int, str)])
        for each in recorded
    ]
    switches = [options.get(name) for name in SWITCHES]
    return hashlib.sha256(f"{settings}{switches}{ttir.str_nodebug()}".encode()).hexdigest()[:32]
