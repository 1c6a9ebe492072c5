"""The schedules of one loop that Triton will compile correctly.

A schedule is a latency for each load and a variant, which fixes everything else. Triton derives the
stages from those, so they are the only schedules that can be handed back to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ttsolve.heuristics.schedule import mmav5
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import Latencies, assign_latencies, load_latencies
from ttsolve.heuristics.schedule.rings import Lowering, holders, lower, overwritten_in_use
from ttsolve.heuristics.schedule.stages import Stages, schedule_loop, single_stage
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op
from ttsolve.ir.problems.schedule import Choice, Condition, Forbidden, Is, Values
from ttsolve.solver.schedule.hazards import Hazards

VARIANT = 0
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


@dataclass(frozen=True)
class Pipelined:
    """What Triton makes of one schedule."""

    latencies: Latencies
    stages: Stages
    lowering: Lowering


class LoopSpace:
    def __init__(
        self,
        body: LoopBody,
        copies: Copies,
        heuristic: Latencies,
        num_stages: int,
        max_stages: int | None,
        kernel_num_stages: int,
    ) -> None:
        self.body, self.copies, self.heuristic = body, copies, heuristic
        shared_depth = copies.switches.specialised_depth_is_the_kernels
        self._depth = kernel_num_stages if shared_depth else num_stages
        self.loads = body.loads
        self.hazards = Hazards(body)
        self.specialised = mmav5.is_warp_specialised(body.loop, copies.switches) and bool(
            body.named(ops.MMAV5) and body.named(ops.DESCRIPTOR_LOADS)
        )
        self.tritons = self.pipelined(heuristic, self._depth if self.specialised else None)
        self.max_stages = max_stages or max(num_stages, self.tritons.stages.count)
        self.held = {load: reason for load in self.loads if (reason := self._why_held(load))}
        """The loads that run no further ahead than under Triton's own schedule, and why."""
        self.options = {load: self._options(load) for load in self.loads}
        self.variants: list[Variant] = []
        for variant in self._specialised_variants() if self.specialised else self._variants():
            self.variants += [] if variant in self.variants else [variant]
        own = self._tritons_variant()
        self.variants += [] if own in self.variants else [own]
        self.heuristic_values = (self.variants.index(own), *map(self._tritons_latency, self.loads))
        self._resolved = {self.heuristic_values: self.tritons}

    @cached_property
    def choices(self) -> tuple[Choice, ...]:
        loads = (Choice(f"latency of {describe(load)}", self.options[load]) for load in self.loads)
        return (Choice("variant", tuple(range(len(self.variants)))), *loads)

    def has(self, load: Op, *latencies: int) -> Condition:
        return (Is(1 + self.loads.index(load), latencies),)

    def ahead(self, load: Op, most: int = _MANY_STAGES) -> Condition:
        return self.has(load, *(latency for latency in self.options[load] if 0 < latency <= most))

    def under(self, variant: Variant) -> Condition:
        return (Is(VARIANT, (self.variants.index(variant),)),) if self.variants[1:] else ()

    def options_under(self, variant: Variant, load: Op) -> tuple[int, ...]:
        return variant.allowed.get(load, self.options[load])

    def forbidden(self) -> Iterator[Forbidden]:
        for variant in self.variants:
            for load, allowed in variant.allowed.items():
                if others := set(self.options[load]) - set(allowed):
                    reason = f"{variant.name} needs another latency for {describe(load)}"
                    yield Forbidden(self.under(variant) + self.has(load, *sorted(others)), reason)
            for load, reader in self.races(self.sample(variant)).items():
                reason = f"{describe(load)} would be overwritten while {describe(reader)} reads it"
                yield Forbidden(self.under(variant) + self.ahead(load), reason)

    def races(self, pipelined: Pipelined) -> dict[Op, Op]:
        if self.specialised:
            return {}
        return overwritten_in_use(pipelined.stages, pipelined.lowering, self.copies)

    def misordered(self, pipelined: Pipelined) -> tuple[Op, Op] | None:
        return None if self.specialised else pipelined.stages.use_before_definition()

    def resolve(self, values: Values) -> Pipelined:
        if values not in self._resolved:
            self._resolved[values] = self._resolve(values)
        return self._resolved[values]

    def _resolve(self, values: Values) -> Pipelined:
        variant = self.variants[values[VARIANT]]
        loads = {load: ahead for load, ahead in zip(self.loads, values[1:], strict=True) if ahead}
        latencies = Latencies({**loads, **variant.latencies}, dict(variant.self_latencies))
        return self.pipelined(latencies, variant.num_stages)

    def sample(self, variant: Variant) -> Pipelined:
        """The variant with each load as little ahead as it can be while still ahead."""
        least = (
            min(filter(None, self.options_under(variant, load)), default=0) for load in self.loads
        )
        return self.resolve((self.variants.index(variant), *least))

    def pipelined(self, latencies: Latencies, depth: int | None) -> Pipelined:
        stages = schedule_loop(self.body, latencies.of, self.copies.switches)
        if stages is None:
            lowering = Lowering({}, {}, {}, frozenset())
        else:
            lowering = lower(stages, latencies, self.copies)
        if depth is not None:
            lowering.slots.update(dict.fromkeys(self.body.named(ops.DESCRIPTOR_LOADS), depth))
        return Pipelined(latencies, stages or single_stage(self.body), lowering)

    def objection(self, values: Values) -> str | None:
        """What is wrong with the stages that Triton would derive from a schedule."""
        pipelined = self.resolve(values)
        stages = pipelined.stages
        if stages.count > self.max_stages:
            return f"it takes {stages.count} stages"
        if values == self.heuristic_values:
            return None
        if misordered := self.misordered(pipelined):
            return f"{describe(misordered[1])} would run before {describe(misordered[0])}"
        for load, reader in self.races(pipelined).items():
            return f"{describe(load)} would be overwritten while {describe(reader)} reads it"
        early = (op for op in self.pinned if stages.lead(op) > self.tritons.stages.lead(op))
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

    def _tritons_latency(self, load: Op) -> int:
        return max(self.heuristic.of.get(load, 0), 0)

    @cached_property
    def _eligible(self) -> dict[Op, int]:
        return load_latencies(self.body, _MANY_STAGES, self.copies)[0]

    def _why_held(self, load: Op) -> str | None:
        if self.hazards.may_read_own_writes(load):
            return "the loop may write what it reads"
        if self._tritons_latency(load):
            return None
        if not self.body.users(load):
            return "nothing uses it in the same iteration"
        if self.hazards.writes and load not in self._eligible:
            return "Triton never prefetches it, and the loop writes memory"
        if self.copies.is_asynchronous(load) or not self.copies.switches.lowering_checks_axis_info:
            return self.copies.refusal(load)
        return None

    def _options(self, load: Op) -> tuple[int, ...]:
        own = self._tritons_latency(load)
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
        if self.specialised:
            return self._fixed(self.heuristic, self._depth)
        others = {
            op: n for op, n in self.heuristic.of.items() if op.name not in ops.LOADS and n > 0
        }
        own = self.heuristic.self_of if self.heuristic.of else {}
        rings = self._operand_rings({**others, **own}, lambda load: self._tritons_latency(load) > 0)
        return Variant("Triton's own overlap", others, own, rings)


def describe(op: Op) -> str:
    """An op in the user's terms: `tt.load of b (kernel.py:31)`."""
    source = op.source
    return f"{op.name}{f' of {source.name}' if source.name else ''} ({source})"
