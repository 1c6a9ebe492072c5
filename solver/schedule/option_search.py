"""Choose `num_warps`, `num_stages` and `maxnreg`, and latencies with them if those may change.

The timing model ranks all candidates. The best few are compiled, and their machine code corrects
the model, for them and for the others with as many warps, until the first is one that was compiled.
This is a search with no bound, so its result is never called optimal.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ttsolve.compiler.binary import Binary
from ttsolve.compiler.trial import LaunchOptions
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.ir.core import Function, Op
from ttsolve.ir.rewrite.loop_plan import LoopPlan
from ttsolve.solver.budget import Budget
from ttsolve.solver.machine.gpu import Gpu
from ttsolve.solver.machine.launch_time import BlockWork, LaunchTimer, resident_blocks
from ttsolve.solver.machine.occupancy import occupancy
from ttsolve.solver.machine.sharing import registers_for_blocks
from ttsolve.solver.schedule.advice import ERRORS_FOR_A_BLOCK
from ttsolve.solver.schedule.block_work import LaunchModel
from ttsolve.solver.schedule.kernel_model import ModelInputs
from ttsolve.solver.schedule.lean import lean_schedules
from ttsolve.solver.schedule.search import solve_schedule
from ttsolve.solver.schedule.space import LoopSpace

MOST_STAGES = 6
MOST_WARPS = 32
MOST_BUILDS = 8
# The rest are assumptions.
_ROUNDS = 3  # of builds, where that makes more
_USUAL_WARPS = (4, 8)
_USUAL_CAPS = (168, 128)
_LEAST_CAP = 0.6  # of the registers that ptxas takes unasked
# The slow-down guessed for twice the registers that there is room for, by whether that is a cap.
_SPILLING = {True: 0.4, False: 3}
_HOPE = {True: 0.98, False: 0.8}  # by whether a build with as many warps has been seen
_ESTIMATED_SHARED = 1.1  # over the limit, but still worth compiling
_TIE = 1.01
# Other warps or a cap must gain this many times the model's error, by whether there are dots.
_ERRORS_FOR_OTHER_THREADS = {True: 2, False: 4}
_SOLVING_SHARE = 0.1
_MANY_WAVES = 96  # blocks for each SM, in a grid that is not known


@dataclass(frozen=True, eq=False)
class Proposal:
    options: LaunchOptions
    work: BlockWork = field(repr=False)
    plans: tuple[LoopPlan, ...] = ()
    """Empty if Triton chooses the latencies."""


@dataclass(frozen=True)
class Assembled:
    shared: int
    tmem: int
    binary: Binary


@dataclass(frozen=True)
class Rated:
    """A candidate that was compiled, and fits."""

    candidate: Proposal
    binary: Binary
    cycles: float
    """Modelled, for the whole launch."""
    blocks: int
    """On one SM at a time."""


class ProposalBuilder(Protocol):
    at_once: int
    """How many it compiles side by side."""

    def unscheduled(self, num_warps: int) -> tuple[Function, Copies] | None: ...

    def assemble(self, candidates: Sequence[Proposal]) -> Sequence[Assembled | None]: ...

    def is_sound(self, candidate: Proposal) -> bool:
        """Asked only of one that was assembled."""


@dataclass(frozen=True)
class OptionsRanking:
    own: Rated | None
    """`None` if it does not compile or does not fit."""
    ranked: tuple[Rated, ...]
    """The fastest first, but those whose gain is doubted last. The first is sound, and so is the
    first that has no plans."""
    considered: int


def warps_worth_trying(own: int) -> list[int]:
    return sorted({own, max(own // 2, 1), min(2 * own, MOST_WARPS), *_USUAL_WARPS})


def caps_worth_trying(gpu: Gpu, warps: int, shared: int, registers: int) -> list[int]:
    """The next cap that gives an SM one more block, and the usual ones where they do."""
    most = occupancy(gpu, shared, 0, warps).blocks
    levels = {registers_for_blocks(gpu, warps, blocks) for blocks in range(2, most + 1)}
    lower = sorted(cap for cap in levels if _LEAST_CAP * registers <= cap < registers)
    return [cap for cap in lower if cap == lower[-1] or cap in _USUAL_CAPS]


def _reads_earlier(space: LoopSpace, given: LoopSpace) -> bool:
    """Whether it moves a load further past the loop's own stores, which Triton does unasked."""
    loads = zip(space.body.all_loads, given.body.all_loads, strict=True)
    return any(
        space.hazards.may_read_own_writes(load) and _lead(space, load) > _lead(given, same)
        for load, same in loads
    )


def _lead(space: LoopSpace, load: Op) -> int:
    outermost = next(op for op in (load, *load.ancestors()) if op.block is space.body.block)
    return space.tritons.lead(outermost)


class OptionSearch:
    def __init__(
        self,
        builder: ProposalBuilder,
        own: LaunchOptions,
        setting: ModelInputs,
        trips: Sequence[float | None] = (),
    ) -> None:
        """`trips` are as `LaunchModel` takes them."""
        self.builder, self.own, self.setting, self.trips = builder, own, setting, trips
        self.gpu = setting.gpu
        model = self._model(own.num_warps, own.num_stages, 1)
        self.timer = LaunchTimer(self.gpu, (model and model.blocks) or _MANY_WAVES * self.gpu.sms)
        self.tried: dict[Proposal, Rated | None] = {}
        self._capped: dict[tuple[Proposal, int], Proposal] = {}

    def run(
        self, warps: Sequence[int], budget: Budget, latencies: bool = False, caps: bool = True
    ) -> OptionsRanking:
        """Once the budget is spent, no more builds are begun."""
        plain = [each for count in warps for each in self._over_stages(count)]
        plain += [each for count in warps if latencies for each in self._solved(count, budget)]
        mine = next(each for each in plain if each.options[:2] == self.own[:2] and not each.plans)
        if self.own.maxnreg:
            mine = self._with_cap(mine, self.own.maxnreg)
        at_once = self.builder.at_once
        most = max(MOST_BUILDS, _ROUNDS * at_once)
        self._build([mine, *self._promising(plain, mine, caps)[: at_once - 1]])
        while len(self.tried) < most and (budget.left or not any(self.tried.values())):
            if not (more := self._promising(plain, mine, caps)[:at_once]):
                break
            self._build(more)
        lean = self._leaner(budget) if latencies and budget.left else []
        for at in range(0, len(lean), at_once):
            self._build(lean[at : at + at_once] if budget.left else [])
        plain += lean
        return OptionsRanking(self.tried[mine], self._ranked(mine), len(plain) + len(self._capped))

    def doubt_about(self, own: Rated, best: Rated) -> str | None:
        """Why to keep the kernel's own options."""
        errors = 1
        if best.candidate.options[::2] != self.own[::2]:
            has_dots = any(
                each.tensor for each in (*own.candidate.work.loops, own.candidate.work.rest)
            )
            errors = _ERRORS_FOR_OTHER_THREADS[has_dots]
        if own.cycles <= best.cycles * (1 + errors * self.gpu.model_error):
            return "that is within the model's error" + " for other warps or a cap" * (errors > 1)
        had, has = (self._resident(x) * x.candidate.options.num_warps for x in (own, best))
        if own.cycles <= best.cycles * (1 + ERRORS_FOR_A_BLOCK * self.gpu.model_error):
            if has < had:
                return "the SM would have fewer warps, which the model cannot price well enough"
            if errors > 1 and best.binary.spilled_bytes > own.binary.spilled_bytes:
                return "it would spill more, which the model cannot price well enough"
        if self.setting.grid is None:
            few = replace(self.timer, grid=self.gpu.sms)
            before, after = (few.cycles(x.candidate.work, x.binary) for x in (own, best))
            if after > before:
                return "the gain needs several blocks on each SM; --grid says if there are enough"
        return None

    def _model(self, num_warps: int, num_stages: int, most: int | None) -> LaunchModel | None:
        found = self.builder.unscheduled(num_warps)
        setting = replace(self.setting, num_stages=num_stages, max_stages=most)
        return found and LaunchModel(*found, setting, self.trips)

    def _over_stages(self, num_warps: int) -> Iterator[Proposal]:
        """Of those that give the same schedule, the nearest to the kernel's own."""
        own, seen = self.own.num_stages, []
        counts = {*range(1, (self.setting.max_stages or MOST_STAGES) + 1)}
        counts |= {own} if num_warps == self.own.num_warps else set()
        given = self._model(num_warps, own, 1)
        for num_stages in sorted(counts, key=lambda count: (abs(count - own), count)):
            if not (given and (model := self._model(num_warps, num_stages, 1))):
                return
            if any(map(_reads_earlier, model.spaces, given.spaces)):
                continue
            schedules = [(x.latencies, x.producer_slots) for x in model.schedules(model.heuristic)]
            options = LaunchOptions(num_warps, num_stages)
            is_mine = options[:2] == self.own[:2]
            is_faulty = any(fault.decided for space in model.spaces for fault in space.faults)
            if schedules not in seen and (is_mine or not is_faulty):
                seen.append(schedules)
                yield Proposal(options, model.work(model.heuristic))

    def _solved(self, num_warps: int, budget: Budget) -> Iterator[Proposal]:
        model = self._model(num_warps, self.own.num_stages, self.setting.max_stages or MOST_STAGES)
        if model and model.spaces:
            best = solve_schedule(model.problem, budget.part(_SOLVING_SHARE)).schedule
            if best and not model.objection(best) and (plans := tuple(model.plans(best))):
                options = LaunchOptions(num_warps, self.own.num_stages)
                yield Proposal(options, model.work(best), plans)

    def _leaner(self, budget: Budget) -> list[Proposal]:
        """Solves again, now that ptxas has shown how near the kernel is to another block."""
        warps, stages, _ = self.own
        built = [x for x in self.tried.values() if x and x.candidate.options[::2] == (warps, None)]
        if not (leader := min(built, key=lambda each: each.cycles, default=None)):
            return []
        blocks = leader.blocks + 1
        limit = registers_for_blocks(self.gpu, warps, blocks)
        most = min(occupancy(self.gpu, 0, 0, warps).blocks, -(-self.timer.grid // self.gpu.sms))
        if blocks > most or limit < _LEAST_CAP * leader.binary.registers:
            return []
        model = self._model(warps, stages, self.setting.max_stages or MOST_STAGES)
        assert model
        to_beat, hopes = min(each.cycles for each in self.tried.values() if each), {}
        for each in lean_schedules(model, blocks, budget.part(2 * _SOLVING_SHARE)):
            plans = tuple(model.plans(each))
            if plans and all(plans != x.candidate.plans for x in built):
                new = Proposal(LaunchOptions(warps, stages), model.work(each), plans)
                hopes[new] = self._hope(new, leader) * self._guess(new, limit)
        return sorted((each for each in hopes if hopes[each] < to_beat), key=hopes.__getitem__)

    def _with_cap(self, plain: Proposal, cap: int) -> Proposal:
        capped = replace(plain, options=plain.options._replace(maxnreg=cap))
        return self._capped.setdefault((plain, cap), capped)

    def _promising(self, plain: Sequence[Proposal], mine: Proposal, caps: bool) -> list[Proposal]:
        """Those not yet tried that might beat all that were, the likeliest first."""
        hopes: dict[Proposal, float] = {}
        own = self.tried.get(mine)  # later passes may remove a conversion that the estimate has
        too_much = max(mine.work.shared - own.candidate.work.shared, 0) if own else 0
        room = _ESTIMATED_SHARED * self.setting.shared_limit + too_much
        for each in (each for each in plain if each.work.shared <= room):
            kin = self._nearest_build(each)
            registers = kin.binary.registers if kin else each.work.registers
            scale = self._hope(each, kin)
            hopes[each] = scale * self._guess(each, registers)
            warps, shared = each.work.warps, each.work.shared
            for cap in (
                caps_worth_trying(self.gpu, warps, shared, registers) if kin and caps else ()
            ):
                capped = self._with_cap(each, cap)
                hopes[capped] = scale * self._guess(capped, registers)
        to_beat = min((each.cycles for each in self.tried.values() if each), default=float("inf"))
        fresh = (x for x in hopes if x not in self.tried and x is not mine and hopes[x] < to_beat)
        # One build of a kind tells much about the rest, so each kind comes before any second.
        ordered = sorted(fresh, key=hopes.__getitem__)
        firsts = {(x.work.warps, x.options.maxnreg): x for x in reversed(ordered)}.values()
        return sorted(ordered, key=lambda each: each not in firsts)

    def _hope(self, candidate: Proposal, kin: Rated | None) -> float:
        """The least that its machine code may make of the rough time."""
        if kin is None:
            return _HOPE[False]
        binary, built = kin.binary, kin.candidate
        ratio = kin.cycles / self.timer.rough_cycles(built.work, binary.registers)
        warps, stages, _ = candidate.options
        # Fewer stages hold fewer values, which may be all that ptxas needs.
        may_cure = warps == self.own.num_warps and stages < built.options.num_stages
        if may_cure and (binary.serialised or binary.spills_in_loops):
            return _HOPE[False] * min(ratio, 1)
        return _HOPE[True] * ratio

    def _nearest_build(self, candidate: Proposal) -> Rated | None:
        warps, stages, _ = candidate.options
        built = (x for x in self.tried.values() if x and x.candidate.options[::2] == (warps, None))
        return min(built, key=lambda x: abs(x.candidate.options.num_stages - stages), default=None)

    def _guess(self, candidate: Proposal, registers: int) -> float:
        room = candidate.options.maxnreg or registers_for_blocks(self.gpu, candidate.work.warps, 1)
        excess = max(registers / room - 1, 0)
        cycles = self.timer.rough_cycles(candidate.work, min(registers, room))
        return cycles * (1 + _SPILLING[bool(candidate.options.maxnreg)] * excess**2)

    def _build(self, candidates: Sequence[Proposal]) -> None:
        for candidate, built in zip(candidates, self.builder.assemble(candidates), strict=True):
            self.tried[candidate] = None
            if built and built.shared <= self.setting.shared_limit:
                work = replace(candidate.work, shared=built.shared, tmem=built.tmem)
                if occupancy(self.gpu, 0, built.tmem, work.warps).blocks:
                    cycles = self.timer.cycles(work, built.binary)
                    blocks = resident_blocks(self.gpu, work, built.binary.registers)
                    rated = Rated(replace(candidate, work=work), built.binary, cycles, blocks)
                    self.tried[candidate] = rated

    def _resident(self, rated: Rated) -> int:
        return min(rated.blocks, -(-self.timer.grid // self.gpu.sms))

    def _is_like(self, one: Rated, other: Rated) -> bool:
        """Whether ptxas shows no difference that the timing model could have missed."""
        kinds = {
            (
                x.candidate.options[::2],
                self._resident(x),
                x.binary.serialised,
                x.binary.spilled_bytes,
            )
            for x in (one, other)
        }
        return len(kinds) == 1 and one.cycles <= other.cycles * (1 + self.gpu.model_error / 2)

    def _ranked(self, mine: Proposal) -> tuple[Rated, ...]:
        """Of near ties, the smaller change comes first; or, if only depths differ, the better in
        the timing model, which is fitted to those."""
        built, own = {each: it for each, it in self.tried.items() if it}, self.tried[mine]

        def rank(candidate: Proposal) -> tuple[bool, float]:
            pairs, rated = zip(candidate.options, self.own, strict=True), built[candidate]
            changes = sum(new != old for new, old in pairs) + bool(candidate.plans)
            return bool(own and self.doubt_about(own, rated)), rated.cycles * _TIE**changes

        ordered = sorted(built, key=rank)
        peers = [
            each
            for each in ordered
            if rank(each)[0] == rank(ordered[0])[0]
            and self._is_like(built[each], built[ordered[0]])
        ]
        kept: list[Rated] = []
        for each in dict.fromkeys([*sorted(peers, key=lambda x: x.work.total), *ordered]):
            leads = not kept or (not each.plans and all(x.candidate.plans for x in kept))
            if each is mine or not leads or self.builder.is_sound(each):
                kept.append(built[each])
        return tuple(kept)
