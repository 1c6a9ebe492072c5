"""The schedules of one loop that Triton will compile correctly.

Each follows from a latency for each load and a variant, which fixes everything else. Those are the
problem's choices, and their `Values` are a view of the `Schedule` that only this file takes apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ttsolve.heuristics.schedule import mmav5
from ttsolve.heuristics.schedule.built import Built, derived
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import Latencies, assign_latencies, load_latencies
from ttsolve.heuristics.schedule.rings import holders, overwritten_in_use
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.hazards import Hazards
from ttsolve.ir.analysis.schedule import Ring, Role, Schedule, ScheduleFault
from ttsolve.ir.analysis.schedule import describe as describe
from ttsolve.ir.core import Op
from ttsolve.ir.problems.schedule import Choice, Condition, Forbidden, Is, Values

_VARIANT = 0
"""The index of the first choice. The loads follow, in program order."""
_MANY_STAGES = 64


@dataclass(frozen=True)
class Variant:
    name: str = field(compare=False)
    latencies: Mapping[Op, int] = field(default_factory=dict)
    """Of the ops that are not loads."""
    self_latencies: Mapping[Op, int] = field(default_factory=dict)
    allowed: Mapping[Op, tuple[int, ...]] = field(default_factory=dict)
    """The loads whose latencies this variant restricts."""
    num_stages: int | None = None
    """The depth of every ring, in a warp-specialised loop."""
    is_as_built: bool = False
    """Triton's own schedule, where no latencies would give it. It leaves nothing to choose."""


class LoopSpace:
    def __init__(
        self,
        body: LoopBody,
        copies: Copies,
        built: Built,
        num_stages: int,
        max_stages: int | None,
        kernel_num_stages: int,
    ) -> None:
        self.body, self.copies, self.built, self.heuristic = body, copies, built, built.latencies
        shared_depth = copies.switches.specialised_depth_is_the_kernels
        self._depth = built.producer_slots or (kernel_num_stages if shared_depth else num_stages)
        self.loads = body.loads
        self.choice_of = {load: at for at, load in enumerate(self.loads, _VARIANT + 1)}
        self.hazards = Hazards(body)
        self.specialised = mmav5.is_warp_specialised(body.loop, copies.switches) and bool(
            body.named(ops.MMAV5) and body.named(ops.DESCRIPTOR_LOADS) and built.producer_slots != 0
        )
        depth = self._depth if self.specialised else None
        self.tritons = built.schedule or self._derived(self.heuristic, depth)
        predicted = () if built.is_checked else self.broken_rules(self.tritons)
        self.faults = (*built.faults, *predicted)
        """Of Triton's own schedule."""
        self.is_sound = not any(fault.decided for fault in self.faults)
        self.max_stages = max_stages or max(num_stages, self.tritons.stages)
        self.held = {load: reason for load in self.loads if (reason := self._why_held(load))}
        """The loads that run no further ahead than under Triton's own schedule, and why."""
        self.options = {load: self._options(load) for load in self.loads}
        self.variants: list[Variant] = []
        for variant in self._specialised_variants() if self.specialised else self._variants():
            self.variants += [] if variant in self.variants else [variant]
        own = self._tritons_variant()
        self.variants += [] if own in self.variants else [own]
        self.heuristic_values = self.values(own, self.tritons.latency)
        self._schedules = {self.heuristic_values: self.tritons}

    @cached_property
    def choices(self) -> tuple[Choice, ...]:
        loads = (Choice(f"latency of {describe(load)}", self.options[load]) for load in self.loads)
        return (Choice("variant", tuple(range(len(self.variants)))), *loads)

    def has(self, load: Op, *latencies: int) -> Condition:
        return (Is(self.choice_of[load], latencies),)

    def ahead(self, load: Op, most: int = _MANY_STAGES) -> Condition:
        return self.has(load, *(latency for latency in self.options[load] if 0 < latency <= most))

    def without_ring(self, load: Op) -> Condition:
        """Latency 0 means that, except in a loop that got its rings but was not expanded."""
        if not (self.built.schedule and load in self.tritons.rings):
            return self.has(load, 0)
        derived_ones = (at for at, each in enumerate(self.variants) if not each.is_as_built)
        return (Is(_VARIANT, tuple(derived_ones)), *self.has(load, 0))

    def under(self, variant: Variant) -> Condition:
        return (Is(_VARIANT, (self.variants.index(variant),)),) if self.variants[1:] else ()

    def options_under(self, variant: Variant, load: Op) -> tuple[int, ...]:
        return variant.allowed.get(load, self.options[load])

    @cached_property
    def forbidden(self) -> tuple[Forbidden, ...]:
        return tuple(self._forbidden())

    def _forbidden(self) -> Iterator[Forbidden]:
        for variant in self.variants:
            for load, allowed in variant.allowed.items():
                if others := set(self.options[load]) - set(allowed):
                    reason = f"{variant.name} needs another latency for {describe(load)}"
                    yield Forbidden(self.under(variant) + self.has(load, *sorted(others)), reason)
            if variant.is_as_built:
                continue
            for load, reader in self.races(self.sample(variant)).items():
                reason = f"{describe(load)} would be overwritten while {describe(reader)} reads it"
                yield Forbidden(self.under(variant) + self.ahead(load), reason)
            yield from self._misaligned_under(variant)
            for load, producer in self._fed_too_late():
                reason = f"{describe(load)} needs the last iteration's {describe(producer)}"
                yield Forbidden(self.under(variant) + self.ahead(load), reason)
        if not self.is_sound:
            own = tuple(Is(at, (value,)) for at, value in enumerate(self.heuristic_values))
            yield Forbidden(own, "Triton's own schedule has a fault")

    def _misaligned_under(self, variant: Variant) -> Iterator[Forbidden]:
        sample = self.sample(variant)
        for load in sample.rings:
            if cause := self.copies.misalignment(load):
                extra = sample.slots(load) - sample.latency(load)
                several = (n for n in self.options[load] if n and n + extra > 1)
                when = self.under(variant) + self.has(load, *several)
                yield Forbidden(when, f"{describe(load)} can have only one slot: {cause}")

    def _fed_too_late(self) -> Iterator[tuple[Op, Op]]:
        """Triton puts an `scf.if` last if only the next iteration uses it."""
        for producer, user in () if self.specialised else self.body.carried:
            if producer.name == "scf.if" and not self.body.users(producer):
                later = self.body.downstream(user) | {user}
                yield from ((load, producer) for load in self.loads if load in later)

    def races(self, schedule: Schedule) -> dict[Op, Op]:
        """Barriers, and not the order of ops, guard the rings of a warp-specialised loop."""
        is_guarded = schedule.roles or schedule.stages == 1
        return {} if is_guarded else overwritten_in_use(schedule, self.copies)

    def broken_rules(self, schedule: Schedule) -> Iterator[ScheduleFault]:
        """The hardware's rules that Triton does not check."""
        for load, reader in self.races(schedule).items():
            message = f"the ring of {describe(load)} is refilled while {describe(reader)} reads it"
            yield ScheduleFault("race", load.source, message)
        for load in self.loads:
            is_ring = schedule.slots(load) > 1 and self.copies.is_asynchronous(load)
            if is_ring and (cause := self.copies.misalignment(load)):
                message = f"the ring of {describe(load)} is misaligned: {cause}"
                yield ScheduleFault("alignment", load.source, message)

    def values(self, variant: Variant, latency: Callable[[Op], int]) -> Values:
        return (self.variants.index(variant), *map(latency, self.loads))

    def variant(self, values: Values) -> Variant:
        return self.variants[values[_VARIANT]]

    def latencies(self, values: Values) -> dict[Op, int]:
        return dict(zip(self.loads, values[_VARIANT + 1 :], strict=True))

    def schedule(self, values: Values) -> Schedule:
        if values not in self._schedules:
            variant = self.variant(values)
            loads = {load: ahead for load, ahead in self.latencies(values).items() if ahead}
            latencies = Latencies({**loads, **variant.latencies}, dict(variant.self_latencies))
            self._schedules[values] = self._derived(latencies, variant.num_stages)
        return self._schedules[values]

    def sample(self, variant: Variant) -> Schedule:
        """The variant with each load as little ahead as it can be while still ahead."""

        def least(load: Op) -> int:
            return min(filter(None, self.options_under(variant, load)), default=0)

        return self.schedule(self.values(variant, least))

    def uniform(self, latency: int) -> Values:
        """The plain variant, with this latency wherever it is on offer."""
        nearest = {op: latency if latency in own else own[0] for op, own in self.options.items()}
        return self.values(self.variants[0], nearest.__getitem__)

    def usable(self, load: Op) -> tuple[int, ...]:
        """Its options, less those that a rule forbids whatever the other loads do."""
        choice, usable = self.choice_of[load], set()
        for at in range(len(self.variants)):
            ruled_out = {
                latency
                for rule in self.forbidden
                if all(
                    x.choice == choice or (x.choice == _VARIANT and at in x.values)
                    for x in rule.when
                )
                for part in rule.when
                if part.choice == choice
                for latency in part.values
            }
            usable |= set(self.options[load]) - ruled_out
        return tuple(sorted(usable))

    def with_latencies(self, latencies: Sequence[int]) -> Values:
        """In Triton's own variant where that goes with them, or else in the nearest that does."""
        given = dict(zip(self.loads, latencies, strict=True))
        own = self.variant(self.heuristic_values)
        suiting = (
            variant
            for variant in (own, *self.variants[1:], self.variants[0])
            if all(given[load] in self.options_under(variant, load) for load in self.loads)
        )
        return self.values(next(suiting, self.variants[0]), given.__getitem__)

    def neighbours(self, values: Values) -> Iterator[Values]:
        """One load changes between no ring and the shortest."""
        latencies = self.latencies(values)
        for load, ahead in latencies.items():
            if (other := int(not ahead)) in self.options[load]:
                yield self.values(self.variant(values), (latencies | {load: other}).__getitem__)

    def _derived(self, latencies: Latencies, depth: int | None) -> Schedule:
        """What Triton makes of some latencies."""
        schedule = derived(self.body, latencies, self.copies)
        if depth is None:
            return schedule
        copies = self.body.named(ops.DESCRIPTOR_LOADS)
        roles = {op: Role.PRODUCER if op in copies else Role.CONSUMER for op in self.body.ops}
        rings = {load: replace(schedule.rings.get(load, Ring(0)), slots=depth) for load in copies}
        return replace(schedule, roles=roles, rings={**schedule.rings, **rings})

    def objection(self, values: Values) -> str | None:
        """What is wrong with the stages that Triton would derive from some choices."""
        schedule = self.schedule(values)
        if schedule.stages > self.max_stages:
            return f"it takes {schedule.stages} stages"
        if values == self.heuristic_values:
            return None if self.is_sound else self.faults[0].message
        if misordered := schedule.use_before_definition():
            return f"{describe(misordered[1])} would run before {describe(misordered[0])}"
        for fault in self.broken_rules(schedule):
            return fault.message
        early = (op for op in self.pinned if schedule.lead(op) > self.tritons.lead(op))
        return next((f"{describe(op)} would run too early" for op in early), None)

    @cached_property
    def pinned(self) -> dict[Op, str]:
        """The ops that must stay in a stage as late as Triton gives them, and why."""
        pinned = {}
        for op in self.body.ops:
            for inner in op.walk():
                if inner.name in ops.LOADS and self.hazards.may_read_own_writes(inner):
                    pinned[op] = "the loop may write what it reads"
                elif inner in self.hazards.writes and op.results:
                    pinned[op] = "it has side effects"
                elif inner.name == "ttng.warp_group_dot":
                    pinned[op] = "a wgmma outside the last stage is slower, or does not compile"
        return pinned

    @cached_property
    def _eligible(self) -> dict[Op, int]:
        return load_latencies(self.body, _MANY_STAGES, self.copies)[0]

    def _why_held(self, load: Op) -> str | None:
        if self.hazards.may_read_own_writes(load):
            return "the loop may write what it reads"
        if self.tritons.latency(load):
            return None
        if not self.body.users(load):
            return "nothing uses it in the same iteration"
        if self.hazards.writes and load not in self._eligible:
            return "Triton never prefetches it, and the loop writes memory"
        is_tma = load.name in ops.DESCRIPTOR_LOADS
        if (
            is_tma
            or self.copies.is_asynchronous(load)
            or not self.copies.switches.lowering_checks_axis_info
        ):
            return self.copies.refusal(load)
        return None

    def _options(self, load: Op) -> tuple[int, ...]:
        own = self.tritons.latency(load)
        if self.specialised:
            return tuple(sorted({own, *(each.of.get(load, 0) for each in self._by_depth.values())}))
        deepest = self.max_stages - 1
        if load in self.held:
            deepest = min(deepest, own)
        elif not self.copies.is_asynchronous(load):
            deepest = min(deepest, 1)  # every further iteration would need registers of its own
        return tuple(sorted({own, *range(deepest + 1)}))

    def _variants(self) -> Iterator[Variant]:
        yield Variant("synchronous MMAs")
        latencies, self_latencies = mmav5.assign_mma_latencies(
            self.body, self.copies.switches, self.can_have_ring
        )
        rings = self._operand_rings({**latencies, **self_latencies}, self.can_have_ring)
        if rings or latencies:
            yield Variant("overlapping MMAs with their users", latencies, self_latencies, rings)
        if self_latencies and any(rings.values()) and any(map(self.body.users, latencies)):
            yield Variant("overlapping MMAs with themselves", {}, self_latencies, rings)

    def can_have_ring(self, load: Op) -> bool:
        return any(self.options.get(load, ())) and self.copies.is_asynchronous(load)

    def _operand_rings(
        self, mmas: Mapping[Op, int], has_ring: Callable[[Op], bool]
    ) -> dict[Op, tuple[int, ...]]:
        """An overlapped MMA is safe only with the operand rings that it was overlapped for."""
        return {
            load: tuple(n for n in self.options[load] if bool(n) == has_ring(load))
            for load in self.loads
            if any(op.name in ops.MMAV5 and op in mmas for op in holders(load, self.body))
        }

    @cached_property
    def _by_depth(self) -> dict[int, Latencies]:
        deepest = min([self.max_stages, *(self._depth for _ in self.pinned)])
        return {n: assign_latencies(self.body, n, self.copies) for n in range(2, deepest + 1)}

    def _specialised_variants(self) -> Iterator[Variant]:
        for depth, latencies in self._by_depth.items():
            yield self._fixed(latencies, depth)

    def _fixed(self, latencies: Latencies, depth: int) -> Variant:
        others = {op: n for op, n in latencies.of.items() if op.name not in ops.LOADS}
        loads = {load: (max(latencies.of.get(load, 0), 0),) for load in self.loads}
        return Variant(f"num_stages={depth}", others, latencies.self_of, loads, depth)

    def _tritons_variant(self) -> Variant:
        if self.built.schedule:
            own = self.tritons
            others = {op: n for op, n in own.latencies.items() if op.name not in ops.LOADS}
            loads = {load: (own.latency(load),) for load in self.loads}
            return Variant("Triton's build", others, own.self_latencies, loads, is_as_built=True)
        if self.specialised:
            return self._fixed(self.heuristic, self._depth)
        others = {
            op: n for op, n in self.heuristic.of.items() if op.name not in ops.LOADS and n > 0
        }
        overlaps = self.heuristic.self_of if self.heuristic.of else {}
        rings = self._operand_rings({**others, **overlaps}, lambda op: self.tritons.latency(op) > 0)
        return Variant("Triton's own overlap", others, overlaps, rings)
