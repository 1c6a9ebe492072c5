"""Builds of a kernel with facts that Triton lacks, or with other warps, stages and caps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ttsolve.analyses.schedule.launch_options import TritonBuilder, best_options
from ttsolve.analyses.schedule.options_result import OptionsResult
from ttsolve.compiler import child
from ttsolve.compiler.binary import read_binary
from ttsolve.compiler.hooks import CompiledKernel, Unscheduled
from ttsolve.compiler.trial import LaunchOptions, trial_compile, trial_lower
from ttsolve.ir.target import OnChipMemory
from ttsolve.live.choosing import Candidate, Chooser
from ttsolve.live.compiled import PlainBuild
from ttsolve.live.launches import SeenLaunch
from ttsolve.live.parallel import cores, in_parallel
from ttsolve.live.plans import KernelPlan
from ttsolve.live.replay import (
    Rejected,
    build_of,
    compile_under,
    memory_of,
    read,
    try_plan,
    varied,
)
from ttsolve.solver.axis.widening import ArgumentFact
from ttsolve.solver.schedule.option_search import Assembled, Proposal
from ttsolve.solver.warps import why_warps_stay

BUILDS_AT_ONCE = range(2, 5)


def facts_at(plain: PlainBuild, launch: SeenLaunch) -> tuple[ArgumentFact, ...]:
    """Those that are true of the launch, and are proved to widen an access. Uses Z3."""
    from ttsolve.analyses.widening import needed_facts

    if not launch.integers:
        return ()
    ttir = plain.kernel.asm["ttir"]
    facts = needed_facts(ttir, launch.integers, plain.request.options.get("num_warps"))
    # Wider accesses deal the elements out to the threads anew, as other warps do.
    if facts and (reason := why_warps_stay(read(ttir, plain.kernel.name)[0], lambda _: None)):
        raise Rejected(reason)
    return facts


def in_words(facts: Sequence[ArgumentFact]) -> str:
    said = (f"{x.argument} is {x.equals or f'a multiple of {x.multiple_of}'}" for x in facts)
    return f"for launches where {' and '.join(said)}"


def tritons_build(plain: PlainBuild, ground: KernelPlan) -> tuple[Unscheduled, CompiledKernel]:
    """What Triton makes of the kernel under these facts and options. It may not fit."""
    found = varied(plain.request, ground).unscheduled()
    assert found
    try_plan(found.text, build_of(found), ground)
    return found, compile_under(plain.request, ground)


def option_contenders(
    chooser: Chooser, trips: Sequence[int | None]
) -> tuple[list[Candidate], OptionsResult]:
    """All that the search compiles, since a trial sees more than the model."""
    builder = _ForTheProgram(chooser)
    result = best_options(chooser.kernel, chooser.options, trips, builder)
    if result.reason:
        chooser.remarks.append(f"no other options: {result.reason}")
    return builder.built, result


class _ForTheProgram(TritonBuilder):
    """Compiles each candidate once, into a kernel that can be launched."""

    def __init__(self, chooser: Chooser) -> None:
        super().__init__(chooser.kernel)
        self.at_once = min(max(cores() // 2, BUILDS_AT_ONCE[0]), BUILDS_AT_ONCE[-1])
        self.built: list[Candidate] = []
        self._chooser = chooser
        self._own = LaunchOptions(*map(chooser.found.options.__getitem__, LaunchOptions._fields))
        child.start(self.at_once)

    def assemble(self, candidates: Sequence[Proposal]) -> Sequence[Assembled | None]:
        built = in_parallel(self._assembled, candidates)
        self.built += [each[0] for each in built if each and each[0].plan.changes]
        return [each and each[1] for each in built]

    def is_sound(self, candidate: Proposal) -> bool:
        return True  # compiling under a plan includes the checks

    def _assembled(self, proposal: Proposal) -> tuple[Candidate, Assembled] | None:
        try:
            candidate = self._candidate(proposal)
        except (Rejected, child.TritonFailed):
            return None
        asm, memory = candidate.compiled.asm, memory_of(candidate.compiled)
        binary = read_binary(asm["cubin"], asm["ptx"])
        return candidate, Assembled(memory.shared, memory.tmem, binary)

    def _candidate(self, proposal: Proposal) -> Candidate:
        chooser, options = self._chooser, proposal.options
        if options == self._own and not proposal.plans:
            if not chooser.plain_is_usable:
                raise Rejected
            return chooser.tritons_own
        build = self._build(options._replace(maxnreg=None))
        trial = trial_compile(self._text(proposal), build)
        if OnChipMemory(trial.shared, trial.tmem).excess_over(chooser.limit):
            raise Rejected
        trial_lower(trial.final, build)
        why = f"{options}" + " and other latencies" * bool(proposal.plans)
        plan = chooser.plan(why, proposal.plans, self._parts(proposal)[1])
        candidate = chooser.compile(replace(plan, options=options))
        # The program may count on what the kernel's Python makes of the number of warps.
        if candidate.compiled.asm["ttir"] != chooser.plain.asm["ttir"]:
            raise Rejected
        return candidate
