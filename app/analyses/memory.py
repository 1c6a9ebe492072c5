"""Shared and tensor memory: Triton's answer, the proved optimum, and what fills them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ttsolve.analyses.fitting import advise
from ttsolve.compiler import child
from ttsolve.compiler.trial import trial_compile, trial_expand
from ttsolve.heuristics.memory.buffers import (
    TMEM_ADDRESS_BYTES,
    FunctionBuffers,
    partition_warps,
)
from ttsolve.heuristics.memory.versions import memory_rules
from ttsolve.inputs.kernel import Kernel
from ttsolve.ir.analysis.form import Form
from ttsolve.ir.errors import InputError
from ttsolve.ir.target import OnChipMemory
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import peers_of
from ttsolve.solver.machine.occupancy import occupancy
from ttsolve.solver.memory import faults
from ttsolve.solver.memory.compare import compare_space
from ttsolve.solver.memory.moves import Given, Reordered, find_moves
from ttsolve.solver.memory.results import MemoryResult, Pipelined
from ttsolve.solver.memory.survey import Survey

__all__ = ["MemoryResult", "analyze_memory", "analyze_reorder", "survey_of"]

_NOT_PIPELINED = (
    "analysed as written: if this IR is still to be pipelined, the loads' rings are not included"
)


def analyze_memory(kernel: Kernel, options: Options) -> MemoryResult:
    if kernel.form == Form.TTIR:
        return MemoryResult(skipped="TTIR has no layouts or buffers yet; give the kernel's .ttgir")
    result = _as_written(kernel, options)
    if not _may_lack_rings(kernel):
        return result
    pipelined = _compiled(kernel, options) or _estimated(kernel, options)
    if pipelined and pipelined.memory == _totals(result):
        return result
    return replace(result, pipelined=pipelined, notes=(_NOT_PIPELINED, *result.notes))


def _compiled(kernel: Kernel, options: Options) -> Pipelined | None:
    if not kernel.build or options.scratch_size:
        return None
    compile_ = trial_expand if kernel.is_scheduled else trial_compile
    try:
        with child.limited_to(None if options.deterministic else options.time_limit):
            text = compile_(print_module(kernel.module), kernel.build).final
    except child.TritonFailed:
        return None
    module = parse_module(text, f"{kernel.file} (final)")
    final = replace(kernel, module=module, function=module.function(kernel.name), before=kernel)
    built = _as_written(final, options)
    return Pipelined(_totals(built), all(it.fits for it in built.spaces.values()), built)


def _estimated(kernel: Kernel, options: Options) -> Pipelined | None:
    from ttsolve.analyses.schedule import model_of

    try:
        model = model_of(kernel, options)
    except InputError:
        return None
    if not any(space.tritons.stages > 1 or space.tritons.rings for space in model.spaces):
        return None
    memory = OnChipMemory(*model.footprint.totals(model.heuristic))
    limit = OnChipMemory(kernel.smem_limit, kernel.gpu.tmem_columns)
    return Pipelined(memory, not memory.excess_over(limit))


def _totals(result: MemoryResult) -> OnChipMemory:
    return OnChipMemory(*(space.heuristic for space in result.spaces.values()))


def _as_written(kernel: Kernel, options: Options) -> MemoryResult:
    survey = survey_of(kernel, options)
    function = survey.buffers
    points = tuple(map(faults.point_of, function.liveness.ops))
    shared = compare_space(survey, points, kernel.smem_limit, options.limit, tmem=False)
    tmem = None
    if function.tmem:
        tmem = compare_space(survey, points, kernel.gpu.tmem_columns, options.limit, tmem=True)
        tmem = replace(tmem, faults=(*tmem.faults, *faults.layout_faults(function)))
        heuristic, best, bound = (
            max(total, TMEM_ADDRESS_BYTES)
            for total in (shared.heuristic, shared.best, shared.bound)
        )
        shared = replace(shared, heuristic=heuristic, best=best, bound=bound)
    if options.reorder:
        moves = partial(analyze_reorder, kernel, options, function)
        shared = replace(shared, reordered=moves(shared, tmem=False))
        tmem = tmem and replace(tmem, reordered=moves(tmem, tmem=True))
    columns = tmem.heuristic if tmem else 0
    extra_warps = max(map(partition_warps, kernel.function.walk()), default=0)
    warps = kernel.function.op.num_warps + extra_warps + -extra_warps % 4
    return MemoryResult(
        shared=shared,
        tmem=tmem,
        points=points,
        gpu=kernel.gpu.name,
        occupancy=occupancy(kernel.gpu, shared.heuristic, columns, warps, kernel.smem_limit),
        fits=tuple(
            (gpu.name, shared.heuristic <= gpu.shared_per_block and columns <= gpu.tmem_columns)
            for gpu in peers_of(kernel.gpu.target)
        ),
        advice=()
        if all(it.fits for it in (shared, tmem) if it)
        else advise(kernel, function, options),
        notes=tuple(survey.notes),
    )


def survey_of(kernel: Kernel, options: Options) -> Survey:
    rules = memory_rules(kernel.rules, kernel.metadata.triton_version)
    is_guessed = kernel.rules_from not in ("option", "metadata")
    return Survey(
        kernel.module, kernel.function, rules, is_guessed, kernel.build, options.scratch_size
    )


def analyze_reorder(
    kernel: Kernel,
    options: Options,
    function: FunctionBuffers,
    given: Given,
    *,
    tmem: bool,
    keep_registers: bool = False,
) -> Reordered:
    ask = partial(_ask_triton, kernel, options, tmem)
    found = find_moves(function, given, kernel.rules, ask, options.limit, tmem, keep_registers)
    for target in (kernel.gpu.target, kernel.built_for):
        if found.moves and not target.assigns_latencies:
            why = f"`run --apply` changes no kernel for {target.short_name}"
            found = replace(found, hazard=f"{why}, so move it in the source")
    return replace(found, may_be_gluon=kernel.may_be_gluon)


def _may_lack_rings(kernel: Kernel) -> bool:
    if not kernel.built_for.assigns_latencies:
        return False
    return not kernel.is_final and any(op.name == "scf.for" for op in kernel.function.walk())


def _ask_triton(kernel: Kernel, options: Options, tmem: bool) -> int | None:
    """The real allocator's total, where it would describe this kernel alone, as analysed."""
    is_alone = sum(function.is_public for function in kernel.module.functions) == 1
    if not kernel.build or not is_alone or options.scratch_size or kernel.form == Form.ALLOCATED:
        return None
    from ttsolve.compiler.scratch_probe import ask_placements

    answer = ask_placements(print_module(kernel.module), kernel.build)
    if isinstance(answer, str):
        return None
    return answer.tmem if tmem else answer.shared
