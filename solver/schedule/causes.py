"""Why a schedule of a loop is slower than the best one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ttsolve.ir.core import Op
from ttsolve.ir.problems.schedule import Summand, Values
from ttsolve.solver.schedule.check import Score, score
from ttsolve.solver.schedule.confirm import Scored
from ttsolve.solver.schedule.kernel_model import KernelModel

TOO_SHALLOW, TOO_DEEP, LEFT_OUT = "too shallow", "too deep", "a load left out"
LOST_BLOCK, REGISTERS, ORDER, ROLES = "a lost block", "registers", "order", "roles"
CAUSES = (TOO_SHALLOW, TOO_DEEP, LOST_BLOCK, LEFT_OUT, ORDER, ROLES, REGISTERS)


def cause_of_gap(model: KernelModel, index: int, own: Scored, best: Scored) -> str | None:
    """The best schedule takes on each of the other's differences alone. The dearest is named."""
    if own.score.cycles[index] <= best.score.cycles[index]:
        return None
    space, values = model.spaces[index], best.assignment[index]
    variant, wanted = space.variant(values), space.latencies(values)
    given = space.latencies(own.assignment[index])

    def cycles(values: Values, memory: Score = best.score, registers: Score = best.score) -> int:
        loops = tuple(
            replace(loop, registers=(Summand(scored.registers),))
            for loop, scored in zip(model.problem.loops, registers.loops, strict=True)
        )
        mixed = (*best.assignment[:index], values, *best.assignment[index + 1 :])
        problem = replace(model.problem, loops=loops)
        return score(problem, mixed, memory.shared, memory.tmem).cycles[index]

    def taking(latencies: Mapping[Op, int]) -> int:
        return cycles(space.values(variant, {**wanted, **latencies}.__getitem__))

    changes: dict[str, dict[Op, int]] = defaultdict(dict)
    depth, own_depth = variant.num_stages or 0, space.variant(own.assignment[index]).num_stages or 0
    of_variant = ORDER if depth == own_depth else _change(own_depth, depth, pipelines=False)
    pipelines = model.setting.num_stages_of(space.body.loop) > 1
    for load in (load for load in space.loads if given[load] != wanted[load]):
        change = _change(given[load], wanted[load], pipelines)
        if given[load] in space.options_under(variant, load):
            changes[change][load] = given[load]
        else:
            of_variant = change  # the variant came with this load's latency
    least = cycles(values)
    losses = {change: taking(loads) - least for change, loads in changes.items()}
    together = taking({load: n for loads in changes.values() for load, n in loads.items()})
    losses[of_variant] = losses.get(of_variant, 0) + cycles(own.assignment[index]) - together
    losses[LOST_BLOCK] = cycles(values, memory=own.score) - least
    losses[REGISTERS] = cycles(values, registers=own.score) - least
    return max(losses, key=losses.__getitem__)


def _change(given: int, wanted: int, pipelines: bool) -> str:
    if given > wanted:
        return TOO_DEEP
    return LEFT_OUT if pipelines and not given else TOO_SHALLOW
