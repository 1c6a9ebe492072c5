"""Keep a plan's file up to date while a program runs, since it may end without any warning."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ttsolve.ir.errors import InputError
from ttsolve.live.plans import KernelPlan, load_plans, save_plans, without_needless


@dataclass(frozen=True)
class PlanKeeper:
    """Shared by a program and its workers. Until `finish`, the file loses no entry that it had."""

    destination: Path
    folder: Path
    """Holds the file as it was, and what this run has chosen."""

    @classmethod
    def start(cls, destination: Path) -> PlanKeeper:
        keeper = cls(destination, Path(tempfile.mkdtemp(prefix="ttsolve-plan-")))
        if destination.is_file():
            shutil.copyfile(destination, keeper._earlier)
        return keeper

    def add(self, plan: KernelPlan, loaded: Iterable[KernelPlan]) -> None:
        # A worker may outlive the program, and a full disk is reported at the end.
        with suppress(OSError, InputError), self._locked():
            chosen = _latest(*_plans_in(self._chosen), plan)
            save_plans(self._chosen, chosen)
            if self.destination.is_file() or not self.destination.exists():  # not a pipe
                everything = _overlaid(_plans_in(self._earlier), loaded, chosen)
                save_plans(self.destination, everything)

    def finish(self, own: Iterable[KernelPlan], loaded: Iterable[KernelPlan], ok: bool) -> bool:
        """Write this run's plan; `False` if it failed or has none, and an earlier one stays."""
        try:
            with self._locked():
                plans = _overlaid(loaded, _latest(*own, *_plans_in(self._chosen)))
                if self._earlier.exists() and not (ok and plans):
                    if self._chosen.exists():
                        shutil.copyfile(self._earlier, self.destination)
                    return False
                save_plans(self.destination, plans)
                return True
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def _earlier(self) -> Path:
        return self.folder / "earlier.json"

    @property
    def _chosen(self) -> Path:
        return self.folder / "chosen.json"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        import fcntl  # as Triton, not on Windows

        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork may hold the descriptor too
            os.close(descriptor)


def _latest(*plans: KernelPlan) -> list[KernelPlan]:
    return list({plan.scope: plan for plan in plans}.values())


def _overlaid(*layers: Iterable[KernelPlan]) -> list[KernelPlan]:
    """Each kernel has the entries of the last layer that knows it."""
    plans: list[KernelPlan] = []
    for layer in map(list, layers):
        keys = {plan.key for plan in layer}
        plans = [plan for plan in plans if plan.key not in keys] + layer
    return list(without_needless(plans))


def _plans_in(path: Path) -> list[KernelPlan]:
    try:
        return load_plans(path)
    except InputError:
        return []
