"""Search the setups of a kernel until the best are also ones that Triton and ptxas build well."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice

from ttsolve.compiler import assembly, child
from ttsolve.compiler.binary import Binary
from ttsolve.compiler.trial import Build, trial_compile
from ttsolve.ir.core import Function, Module
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.rewrite.op_plan import OpPlan
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule import emission
from ttsolve.solver.schedule.op_search import Lessons, OpSearch, Setup, SolvedKernel
from ttsolve.solver.status import Limit, Status

_WORTH_TIMING = 1.35
_WORTH_A_LEANER = 1.1
_REGISTER_SPLITS = 3
_REGISTER_BYTES = 4
_REFUSALS_BEFORE_ONE_STAGE, _REFUSALS_BEFORE_THE_PLAINEST = 2, 3
_MOST_BUILDS = 6
"""For each schedule that is wanted."""


@dataclass(frozen=True)
class Emitted:
    solved: SolvedKernel
    plan: OpPlan
    final: str
    shared: int
    binary: Binary


@dataclass
class OpOutcome:
    status: Status = Status.TIMEOUT
    bound: int = 0
    optimum: SolvedKernel | None = None
    """The best in the model, whether or not it could be built."""
    emitted: list[Emitted] = field(default_factory=list)
    """The fastest in the model first."""
    refusals: list[str] = field(default_factory=list)


class OverTheLimit(Declined):
    def __init__(self, shared: int, limit: int) -> None:
        super().__init__(f"it needs {shared:,} bytes of shared memory, where {limit:,} are allowed")
        self.shared = shared


class Serialised(Declined):
    def __init__(self) -> None:
        super().__init__("ptxas serialises its wgmma ops")


class Spilled(Declined):
    def __init__(self, more_bytes: int) -> None:
        super().__init__("ptxas spills more registers than in Triton's own")
        self.registers = max(more_bytes // _REGISTER_BYTES, 1)


class Emitter:
    """Has the installed Triton compile a kernel with some loops left alone, and builds plans."""

    def __init__(
        self, module: Module, function: Function, rules: str, build: Build, loops: list[int]
    ) -> None:
        self.name, self.rules, self.build = function.name, rules, build
        self._tritons_text = print_module(module)
        before = parse_module(self._tritons_text, module.file)
        emission.leave_unpipelined(before.function(self.name), loops)
        self.unpipelined = parse_module(
            trial_compile(print_module(before), build).final, module.file
        )
        if len(loops_of(self.unpipelined.function(self.name))) != len(loops_of(function)):
            raise Declined("Triton's later passes add or remove a loop")

    @cached_property
    def tritons(self) -> Binary:
        final = trial_compile(self._tritons_text, self.build).final
        return assembly.assembled(final, self.build)[1]

    def checked_text(self, plan: OpPlan) -> str:
        tidy = partial(assembly.tidied, build=self.build)
        return emission.checked_text(self.unpipelined, self.name, self.rules, plan, tidy)

    def build_plan(self, solved: SolvedKernel, plan: OpPlan, shared_limit: int) -> Emitted:
        """Raises `Declined` unless the result has no race, fits, and overlaps its wgmma ops."""
        try:
            final = self.checked_text(plan)
            shared, binary = assembly.assembled(final, self.build)
        except child.OutOfTime:
            raise
        except child.TritonFailed as failure:
            if "Insufficient registers" in str(failure):
                raise Declined("ptxas cannot keep to its registers") from None
            raise Declined(f"Triton does not compile it: {failure}") from None
        if shared > shared_limit:
            raise OverTheLimit(shared, shared_limit)
        if binary.serialised and not self.tritons.serialised:
            raise Serialised
        return Emitted(solved, plan, final, shared, binary)

    def spills_more(self, binary: Binary, anywhere: bool) -> bool:
        if not binary.spilled_bytes:
            return False
        own = self.tritons
        in_loops = binary.spills_beside_dots > own.spills_beside_dots
        return in_loops or (anywhere and binary.spilled_bytes > own.spilled_bytes)


def best_op_schedules(
    search: OpSearch,
    with_roles: bool,
    limit: Limit,
    emitter: Emitter | None,
    to_time: int = 0,
    slowest: float = float("inf"),
) -> OpOutcome:
    """The optimum and, with an emitter, the best build; or up to `to_time` builds for a GPU to
    choose from. Only builds that take fewer total cycles than `slowest` are wanted."""
    outcome, budget = OpOutcome(), Budget(limit)
    reach = _WORTH_TIMING if to_time else 1
    queue: list[SolvedKernel] = []
    bounds, is_decided = [], True
    setups = search.setups(with_roles)
    while setups and search.lower_bound(setups[0]) < reach * min(_totals(queue), default=slowest):
        result = search.solve(setups.pop(0), budget.part(1 if len(setups) < 2 else 0.6))
        is_decided &= result.status in (Status.OPTIMAL, Status.INFEASIBLE)
        bounds += [] if result.status is Status.INFEASIBLE else [result.bound]
        queue += filter(None, [result.best])
    outcome.optimum = min(queue, key=lambda each: each.total, default=None)
    outcome.bound = min([*bounds, *map(search.lower_bound, setups)], default=0)
    if outcome.optimum:
        outcome.status = (
            Status.OPTIMAL if outcome.bound >= outcome.optimum.total else Status.FEASIBLE
        )
    elif is_decided and not setups:
        outcome.status = Status.INFEASIBLE
    if emitter:
        count = max(to_time, 1)
        limit = replace(limit, seconds=limit.seconds * count)
        attempts = _Attempts(search, emitter, Budget(limit), outcome, timed=to_time > 0)
        wanted = attempts.builds(queue, setups, reach * slowest, _MOST_BUILDS * count)
        outcome.emitted = sorted(islice(wanted, count), key=lambda each: each.solved.total)
    return outcome


def _totals(kernels: list[SolvedKernel]) -> Iterator[int]:
    return (each.total for each in kernels)


@dataclass
class _Attempts:
    search: OpSearch
    emitter: Emitter
    budget: Budget
    outcome: OpOutcome
    timed: bool
    lessons: dict[Setup, Lessons] = field(default_factory=lambda: defaultdict(Lessons))

    def builds(
        self, queue: list[SolvedKernel], unsolved: list[Setup], slowest: float, attempts: int
    ) -> Iterator[Emitted]:
        """Each setup's best has its turn before any setup's second order of dots."""
        is_first = True
        later = [setup for setup in unsolved if self.search.lower_bound(setup) < slowest]
        while attempts and (queue or (later and self.budget.left)):
            queue = queue or self._next_of(later.pop(0))
            queue = sorted((x for x in queue if x.total < slowest), key=lambda x: x.total)
            if not queue:
                continue
            solved, attempts = queue.pop(0), attempts - 1
            try:
                with child.limited_to(self._seconds_for_a_build()):
                    built = self._least_spilling(solved)
            except child.OutOfTime:
                self.outcome.refusals.append("the time limit came before ptxas had finished")
                return
            except Declined as refusal:
                self.outcome.refusals.append(str(refusal))
                if self._learns_from(refusal, solved):
                    queue += self._next_of(solved.setup)
            else:
                yield built
                queue += self._leaner_than(solved) if is_first else []
                is_first = False
                self.lessons[solved.setup].tried.append(solved)
                later.append(solved.setup)

    def _leaner_than(self, solved: SolvedKernel) -> list[SolvedKernel]:
        """ptxas orders instructions better with registers to spare, which the model cannot see."""
        lessons = replace(self.lessons[solved.setup], registers=solved.registers - 1)
        leaner = self.search.solve(solved.setup, self.budget.part(0.25), lessons).best
        return [leaner] if leaner and leaner.total < _WORTH_A_LEANER * solved.total else []

    def _next_of(self, setup: Setup) -> list[SolvedKernel]:
        """If ptxas keeps refusing, all ops go in one stage, and at last in the plainest order."""
        lessons, best = self.lessons[setup], None
        lessons.in_one_stage = lessons.refusals >= _REFUSALS_BEFORE_ONE_STAGE
        if lessons.tried_plainest:
            return []
        if lessons.refusals < _REFUSALS_BEFORE_THE_PLAINEST:
            best = self.search.solve(setup, self.budget.part(0.25), lessons).best
        if best is None and lessons.refusals:
            best, lessons.tried_plainest = self.search.plainest(setup, lessons), True
        return [best] if best else []

    def _learns_from(self, refusal: Declined, solved: SolvedKernel) -> bool:
        """Whether another schedule of the same setup may fare better."""
        lessons = self.lessons[solved.setup]
        if isinstance(refusal, OverTheLimit):
            lessons.margin, lessons.tried_plainest = refusal.shared - solved.shared, False
            return True
        if isinstance(refusal, Spilled):
            lessons.registers = max(solved.registers - 1 - refusal.registers // 2, 1)
        else:
            lessons.tried.append(solved)
        lessons.refusals += 1
        return isinstance(refusal, Spilled | Serialised)

    def _seconds_for_a_build(self) -> float | None:
        if self.budget.deterministic:
            return None
        if not self.budget.left:
            raise child.OutOfTime
        return self.budget.left + child.GRACE_SECONDS

    def _least_spilling(self, solved: SolvedKernel) -> Emitted:
        """Registers go from the role that does not spill to the one that does."""
        limit, builds = self.search.shared_limit(solved.setup.blocks), dict[int, Emitted]()
        plans, at = self.search.plans(solved)
        while 0 <= at < len(plans) and at not in builds and len(builds) < _REGISTER_SPLITS:
            builds[at] = self.emitter.build_plan(solved, plans[at], limit)
            binary = builds[at].binary
            if not self.emitter.spills_more(binary, anywhere=True):
                return builds[at]
            at += 1 if binary.spills_in_producer > binary.spills_beside_dots else -1
        least = min(
            builds.values(), key=lambda x: (x.binary.spills_beside_dots, x.binary.spilled_bytes)
        )
        if self.timed and not self.emitter.spills_more(least.binary, anywhere=False):
            return least
        raise Spilled(least.binary.spilled_bytes - self.emitter.tritons.spilled_bytes)
