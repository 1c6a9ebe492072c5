"""How large a launch is, and whether it is near enough to another to use the same build."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from ttsolve.compiler.entrants import GuardedBuild, LaunchCall
from ttsolve.heuristics.axis.flow import sources_of
from ttsolve.ir.analysis.addresses import polls
from ttsolve.ir.analysis.scalars import rule_of, trip_counts
from ttsolve.ir.core import Function, Op, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.text.parser import parse_modules
from ttsolve.ir.types import is_integer
from ttsolve.options import RANGES, Options

if TYPE_CHECKING:
    from ttsolve.compiler.hooks import CompiledKernel
    from ttsolve.solver.axis.widening import ArgumentFact

# Beyond these, the last wave and the prologue are too small a part of the time to matter.
_MANY_WAVES, _MANY_TRIPS = 8, 256
_OTHER_WAVES, _OTHER_TRIPS = 2, 4  # factors
_MOST_FACTOR = 16
_STORED = ("tt.store", 1)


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

    def distance_to(self, other: LaunchSize) -> float:
        ratios = self.blocks / other.blocks, (self.trips or 1) / (other.trips or 1)
        return sum(abs(math.log(ratio)) for ratio in ratios)


@dataclass(frozen=True)
class SeenLaunch:
    """All that is solved for. It holds none of the launch's tensors."""

    size: LaunchSize
    integers: Mapping[int, int]
    """By their position among the arguments in the IR."""
    trips: tuple[int | None, ...]
    """Of each `scf.for`."""

    def bears_out(self, facts: Sequence[ArgumentFact]) -> bool:
        known = self.integers
        return all(x.position in known and x.holds_of(known[x.position]) for x in facts)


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

    @cached_property
    def places(self) -> dict[int, int]:
        """By an integer argument's position in the IR, its place in a launch.

        Guards rest on this, so it has none that lies between tuples or descriptors, each of which
        is any number of arguments in the IR.
        """
        source = self._kernel.src
        if self._function is None or not hasattr(source, "constants"):
            return {}
        fixed = {source.fn.arg_names[path[0]] for path in source.constants if len(path) == 1}
        signature = enumerate(source.signature.items())
        passed = [(at, x) for at, (name, x) in signature if x != "constexpr" and name not in fixed]
        places: dict[int, int] = {}
        for step in (1, -1):
            single = takewhile(lambda each: _is_one_argument(each[1]), passed[::step])
            pairs = zip(self._function.args[::step], single, strict=False)
            places |= {value.index: at for value, (at, _) in pairs if is_integer(value.type)}
        return places

    @property
    def has_loop(self) -> bool:
        return any(name in self._kernel.asm.get("ttir", "") for name in ("scf.for", "scf.while"))

    @property
    def is_elementwise(self) -> bool:
        names = ("tt.dot", "tt.reduce", "tt.scan")
        return not (self.has_loop or any(x in self._kernel.asm.get("ttir", "") for x in names))

    def hidden_factors(self, launch: SeenLaunch) -> dict[int, int]:
        """Of the arguments behind addresses and masks that Triton knows nothing about, by position:
        1 for each that is 1, and for each even one its largest factor up to 16."""
        known = ((at, launch.integers.get(at, -1)) for at in self._unknown_in_accesses)
        return {at: math.gcd(x, _MOST_FACTOR) for at, x in known if x == 1 or x % 2 == 0}

    @cached_property
    def _unknown_in_accesses(self) -> list[int]:
        if self._function is None:
            return []
        inside = list(self._function.walk())
        sources, pending = sources_of(self._function, inside), list[Value]()
        for op in inside:
            if op.name in ("tt.load", "tt.store", "tt.call"):
                pending += [x for at, x in enumerate(op.operands) if (op.name, at) != _STORED]
        found = set(pending)
        for value in pending:
            new = {*sources.get(value, ()), *(value.op.operands if value.op else ())} - found
            found |= new
            pending += new
        unknown = (x for x in self._function.args if "tt.divisibility" not in x.attrs)
        return [each.index for each in unknown if each in found]

    def guarded(self, build: CompiledKernel, facts: Sequence[ArgumentFact]) -> GuardedBuild:
        """Raises `KeyError` for a fact about an argument that has no place."""
        tests = ((x.multiple_of - 1, 0) if x.multiple_of else (-1, x.equals or 0) for x in facts)
        places = (self.places[fact.position] for fact in facts)
        guard = tuple((at, *test) for at, test in zip(places, tests, strict=True))
        return GuardedBuild(build, guard)

    def seen(self, call: LaunchCall | None) -> SeenLaunch | None:
        if call is None or not (blocks := math.prod(call.grid)):
            return None
        if self._function is None:
            return SeenLaunch(LaunchSize(blocks), {}, ())
        given = {at: each for at, each in enumerate(call.arguments) if isinstance(each, int)}
        numbers = {value: given[at] for value, at in self.watched.items() if at in given}
        trips, fixed = trip_counts(self._function, numbers, call.grid), self._fixed_trips
        inner = (op for op in self._loops if fixed[op] is None and _is_innermost(op))
        known = [max(count, 1) for op in inner if (count := trips[op]) is not None]
        size = LaunchSize(blocks, min(max(known), RANGES["trip_count"][-1]) if known else None)
        integers = {position: given[at] for position, at in self.places.items() if at in given}
        return SeenLaunch(size, integers, tuple(trips.values()))

    @cached_property
    def _function(self) -> Function | None:
        if not self.has_loop:
            return None
        try:
            module = parse_modules(self._kernel.asm["ttir"], f"the TTIR of {self._kernel.name}")[0]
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


def _is_one_argument(kind: object) -> bool:
    return isinstance(kind, str) and not kind.startswith(("tensordesc", "nvTmaDesc"))


def _is_innermost(loop: Op) -> bool:
    return not any(op.name in ("scf.for", "scf.while") for op in loop.walk() if op is not loop)


def _bounds_inputs(loops: Sequence[Op]) -> set[Value]:
    found = [bound for loop in loops for bound in loop.operands[:3]]
    for value in found:
        if value.op and rule_of(value.op):
            found += set(value.op.operands).difference(found)
    return set(found)
