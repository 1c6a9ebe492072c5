"""How large a launch is, and whether it is near enough to another to use the same build."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ttsolve.ir.analysis.addresses import polls
from ttsolve.ir.analysis.scalars import rule_of, trip_counts
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.parser import parse_modules
from ttsolve.options import RANGES, Options

if TYPE_CHECKING:
    from ttsolve.compiler.entrants import LaunchCall
    from ttsolve.compiler.hooks import CompiledKernel

# Beyond these, the last wave and the prologue are too small a part of the time to matter.
_MANY_WAVES, _MANY_TRIPS = 8, 256
_OTHER_WAVES, _OTHER_TRIPS = 2, 4  # factors


@dataclass(frozen=True)
class LaunchSize:
    blocks: int
    trips: int | None = None
    """Of the longest inner loop whose bounds the launch sets; unknown if data sets them."""

    def __str__(self) -> str:
        blocks = f"{self.blocks:,} block{'s' * (self.blocks != 1)}"
        return blocks + (
            f" with {self.trips:,} trip{'s' * (self.trips != 1)}" if self.trips else ""
        )

    @property
    def work(self) -> int:
        return self.blocks * (self.trips or 1)

    def is_like(self, other: LaunchSize, sms: int) -> bool:
        waves = sorted(min(math.ceil(each.blocks / sms), _MANY_WAVES) for each in (self, other))
        trips = sorted(min(each.trips or _MANY_TRIPS, _MANY_TRIPS) for each in (self, other))
        return waves[1] < _OTHER_WAVES * waves[0] and trips[1] < _OTHER_TRIPS * trips[0]


def for_launch(options: Options, size: LaunchSize | None) -> Options:
    """What the user has set stays."""
    if size is None:
        return options
    grid = options.grid or min(size.blocks, RANGES["grid"][-1])
    return replace(options, grid=grid, trip_count=options.trip_count or size.trips)


class LaunchSizer:
    """Works out the trip counts of a compiled kernel from the arguments of a launch."""

    def __init__(self, kernel: CompiledKernel) -> None:
        self._kernel = kernel

    @cached_property
    def watched(self) -> dict[Value, int]:
        """The arguments that loops' bounds depend on, and their places in a launch."""
        if self._function is None:
            return {}
        signature = enumerate(self._kernel.src.signature.items())
        places = {name: at for at, (name, kind) in signature if kind != "constexpr"}
        needed = _bounds_inputs(self._loops)
        arguments = by_argument(self._function, places).items()
        return {value: at for value, at in arguments if value in needed}

    def size(self, call: LaunchCall | None) -> LaunchSize | None:
        if call is None or not (blocks := math.prod(call.grid)):
            return None
        if self._function is None:
            return LaunchSize(blocks)
        arguments = dict(enumerate(call.arguments))
        given = {value: arguments.get(at) for value, at in self.watched.items()}
        numbers = {value: each for value, each in given.items() if isinstance(each, int)}
        trips, fixed = trip_counts(self._function, numbers, call.grid), self._fixed_trips
        inner = (op for op in self._loops if fixed[op] is None and _is_innermost(op))
        known = [max(count, 1) for op in inner if (count := trips[op]) is not None]
        return LaunchSize(blocks, min(max(known), RANGES["trip_count"][-1]) if known else None)

    @cached_property
    def _function(self) -> Function | None:
        text = self._kernel.asm.get("ttir", "")
        if "scf.for" not in text:
            return None
        try:
            module = parse_modules(text, f"the TTIR of {self._kernel.name}")[0]
        except InputError:
            return None  # the analysis says so
        return next(each for each in module.functions if each.is_public)

    @cached_property
    def _loops(self) -> list[Op]:
        return list(self._fixed_trips)

    @cached_property
    def _fixed_trips(self) -> dict[Op, int | None]:
        return trip_counts(self._function, {}, ()) if self._function else {}


def by_argument(function: Function, given: Mapping[Any, Any]) -> dict[Value, Any]:
    """`given` has an entry for each parameter that is not compiled into the kernel, in order.

    By position, unless tuples or descriptors have become several arguments; then by name.
    """
    names: Sequence[Any] = list(given)
    if len(names) != len(function.args):
        sources = (function.op.origin.locations.source(each.loc) for each in function.args)
        names = [source.name if source else None for source in sources]
    pairs = zip(function.args, names, strict=True)
    return {value: given[name] for value, name in pairs if name in given}


def may_wait_for_a_later_launch(kernel: CompiledKernel) -> bool:
    text = kernel.asm.get("ttir") or kernel.asm.get("ttgir", "")
    try:
        return ("scf.while" in text or "_poll" in text) and polls(parse_modules(text)[0])
    except InputError:
        return True


def _is_innermost(loop: Op) -> bool:
    return not any(op.name in ("scf.for", "scf.while") for op in loop.walk() if op is not loop)


def _bounds_inputs(loops: Sequence[Op]) -> set[Value]:
    found = [bound for loop in loops for bound in loop.operands[:3]]
    for value in found:
        if value.op and rule_of(value.op):
            found += set(value.op.operands).difference(found)
    return set(found)
