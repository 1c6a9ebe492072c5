"""Triton's schedule of a loop: read from the IR where it shows, and predicted only where not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ttsolve.heuristics.schedule import mmav5, wgmma
from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import Latencies, assign_latencies, given_latencies
from ttsolve.heuristics.schedule.rings import lower
from ttsolve.heuristics.schedule.stages import latencies_behind, schedule_loop, written_stages
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.pipelines import LoopReading
from ttsolve.ir.analysis.schedule import Ring, Schedule, ScheduleFault, describe
from ttsolve.ir.core import Op


@dataclass(frozen=True)
class Built:
    latencies: Latencies
    """Those from which Triton's rules derive the schedule, or the nearest that they can."""
    is_read: bool = False
    schedule: Schedule | None = None
    """Only where it is not the one derived."""
    producer_slots: int | None = None
    """As read: 0 if the loop was not warp-specialised."""
    unexpanded: str | None = None
    faults: tuple[ScheduleFault, ...] = ()
    is_checked: bool = False
    """Whether `faults` are all that there are, because the final IR was checked."""
    differences: tuple[str, ...] = ()


def derived(body: LoopBody, latencies: Latencies, copies: Copies) -> Schedule:
    """What Triton makes of some latencies, if it can expand the loop."""
    if staged := schedule_loop(body, latencies, copies.switches):
        return lower(staged, copies)
    plain = Schedule.single_stage(body)
    return replace(plain, latencies=latencies.of, self_latencies=latencies.self_of)


def before_pipelining(body: LoopBody, num_stages: int, copies: Copies, is_staged: bool) -> Built:
    """`is_staged`: the scheduler has run, so a loop without stages will not be pipelined."""
    if written := written_stages(body):
        return _from_stages(written, copies)
    staged = [op for op in body.ops if "loop.stage" in op.attrs]
    if staged or is_staged:
        ruled = assign_latencies(body, num_stages, copies)
        bare = [op for op in body.ops if op not in staged][: bool(staged)]
        faults = (_illegal(op, f"{describe(op)} has no loop.stage, but others do") for op in bare)
        latencies = Latencies(reasons=ruled.reasons | _explained({}, ruled))
        return Built(latencies, is_read=True, faults=tuple(faults))
    latencies = assign_latencies(body, num_stages, copies)
    built = Built(latencies, is_read=bool(given_latencies(body).of))
    if mmav5.is_warp_specialised(body.loop, copies.switches) and body.named(ops.MMAV5):
        return built
    schedule = derived(body, latencies, copies)
    if misordered := schedule.use_before_definition():
        return _unexpanded(built, schedule, _why_unexpanded(*misordered))
    return built


def _from_stages(written: Schedule, copies: Copies) -> Built:
    body, latencies = written.body, latencies_behind(written)
    built, expected = Built(latencies, is_read=True), derived(body, latencies, copies)
    schedule = lower(
        replace(written, latencies=latencies.of, self_latencies=latencies.self_of), copies
    )
    is_derived = (written.stage, written.order) == (expected.stage, expected.order)
    if faults := tuple(_broken_rules(schedule, is_derived, copies)):
        return replace(_unexpanded(built, schedule, None), faults=faults)
    if mmav5.is_warp_specialised(body.loop, copies.switches) and body.named(ops.MMAV5):
        return built
    if misordered := schedule.use_before_definition():
        return _unexpanded(built, schedule, _why_unexpanded(*misordered))
    return built if is_derived else replace(built, schedule=schedule)


def _broken_rules(written: Schedule, is_derived: bool, copies: Copies) -> Iterator[ScheduleFault]:
    body, stage = written.body, written.stage
    last = body.loop.attrs.get("tt.scheduled_max_stage", written.stages - 1)
    for op in body.ops:
        if not 0 <= stage[op] <= last:
            yield _illegal(op, f"{describe(op)} is in stage {stage[op]}, outside 0 to {last}")
        elif (
            op.name == wgmma.WGMMA and stage[op] < last and not copies.switches.wgmma_in_early_stage
        ):
            yield _illegal(
                op, f"Triton {copies.rules} cannot run {describe(op)} before the last stage"
            )
    misordered = written.use_before_definition()
    # Triton's own scheduler may put a value for the next iteration too late, and then gives up.
    if misordered and (not is_derived or body.graph.has_edge(*misordered)):
        producer, user = misordered
        yield _illegal(
            user,
            f"{describe(user)} in stage {stage[user]} would run before {describe(producer)} in "
            f"stage {stage[producer]}, whose result it needs",
        )


def _illegal(op: Op, message: str) -> ScheduleFault:
    return ScheduleFault("illegal stages", op.source, message)


def _unexpanded(built: Built, staged: Schedule, cause: str | None) -> Built:
    """The rings are there, but each copy is waited for where it is issued."""
    rings = {load: Ring(ring.slots) for load, ring in staged.rings.items()}
    schedule = replace(Schedule.single_stage(staged.body), rings=rings)
    reasons = dict.fromkeys(staged.latencies, "it was to run ahead, but the loop is not expanded")
    latencies = replace(built.latencies, reasons={**built.latencies.reasons, **reasons})
    return replace(built, latencies=latencies, schedule=schedule, unexpanded=cause)


def _why_unexpanded(producer: Op, user: Op) -> str:
    cause = f"{describe(user)} would need the result of {describe(producer)} before it is computed"
    if producer.name != "scf.if":
        return f"{cause}. Compute it from the loop's counter instead"
    return (
        f"{describe(user)} needs a value that the `if` at {producer.source} gives the next "
        "iteration, and Triton puts that `if` in the last stage. Advance the pointer outside the "
        "`if`, or choose the step with tl.where"
    )


def as_compiled(body: LoopBody, reading: LoopReading, ruled: Built, copies: Copies) -> Built:
    """`reading` names the ops of `body`. `ruled` is what the rules give, for what it omits."""
    fetches = {load: reading.fetches[load] for load in body.loads if load in reading.fetches}
    depth = max((each.slots for each in fetches.values() if each.by_producer), default=0)
    if reading.is_unexpanded and not depth:
        rings = {load: Ring(each.slots) for load, each in fetches.items() if each.slots}
        cause = ruled.unexpanded or "Triton made the rings but no prologue, and no rule says why"
        staged = replace(
            Schedule.single_stage(body), rings=rings, latencies=dict.fromkeys(rings, 0)
        )
        return _unexpanded(Built(ruled.latencies, True, producer_slots=0), staged, cause)
    ahead = {load: max(ruled.latencies.of.get(load, 0), 0) for load in body.loads}
    ahead |= {load: fetch.ahead for load, fetch in fetches.items()}
    latencies = _latencies(body, ahead, reading, ruled.latencies, copies, bool(depth))
    built = Built(latencies, True, producer_slots=depth)
    if depth:
        return built
    expected = derived(body, latencies, copies)
    if latencies.of != ruled.latencies.of and latencies.self_of == ruled.latencies.self_of:
        # An MMA's latency that moves no op leaves no trace in the IR, so the rules' one stands.
        mmas = {op: n for op, n in ruled.latencies.of.items() if op.name in ops.MMAV5}
        with_mmas = replace(latencies, of={**mmas, **latencies.of})
        if (alike := derived(body, with_mmas, copies)).stage == expected.stage:
            built, expected = replace(built, latencies=with_mmas), alike
    schedule = _as_read(expected, reading, copies)
    return built if schedule == expected else replace(built, schedule=schedule)


def _latencies(
    body: LoopBody,
    ahead: Mapping[Op, int],
    reading: LoopReading,
    ruled: Latencies,
    copies: Copies,
    is_specialised: bool,
) -> Latencies:
    loads = {load: latency for load, latency in ahead.items() if latency}
    if loads == {op: n for op, n in ruled.of.items() if op.name in ops.LOADS and n > 0}:
        of, self_of = dict(ruled.of), dict(ruled.self_of)
    else:
        mmas, self_of = mmav5.assign_mma_latencies(
            body, copies.switches, lambda load: load in loads and copies.is_asynchronous(load)
        )
        of = loads | mmas
    for op in () if is_specialised else reversed(body.ops):
        if (dot := reading.dots.get(op)) is None:
            continue
        if op.name not in ops.MMAV5:
            later = body.downstream(op)
            leads = [each.lead for user, each in reading.dots.items() if user in later]
            leads += [each.lead for user, each in reading.fetches.items() if user in later]
            of[op] = 0 if body.named(ops.MMAV5) else dot.lead - max(leads, default=0)
        elif dot.waited_at_once:
            of[op] = dot.latency or 0
            self_of.pop(op, None)
        else:
            of[op] = of.get(op, 0) if dot.latency is None else dot.latency
            self_of |= {op: self_of.get(op) or 1} if copies.switches.self_latency else {}
    kept = {op: n for op, n in of.items() if n > 0 or ruled.of.get(op) == n}
    return Latencies(kept, self_of, ruled.reasons | _explained(ahead, ruled))


def _explained(ahead: Mapping[Op, int], ruled: Latencies) -> dict[Op, str]:
    """For the loads that the rules would treat otherwise."""
    by_rules = {load: max(ruled.of.get(load, 0), 0) for load in ruled.reasons}
    return {
        load: f"as compiled; the rules give it {latency}, as {ruled.reasons[load]}"
        for load, latency in by_rules.items()
        if ahead.get(load, 0) != latency
    }


def _as_read(expected: Schedule, reading: LoopReading, copies: Copies) -> Schedule:
    """With the order, the slots and the waits that final IR has."""
    body, schedule = expected.body, expected
    early = [load for load in reading.order if load in expected.rings]
    dots = [op for op in reading.order if op in reading.dots and op in body.position]
    copies_first = early and dots and reading.order.index(early[-1]) < reading.order.index(dots[0])
    if copies_first and all(expected.place(load) > expected.place(dots[0]) for load in early):
        last = max(expected.cluster.values())
        reverse = {op: last - cluster for op, cluster in expected.cluster.items()}
        schedule = lower(replace(expected, cluster=reverse), copies)
    rings, latencies = dict(schedule.rings), dict(schedule.latencies)
    for load, fetch in reading.fetches.items():
        if fetch.slots and load in body.position:
            rings[load] = replace(rings.get(load, Ring(0)), slots=fetch.slots)
            latencies |= {load: fetch.in_flight} if fetch.in_flight < fetch.ahead else {}
    drained = (op for op in dots if op.name == wgmma.WGMMA and reading.dots[op].waited_at_once)
    needless = {op for op in drained if _could_run_on(op, schedule)}
    waits = {op: wait for op, wait in schedule.waits.items() if op not in needless}
    return replace(schedule, rings=rings, latencies=latencies, waits=waits)


def _could_run_on(dot: Op, schedule: Schedule) -> bool:
    loads = wgmma.asynchronous_dots(schedule.body).get(dot)
    return bool(loads) and all(load in schedule.rings for load in loads or ())


def differences(
    body: LoopBody, read: Built, ruled: Built, copies: Copies, is_recovered: bool
) -> Iterator[str]:
    """Where the compiler did not do what the rules say.

    A recovered loop has too little left of its accumulators for the rules on MMAv5 to be sure.
    """
    if read.producer_slots and ruled.producer_slots not in (None, read.producer_slots):
        yield f"its rings have {read.producer_slots} slots; the rules give {ruled.producer_slots}"
    if read.producer_slots or read.faults:
        return
    if bool(read.unexpanded) != bool(ruled.unexpanded):
        yield f"it is {'not ' * bool(read.unexpanded)}expanded, unlike under the rules"
        return
    got, due = (each.schedule or derived(body, each.latencies, copies) for each in (read, ruled))
    is_unsure = is_recovered and bool(body.named(ops.MMAV5))
    compared = [op for op in body.loads if got.latency(op) or due.latency(op)]
    found = list(
        _other_figures(got, due, compared if is_unsure else body.named(ops.LOADS | ops.DOTS))
    )
    if (
        not (found or is_unsure)
        and read.schedule
        and (got.stage, got.order) != (due.stage, due.order)
    ):
        found.append("its ops have other stages, or another order, than the rules give")
    yield from found


def _other_figures(got: Schedule, due: Schedule, compared: Iterable[Op]) -> Iterator[str]:
    is_as_deep = got.stages == due.stages
    for op in compared:
        if op.name in ops.LOADS and got.latency(op) != due.latency(op):
            yield f"{describe(op)} has latency {got.latency(op)}; the rules give {due.latency(op)}"
        elif got.slots(op) != due.slots(op):
            yield f"{describe(op)} has {got.slots(op)} slots; the rules give {due.slots(op)}"
        elif op.name in ops.DOTS and got.lead(op) != due.lead(op):
            yield f"{describe(op)} runs {got.lead(op)} ahead; the rules give {due.lead(op)}"
        elif is_as_deep and op in due.waits and op not in got.waits:
            yield f"{describe(op)} is waited for at once; the rules let it run on"
