"""What was decided for a kernel or an autotuner, kept so that the next process need not find it.

It lies in Triton's cache, beside the builds that it is about, and goes when that is cleared.
Each entry has files of its own, so processes may share it. One that cannot be read is found anew.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ttsolve.compiler import installed
from ttsolve.compiler.first_launch import wants_the_same_bits
from ttsolve.ir.documents import Decoder, encode
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import make_folder, read_json, write_whole
from ttsolve.live.journal import Decision, KernelOutcome
from ttsolve.live.launches import LaunchSize
from ttsolve.live.plans import load_plans, save_plans

_TIMES = "times.json"


@dataclass(frozen=True)
class _Remembered:
    size: LaunchSize | None
    outcome: KernelOutcome
    has_entry: bool
    plain_is_usable: bool
    uncompared: bool
    digest: str
    """Of the plan, which is a file of its own."""


class KeptResults:
    def __init__(self, subject: str, salt: str, factors: Mapping[int, int] | None = None) -> None:
        """`subject` stands for the kernel or the tuning, and `salt` for what was asked.

        `factors` are those that the first launch hides from Triton, if facts are searched.
        """
        from ttsolve.compiler.launching import cache_folder

        decisive = subject, salt, installed.gpu_present(), wants_the_same_bits()
        digest = hashlib.sha256(repr(decisive).encode()).hexdigest()
        cache = cache_folder()
        self._folder = cache / f"ttsolve-{digest[:40]}" if cache else None
        self._factors = "".join(f"-{at}_{factor}" for at, factor in (factors or {}).items())

    def decisions(self) -> list[Decision]:
        found = []
        for path in sorted(self._folder.glob("launch-*.json")) if self._folder else ():
            with suppress(InputError, ValueError):
                entry: _Remembered = Decoder().read(_Remembered, read_json(path))
                (plan,) = load_plans(path.with_name(f"plan-{entry.digest}.json"))
                if plan.digest == entry.digest:
                    flags = entry.has_entry, entry.plain_is_usable, entry.uncompared
                    found.append(Decision(replace(plan, launch=entry.size), entry.outcome, *flags))
        # One run with an odd size must not rule facts out for all later ones.
        is_new = self._factors and not (self._folder and (self._folder / self._mark).exists())
        return [each for each in found if each.plan.facts or not is_new]

    def keep(self, decision: Decision) -> None:
        size = decision.plan.launch
        flags = decision.has_entry, decision.plain_is_usable, decision.uncompared
        entry = _Remembered(size, decision.outcome, *flags, decision.plan.digest)
        name = f"{size.blocks}-{size.trips}" if size else "any"
        name += "".join(f"-{x.position}_{x.multiple_of or 1}" for x in decision.plan.facts)
        with suppress(InputError):
            if self._folder:
                make_folder(self._folder)
                save_plans(self._folder / f"plan-{entry.digest}.json", [decision.plan])
                self._write(f"launch-{name}.json", encode(entry))
                self._write(self._mark, None)

    def times(self, count: int) -> list[list[float]] | None:
        """Of each of an autotuner's configurations."""
        with suppress(InputError):
            document = read_json(self._folder / _TIMES) if self._folder else None
            times = Decoder().read(tuple[tuple[float, ...], ...], document)
            if len(times) == count and all(times):
                return list(map(list, times))
        return None

    def keep_times(self, times: list[list[float]]) -> None:
        with suppress(InputError):
            self._write(_TIMES, times)

    @property
    def _mark(self) -> str:
        return f"solved{self._factors}.json"

    def _write(self, name: str, document: Any) -> None:
        if self._folder:
            make_folder(self._folder)
            write_whole(self._folder / name, json.dumps(document))
