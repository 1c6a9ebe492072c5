"""How the loops of two snapshots of a kernel are pipelined differently."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from ttsolve.gate.changes import Change, by_place
from ttsolve.gate.pairing import Pairing
from ttsolve.gate.snapshot import Load, LoopRecord, Snapshot, StagedOp
from ttsolve.ir import ops

_LANDMARKS = ops.LOADS | ops.DOTS


def schedule_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    """`worse` marks those that hide less of a latency."""
    yield from _loop_changes(old, new)
    yield from _load_changes(old, new)
    yield from _dot_changes(old, new)


def comparable_loads(old: Snapshot, new: Snapshot) -> tuple[Sequence[Load], Sequence[Load]]:
    """IR whose form is in doubt is taken to be final if the other is."""
    if any(load.observed for load in (*old.loads, *new.loads)):
        return old.loads_if_final or old.loads, new.loads_if_final or new.loads
    return old.loads, new.loads


def _load_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    pairing = Pairing(*comparable_loads(old, new))
    by_place(pairing, "tile", "ahead", "slots")
    by_place(pairing, "tile")
    by_place(pairing)
    pairing.by(lambda load: (load.tile, load.ahead, load.slots))
    pairing.by(lambda load: load.tile)
    knows_waits = bool(old.read_from and new.read_from)
    for first, second in pairing.pairs:
        subject = f"load {second.label or first.label or 'of ' + second.tile}"
        was, now = _depth(first), _depth(second)
        if _runs_ahead(first, old) and not _runs_ahead(second, new):
            why = f"; now {second.reason}" if second.reason else ""
            change, message = "lost", f"{subject} lost its pipelining (was {was}){why}"
        elif _runs_ahead(second, new) and not _runs_ahead(first, old):
            change, message = "gained", f"{subject} is now pipelined ({now})"
        elif first.observed != second.observed or not first.is_pipelined:
            continue
        elif (first.ahead, first.slots) != (second.ahead, second.slots):
            deeper = (second.ahead, second.slots) > (first.ahead, first.slots)
            change, message = "deeper" if deeper else "shallower", f"{subject}: {was} -> {now}"
        elif knows_waits and was != now:
            sooner = second.waited_early > first.waited_early
            change, message = (
                f"waited {'sooner' if sooner else 'later'}",
                f"{subject}: {was} -> {now}",
            )
        else:
            continue
        worse = change == "lost" or _reach(second, knows_waits) < _reach(first, knows_waits)
        yield Change("load", change, worse, message, first, second)


def _runs_ahead(load: Load, kernel: Snapshot) -> bool:
    """A ring without a prologue is a producer's, or else that of a loop that was not expanded."""
    is_idle = not load.ahead and any(loop.unexpanded for loop in kernel.pipelines)
    return load.is_pipelined and not is_idle


def _reach(load: Load, knows_waits: bool) -> int:
    """The iterations that it may take. A producer has no prologue, and runs as far as its ring."""
    return (load.ahead or max(load.slots - 1, 0)) - load.waited_early * knows_waits


def _depth(load: Load) -> str:
    ahead = f"{load.ahead} ahead" if load.observed else f"latency {load.ahead}"
    slots = f"{load.slots} slot{'s' * (load.slots > 1)}" if load.slots else "in registers"
    early = load.waited_early
    wait = f", waited for {early} iteration{'s' * (early > 1)} before its use" * bool(early)
    return f"{ahead}, {slots}{wait}" if load.ahead else slots


def _dot_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    pairing = by_place(Pairing(old.dots, new.dots), "op", "ahead", "runs_on")
    by_place(pairing, "op").by(lambda dot: dot.op, evenly=True)
    by_place(pairing).by(lambda dot: True, evenly=True)
    for first, second in pairing.pairs:
        subject = f"dot {second.label or first.label}".strip()
        if first.runs_on and not second.runs_on:
            message = f"{subject} is now waited for at once; it ran on while later ops were issued"
            yield Change("dot", "waited sooner", True, message, first, second)
        elif second.runs_on and not first.runs_on:
            message = f"{subject} now runs on while later ops are issued"
            yield Change("dot", "waited later", False, message, first, second)
        if first.ahead != second.ahead:
            message = f"{subject}: {first.ahead} -> {second.ahead} ahead of the last stage"
            yield Change("dot", "restaged", False, message, first, second)


def _loop_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    pairing = Pairing(old.pipelines, new.pipelines)
    pairing.by(lambda loop: len(old.pipelines) == len(new.pipelines)).by(lambda loop: loop.where)
    for first, second in pairing.pairs:
        subject = f"the loop at {second.where}" if second.where else "a loop"
        if second.unexpanded and not first.unexpanded:
            message = f"{subject} is no longer expanded: {second.unexpanded}"
            yield Change("loop", "unexpanded", True, message, first, second)
        elif first.unexpanded and not second.unexpanded:
            yield Change("loop", "expanded", False, f"{subject} is now expanded", first, second)
        elif first.stages != second.stages:
            message = f"{subject}: {first.stages} -> {second.stages} stages"
            yield Change("loop", "stages", False, message, first, second)
        yield from _op_changes(subject, first, second)


def _op_changes(loop: str, old: LoopRecord, new: LoopRecord) -> Iterator[Change]:
    """Loads and dots come first, since the other ops mostly follow them."""
    pairing = by_place(Pairing(old.ops, new.ops), "op", "stage")
    by_place(pairing, "op").by(lambda one: one.op, evenly=True)
    pairs = sorted(pairing.partner.items(), key=lambda at: new.ops[at[0]].op not in _LANDMARKS)
    swapped = (
        (a, b) for (a, was_a), (b, was_b) in combinations(pairs, 2) if (a < b) != (was_a < was_b)
    )
    landmarks_first = sorted(
        swapped, key=lambda two: -sum(new.ops[x].op in _LANDMARKS for x in two)
    )
    if landmarks_first:
        earlier, later = (_named(new.ops[at]) for at in sorted(landmarks_first[0]))
        share = (
            f"{len(landmarks_first)} of {len(pairs) * (len(pairs) - 1) // 2} pairs of ops swapped"
        )
        message = f"{loop} has another order ({share}): {earlier} now comes before {later}"
        yield Change("loop", "reordered", False, message, None, None)
    for first, second in ((old.ops[was], new.ops[now]) for now, was in pairs):
        if first.stage != second.stage:
            message = f"{_named(second)}: stage {first.stage} -> {second.stage}"
            yield Change("stage", "restaged", False, message, first, second)


def _named(op: StagedOp) -> str:
    return f"{op.op} of {op.label}" if op.name else f"{op.op} at {op.where}" if op.where else op.op
