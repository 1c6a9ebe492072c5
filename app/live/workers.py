"""Carry a session into the workers that `multiprocessing` spawns. A fork inherits it anyway."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import MISSING, fields
from multiprocessing import spawn
from typing import Any

from ttsolve.compiler.patching import replaced
from ttsolve.live.journal import ACTIVE, Journal
from ttsolve.live.session import following

_for_life = ExitStack()


@contextmanager
def spawned_workers_following(journal: Journal) -> Iterator[None]:
    """A worker unpickles its preparation before it imports any of the program."""
    original = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return original(name) | {"ttsolve": _Invitation(journal)}

    with replaced(spawn, "get_preparation_data", get_preparation_data):
        yield


class _Invitation:
    def __init__(self, journal: Journal) -> None:
        self._settings = {name: getattr(journal, name) for name in _SETTINGS}

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self._settings,)


_SETTINGS = [each.name for each in fields(Journal) if each.default_factory is MISSING]


def _join(settings: dict[str, Any]) -> None:
    if not ACTIVE:
        journal = Journal(**settings)
        _for_life.enter_context(following(journal))
        _for_life.enter_context(spawned_workers_following(journal))
