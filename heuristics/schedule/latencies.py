"""Triton's assign-latencies pass: how many iterations ahead each load and MMA of a loop runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.mmav5 import assign_mma_latencies
from ttsolve.ir import ops
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.core import Op


@dataclass(frozen=True)
class Latencies:
    of: dict[Op, int] = field(default_factory=dict)
    """`tt.latency`."""
    self_of: dict[Op, int] = field(default_factory=dict)
    """`tt.self_latency`."""
    reasons: dict[Op, str] = field(default_factory=dict, compare=False)
    """For each load, why it is pipelined or not."""


def num_stages_of(loop: Op, default: int) -> int:
    return int(loop.attrs.get("tt.num_stages", default))


def why_no_latencies(body: LoopBody) -> str | None:
    """Why Triton would pipeline this loop under no `num_stages`."""
    if body.named(["scf.for", "scf.while"]):
        return "it holds another loop, and only innermost loops are pipelined"
    if any(value.op is None for value in body.block.terminator.operands):
        return "it carries a value across more than one iteration"
    return None


def given_latencies(body: LoopBody) -> Latencies:
    """Those written in the IR."""
    given, given_self = (
        {op: op.attrs[name] for op in body.ops if name in op.attrs}
        for name in ("tt.latency", "tt.self_latency")
    )
    reasons = {
        load: "tt.latency is given" if load in given else "other ops have a given tt.latency"
        for load in body.all_loads
    }
    return Latencies(given, given_self, reasons)


def assign_latencies(body: LoopBody, num_stages: int, copies: Copies) -> Latencies:
    """`num_stages` is the loop's own: see `num_stages_of`."""
    given = given_latencies(body)
    if given.of:
        return given
    obstacle = why_no_latencies(body)
    if obstacle or num_stages <= 1:
        reason = f"the loop is not pipelined: {obstacle or f'num_stages is {num_stages}'}"
        return Latencies({}, given.self_of, dict.fromkeys(body.all_loads, reason))
    loads, reasons = load_latencies(body, num_stages, copies)
    mmas, self_latencies = assign_mma_latencies(
        body, copies.switches, lambda load: load in loads and copies.is_wide_enough(load)
    )
    return Latencies({**loads, **mmas}, {**given.self_of, **self_latencies}, reasons)


def load_latencies(
    body: LoopBody, num_stages: int, copies: Copies
) -> tuple[dict[Op, int], dict[Op, str]]:
    """The stages are shared evenly among the levels of indirection."""
    search = _LevelSearch(body, copies)
    levels, reasons = search.levels, search.refusals
    for load, level in list(levels.items()):
        if level >= num_stages - 1:
            del levels[load]
            reasons[load] = (
                f"it feeds another load's address; that needs num_stages of {level + 2} or more"
            )
    chain = max(levels.values(), default=0) + 1
    shared = f", shared along a chain of {chain} loads" if chain > 1 else ""
    goal = "the loop's work" if "tt.num_stages" in body.loop.attrs else "a dot"
    reasons |= dict.fromkeys(levels, f"it feeds {goal}, so it gets num_stages - 1{shared}")
    for load in body.all_loads:
        reasons.setdefault(load, _why_unreached(load, body, copies))
    return dict.fromkeys(levels, (num_stages - 1) // chain), reasons


def _why_unreached(load: Op, body: LoopBody, copies: Copies) -> str:
    if load not in body.position:
        return "it is under a condition"
    later = body.downstream(load)
    if any(op.name in ops.LOADS and copies.refusal(op) for op in later):
        return "it only feeds a load that is not pipelined"
    if not later:
        return "nothing uses it in the same iteration"
    if "tt.num_stages" in body.loop.attrs:
        return "it feeds no dot, and this Triton pipelines such loads only in loops without dots"
    return "it feeds no dot operand, and the loop has no tl.range(num_stages=...) of its own"


class _LevelSearch:
    """A load's level is the number of loads between it and the op that the search began at."""

    def __init__(self, body: LoopBody, copies: Copies) -> None:
        self.body, self.copies = body, copies
        self.levels: dict[Op, int] = {}
        self.refusals: dict[Op, str] = {}
        self.seen: set[Op] = set()
        dots = body.named(ops.DOTS | {"ttng.tmem_store"})
        for dot in dots:
            self.seen.clear()
            self._search(dot)
        if "tt.num_stages" in body.loop.attrs and (
            copies.switches.other_loads_beside_dots or not dots
        ):
            for op in body.ops:
                if op.name not in ops.LOADS:
                    self._search(op)

    def _search(self, root: Op) -> None:
        # Depth first and in operand order, since the first path to reach a load sets its level.
        pending = [(root, 0)]
        while pending:
            op, level = pending.pop()
            if op in self.seen:
                continue
            self.seen.add(op)
            if op.name in ops.LOADS:
                if not self._accept(op, level):
                    continue
                level += 1
            skipped = op.operands[2] if op.name in ops.DOTS else None
            makers = (value.op for value in self.body.operands[op] if value is not skipped)
            pending += reversed([(m, level) for m in makers if m and m in self.body.position])

    def _accept(self, load: Op, level: int) -> bool:
        if load in self.refusals:
            return False
        if refusal := self.copies.refusal(load):
            self.refusals[load] = refusal
        elif self.levels.setdefault(load, level) != level:
            del self.levels[load]
            self.refusals[load] = "it is used at two different levels of indirection"
        return load not in self.refusals
