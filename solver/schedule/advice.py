"""Whether the best schedule's modelled gain is worth acting on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ttsolve.ir.ops import DOTS
from ttsolve.ir.problems.schedule import ScheduleProblem, Values
from ttsolve.solver.machine.gpu import Gpu
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.confirm import Scored
from ttsolve.solver.schedule.kernel_model import KernelModel
from ttsolve.solver.schedule.space import LoopSpace
from ttsolve.solver.status import gap

_FEW_TRIPS = 8
ERRORS_FOR_A_BLOCK = 4
_ERRORS_OF_OPS = 3


def doubt_about(model: KernelModel, own: Scored, best: Scored) -> str | None:
    """Why to keep Triton's schedule: the gain is small, or rests on a guess."""
    gpu, gain = model.setting.gpu, gap(own.score.total, best.score.total)
    if gain <= gpu.model_error:
        return "that is within the model's error"
    if any(map(_is_overrated, model.spaces, best.assignment)):
        return "it pipelines a loop without a dot, which the model overrates; --measure times it"
    loses_a_level = _levels_in_reach(model, best) < _levels_in_reach(model, own)
    if loses_a_level and gain <= ERRORS_FOR_A_BLOCK * gpu.model_error:
        return "it may cost the SM a block, which the model cannot price well enough"
    for problem, least_gain, doubt in _other_guesses(model, own):
        scores = (score(problem, x.assignment, x.score.shared, x.score.tmem) for x in (own, best))
        if gap(*(each.total for each in scores)) < least_gain:
            return doubt
    return None


def doubt_about_ops(gpu: Gpu, gain: float) -> str | None:
    """ptxas reorders what it is given, so this model errs more than that of latencies."""
    is_small = gain <= _ERRORS_OF_OPS * gpu.model_error
    return "that is within the model's error" if is_small else None


def _is_overrated(space: LoopSpace, values: Values) -> bool:
    """LLVM unrolls such a loop and its warps drift apart, which hides waits that are modelled."""
    body = space.body
    is_left_alone = not body.named(DOTS) and "tt.num_stages" not in body.loop.attrs
    return is_left_alone and space.tritons.stages == 1 < space.schedule(values).stages


def _levels_in_reach(model: KernelModel, scored: Scored) -> int:
    """How many of the occupancies within reach of the registers its shared memory allows."""
    return sum(scored.score.shared <= level.shared for level in model.problem.occupancies)


def _other_guesses(model: KernelModel, own: Scored) -> Iterator[tuple[ScheduleProblem, float, str]]:
    setting, gpu = model.setting, model.setting.gpu
    if setting.grid is None:
        alone = replace(model.problem, occupancies=())
        yield (
            alone,
            0,
            "the gain needs several blocks on each SM; --grid says if there are enough",
        )
    if setting.trip_count is None:
        short = model.with_costs(gpu, _FEW_TRIPS).problem
        yield (
            short,
            gpu.model_error / 2,
            "the gain needs a long loop; --trip-count says if it is one",
        )
    error = gpu.registers_error * max(loop.registers for loop in own.score.loops)
    for base in (max(gpu.registers_base - error, 0), gpu.registers_base + error):
        problem = model.with_costs(replace(gpu, registers_base=base), setting.trip_count).problem
        yield problem, gpu.model_error / 2, "the gain depends on how many registers ptxas will use"
