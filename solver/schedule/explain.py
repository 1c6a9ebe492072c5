"""Say what limits a schedule, and why no schedule fits."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.problems.schedule import Assignment, ScheduleProblem, Values
from ttsolve.solver.schedule.check import Score
from ttsolve.solver.schedule.footprint import Footprint, Need
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.search import UNLIMITED, solve_schedule
from ttsolve.solver.schedule.space import LoopSpace, describe
from ttsolve.solver.schedule.timing import LATENCY, SHARED
from ttsolve.solver.status import Limit, Status

_SATURATED = 0.85
_MOSTLY = 0.6
_NOTICEABLE = 0.15
_SHARED, _TMEM = "shared", "tmem"


def bottleneck(model: KernelModel, index: int, values: Values, scored: Score) -> str:
    """A unit that is nearly always busy, or else what the critical cycle mostly waits for."""
    loop, cycles = scored.loops[index], max(scored.cycles[index], 1)
    unit = max(loop.busy, key=loop.busy.__getitem__)
    accesses = model.spaces[index].body.named(["tt.load", "tt.store"])
    is_scattered = sum(map(model.costs.line_cycles, accesses)) > _MOSTLY * loop.busy[unit]
    name = "narrow or uncoalesced accesses" if unit == SHARED and is_scattered else unit
    busiest = f"{name} ({min(loop.busy[unit] / cycles, 1):.0%} busy)"
    if loop.busy[unit] >= _SATURATED * cycles:
        return busiest
    if loop.registers > model.problem.register_limit * (1 + model.setting.gpu.registers_error):
        return "registers (spills likely)"
    if loop.alone > 2 * loop.interval:
        return "the work around the loop"
    spent: Counter[str] = Counter()
    for edge, delay in loop.critical:
        spent[edge.cause] += delay
    space = model.spaces[index]
    if spent[LATENCY] >= _NOTICEABLE * max(sum(spent.values()), 1):
        return LATENCY + _why_no_deeper(space, values, model.problem.shared_limit - scored.shared)
    if _feeds_itself(space.body):
        return "a recurrence through a dot"
    return busiest if loop.busy[unit] >= _MOSTLY * cycles else "ops waiting for one another"


def _why_no_deeper(space: LoopSpace, values: Values, room: int) -> str:
    slots = [load.result.type.bytes for load in space.loads if load not in space.held]
    if not slots:
        return ""
    if room < min(slots):
        return "; no room for another slot"
    return "; at --max-stages" if space.schedule(values).stages >= space.max_stages else ""


def _feeds_itself(body: LoopBody) -> bool:
    """Whether what a dot multiplies depends on its own result of the iteration before."""
    for dot in body.named(ops.DOTS):
        makers = [value.op for value in dot.operands[:2] if value.op in body.position and value.op]
        before, after = set(makers).union(*map(body.upstream, makers)), body.downstream(dot) | {dot}
        if any(producer in after and user in before for producer, user in body.carried):
            return True
    return False


def conflict(
    model: KernelModel, smallest: tuple[Assignment, Score] | None, limit: Limit
) -> list[str]:
    """A few rules that cannot all hold, none of which could be left out."""
    problem = model.problem
    reasons = [rule.reason for loop in problem.loops for rule in loop.forbidden]
    reasons += [rule.reason for loop in problem.loops for rule in loop.lead_limits]
    needed = [*dict.fromkeys(reasons), _TMEM, _SHARED]
    for alone in ([_SHARED], [_TMEM]):
        if _is_impossible(problem, alone, limit):
            needed = alone
            break
    for rule in list(needed) if needed[1:] else ():
        rest = [other for other in needed if other != rule]
        needed = rest if _is_impossible(problem, rest, limit) else needed
    lines = [rule for rule in needed if rule not in (_SHARED, _TMEM)]
    if smallest is None:
        return lines
    schedule, scored = smallest
    if scored.shared > problem.shared_limit:
        lines.append(
            f"shared memory is limited to {problem.shared_limit:,} bytes, and the smallest "
            f"schedule needs {scored.shared:,}: {scored.shared - problem.shared_limit:,} must go"
        )
        lines += _peak(model.footprint.shared, schedule, problem.shared_limit, "bytes")
    if scored.tmem > problem.tmem_limit:
        lines.append(
            f"tensor memory has {problem.tmem_limit} columns, and the smallest schedule needs "
            f"{scored.tmem}"
        )
        lines += _peak(model.footprint.tmem, schedule, problem.tmem_limit, "columns")
    return lines


def _is_impossible(problem: ScheduleProblem, rules: list[str], limit: Limit) -> bool:
    loops = tuple(
        replace(
            loop,
            forbidden=tuple(rule for rule in loop.forbidden if rule.reason in rules),
            lead_limits=tuple(rule for rule in loop.lead_limits if rule.reason in rules),
            edges=(),
        )
        for loop in problem.loops
    )
    relaxed = replace(
        problem,
        loops=loops,
        shared_limit=problem.shared_limit if _SHARED in rules else UNLIMITED,
        tmem_limit=problem.tmem_limit if _TMEM in rules else UNLIMITED,
        occupancies=(),
    )
    return solve_schedule(relaxed, limit).status is Status.INFEASIBLE


def _peak(needs: list[Need], schedule: Assignment, room: int, unit: str) -> list[str]:
    """The largest buffers at the peak, as many as it takes to overflow."""
    present = Footprint.present(needs, schedule)
    moments = ([b for b in present if a.demand.live.start in b.demand.live] for a in present)
    peak = max(moments, key=lambda live: sum(need.demand.size for need in live), default=[])
    lines = []
    for need in sorted(peak, key=lambda need: -need.demand.size):
        if room >= 0:
            lines.append(f"live at once: {need.demand.size:,} {unit} for {describe(need.op)}")
        room -= need.demand.size
    return lines
