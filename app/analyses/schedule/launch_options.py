"""`--search options`: Triton's own `num_warps`, `num_stages` and `maxnreg` for a kernel."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ttsolve.analyses.schedule.faults import faults_in
from ttsolve.analyses.schedule.options_result import OptionsBuild, OptionsResult
from ttsolve.analyses.schedule.reading import has_unscheduled_form, why_no_schedule
from ttsolve.compiler import child
from ttsolve.compiler.trial import Build, LaunchOptions, trial_compile, unscheduled
from ttsolve.compiler.variants import assemble_all
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.core import Function, Module
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import read_text
from ttsolve.ir.rewrite.loop_plan import annotated_text, loops_of
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule import plan_check
from ttsolve.solver.schedule.kernel_model import ModelInputs
from ttsolve.solver.schedule.option_search import (
    Assembled,
    OptionSearch,
    Proposal,
    Rated,
    warps_worth_trying,
)
from ttsolve.solver.warps import why_warps_stay

_CAP = re.compile(r'"?ttg\.maxnreg"? = \d+ : i32, |, "?ttg\.maxnreg"? = \d+ : i32')


class TritonBuilder:
    """Without the kernel's TTIR, it has only the warps that the kernel was compiled for."""

    at_once = 2

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.before = kernel, kernel.before or kernel
        self._modules: dict[int, tuple[Module, Function, Copies] | None] = {}
        self._finals: dict[Proposal, str] = {}

    def unscheduled(self, num_warps: int) -> tuple[Function, Copies] | None:
        if num_warps not in self._modules:
            self._modules[num_warps] = self._unscheduled(num_warps)
        found = self._modules[num_warps]
        return found and found[1:]

    def assemble(self, candidates: Sequence[Proposal]) -> Sequence[Assembled | None]:
        jobs = [(self._text(each), self._build(each.options)) for each in candidates]
        built = assemble_all(jobs, self.kernel.smem_limit)
        self._finals |= {x: it[0].final for x, it in zip(candidates, built, strict=True) if it}
        return [it and Assembled(it[0].shared, it[0].tmem, it[1]) for it in built]

    def is_sound(self, candidate: Proposal) -> bool:
        final = self._function_in(parse_module(self._finals[candidate]))
        before, plans = self._parts(candidate)[1], candidate.plans
        if plans and any(plan_check.problems(before, plans, final, lambda: self._plain(candidate))):
            return False
        return not any(fault.decided for fault in faults_in(final, self.kernel.rules))

    def _plain(self, candidate: Proposal) -> Function | None:
        text = self._text(replace(candidate, plans=()))
        with suppress(child.TritonFailed):
            built = trial_compile(text, self._build(candidate.options))
            return self._function_in(parse_module(built.final))
        return None

    def _unscheduled(self, num_warps: int) -> tuple[Module, Function, Copies] | None:
        if num_warps == self.before.function.op.num_warps:
            module = self.before.module
        elif self.kernel.ttir is None:
            return None
        else:
            build = self._build(LaunchOptions(num_warps, self.kernel.num_stages))
            try:
                module = parse_module(unscheduled(print_module(self.kernel.ttir), build))
            except child.TritonFailed:
                return None
        return module, self._function_in(module), Copies(module, self.kernel.rules)

    def _parts(self, candidate: Proposal) -> tuple[Module, Function, Copies]:
        parts = self._modules[candidate.options.num_warps]
        assert parts
        return parts

    def _text(self, candidate: Proposal) -> str:
        module, function, _ = self._parts(candidate)
        return _CAP.sub("", annotated_text(module, function, candidate.plans))

    def _build(self, options: LaunchOptions) -> Build:
        build = self.kernel.build
        assert build
        others = {name: value for name, value in build.options if name not in options._fields}
        given = {"num_warps": options.num_warps, "maxnreg": options.maxnreg}
        return replace(build, num_stages=options.num_stages, options=(*(others | given).items(),))

    def _function_in(self, module: Module) -> Function:
        return next(each for each in module.functions if each.name == self.kernel.name)


def best_options(
    kernel: Kernel,
    options: Options,
    trips: Sequence[float | None] = (),
    builder: TritonBuilder | None = None,
) -> OptionsResult:
    """For a launch of `options.grid` blocks.

    `trips` has those of one run of each `scf.for` of the unscheduled kernel, in the order in which
    `trip_counts` gives them. Where one is `None`, or there are none, `options.trip_count` holds.
    """
    before = kernel.before or kernel
    cap = before.module.attrs.get("ttg.maxnreg") or dict(kernel.metadata.options).get("maxnreg")
    own = LaunchOptions(before.function.op.num_warps, kernel.num_stages, cap)
    if reason := _why_no_search(kernel, builder is None):
        return OptionsResult(own=own, reason=reason)
    kept = why_warps_stay(kernel.ttir, _source) if kernel.ttir else "there is no TTIR to compile"
    setting = ModelInputs(
        gpu=kernel.gpu,
        shared_limit=kernel.smem_limit,
        num_stages=kernel.num_stages,
        max_stages=options.max_stages,
        trip_count=options.trip_count,
        grid=options.grid,
    )
    search = OptionSearch(builder or TritonBuilder(kernel), own, setting, trips)
    warps = [own.num_warps] if kept else warps_worth_trying(own.num_warps)
    found = search.run(warps, Budget(options.limit), options.searches("latencies"))
    if not found.ranked:
        return OptionsResult(own=own, reason="none of the builds that were tried fits")

    def described(rated: Rated) -> OptionsBuild:
        doubt = search.doubt_about(found.own, rated) if found.own else None
        return OptionsBuild.of(rated, own, kernel.gpu.clock_mhz, doubt)

    notes = [f"num_warps stays: {kept}"] if kept else []
    loops = loops_of(before.function)
    # Triton gives 1 to the loop that it adds for what is left over from unrolling.
    reached = {loop.source for loop in loops if "tt.num_stages" not in loop.attrs}
    notes += [
        f"num_stages does not reach the loop at {source}, which has its own"
        for source in dict.fromkeys(loop.source for loop in loops)
        if source not in reached
    ]
    return OptionsResult(
        own=own,
        heuristic=described(found.own) if found.own else None,
        builds=tuple(map(described, found.ranked)),
        considered=found.considered,
        grid=search.timer.grid,
        grid_assumed=options.grid is None,
        notes=tuple(notes),
    )


def _why_no_search(kernel: Kernel, needs_triton: bool) -> str | None:
    before = kernel.before or kernel
    if reason := why_no_schedule(kernel):
        return reason
    if not has_unscheduled_form(kernel) or before.form is not Form.BEFORE:
        return "it needs the kernel's TTIR, or its TTGIR from before latencies are assigned"
    if needs_triton and not kernel.build:
        return "it needs the Triton that this kernel is for, to compile the candidates"
    return None


def _source(file: str) -> str | None:
    try:
        return read_text(file) if file.endswith(".py") else None
    except InputError:
        return None
