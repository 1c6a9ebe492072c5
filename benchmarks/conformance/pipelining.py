"""Compare the copied pipeliner with what Triton decided for each case of the corpus."""

from __future__ import annotations

import sys
from collections import Counter

from corpus import Case, argument_parser, cases

from ttsolve.heuristics.schedule.copies import Copies
from ttsolve.heuristics.schedule.latencies import assign_latencies, num_stages_of
from ttsolve.heuristics.schedule.mmav5 import is_warp_specialised
from ttsolve.heuristics.schedule.rings import lower
from ttsolve.heuristics.schedule.stages import schedule_loop, written_stages
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.analysis.schedule import Schedule
from ttsolve.ir.core import Module
from ttsolve.ir.rewrite.loop_plan import loops_of

COPIES = ("ttg.async_copy_global_to_local", "ttng.async_tma_copy_global_to_local")


def bodies(module: Module) -> list[LoopBody]:
    return [LoopBody(loop) for function in module.functions for loop in loops_of(function)]


def rings_in(final: Module) -> Counter:
    """The shapes of the buffers that copies fill slot by slot."""
    copies = [op for op in final.op.walk() if op.name in COPIES]
    views = {value.op for op in copies for value in op.operands if value.op}
    allocs = {view.operands[0].op for view in views if view.name.startswith("ttg.memdesc_")}
    tiles = (op.result.type for op in allocs if op)
    return Counter(tile.shape for tile in tiles if tile.bits * tile.elements != 64 * tile.shape[0])


def stage_list(stages: Schedule | None) -> list[int] | None:
    return stages and [stages.stage[op] for op in stages.body.ops]


def body_order(stages: Schedule | None) -> list[int] | None:
    """Clusters are compared by the order that they give, since Triton leaves some empty."""
    return stages and [position for _, position in sorted(map(stages.place, stages.body.ops))]


def compare(case: Case) -> dict[str, bool]:
    module = case.module("before")
    copies = Copies(module, case.rules)
    found = {"latencies": [], "self_latencies": []}
    agree = {"stages": True, "order": True}
    rings, specialised = Counter(), False
    for body, theirs in zip(bodies(module), bodies(case.module("scheduled")), strict=True):
        latencies = assign_latencies(
            body, num_stages_of(body.loop, case.record["num_stages"]), copies
        )
        for key, table in zip(found, (latencies.of, latencies.self_of), strict=True):
            found[key] += [[op.name, table[op]] for op in body.ops if op in table]
        ours, written = schedule_loop(body, latencies, copies.switches), written_stages(theirs)
        agree["stages"] &= stage_list(ours) == stage_list(written)
        agree["order"] &= body_order(ours) == body_order(written)
        specialised |= is_warp_specialised(body.loop, copies.switches)
        for load, ring in lower(ours, copies).rings.items() if ours else ():
            tile = copies.slot_type(load)
            if (tile.bits, tile.shape) != (64, (1,)):
                rings[(ring.slots, *tile.shape)] += 1
    agree |= {key: value == case.record[key] for key, value in found.items()}
    if not specialised:
        agree["slots"] = rings == rings_in(case.module("final"))
    return agree


def main() -> int:
    checked, passed = Counter(), Counter()
    for case in cases(argument_parser(__doc__).parse_args()):
        result = compare(case)
        checked.update(result.keys())
        passed.update(key for key, same in result.items() if same)
        if misses := [key for key, same in result.items() if not same]:
            print(f"{case.name}: {', '.join(misses)} differ", flush=True)
    for key in checked:
        print(f"{key}: {passed[key]} of {checked[key]}")
    return int(checked != passed)


if __name__ == "__main__":
    sys.exit(main())
