"""IR with the solver's schedules written into it."""

from __future__ import annotations

from collections.abc import Iterable

from ttsolve.analyses.schedule import ScheduleResult, model_of
from ttsolve.analyses.schedule.reading import has_unscheduled_form
from ttsolve.compiler.child import TritonFailed
from ttsolve.compiler.trial import trial_compile
from ttsolve.heuristics.schedule.latencies import Latencies
from ttsolve.heuristics.schedule.stages import schedule_loop, write_stages
from ttsolve.inputs.kernel import Kernel
from ttsolve.inputs.paths import find_inputs, load_kernels
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.errors import InputError
from ttsolve.ir.rewrite.loop_plan import annotate
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options

_STAGE_ATTRS = ("loop.stage", "loop.cluster", "tt.scheduled_max_stage")


def scheduled_text(
    paths: Iterable[str],
    results: Iterable[ScheduleResult | None],
    options: Options,
    form: str | None,
) -> str:
    """The IR of all kernels with their results, with `// -----` between modules."""
    inputs = (path for path in find_inputs(paths) if isinstance(path, str))
    kernels = [each for path in inputs for each in load_kernels(path, options)]
    modules, finals = [], []
    for kernel, result in zip(kernels, results, strict=True):
        if isinstance(kernel, InputError):
            raise kernel
        assert result
        if form == "final":
            finals.append(_final_text(kernel, result, options))
        else:
            write_schedule(kernel, result, options, form)
            modules.append((kernel.before or kernel).module)
    return "\n// -----\n\n".join([*map(print_module, dict.fromkeys(modules)), *finals])


def _final_text(kernel: Kernel, result: ScheduleResult, options: Options) -> str:
    before = kernel.before or kernel
    if result.op_build:
        return result.op_build.final
    if result.not_emitted:
        raise before.function.op.error(f"{kernel.name} is not emitted: {result.not_emitted}")
    if not result.of_latencies:  # or else Triton's own schedule is the best
        write_schedule(kernel, result, options, "latencies")
    if not kernel.build:
        raise before.function.op.error(f"final IR needs Triton {kernel.rules} to compile with")
    try:
        return trial_compile(print_module(before.module), kernel.build).final
    except TritonFailed as failure:
        raise before.function.op.error(f"Triton does not compile it: {failure}") from None


def write_schedule(
    kernel: Kernel, result: ScheduleResult, options: Options, form: str | None
) -> None:
    """Every loop gets its schedule spelt out, so the text no longer depends on `num_stages`."""
    before, model = kernel.before or kernel, model_of(kernel, options)
    if not has_unscheduled_form(kernel):
        raise before.function.op.error(
            f"{kernel.name} is already pipelined, so no schedule can be written into it; give its "
            "folder in Triton's cache, with that Triton installed, or an MLIR_ENABLE_DUMP log"
        )
    if result.conflict:
        raise before.function.op.error(f"no schedule of {kernel.name} fits, so none is written")
    depths = {plan.num_stages for plan in result.plans("best")} - {None, kernel.num_stages}
    if depths and model.copies.switches.specialised_depth_is_the_kernels:
        raise before.function.op.error(
            f"IR cannot hold the depth of a warp-specialised loop: compile {kernel.name} with "
            f"num_stages={depths.pop()} instead"
        )
    as_stages = form == "stages" or (form is None and before.form is Form.SCHEDULED)
    own = model.plans(model.heuristic, unchanged_too=True)
    plans = {plan.loop: plan for plan in (*own, *result.plans("best"))}
    annotate(before.function, plans.values())
    for plan in plans.values():
        body = model.bodies[plan.loop]
        for op in (body.loop, *body.ops):
            for name in _STAGE_ATTRS:
                op.set_attr(name, None)
        latencies = {body.ops[position]: ahead for position, ahead in plan.latencies.items()}
        if as_stages and (
            stages := schedule_loop(body, Latencies(latencies), model.copies.switches)
        ):
            write_stages(stages)
