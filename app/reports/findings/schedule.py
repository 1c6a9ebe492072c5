"""Faults in Triton's build, and faster schedules or launch options."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ttsolve.ir.ops import LOADS
from ttsolve.reports.findings.finding import (
    FIX,
    WHY,
    KernelFinding,
    Statement,
    Topic,
    abridged,
    alternatives,
    under,
)
from ttsolve.reports.words import counted, in_bytes, place, some_of
from ttsolve.solver.status import Status

if TYPE_CHECKING:
    from ttsolve.analyses.results import KernelResult
    from ttsolve.analyses.schedule.options_result import OptionsResult
    from ttsolve.analyses.schedule.result import LoopReport, LoopSchedule, ScheduleResult

_MORE_TIME = Statement("a larger --time-limit may settle it", FIX)
_NOISE = "within the model's error"
_CHANGES_SHOWN = 3
_BEFORE_RUN = ("2022", "2025-05")


def findings(kernel: KernelResult) -> Iterator[KernelFinding]:
    """A schedule that is over the limits is among the findings on memory."""
    if not (result := kernel.schedule):
        return
    yield from _faults(kernel, result)
    for loop in (loop for loop in result.loops if loop.unexpanded):
        headline = "Triton left this loop unexpanded, so each copy is waited for at once"
        cure = Statement(loop.unexpanded or "", FIX)
        yield _found(Topic.FASTER, f"{place(loop.source)}: {headline}", cure, weight=1, at=loop)
    yield from (_found(Topic.MAYBE, words) for words in result.while_loops)
    if result.heuristic_allowed and result.status is not Status.SKIPPED:
        yield from _faster(kernel, result)
    if result.options and result.options.heuristic:
        yield from _other_options(kernel, result.options)


def _found(
    topic: Topic, headline: str, *said: Statement, weight: float = 0, at: LoopReport | None = None
) -> KernelFinding:
    return KernelFinding(topic, "schedule", headline, said, at.source if at else None, weight)


def _faults(kernel: KernelResult, result: ScheduleResult) -> Iterator[KernelFinding]:
    cure = list(alternatives([way_to_best(kernel, result)]))
    if not cure:
        skipped = result.status is Status.SKIPPED
        why = f"no other schedule was tried: {result.reason}" if skipped else result.doubt
        cure = [Statement(why or "no sound schedule was found")]
    for fault in result.faults:
        if fault.decided:
            headline = f"{fault.kind}: {fault.message}"
            yield KernelFinding(Topic.FAULT, "schedule", headline, tuple(cure), fault.source, 1)
            cure = []
        else:
            yield KernelFinding(Topic.UNDECIDED, "schedule", fault.message, source=fault.source)


def _faster(kernel: KernelResult, result: ScheduleResult) -> Iterator[KernelFinding]:
    narrower, gap = result.of_latencies, result.gap or 0
    if result.recommended == "best":
        why = under(WHY, _limits(result))
        fix = alternatives([way_to_best(kernel, result)])
        yield _found(Topic.FASTER, verdict(result), *fix, *why, weight=gap)
    elif narrower and narrower.recommended == "best":
        yield from _faster(kernel, narrower)
    if gap and result.doubt and _NOISE not in result.doubt:
        keep = Statement(f"keep Triton's: {result.doubt}")
        yield _found(Topic.MAYBE, verdict(result), keep, *_changes(result), weight=gap)
    elif result.op_build and result.reason and result.recommended != "best":
        yield _found(Topic.UNDECIDED, verdict(result))  # a note says why the optimum was dropped
    elif result.status is not Status.OPTIMAL and result.recommended != "best":
        yield _found(Topic.UNDECIDED, verdict(result), _MORE_TIME)


def _limits(result: ScheduleResult) -> Iterator[str]:
    for loop in result.loops:
        own, best = loop.heuristic, loop.best
        if own and best and own.cycles != best.cycles:
            limit = (own.limited_by or "").removesuffix("; at --max-stages")
            yield (
                f"the loop at {place(loop.source)} takes {own.cycles:,} cycles an iteration, and "
                f"could take {best.cycles:,}; it is limited by {limit}"
            )


def way_to_best(kernel: KernelResult, result: ScheduleResult) -> list[Statement]:
    """How to get the recommended schedule, and what that changes."""
    if result.recommended != "best":
        return []
    if result.may_be_gluon:
        how = Statement("it has no TTIR: if it is Gluon, only you can change its schedule")
    else:
        how = apply_command(kernel, result)
    return [how, *_changes(result)]


def apply_command(kernel: KernelResult, result: ScheduleResult | None = None) -> Statement:
    """With the options that the answer rests on."""
    flags = [f"--search {result.search}"] if result and result.of_latencies else []
    max_stages = kernel.max_stages
    if result and kernel.num_stages_guessed and not max_stages:
        # The program's own num_stages may allow fewer stages than the one that was assumed.
        pairs = [(loop.heuristic, loop.best) for loop in result.loops]
        deeper = (best.stages for own, best in pairs if own and best and best.stages > own.stages)
        max_stages = max(deeper, default=None)
    flags += [f"--max-stages {max_stages}"] * bool(max_stages)
    flags += [f"--smem-limit {kernel.smem_limit}"] * kernel.has_own_limit
    remark = ["# with Triton 3.4 or later"] * (kernel.rules in _BEFORE_RUN)
    return Statement(" ".join(["ttsolve run --apply", *flags, "SCRIPT", *remark]), is_code=True)


def _changes(result: ScheduleResult) -> Iterator[Statement]:
    if not (best := next((loop.best for loop in result.loops if loop.best), None)):
        return
    taken = f"{'about ' * best.estimated}{in_bytes(best.shared)}"
    taken += f" and {best.tmem} columns" * bool(best.tmem)
    changes = [*_latencies(result), *dict.fromkeys(filter(None, map(_other_change, result.loops)))]
    yield Statement(", with ".join([f"the best schedule takes {taken}", *changes[:1]]))
    yield from abridged((f"and {text}" for text in changes[1:]), _CHANGES_SHOWN)


def _latencies(result: ScheduleResult) -> Iterator[str]:
    moved: dict[tuple[int, int], dict[str, None]] = {}
    for loop in result.loops:
        own, best = loop.heuristic, loop.best
        if own and best and not best.ops and best.num_stages == own.num_stages:
            pairs = zip(own.load_latencies, best.load_latencies, strict=True)
            for name, (now, then) in zip(load_labels(loop), pairs, strict=True):
                if now != then:
                    moved.setdefault((now, then), {})[name] = None
    yield from (f"latency {now} -> {then} for {some_of(it)}" for (now, then), it in moved.items())


def load_labels(loop: LoopReport) -> list[str]:
    """Loads in one statement share its variable, and then go by their position."""
    named = [f"{load.source.name or load.op} ({place(load.source)})" for load in loop.loads]
    return [
        label if named.count(label) == 1 else f"load {position} ({place(load.source)})"
        for position, (load, label) in enumerate(zip(loop.loads, named, strict=True), 1)
    ]


def _other_change(loop: LoopReport) -> str | None:
    own, best = loop.heuristic, loop.best
    if not (own and best) or best == own:
        return None
    where = f"in the loop at {place(loop.source)}"
    if best.consumers:
        return f"a producer and {counted(best.consumers, 'consumer')} {where}"
    if best.ops:
        return f"the ops in another order, in {counted(best.stages, 'stage')}, {where}"
    if best.num_stages != own.num_stages:
        return f"num_stages {own.num_stages} -> {best.num_stages} {where}"
    if best.self_latencies != own.self_latencies:
        how = "overlap with later work" if best.self_latencies else "are waited for at once"
        return f"MMAs that {how} {where}"
    if _of_mmas(best) != _of_mmas(own):
        return f"MMA latencies {_of_mmas(own)} -> {_of_mmas(best)} {where}"
    return None


def _of_mmas(schedule: LoopSchedule) -> str:
    others = (str(ahead) for name, ahead in schedule.latencies if name not in LOADS)
    return " ".join(others) or "none"


def _other_options(kernel: KernelResult, result: OptionsResult) -> Iterator[KernelFinding]:
    own, best = result.heuristic, result.to_paste or result.best
    if own and best and own.microseconds > best.microseconds:
        headline, gap = options_verdict(result), own.microseconds / best.microseconds - 1
        if not best.doubt:
            yield _found(
                Topic.FASTER, headline, *alternatives([way_to_options(result)]), weight=gap
            )
        elif _NOISE not in best.doubt:
            yield _found(Topic.MAYBE, headline, Statement(best.line, is_code=True), weight=gap)


def way_to_options(result: OptionsResult | None) -> list[Statement]:
    if not (result and (best := result.to_paste)):
        return []
    built = f"{in_bytes(best.shared)} and {best.registers} registers, as compiled"
    where = f"in the launch or the triton.Config; takes {built}"
    return [Statement(best.line, is_code=True), Statement(where)]


def options_verdict(result: OptionsResult) -> str:
    own, best = result.heuristic, result.to_paste or result.best
    if best is None:
        return f"skipped: {result.reason}"
    if own is None:
        return "the kernel's own options do not fit; others do"
    gain = own.microseconds / best.microseconds
    if gain <= 1:
        return "no options that were tried beat the kernel's own (modelled)"
    others = f"other options are {gain:.2f}x as fast{' with other latencies' * bool(best.plans)}"
    return f"{others} (modelled){f', but {best.doubt}' if best.doubt else ''}"


def verdict(result: ScheduleResult) -> str:
    if result.decided_faults:
        return "Triton's schedule is faulty" + "; another is sound" * (result.recommended == "best")
    if result.status is Status.SKIPPED:
        return f"skipped: {result.reason}"
    if result.status is Status.INFEASIBLE:
        return "no schedule fits (proved in the model)"
    if result.gap is None:
        return "the time limit came before any schedule that fits"
    proof = "proved optimal" if result.status is Status.OPTIMAL else "not proved optimal"
    if not result.heuristic_allowed:
        return f"Triton's schedule is over the limits; another fits ({proof})"
    if result.gap:
        return f"Triton's schedule is {result.gap:.1%} slower than the best (modelled, {proof})"
    if any(loop.unexpanded for loop in result.loops):
        return "Triton left a loop unexpanded"
    optimal = result.status is Status.OPTIMAL
    limit = (
        "by what could be built" if result.op_build and result.reason else "before the time limit"
    )
    words = "is optimal in the model" if optimal else f"was not beaten {limit}"
    return f"Triton's schedule {words}" + ", but may have a fault" * bool(result.faults)


def standing(result: ScheduleResult | None) -> str:
    if result is None or not result.heuristic_allowed:
        return ""
    if result.status is Status.SKIPPED:
        is_told = result.loops or "loop" in (result.reason or "").removesuffix("no scf.for loop")
        return f"schedule skipped: {result.reason}" if is_told else "no loop to schedule"
    words = f"schedule {_NOISE}" if result.gap else "schedule optimal in the model"
    return words + "; no better options" * bool(result.options and result.options.best)


def notes(result: ScheduleResult | None) -> Iterator[str]:
    if result is None:
        return
    yield from (note for note in result.notes if note not in result.while_loops)
    for loop in result.loops:
        yield from (f"unlike the rules: {difference}" for difference in loop.differences)
    if (proposed := result.proposed) and proposed.refusal:
        yield f"the heuristic's schedule is refused: {proposed.refusal}"
    elif proposed and proposed.gap is not None:
        yield f"the heuristic's schedule is {proposed.gap:.1%} slower than the best (modelled)"
    if result.op_build and result.reason:
        yield result.reason
    if result.options:
        yield from result.options.notes
        if not result.options.best:
            yield f"--search options was skipped: {result.options.reason}"
    if result.room and result.heuristic_allowed:
        yield "the loops are far above their bounds (ResMII, RecMII), so --search roles may gain"
