"""Which latencies of a launched kernel to time. There are too many for all of them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from table import MAX_STAGES, Variant
from variants import Built, Source

from ttsolve.analyses.schedule import model_of, ranked_plans
from ttsolve.inputs.heuristic import heuristic_of, latencies_from
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.rewrite.loop_plan import annotated_text, loops_of
from ttsolve.ir.text.parser import parse_module
from ttsolve.options import Options
from ttsolve.solver.schedule.check import score
from ttsolve.solver.schedule.facts import LoadFacts, LoopFacts, facts_of

_SOLVERS_PLANS = 4
_UNIFORM_LATENCIES = (2, 3)
_DEPTHS = range(1, 5)
_CHANGED_ALONE = 3

Latencies = Sequence[Sequence[int]]


def wanted(
    source: Source, blocks: int, trips: int | None, heuristics: Sequence[Path] | None
) -> list[Built]:
    """At the package's warps: the solver's shortlist, and every load equally far ahead.

    With `heuristics`, even none, also their answers and what `_spread` gives.
    """
    num_warps, num_stages = source.options["num_warps"], source.options["num_stages"]
    options = Options(
        num_stages=num_stages,
        max_stages=max(MAX_STAGES, num_stages),
        grid=blocks,
        trip_count=trips,
        time_limit=1,
        deterministic=True,
        use_triton=False,
    )
    kernel = kernels_of(parse_module(source.unscheduled(num_warps)), options)[0]
    model, loops = model_of(kernel, options), loops_of(kernel.function)
    if not model.spaces:
        return []
    others = [tuple(space.uniform(n) for space in model.spaces) for n in _UNIFORM_LATENCIES]
    if heuristics is not None:
        facts = [facts_of(model, at) for at in range(len(model.spaces))]
        answers = [
            [latencies_from(heuristic_of(file), loop) if loop.loads else () for loop in facts]
            for file in heuristics
        ]
        for each in (*answers, *_spread(facts)):
            pairs = zip(model.spaces, each, strict=True)
            others.append(tuple(space.with_latencies(own) for space, own in pairs))
    allowed = (x for x in others if not (model.objection(x) or score(model.problem, x).broken))
    found = {}
    for plans in filter(
        None, [*ranked_plans(kernel, options, _SOLVERS_PLANS), *map(model.plans, allowed)]
    ):
        latencies: list[tuple[int, ...] | None] = [None] * len(loops)
        for plan in plans:
            body = LoopBody(loops[plan.loop])
            positions = map(body.position.get, body.loads)
            latencies[plan.loop] = tuple(plan.latencies.get(each, 0) for each in positions)
        text = annotated_text(kernel.module, kernel.function, plans)
        file = source.ttir.with_name(f"{hashlib.sha1(text.encode()).hexdigest()}.ttgir")
        file.write_text(text)
        variant = Variant(
            num_warps=num_warps, num_stages=num_stages, latencies=tuple(latencies), status="wanted"
        )
        found[variant] = Built(variant, file)
    return list(found.values())


def _spread(loops: Sequence[LoopFacts]) -> Iterator[Latencies]:
    """Each depth with and without indices and what no dot needs; then large loads moved alone."""

    def each_load(rule: Callable[[int, LoadFacts], int]) -> Latencies:
        return [[_at_most(rule(_rank(x, loop), x), x) for x in loop.loads] for loop in loops]

    def evenly(depth: int, indices: bool, others: bool, _: int, load: LoadFacts) -> int:
        return depth * (indices if load.feeds else bool(load.dots or load.tritons) or others)

    def one_moved(moved: int, step: int, rank: int, load: LoadFacts) -> int:
        return load.tritons + step * (rank == moved)

    for each in product(_DEPTHS, (False, True), (False, True)):
        yield each_load(partial(evenly, *each))
    for each in product(range(_CHANGED_ALONE), (-1, 1)):
        yield each_load(partial(one_moved, *each))


def _at_most(latency: int, load: LoadFacts) -> int:
    return max((n for n in load.allowed if n <= latency), default=min(load.allowed))


def _rank(load: LoadFacts, loop: LoopFacts) -> int:
    by_size = sorted(loop.loads, key=lambda each: -each.bytes)
    return next(at for at, each in enumerate(by_size) if each is load)
