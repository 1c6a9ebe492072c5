"""Replace an attribute for a while, now or once its module is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_ABSENT = object()


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of a module or class. A replacement made on top of this one is kept."""
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


@contextmanager
def once_imported(name: str, patch: Callable[[Any], AbstractContextManager[Any]]) -> Iterator[None]:
    """Be inside `patch(module)` from the moment that the program imports the module.

    Importing it any earlier would miss the environment variables that the program sets first.
    """
    with ExitStack() as stack:
        if name in sys.modules:
            stack.enter_context(patch(sys.modules[name]))
        else:
            watcher = _Watcher(name, lambda module: stack.enter_context(patch(module)))
            sys.meta_path.insert(0, watcher)
            stack.callback(sys.meta_path.remove, watcher)
        yield


class _Watcher:
    def __init__(self, name: str, imported: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._imported = imported
        self._searching = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_then_patch(module: ModuleType) -> None:
                load(module)
                self._imported(module)

            spec.loader.exec_module = load_then_patch  # type: ignore[method-assign]
        return spec
