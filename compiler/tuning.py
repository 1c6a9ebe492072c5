"""Stand between `@triton.autotune` and its timing of configurations. A launch pays nothing for it.

Importing this module imports Triton.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import triton
from triton.compiler import make_backend
from triton.runtime.autotuner import Autotuner

from ttsolve.compiler.frontend import jit_under
from ttsolve.compiler.hooks import Request, request_made_by
from ttsolve.compiler.patching import replaced
from ttsolve.ir.errors import InputError

Milliseconds = list[float]
"""What the tuner's benchmark gives, of which the first decides."""


@dataclass(frozen=True)
class Tuning:
    """An autotuner's search for one key."""

    configs: Sequence[Any]
    _tuner: Any
    _bench: Callable[..., Any]
    _args: tuple[Any, ...]
    _keywords: Mapping[str, Any]

    @property
    def name(self) -> str:
        return str(self._tuner.base_fn.__name__)

    def identity(self, requests: Sequence[Request]) -> str:
        """Differs with the code, the compiler, the configurations and the launch's sizes.

        Only what the configurations compile shows the work of heuristics and hooks.
        """
        from triton._C.libtriton import get_cache_invalidating_env_vars

        backend = make_backend(triton.runtime.driver.active.get_current_target())
        compiler = triton.__version__, backend.hash(), get_cache_invalidating_env_vars()
        given = list(map(_described, self._args)), _described(tuple(self._keywords.items()))
        built = [*map(str, self.configs)], [_specialisation(each) for each in requests]
        return repr((jit_under(self._tuner).cache_key, compiler, built, given))

    def time(self, config: Any) -> Milliseconds:
        times = self._bench(self._tuner, *self._args, config=config, **self._keywords)
        return [float(each) for each in (times if hasattr(times, "__len__") else [times])]

    def request(self, config: Any) -> Request | None:
        """What timing it would compile; `None` if nothing, or if timing it will raise an error."""
        with suppress(Exception):
            return request_made_by(partial(self._warm_up, config))
        return None

    def _warm_up(self, config: Any) -> None:
        keywords = {**self._keywords, **config.all_kwargs()}
        if config.pre_hook:  # it may set the block shapes of descriptors
            config.pre_hook({**self._tuner.nargs, **keywords})
        self._tuner.fn.run(*self._args, **{**keywords, "warmup": True})


@contextmanager
def tunings_intercepted(tune: Callable[[Tuning], Sequence[Milliseconds]]) -> Iterator[None]:
    """Let `tune` give the times of all configurations, when a tuner asks for the first one's."""
    prune, bench = Autotuner.prune_configs, Autotuner._bench
    lists: ContextVar[tuple[Any, list[Any], dict[int, Milliseconds]] | None]
    lists = ContextVar("configurations", default=None)

    def prune_configs(tuner: Any, *args: Any, **keywords: Any) -> list[Any]:
        configs = list(prune(tuner, *args, **keywords))
        lists.set((tuner, configs, {}))
        return configs

    def _bench(tuner: Any, *args: Any, config: Any, **keywords: Any) -> Any:
        owner, configs, times = lists.get() or (None, [], {})
        is_next = any(config is each for each in (configs if times else configs[:1]))
        if owner is not tuner or not is_next or _inside.get() or not _is_contest(tuner, configs):
            return bench(tuner, *args, config=config, **keywords)
        if not times:
            token = _inside.set(True)
            try:
                found = tune(Tuning(configs, tuner, bench, args, keywords))
            finally:
                _inside.reset(token)
            times = dict(zip(map(id, configs), found, strict=True))
        lists.set(None if config is configs[-1] else (tuner, configs, times))
        return times[id(config)]

    with replaced(Autotuner, "prune_configs", prune_configs), replaced(Autotuner, "_bench", _bench):
        yield


_inside = ContextVar("tuning", default=False)  # sessions nest


def _is_contest(tuner: Any, configs: Sequence[Any]) -> bool:
    """Among several builds for an NVIDIA GPU. Triton's interpreter builds nothing."""
    try:
        jit_under(tuner)
    except InputError:
        return False
    return len(configs) > 1 and triton.runtime.driver.active.get_current_target().backend == "cuda"


def _specialisation(request: Request) -> object:
    source = request.source
    parts = source.signature, source.constants, source.attrs, request.options
    return [_described(tuple(each.items())) for each in parts]


def _described(argument: Any) -> object:
    """By nothing that changes from one process to the next."""
    if isinstance(argument, tuple | list):
        return list(map(_described, argument))
    if isinstance(argument, int | float | str | None):
        return argument
    if hasattr(argument, "shape"):
        return list(argument.shape), str(getattr(getattr(argument, "base", argument), "dtype", ""))
    text = str(getattr(argument, "cache_key", argument))
    return type(argument).__name__ if " at 0x" in text else text
