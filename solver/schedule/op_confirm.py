"""Search the setups of a kernel until the best are also ones that Triton and ptxas build well."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from ttsolve.compiler import assembly
from ttsolve.compiler.binary import Binary
from ttsolve.compiler.child import TritonFailed
from ttsolve.compiler.trial import Build, trial_compile
from ttsolve.ir.core import Function, Module
from ttsolve.ir.rewrite.expansion.normal_form import Declined
from ttsolve.ir.rewrite.loop_plan import loops_of
from ttsolve.ir.rewrite.op_plan import OpPlan
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule import emission
from ttsolve.solver.schedule.op_search import OpSearch, Setup, SolvedKernel
from ttsolve.solver.status import Limit, Status

_WORTH_TIMING = 1.35
_REGISTER_SPLITS = 3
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


class BadlyCompiled(Declined):
    """Another order of the same ops may fare better."""


class Emitter:
    """Has the installed Triton compile a kernel with some loops left alone, and builds plans."""

    def __init__(
        self, module: Module, function: Function, rules: str, build: Build, loops: list[int]
    ) -> None:
        self.name, self.rules, self.build = function.name, rules, build
        self._tritons_text = print_module(module)
        before = parse_module(self._tritons_text, module.file)
        emission.leave_unpipelined(self._function_in(before), loops)
        self.unpipelined = parse_module(
            trial_compile(print_module(before), build).final, module.file
        )
        if len(loops_of(self._function_in(self.unpipelined))) != len(loops_of(function)):
            raise Declined("Triton's later passes add or remove a loop")

    @cached_property
    def tritons(self) -> Binary:
        return assembly.assembled(trial_compile(self._tritons_text, self.build).final, self.build)[
            1
        ]

    def build_plan(self, solved: SolvedKernel, plan: OpPlan, shared_limit: int) -> Emitted:
        """Raises `Declined` unless the result has no race, fits, and overlaps its wgmma ops."""
        try:
            final = emission.checked_text(
                self.unpipelined,
                self.name,
                self.rules,
                plan,
                lambda text: assembly.tidied(text, self.build),
            )
            shared, binary = assembly.assembled(final, self.build)
        except TritonFailed as failure:
            raise Declined(f"Triton does not compile it: {failure}") from None
        if shared > shared_limit:
            raise OverTheLimit(shared, shared_limit)
        if binary.serialised and not self.tritons.serialised:
            raise BadlyCompiled("ptxas serialises its wgmma ops")
        return Emitted(solved, plan, final, shared, binary)

    def spills_more(self, binary: Binary, anywhere: bool) -> bool:
        if not binary.spilled_bytes:
            return False
        own = self.tritons
        in_loops = binary.spills_in_loops > own.spills_in_loops
        return in_loops or (anywhere and binary.spilled_bytes > own.spilled_bytes)

    def _function_in(self, module: Module) -> Function:
        return next(each for each in module.functions if each.name == self.name)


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
    outcome, budget = OpOutcome(), Budget(limit, solver_time_only=True)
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
        builder = _Attempts(search, emitter, limit, outcome, timed=to_time > 0)
        wanted = builder.builds(queue, setups, reach * slowest, _MOST_BUILDS * max(to_time, 1))
        outcome.emitted = sorted(islice(wanted, max(to_time, 1)), key=lambda x: x.solved.total)
    return outcome


def _totals(kernels: list[SolvedKernel]) -> Iterator[int]:
    return (each.total for each in kernels)


@dataclass
class _Attempts:
    search: OpSearch
    emitter: Emitter
    limit: Limit
    outcome: OpOutcome
    timed: bool
    tried: dict[Setup, list[SolvedKernel]] = field(default_factory=dict)
    margins: dict[Setup, int] = field(default_factory=dict)

    def builds(
        self, queue: list[SolvedKernel], unsolved: list[Setup], slowest: float, attempts: int
    ) -> Iterator[Emitted]:
        """Each setup's best has its turn before any setup's second order of dots."""
        budget = Budget(self.limit, solver_time_only=True)
        later = [setup for setup in unsolved if self.search.lower_bound(setup) < slowest]
        queue = [each for each in queue if each.total < slowest]

        def next_of(setup: Setup) -> list[SolvedKernel]:
            tried, margin = self.tried.get(setup, ()), self.margins.get(setup, 0)
            best = self.search.solve(setup, budget.part(0.5), tried, margin).best
            return [best] if best and best.total < slowest else []

        while attempts and (queue or later):
            if not queue:
                queue += next_of(later.pop(0))
                continue
            queue.sort(key=lambda each: each.total)
            solved, attempts = queue.pop(0), attempts - 1
            setup, tried = solved.setup, self.tried.setdefault(solved.setup, [])

            try:
                built = self._least_spilling(solved)
            except Declined as refusal:
                self.outcome.refusals.append(str(refusal))
                if isinstance(refusal, OverTheLimit):
                    self.margins[setup] = refusal.shared - solved.shared
                elif isinstance(refusal, BadlyCompiled):
                    tried.append(solved)
                else:
                    continue
                queue += next_of(setup)
            else:
                tried.append(solved)
                later.append(setup)
                yield built

    def _least_spilling(self, solved: SolvedKernel) -> Emitted:
        limit, builds = self.search.shared_limit(solved.setup.blocks), []
        for plan in islice(self.search.plans(solved), _REGISTER_SPLITS):
            builds.append(self.emitter.build_plan(solved, plan, limit))
            if not self.emitter.spills_more(builds[-1].binary, anywhere=not self.timed):
                return builds[-1]
        least = min(each.binary.spilled_bytes for each in builds)
        raise BadlyCompiled(
            f"ptxas spills more registers than in Triton's own: {least} bytes a thread"
        )
