"""Compile a launched kernel's TTIR under other options and latencies. Needs no GPU."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from table import MAX_STAGES, Variant

from ttsolve.analyses.schedule import model_of, ranked_plans
from ttsolve.compiler.binary import read_binary
from ttsolve.compiler.trial import Build, trial_compile, unscheduled
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.analysis.dependences import LoopBody
from ttsolve.ir.rewrite.loop_plan import annotated_text, loops_of
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.options import Options
from ttsolve.solver.machine.gpu import gpu_for_capability
from ttsolve.solver.schedule.option_search import caps_worth_trying

_SOLVERS_PLANS = 4
_UNIFORM_LATENCIES = (2, 3)
_LOOP_BODY = re.compile(r"^.*\bscf\.for\b.*\{$|^ *\} do \{$(?:\n *\^bb.*$)?", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    ttir: Path
    capability: int
    options: dict[str, Any]
    """All that the package gave the compiler."""

    def build(self, num_warps: int, num_stages: int) -> Build:
        options = {"num_warps": num_warps, "num_ctas": self.options["num_ctas"]}
        return Build(Target.cuda(self.capability), num_stages, tuple(options.items()))

    def unscheduled(self, num_warps: int) -> str:
        return unscheduled(self.ttir.read_text(), self.build(num_warps, 1))


@dataclass(frozen=True)
class Built:
    variant: Variant
    final: Path | None = None
    """TTGIR that replaces Triton's own."""
    files: dict[str, str] | None = None
    """Its entry in Triton's cache."""


def over_stages(source: Source, num_warps: int) -> list[Built]:
    """Where a `num_stages` changes nothing, the variant names the one that it repeats."""
    limit, text = (
        gpu_for_capability(source.capability).shared_per_block,
        source.unscheduled(num_warps),
    )
    first: dict[str, int] = {}
    found = []
    for num_stages in range(1, max(MAX_STAGES, source.options["num_stages"]) + 1):
        trial = trial_compile(text, source.build(num_warps, num_stages))
        same = first.setdefault(trial.final, num_stages)
        status = (
            "too_large" if trial.shared > limit else "repeat" if same < num_stages else "wanted"
        )
        variant = Variant(num_warps=num_warps, num_stages=num_stages, status=status)
        repeats = same if status == "repeat" else None
        found.append(Built(replace(variant, shared=trial.shared, repeats=repeats)))
    return found


def over_latencies(source: Source, blocks: int, trips: int | None) -> list[Built]:
    """At the package's warps: the solver's shortlist, and every load equally far ahead."""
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
    uniform = (tuple(space.uniform(n) for space in model.spaces) for n in _UNIFORM_LATENCIES)
    candidates = ranked_plans(kernel, options, _SOLVERS_PLANS) if model.spaces else []
    candidates += [model.plans(each) for each in uniform if not model.objection(each)]
    found = {}
    for plans in filter(None, candidates):
        text = annotated_text(kernel.module, kernel.function, plans)
        trial = trial_compile(text, source.build(num_warps, num_stages))
        latencies: list[tuple[int, ...] | None] = [None] * len(loops)
        for plan in plans:
            body = LoopBody(loops[plan.loop])
            positions = map(body.position.get, body.loads)
            latencies[plan.loop] = tuple(plan.latencies.get(each, 0) for each in positions)
        final = source.ttir.with_name(f"{hashlib.sha1(text.encode()).hexdigest()}.ttgir")
        final.write_text(trial.final)
        variant = Variant(
            num_warps=num_warps,
            num_stages=num_stages,
            latencies=tuple(latencies),
            shared=trial.shared,
            status="too_large" if trial.shared > kernel.smem_limit else "wanted",
        )
        found[text] = Built(variant, final)
    return list(found.values())


def over_caps(source: Source, uncapped: Built) -> list[Built]:
    variant, gpu = uncapped.variant, gpu_for_capability(source.capability)
    if variant.binary is None or variant.latencies:
        return []
    caps = caps_worth_trying(gpu, variant.num_warps, variant.shared, variant.binary.registers)
    plain = replace(variant, status="wanted", binary=None)
    return [Built(replace(plain, maxnreg=cap)) for cap in caps]


def assemble(source: Source, wanted: Built) -> Built:
    variant = wanted.variant
    kernel = _compile(
        source,
        num_warps=variant.num_warps,
        num_stages=variant.num_stages,
        maxnreg=variant.maxnreg,
        ir_override=wanted.final and str(wanted.final),
    )
    binary = read_binary(kernel.asm["cubin"], kernel.asm["ptx"])
    variant = replace(variant, status="compiled", shared=kernel.metadata.shared, binary=binary)
    return replace(wanted, variant=variant, files=_to_launch(kernel))


def count_loops(source: Source) -> int:
    return len(_LOOP_BODY.findall(source.ttir.read_text()))


def counting_trips(source: Source, address: int, grid: tuple[int, int, int]) -> dict[str, str]:
    """A build in which each iteration adds 1 to the `int32` at `address[loop][block]`."""
    (x, y, z), loops = grid, iter(range(count_loops(source)))

    def count(start: re.Match) -> str:
        loop = next(loops)
        lines = [f"%_{axis} = tt.get_program_id {axis} : i32" for axis in "xyz"]
        lines += [
            f"%_width = arith.constant {x} : i32",
            f"%_area = arith.constant {x * y} : i32",
            "%_one = arith.constant 1 : i32",
            f"%_address = arith.constant {address + 4 * loop * x * y * z} : i64",
            "%_row = arith.muli %_y, %_width : i32",
            "%_layer = arith.muli %_z, %_area : i32",
            "%_start = arith.addi %_row, %_layer : i32",
            "%_block = arith.addi %_start, %_x : i32",
            "%_base = tt.int_to_ptr %_address : i64 -> !tt.ptr<i32>",
            "%_place = tt.addptr %_base, %_block : !tt.ptr<i32>, i32",
            "%_old = tt.atomic_rmw add, relaxed, gpu, %_place, %_one : (!tt.ptr<i32>, i32) -> i32",
        ]
        return "\n".join([start[0], *(line.replace("%_", f"%count{loop}_") for line in lines)])

    counting = source.ttir.with_name("counting.ttir")
    counting.write_text(_LOOP_BODY.sub(count, source.ttir.read_text()))
    return _to_launch(_compile(replace(source, ttir=counting), num_stages=1))


def _compile(source: Source, **changes: Any) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget

    target = GPUTarget("cuda", source.capability, 32)
    return triton.compile(str(source.ttir), target, source.options | changes)


def _to_launch(kernel: Any) -> dict[str, str]:
    files = kernel.metadata_group.items()
    return {name: str(path) for name, path in files if name.endswith((".json", ".cubin"))}
